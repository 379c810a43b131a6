"""`export`: write a run's rows, with their splits."""

from pathlib import Path

from shardwise.components.export import check_output, spare_inputs, split_rows, write_output
from shardwise.errors import ShardwiseError
from shardwise.flows.commands.project_folder import input_files
from shardwise.flows.stages.outputs import ShardOutput, SplitOutput
from shardwise.flows.workspace import Workspace
from shardwise.metadata.reports import read_output, read_setup
from shardwise.records import Split


def export_rows(workspace: Workspace, run: int | None, path: Path, split: Split | None) -> int:
    check_output(path)
    setup = read_setup(workspace.database, run)
    spare_inputs(path, input_files(workspace, setup))
    run = setup.run
    sharded = read_output(workspace.database, run, "shard", ShardOutput)
    split_output = read_output(workspace.database, run, "split", SplitOutput)
    if sharded is None or (split and split_output is None):
        stage = "split" if sharded else "shard"
        raise ShardwiseError(f"Run {run} has not completed {stage}.", f"`shardwise restart {run}` carries on.")
    shards = [shard.artifact for shard in sharded.shards]
    assignments = split_output.assignments if split_output else None
    folds = split_output.folds.files if split_output and split_output.folds else ()
    return write_output(path, split_rows(workspace.store(), shards, assignments, split, folds))
