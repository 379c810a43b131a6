"""A private Prefect server, for users who have none: on loopback, with no telemetry, and gone when the run is."""

import gc
import os
import secrets
import shutil
import socket
import sqlite3
import sys
import tempfile
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from subprocess import Popen

from shardwise.errors import ShardwiseError
from shardwise.flows.pools.child_processes import die_with_parent, end_child, last_lines, start_child

NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "PREFECT_SERVER_ANALYTICS_ENABLED": "false",
    "PREFECT_CLOUD_ENABLE_ORCHESTRATION_TELEMETRY": "false",
}


@dataclass(frozen=True)
class PrivateServer:
    process: "Popen[bytes]"
    url: str
    login: str
    home: Path

    @property
    def is_ready(self) -> bool:
        if self.process.poll() is not None:
            hint = "Set PREFECT_API_URL to use a server of your own."
            details = last_lines(self.home / "output")
            raise ShardwiseError("The private Prefect server stopped.", hint, kind="prefect", details=details)
        return (self.home / "ready").exists()


def server_unless_own() -> AbstractContextManager[PrivateServer | None]:
    """Enter this before the slow imports, while a core is idle. If there turns out to be no work, little is lost."""
    context = sys.modules.get("prefect.context")
    has_own = os.environ.get("PREFECT_API_URL") or (context and context.FlowRunContext.get())
    return nullcontext() if has_own else private_server()


@contextmanager
def private_server() -> Iterator[PrivateServer]:
    """Start the server and return at once, so that other work can overlap its few seconds of loading."""
    with tempfile.TemporaryDirectory(prefix="shardwise-prefect-") as folder:
        home, login = Path(folder), f"shardwise:{secrets.token_hex(16)}"
        environment = {name: value for name, value in os.environ.items() if not name.startswith("PREFECT_")}
        environment |= NO_TELEMETRY | {
            "PREFECT_HOME": folder,
            "PREFECT_SERVER_API_AUTH_STRING": login,
            "PREFECT_SERVER_DATABASE_CONNECTION_URL": f"sqlite+aiosqlite:///{home / 'prefect.db'}",
            "PREFECT_SERVER_DATABASE_MIGRATE_ON_START": "false",
            "PREFECT_SERVER_REGISTER_BLOCKS_ON_START": "false",
            "PREFECT_SERVER_UI_ENABLED": "false",
        }
        with socket.create_server(("127.0.0.1", 0)) as listener:
            process = start_child(__name__, listener.fileno(), home / "output", environment, [folder])
            url = f"http://127.0.0.1:{listener.getsockname()[1]}/api"
        try:
            yield PrivateServer(process, url, login, home)
        finally:
            end_child(process)


def _serve(descriptor: int, home: Path) -> None:
    os.chdir(home)  # Prefect takes settings from files in the working folder.
    gc.disable()  # Collecting while Prefect builds its models and routes takes a third of the start.
    import uvicorn
    from prefect.server.api.server import create_app

    _create_database(home / "prefect.db")
    gc.freeze()  # `create_app` collects once, and would walk all that has been imported.
    app = create_app(ephemeral=True, final=True)
    gc.enable()
    (home / "ready").touch()
    # Without its lifespan, the server runs none of the background services, which would take a tenth of a core.
    uvicorn.Server(uvicorn.Config(app, log_level="warning", lifespan="off")).run([socket.socket(fileno=descriptor)])


def _create_database(path: Path) -> None:
    """Copy an empty, migrated database from the user's cache: migrating takes seconds. No two servers share one."""
    import asyncio

    from prefect.server.database import provide_database_interface

    from shardwise.artifacts import publishing

    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "shardwise")
    template = cache / f"prefect-{version('prefect')}.db"
    if template.exists():
        shutil.copyfile(template, path)
        return
    asyncio.run(provide_database_interface().create_db())
    with suppress(OSError, sqlite3.Error):  # Without a cache, every start migrates.
        cache.mkdir(parents=True, exist_ok=True)
        with publishing(template) as draft, closing(sqlite3.connect(path)) as database:
            database.execute("VACUUM INTO ?", [str(draft)])


if __name__ == "__main__":
    die_with_parent(lambda: shutil.rmtree(sys.argv[2], ignore_errors=True))
    _serve(int(sys.argv[1]), Path(sys.argv[2]))
