import re
import socket
import sys

import psutil
import pytest
from playwright.sync_api import expect
from streamlit.testing.v1 import AppTest

import shardwise
from shardwise.flows.workspace import Workspace
from shardwise.metadata.reports import read_attempts
from shardwise.ui import widgets
from tests.support.browser import CHROMIUM, chromium, start_dashboard
from tests.support.project import TASKS, customers

pytestmark = pytest.mark.slow

ENDLESS = {"rounds": 10**6, "early_stopping": 0, "checkpoint_seconds": 0.5, "params": {"num_threads": 1}}


@pytest.fixture
def page(lacking, project):
    if CHROMIUM is None:
        lacking("there is no Chromium on PATH")
    with chromium() as browser:
        page = browser.new_page(viewport={"width": 1400, "height": 2400})
        page.requested = []
        page.on("request", lambda request: page.requested.append(request.url))
        yield page
        expect(page.get_by_test_id("stException")).to_have_count(0)
    for attempt in attempts() if Workspace.current().exists else ():
        if attempt.state == "running":
            psutil.Process(attempt.pid).kill()


def attempts():
    with Workspace.current() as workspace:
        return read_attempts(workspace.database, 1)


def test_a_bad_row_is_shown_and_one_click_finishes_the_run(project, page):
    image = "![x](/seen.png) <img src=/seen.png>"
    table = customers().rename_columns({"city": image})
    project.write("data.csv", project.write("data.csv", table).read_text() + f"=1+1 {image},short\n")
    columns = {"label": "left", "features": ["age", image, "fixed"]}
    project.configure(
        name="job.yaml", ingest={"files": "data.csv"}, columns=columns, transform={"derive": {"fixed": f"'{image}'"}}
    )
    dashboard, address = start_dashboard(project)
    page.goto(address)
    expect(page.get_by_text("There are no runs yet")).to_be_visible()
    assert not (project.folder / ".shardwise").exists()

    with pytest.raises(shardwise.RunFailed):  # Playwright has an event loop running here, as a notebook would.
        shardwise.run("job.yaml", overrides={"name": image})
    page.get_by_role("link", name="Run 1").click()
    expect(page.get_by_text("data.csv, line 3002: expected 10 fields, found 2").first).to_be_visible()
    expect(page.get_by_role("button", name="Restart ingest")).to_be_visible()
    assert (page.url, dashboard.children()) == (f"{address}/run?id=1", [])
    with page.expect_download() as download:
        page.get_by_role("button", name="Download bad rows").click()
    assert "\"'=1+1 ![x]" in download.value.path().read_text()

    page.evaluate("window.neverReloaded = true")
    page.get_by_role("button", name="Restart with this change").dblclick()
    expect(page.get_by_role("button", name="Cancel run")).to_be_visible()
    expect(page.get_by_text("test auc")).to_be_visible()
    expect(page.get_by_role("button", name="Redo a stage")).to_be_visible()
    assert page.evaluate("window.neverReloaded")
    assert [(attempt.state, attempt.changes) for attempt in attempts()] == [
        ("failed", {}),
        ("completed", {"ingest.bad_rows.max": 1}),
    ]

    for view, proof in (("Data", "A closer look at"), ("Model", "Confusion matrix")):
        page.get_by_text(view, exact=True).click()
        expect(page.get_by_text(proof)).to_be_visible()
    expect(page.locator("svg").get_by_text(image[:12]).first).to_be_visible()
    page.get_by_role("button", name="Redo a stage").click()
    page.get_by_role("button", name="Yes, redo train").click()
    project.wait_until(lambda status: len(attempts()) == 3 and status.state == "completed")
    assert [url for url in page.requested if "seen.png" in url or not url.startswith((address, "blob:", "data:"))] == []


def test_a_killed_run_is_restarted_watched_and_cancelled(project, page):
    project.configure(train=ENDLESS)
    process = project.start("run", "job.yaml")
    dashboard, address = start_dashboard(project)
    project.wait_until(lambda status: status.training.checkpointed_round > 0, process)
    page.goto(f"{address}/run?id=1")
    page.get_by_text("Config", exact=True).click()
    project.kill(process)
    expect(page.get_by_text(f"Process {process.pid} on").first).to_be_visible()

    page.get_by_role("button", name="Restart train").click()
    expect(page.get_by_text("Boosting resumes from round")).to_be_visible()
    rounds = page.get_by_text(re.compile(r"round [\d,]+, saved at"))
    expect(rounds).not_to_have_text(rounds.inner_text())
    expect(page.get_by_text("checkpoint_seconds")).to_be_visible()  # The config is still unfolded.

    dashboard.kill()
    dashboard.wait()
    reached = shardwise.status().training.round
    project.wait_until(lambda status: status.state == "running" and status.training.round > reached + 50)
    _, address = start_dashboard(project)
    page.goto(f"{address}/run?id=1")
    page.get_by_role("button", name="Cancel run").click()
    expect(page.get_by_role("button", name="Restart train")).to_be_visible()
    assert shardwise.status().state == "cancelled"


def test_it_listens_on_loopback_for_local_names_only(project):
    dashboard, address = start_dashboard(project)
    assert {each.laddr.ip for each in dashboard.net_connections()} == {"127.0.0.1"}

    def handshake(host):
        headers = f"Host: {host}\r\nUpgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Version: 13\r\n"
        with socket.create_connection(("127.0.0.1", int(address.rpartition(":")[2]))) as connection:
            connection.sendall(
                f"GET /_stcore/stream HTTP/1.1\r\n{headers}Sec-WebSocket-Key: {'A' * 22}==\r\n\r\n".encode()
            )
            return connection.recv(12).split()[1]

    assert (handshake("localhost"), handshake("rebound.example")) == (b"101", b"403")


def _run_page():
    from shardwise.ui import run_page

    run_page.show()


@pytest.mark.parametrize(
    ("task", "chart"), [("multiclass", "Confusion matrix"), ("regression", "Residuals"), ("ranking", "NDCG")]
)
def test_every_task_s_views_draw_and_a_read_only_dashboard_has_no_buttons(project, monkeypatch, task, chart):
    project.configure(columns=TASKS[task], split={"folds": 2}, evaluate={"segments": ["city"]})
    shardwise.run("job.yaml")
    widgets.workspace.clear()
    for mode, view in (("local", "Data"), ("read-only", "Model")):
        monkeypatch.setattr(sys, "argv", ["app.py", mode])
        app = AppTest.from_function(_run_page, default_timeout=60)
        app.session_state["view"] = view
        app.run()
        assert (list(app.exception), bool(app.button)) == ([], mode == "local")
    assert any(chart in markdown.value for markdown in app.markdown)
    assert {"Folds", "By city (test)"} <= {text.value for text in app.text}
    widgets.workspace().__exit__()
