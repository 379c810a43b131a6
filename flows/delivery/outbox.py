"""Send what is owed."""

from collections.abc import Callable
from importlib.util import find_spec

from shardwise.config.root import Config
from shardwise.errors import ShardwiseError
from shardwise.flows.delivery.notices import Notice, notice_of, send_notice
from shardwise.flows.workspace import Workspace
from shardwise.metadata.deliveries import Owed, log_warning, read_owed, settle

Warn = Callable[[str], None]

_MLFLOW = "release.mlflow"


def targets_of(config: Config) -> list[str]:
    """They are named by their place in the config, so a mended address gets what a wrong one could not."""
    return [*_urls(config), *([_MLFLOW] if config.release and config.release.mlflow else [])]


def require_libraries(config: Config) -> None:
    needs = {"notify": ("apprise", config.notify), "mlflow": ("mlflow", _MLFLOW in targets_of(config))}
    for extra, (library, is_used) in needs.items():
        if is_used and not find_spec(library):
            message = f"The config uses {extra}, which needs the {library} package."
            raise ShardwiseError(message, f"Install Shardwise's `{extra}` extra.", kind="install")


def deliver_owed(config: Config, workspace: Workspace, warn: Warn) -> None:
    """After one failure, a target gets no more this time."""
    reachable = set(targets_of(config))
    for owed in read_owed(workspace.database, config.name or "") if reachable and workspace.exists else ():
        if owed.target not in reachable:
            continue
        try:
            _deliver(config, workspace, owed)
        except ShardwiseError as error:
            reachable.remove(owed.target)
            fact = f"Run {owed.run} could not be reported to {owed.target}"
            message = f"{fact}: {error.message.rstrip('.')}. The next `run` or `restart` tries again."
            log_warning(workspace.database, owed.run, message)
            warn(message)
        else:
            settle(workspace.database, owed)


def tell_of_refusal(config: Config, error: ShardwiseError, warn: Warn) -> None:
    """There is no attempt that could owe this, so it is tried once."""
    if not config.notify or "failed" not in config.notify.when:
        return
    notice = Notice(f"{config.name} could not start", str(error), is_good_news=False)
    for target, url in _urls(config).items():
        try:
            send_notice(url, notice)
        except ShardwiseError as failure:
            warn(f"This could not be reported to {target}: {failure.message}")


def _deliver(config: Config, workspace: Workspace, owed: Owed) -> None:
    ending = "failed" if owed.attempt.state == "crashed" else owed.attempt.state
    if owed.target != _MLFLOW:
        if config.notify and ending in config.notify.when:
            send_notice(_urls(config)[owed.target], notice_of(workspace.status(owed.run), owed.attempt))
    elif ending == "completed" and config.release and config.release.mlflow:
        from shardwise.flows.delivery.tracking import log_to_mlflow

        log_to_mlflow(config.release.mlflow, config.folder, workspace, owed.run)


def _urls(config: Config) -> dict[str, str]:
    return {f"notify.urls[{index}]": url for index, url in enumerate(config.notify.urls if config.notify else ())}
