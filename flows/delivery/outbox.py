"""Send what is owed."""

from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from importlib.util import find_spec

from shardwise.config.root import Config
from shardwise.errors import ShardwiseError
from shardwise.flows.delivery.notices import Notice, notice_of, send_notice
from shardwise.flows.workspace import Workspace
from shardwise.metadata.deliveries import Owed, log_warning, put_back, read_owed, settle, take

Warn = Callable[[str], None]

_MLFLOW = "release.mlflow"
_PATIENCE = timedelta(days=30)


def targets_of(config: Config) -> dict[str, list[str]]:
    """Return the states that each is to hear of.

    They are named by their place in the config, so a mended address gets what a wrong one could not.
    """
    when: list[str] = list(config.notify.when) if config.notify else []
    targets = dict.fromkeys(_urls(config), [*when, "crashed"] if "failed" in when else when)
    return targets | ({_MLFLOW: ["completed"]} if config.release and config.release.mlflow else {})


def require_libraries(config: Config) -> None:
    needs = {"notify": ("apprise", config.notify), "mlflow": ("mlflow", _MLFLOW in targets_of(config))}
    for extra, (library, is_used) in needs.items():
        if is_used and not find_spec(library):
            message = f"The config uses {extra}, which needs the {library} package."
            raise ShardwiseError(message, f"Install Shardwise's `{extra}` extra.", kind="install")


def deliver_owed(config: Config, workspace: Workspace, warn: Warn) -> None:
    """A target that has failed is not tried again, but for the newest: an old one may be to blame."""
    targets = targets_of(config)
    all_owed = read_owed(workspace.database, config.name or "") if targets and workspace.exists else []
    for target in targets:
        own, is_failing = [each for each in all_owed if each.target == target], False
        for owed in own:
            if not owed.is_wanted:
                settle(workspace.database, owed)
            elif (not is_failing or owed is own[-1]) and take(workspace.database, owed):
                is_failing = not _try_to_deliver(config, workspace, owed, warn)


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


def _try_to_deliver(config: Config, workspace: Workspace, owed: Owed, warn: Warn) -> bool:
    database = workspace.database
    try:
        _deliver(config, workspace, owed)
    except ShardwiseError as error:
        is_stale = datetime.now(UTC) - owed.attempt.started - timedelta(seconds=owed.attempt.seconds) > _PATIENCE
        outlook = (
            f"After {_PATIENCE.days} days, it is given up." if is_stale else "The next `run` or `restart` tries again."
        )
        message = f"Run {owed.run} could not be reported to {owed.target}: {error.message.rstrip('.')}. {outlook}"
        log_warning(database, owed.run, message)
        warn(message)
        if is_stale:
            settle(database, owed)
        return False
    else:
        settle(database, owed)
        return True
    finally:
        put_back(database, owed)


def _deliver(config: Config, workspace: Workspace, owed: Owed) -> None:
    if owed.target != _MLFLOW:
        send_notice(_urls(config)[owed.target], notice_of(workspace, owed.run, owed.attempt))
    elif config.release and config.release.mlflow:
        from shardwise.flows.delivery.tracking import log_to_mlflow

        log_to_mlflow(config.release.mlflow, config.folder, workspace, owed.run)


def _urls(config: Config) -> dict[str, str]:
    return {f"notify.urls[{index}]": url for index, url in enumerate(config.notify.urls if config.notify else ())}
