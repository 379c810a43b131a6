"""Options, markers and fixtures.

The process that only deals out the tests loads this file before its workers start, so fixtures import what they use.
"""

import gc
import os
import re
import shutil
import sys
from contextlib import ExitStack
from pathlib import Path

import hypothesis
import pytest

SERVICES = {"postgres", "bucket", "server", "page"}
ALL_SLOW = re.compile(r"^pytestmark = .*pytest\.mark\.(slow|cluster)", re.MULTILINE)


def is_quick(config):
    return config.getoption("markexpr") == "not slow"


def pytest_addoption(parser):
    parser.addoption("--chaos-seeds", type=int, default=3, help="How many seeds the chaos test runs.")
    parser.addoption("--no-skips", action="store_true", help="Fail a test that lacks a browser or a server program.")


def pytest_configure(config):
    examples = 50 if is_quick(config) else 250
    hypothesis.settings.register_profile("seeded", max_examples=examples, derandomize=True, deadline=None)
    hypothesis.settings.load_profile("seeded")


@pytest.hookimpl(tryfirst=True)
def pytest_sessionstart(session):
    """Start the one Prefect server that all tests share. Parallel workers inherit its address."""
    os.environ["OMP_WAIT_POLICY"] = "passive"  # Tests run side by side, and spinning threads would starve each other.
    if hasattr(session.config, "workerinput") or is_quick(session.config):
        return
    from tests.support.servers import shared_prefect_server

    stack = ExitStack()
    session.config.add_cleanup(stack.close)
    stack.enter_context(shared_prefect_server())


def pytest_ignore_collect(collection_path, config):
    """A file of slow tests alone would import Prefect, Dask or Streamlit for nothing."""
    if is_quick(config) and collection_path.match("test_*.py") and ALL_SLOW.search(collection_path.read_text("utf-8")):
        return True
    return None


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    gc.disable()  # Importing makes many objects, and no garbage.
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.enable()


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.get_closest_marker("cluster") or SERVICES.intersection(item.fixturenames):
            item.add_marker("slow")


def pytest_runtest_setup():
    gc.freeze()  # Training collects garbage often, and would walk all that the tests have imported each time.


def pytest_sessionfinish():
    if "prefect" not in sys.modules:
        return
    from prefect.events.worker import EventsWorker
    from prefect.logging.handlers import APILogWorker

    EventsWorker.drain_all(timeout=10)
    APILogWorker.drain_all(timeout=10)


@pytest.fixture
def project(tmp_path, monkeypatch):
    from tests.support.project import Project

    monkeypatch.chdir(tmp_path)
    project = Project(tmp_path)
    yield project
    project.end_processes()
    if "streamlit" in sys.modules:  # The pages keep their workspace open.
        sys.modules["streamlit"].cache_resource.clear()
    project.check_holds()


@pytest.fixture
def scored(tmp_path):
    from tests.support.scored import Scores

    return Scores(tmp_path)


@pytest.fixture(scope="session")
def lacking(request):
    """Skip for want of a program, unless this run has promised to have them all."""
    return pytest.fail if request.config.getoption("--no-skips") else pytest.skip


@pytest.fixture(scope="session")
def postgres_programs(lacking):
    found = [*filter(None, [shutil.which("initdb")]), *sorted(Path("/usr/lib/postgresql").glob("*/bin/initdb"))]
    if not found:
        lacking("PostgreSQL is not installed")
    return Path(found[-1]).parent


@pytest.fixture(scope="session")
def postgres(postgres_programs):
    from tests.support.servers import running_postgres

    with running_postgres(postgres_programs) as server:
        yield server


@pytest.fixture
def bucket(monkeypatch):
    import boto3
    import httpx
    from moto.server import ThreadedMotoServer

    moto = ThreadedMotoServer("127.0.0.1", 0, verbose=False)
    moto.start()
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{moto.get_host_and_port()[1]}")
    for name, value in {"ACCESS_KEY_ID": "test", "SECRET_ACCESS_KEY": "test", "DEFAULT_REGION": "us-east-1"}.items():
        monkeypatch.setenv(f"AWS_{name}", value)
    client = boto3.Session().client("s3")
    client.create_bucket(Bucket="data")
    yield client
    client.close()
    httpx.post(f"{client.meta.endpoint_url}/moto-api/reset")  # Its buckets belong to the process, not the server.
    moto.stop()
    moto._server.server_close()
