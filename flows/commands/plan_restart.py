"""What a restart would do, for those who are asked to confirm it."""

from itertools import takewhile
from typing import NamedTuple

from shardwise.config.root import Config
from shardwise.flows.attempt.budget import Budget
from shardwise.flows.commands.plan import StagePlan, describe_promotion, dry_run, stage_plans
from shardwise.flows.commands.project_folder import config_path_now
from shardwise.flows.commands.run import news_of_data
from shardwise.flows.commands.stored_config import stored_config
from shardwise.flows.pools.machine import local_capacity
from shardwise.flows.stages.inputs import changed_inputs, current_inputs, locate_now, recorded_versions
from shardwise.flows.workspace import Workspace
from shardwise.metadata.reports import Setup, read_setup
from shardwise.records import STAGES, Stage


class Redo(NamedTuple):
    stages: list[StagePlan]
    consequences: list[str]


def plan_redo(workspace: Workspace, run: int, stage: Stage) -> Redo:
    """If the data has changed, work begins before the stage. Raise if the sources cannot be found."""
    setup, config = _setup_and_config(workspace, run)
    status, asked = workspace.status(run), STAGES.index(stage)
    versions = recorded_versions(setup.inputs) if asked else None
    locate_now(config, config.ingest, versions)
    budget = Budget(config, lambda: local_capacity(config.resources))
    # Another run may have done the work on changed data, but this run would still take that data up.
    inputs = current_inputs(config, versions) or {}
    unchanged = takewhile(lambda earlier: not any(changed_inputs(setup.inputs, inputs, earlier)), STAGES[:asked])
    first, _, warnings = dry_run(config, workspace, budget, setup, setup, list(unchanged))
    is_outdated = status.stages[first].state == "completed"
    unfinished = "its saved work is gone, or is of an earlier release" if is_outdated else "not finished"
    plans = list(stage_plans(config, setup, inputs, first, unfinished, queries_again=versions is None))
    if first < asked or plans[asked].reason == unfinished:
        plans[asked] = StagePlan(name=stage, action="run", reason="as asked")
    kept = [f"The present model is kept as version {run}.{status.version}."] if status.version else []
    return Redo(plans, [*warnings, *kept, *filter(None, [describe_promotion(config)])])


def news_for_restart(workspace: Workspace, run: int) -> str | None:
    """Say how the data has changed, if a restart would not simply carry on."""
    setup, config = _setup_and_config(workspace, run)
    inputs = current_inputs(config, recorded_versions(setup.inputs))
    return news_of_data(setup, inputs or {}, workspace.status(run).version)


def _setup_and_config(workspace: Workspace, run: int) -> tuple[Setup, Config]:
    setup = read_setup(workspace.database, run)
    config, problems = stored_config(setup, config_path_now(workspace, setup), None)
    config.origin.reject(problems)
    return setup, config
