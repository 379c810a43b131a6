"""Start or resume a run. This is what `run` and `restart` do, from the command line, Python and the dashboard.

Whatever is slow to import is imported only once it is known that there is work to do.
"""

import logging
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from importlib import import_module
from pathlib import Path
from typing import Any

from shardwise.config.changes import as_yaml, changed_settings, storable
from shardwise.config.document import Document, read_document
from shardwise.config.loading import examine
from shardwise.config.root import Config
from shardwise.config.secrets import is_url
from shardwise.errors import ConfigError, Problem, ShardwiseError, UsageError, listing, suggest
from shardwise.flows.attempt.prefect_server import PrivateServer
from shardwise.flows.commands.project_folder import config_path_now
from shardwise.flows.commands.stored_config import changes_in_file, stored_config
from shardwise.flows.delivery.outbox import deliver_owed, require_libraries, targets_of, tell_of_refusal
from shardwise.flows.stages.inputs import (
    DECIDING_LIBRARIES,
    Inputs,
    changed_inputs,
    current_inputs,
    library_versions,
    recorded_versions,
)
from shardwise.flows.workspace import Workspace
from shardwise.metadata.checkpoints import artifacts_of
from shardwise.metadata.claims import Request, claim_config, claim_run, latest_run, require_free
from shardwise.metadata.lease import Lease
from shardwise.metadata.reports import Setup, latest_run_of, read_attempts, read_setup
from shardwise.records import STAGES, Stage
from shardwise.reporting import RunStatus


class Observer:
    """Is told what a launch does. By itself it shows nothing."""

    def notice(self, message: str) -> None: ...

    def warn(self, message: str) -> None:
        """Say what a program, too, should hear of."""
        self.notice(message)

    def up_to_date(self, run: int) -> None: ...

    def tick(self, run: int) -> None:
        """Called at least every two seconds while the run lives, from another thread."""


class LoggingObserver(Observer):
    def warn(self, message: str) -> None:
        logging.getLogger("shardwise").warning(message)


def run_config(
    source: Path | Document,
    overrides: Mapping[str, Any] | None,
    server: PrivateServer | None,
    to: Stage | None = None,
    observer: Observer | None = None,
) -> RunStatus:
    observer = observer or Observer()
    stages = STAGES[: _position(to) + 1] if to else STAGES
    document = read_document(source) if isinstance(source, Path) else source
    config, problems = examine(document.overridden(overrides))
    with Workspace.current() as workspace:
        deliver_owed(config, workspace, observer.warn)
        request = request_for(config)
        inputs = None if problems else current_inputs(config)
        earlier = latest_run(workspace.database, request) if workspace.exists and not problems else None
        if earlier:
            require_free(workspace.database, earlier)
            if is_up_to_date(workspace, earlier, inputs, stages):
                observer.up_to_date(earlier)
                return workspace.status(earlier)

        def claim() -> Lease:
            return claim_config(workspace.database, request, inputs, library_versions())

        return _attempt(config, problems, workspace, server, claim, stages, observer)


def restart_run(
    run_id: int | None,
    stage: Stage | None,
    overrides: Mapping[str, Any] | None,
    server: PrivateServer | None,
    observer: Observer | None = None,
    after_attempt: int | None = None,
) -> RunStatus:
    observer = observer or Observer()
    redo_from = STAGES[_position(stage)] if stage else None
    with Workspace.current() as workspace:
        setup = read_setup(workspace.database, run_id)
        require_free(workspace.database, setup.run)
        path = config_path_now(workspace, setup)
        _tell_of_file(setup, path, overrides or {}, observer)
        config, problems = stored_config(setup, path, overrides)
        deliver_owed(config, workspace, observer.warn)
        request = request_for(config)
        changes = {key: new for key, (_, new) in changed_settings(setup.config, request.config).items()}
        versions = None if redo_from == "ingest" else recorded_versions(setup.inputs)
        inputs = None if problems else current_inputs(config, versions)
        if not (problems or changes or stage) and is_up_to_date(workspace, setup.run, inputs, STAGES):
            observer.up_to_date(setup.run)
            return workspace.status(setup.run)
        if news := news_of_data(setup, inputs or {}, workspace.status(setup.run).version):
            observer.warn(news)

        def claim() -> Lease:
            database, libraries = workspace.database, library_versions()
            lease = claim_run(
                database, setup.run, request, changes, libraries, redo_from=redo_from, after_attempt=after_attempt
            )
            if changes:
                lease.log("change", f"To keep this change, add it to {setup.config_path.name}:\n{as_yaml(changes)}")
            return lease

        return _attempt(config, problems, workspace, server, claim, STAGES, observer)


