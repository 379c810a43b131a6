"""`bad-rows`: read the rows that a run set aside."""

from collections.abc import Iterator

import pyarrow as pa

from shardwise.components.bad_rows import BadRows, read_bad_rows
from shardwise.flows.workspace import Workspace
from shardwise.metadata.reports import read_bad_row_batches


def find_bad_rows(workspace: Workspace, run: int | None) -> Iterator[pa.Table]:
    batches = read_bad_row_batches(workspace.database, workspace.status(run).run)
    return read_bad_rows(workspace.store(), [BadRows.model_validate(batch) for batch in batches])
