"""`export`: write a run's rows, with their splits."""

from pathlib import Path

from shardwise.components.export import check_output, spare_inputs, split_rows, write_output
from shardwise.errors import ShardwiseError
from shardwise.flows.stages.outputs import Divided, Sharded
from shardwise.flows.workspace import Workspace
from shardwise.metadata.reports import read_output, read_setup
from shardwise.records import Split


def export_rows(workspace: Workspace, run: int | None, path: Path, split: Split | None) -> int:
    check_output(path)
    setup = read_setup(workspace.database, run)
    spare_inputs(path, [setup.config_path.parent / name for names in setup.inputs.values() for name in names])
    run = setup.run
    sharded = read_output(workspace.database, run, "shard", Sharded)
    divided = read_output(workspace.database, run, "split", Divided)
    if sharded is None or (split and divided is None):
        stage = "split" if sharded else "shard"
        raise ShardwiseError(f"Run {run} has not completed {stage}.", f"`shardwise restart {run}` carries on.")
    shards = [shard.artifact for shard in sharded.shards]
    return write_output(path, split_rows(workspace.store(), shards, divided.assignments if divided else None, split))