def request_for(config: Config) -> Request:
    has_local_database = config.ingest.sql is not None and config.ingest.sql.url.startswith("sqlite")
    is_portable = all(map(is_url, config.all_files)) and not (config.transform.python or has_local_database)
    return Request(str(config.origin.path), storable(config), is_portable, targets_of(config), bool(config.ingest.sql))


def is_up_to_date(workspace: Workspace, run_id: int, inputs: Inputs | None, stages: Sequence[Stage]) -> bool:
    status, newest = workspace.status(run_id), workspace.newest_model_folder(run_id)
    used, installed = read_attempts(workspace.database, run_id)[-1].versions, library_versions()
    has_model = status.model is not None and (newest is None or newest.is_dir())
    return (
        status.state in ("completed", "paused")
        and all(stage.state == "completed" for stage in status.stages if stage.name in stages)
        and (has_model or STAGES[-1] not in stages)
        and all(used.get(name) == installed[name] for name in DECIDING_LIBRARIES)
        and read_setup(workspace.database, run_id).inputs == inputs
        and all(map(workspace.artifacts.has, artifacts_of(workspace.database, run_id)))
    )


def news_of_data(setup: Setup, inputs: Inputs, version: int | None) -> str | None:
    changes = [*changed_inputs(setup.inputs, inputs, "ingest"), *changed_inputs(setup.inputs, inputs, "shard")]
    if not changes:
        return None
    kept = f" Its model stays as version {setup.run}.{version}." if version else ""
    return (
        f"Since run {setup.run} last read its data: {'; '.join(changes)}. It will train on the data as it is now.{kept}"
    )


def _attempt(
    config: Config,
    problems: Sequence[Problem],
    workspace: Workspace,
    server: PrivateServer | None,
    claim: Callable[[], Lease],
    stages: Sequence[Stage],
    observer: Observer,
) -> RunStatus:
    try:
        if config.resources.dask:
            import_module("shardwise.flows.pools.dask")  # It raises if Dask is not installed.
        require_libraries(config)
        from shardwise.flows.attempt.lifecycle import run_attempt
        from shardwise.flows.preview.checks import Preview, preview

        seen = preview(config, problems, thorough=False)
        workspace.create()
        _ = workspace.artifacts  # A wrong address is refused before there is a run.
    except ShardwiseError as error:
        tell_of_refusal(config, error, observer.warn)
        raise
    is_new_work = latest_run_of(workspace.database, config.origin.path) is None
    lease = claim()
    try:
        seen = seen if STAGES[-1] in stages else Preview()  # Its estimate is for a run that trains.
        run_attempt(config, workspace, lease, server, stages, seen, is_new_work=is_new_work, watcher=observer.tick)
    except BaseException as error:
        with suppress(ShardwiseError):  # In a notebook the process lives on, and would hold the run for ever.
            lease.release("cancelled" if isinstance(error, KeyboardInterrupt) else "failed")
        raise
    finally:
        observer.tick(lease.run_id)
        with suppress(ShardwiseError):  # The database may be why the run ended.
            deliver_owed(config, workspace, observer.warn)
    return workspace.status(lease.run_id)


def _tell_of_file(setup: Setup, path: Path, overrides: Mapping[str, Any], observer: Observer) -> None:
    if path != setup.config_path:
        observer.warn(f"Run {setup.run} was made in {setup.config_path.parent}. It now reads from {path.parent}.")
    elif not path.is_relative_to(Path.cwd()):
        observer.notice(f"Run {setup.run} takes its paths from {path.parent}.")
    try:
        changed = [key for key in changes_in_file(setup, path) if key not in overrides]
    except ConfigError:
        return
    if changed:
        observer.notice(
            f"{path.name} differs from run {setup.run}'s config in {listing(changed)}. "
            "`restart` keeps the run's own; `shardwise run` would use the file's."
        )


def _position(stage: str) -> int:
    if stage not in STAGES:
        raise UsageError(f"There is no stage {stage!r}.", suggest(stage, STAGES))
    return STAGES.index(stage)
