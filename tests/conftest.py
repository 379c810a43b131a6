import os
import time
from contextlib import ExitStack

import pytest

from shardwise.flows.server import NO_TELEMETRY, private_server
from tests.project import Project


def pytest_addoption(parser):
    parser.addoption("--chaos-seeds", type=int, default=3, help="How many seeds the chaos test runs.")
    parser.addoption("--no-skips", action="store_true", help="Fail a test that lacks a browser or a server program.")


@pytest.hookimpl(tryfirst=True)
def pytest_sessionstart(session):
    """Start the one Prefect server that all tests share. Parallel workers inherit its address."""
    if hasattr(session.config, "workerinput"):
        return
    stack = ExitStack()
    session.config.add_cleanup(stack.close)
    server = stack.enter_context(private_server())
    while not server.is_ready:
        time.sleep(0.1)
    for name in [name for name in os.environ if name.startswith(("SHARDWISE_", "PREFECT_", "AWS_"))]:
        del os.environ[name]
    os.environ.update(NO_TELEMETRY, AWS_EC2_METADATA_DISABLED="true", PREFECT_HOME=str(server.home / "client"))
    os.environ["OMP_WAIT_POLICY"] = "passive"  # Tests run side by side, and spinning threads would starve each other.
    os.environ.update(PREFECT_API_URL=server.url, PREFECT_API_AUTH_STRING=server.login)
    os.environ.update(PREFECT_LOGGING_TO_API_ENABLED="false", PREFECT_CLIENT_SERVER_VERSION_CHECK_ENABLED="false")


def pytest_sessionfinish():
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    EventsWorker.drain_all(timeout=10)
    APILogWorker.drain_all(timeout=10)


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    project = Project(tmp_path)
    yield project
    project.end_processes()


@pytest.fixture(scope="session")
def lacking(request):
    """Skip for want of a program, unless this run has promised to have them all."""
    return pytest.fail if request.config.getoption("--no-skips") else pytest.skip
