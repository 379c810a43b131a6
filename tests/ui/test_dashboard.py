import json
import re
import shutil
import socket
import sys
from zoneinfo import ZoneInfo

import psutil
import pytest
from playwright.sync_api import expect

import shardwise
from shardwise.flows.workspace import Workspace
from shardwise.metadata.reports import read_attempts
from tests.support import hosts
from tests.support.browser import CHROMIUM, chromium, start_dashboard
from tests.support.project import COMMAND, HELD_HOOK, ROOT, customers, release_units, wait_for

pytestmark = pytest.mark.slow

VISIT = """
import json, sys
from tests.support.browser import chromium
with chromium() as browser:
    page, texts = browser.new_page(), []
    for path, last_words in json.loads(sys.argv[2]).items():
        page.goto(f"http://{sys.argv[1]}:8501/{path}")
        page.get_by_text(last_words).first.wait_for()
        texts.append(page.inner_text("body"))
print(json.dumps(texts))
"""
ENDLESS = {"rounds": 10**6, "early_stopping": 0, "checkpoint_seconds": 0.5, "params": {"num_threads": 1}}


@pytest.fixture
def page(lacking, project):
    if CHROMIUM is None:
        lacking("there is no Chromium on PATH")
    with chromium() as browser:
        page = browser.new_page(viewport={"width": 1400, "height": 2400}, timezone_id="Asia/Tokyo")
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
    project.write("hook.py", HELD_HOOK)
    transform = {"derive": {"fixed": f"'{image}'"}, "python": "hook.py:hold"}
    project.configure(ingest={"files": "data.csv"}, columns=columns, transform=transform)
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
    project.write("go", "")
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
    page.get_by_role("combobox", name="A closer look at").fill("seen.png")
    page.get_by_role("option", name="seen.png").click()
    expect(page.get_by_text(f"{image} ").filter(has_text="of the gain")).to_be_visible()
    page.get_by_role("button", name="Redo a stage").click()
    expect(page.get_by_text("The present model is kept as version 1.1")).to_be_visible()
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
    rounds = page.get_by_text(re.compile(r"round [\d,]+ of 1,000,000, saved at"))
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


def test_a_fix_is_checked_and_tried_from_the_page_and_a_mended_file_can_be_run(project, page):
    project.write("data.csv", project.write("data.csv", customers()).read_text().replace(",30,", ",unknown,"))
    project.configure(ingest={"files": "data.csv"})
    _, address = start_dashboard(project)
    page.goto(f"{address}/run")
    expect(page.get_by_text("There are no runs yet")).to_be_visible()
    project.cli("run", "job.yaml", status=1)
    page.get_by_text("Restart with other settings").click()

    def try_with(key, value):
        page.get_by_role("textbox", name=key).fill(value)
        page.get_by_role("textbox", name=key).press("Enter")
        page.get_by_role("button", name="Check and restart").click()

    try_with("ingest.types", "{age: txt}")
    expect(page.get_by_text("ingest.types.age: cannot be 'txt'. Did you mean 'text'?")).to_be_visible()
    try_with("ingest.types", "{age: integer}")
    project.wait_until(lambda status: len(attempts()) == 2 and status.state == "failed")
    assert attempts()[-1].changes == {"ingest.types.age": "integer"}

    project.configure(ingest={"files": "data.csv", "null_value": "unknown"})
    expect(page.get_by_text("ingest.null_value: unknown key. Did you mean 'null_values'?")).to_be_visible()
    project.configure(ingest={"files": "data.csv", "null_values": "unknown"})
    expect(page.get_by_text('ingest.null_values: [] in the run, ["unknown"] in the file')).to_be_visible()
    page.get_by_role("button", name="Run the file").click()
    expect(page.get_by_text("test auc")).to_be_visible()
    assert (page.url, shardwise.status(2).rows.bad) == (f"{address}/run?id=2", 0)


def test_a_search_is_watched_to_its_end_and_its_model_promoted_and_rolled_back(project, page):
    project.configure(release={"require": {"auc": 0.6}}, train={"rounds": 2})
    shardwise.run("job.yaml")
    _, address = start_dashboard(project)
    project.configure(release={"require": {"auc": 0.999}}, train={"rounds": 30, "tune": {"trials": 12}})
    process = project.start("run", "job.yaml", holding="train: trial 11: boosting.*")
    project.wait_until(lambda status: status.run == 2, process)
    page.goto(f"{address}/run?id=2&view=Tuning")
    expect(page.get_by_role("button", name="Cancel run")).to_be_visible()
    expect(page.get_by_text(re.compile(r"Tuning: (\d|10|11) of 12 trials done"))).to_be_visible()
    release_units()
    expect(page.get_by_text("Tuning: 12 of 12 trials done. The best is trial")).to_be_visible()
    expect(page.get_by_text("Score by trial")).to_be_visible()
    assert process.wait(60) == 0

    page.get_by_role("link", name="Models").click()
    expect(page.get_by_text("2.1 was not promoted to job@production")).to_be_visible()
    for button, change, confirmation, run in (
        ("Promote", "will name 2.1, instead of 1.1", "Yes, promote", 2),
        ("Roll back to 1.1", "will name 1.1 again, instead of 2.1", "Yes, roll back", 1),
    ):
        page.get_by_role("button", name=button, exact=True).click()
        expect(page.get_by_text(change)).to_be_visible()
        assert project.json("models")[0]["run"] != run
        page.get_by_role("button", name=confirmation).click()
        expect(page.get_by_text(f"job@production names the model {run}.1")).to_be_visible()
        assert project.json("models")[0]["run"] == run

    page.goto(address)
    page.get_by_role("textbox", name="Name").fill("job ")
    page.get_by_role("textbox", name="Name").press("Enter")
    expect(page).to_have_url(re.compile("name=job"))
    page.get_by_role("link", name="Run 1").click()
    expect(page.get_by_text("Times are in Asia/Tokyo")).to_be_visible()
    expect(
        page.get_by_text(f"{attempts()[0].started.astimezone(ZoneInfo('Asia/Tokyo')):%H:%M:%S}  Run 1")
    ).to_be_visible()
    page.go_back()
    expect(page.get_by_role("textbox", name="Name")).to_have_value("job ")
    page.goto(f"{address}/compare?runs=2,1")
    expect(page.get_by_text(re.compile("Run 1 is .* than run 2"))).to_be_visible()

    shutil.rmtree(".shardwise")
    shardwise.run("job.yaml", overrides={"name": "anew"}, to="ingest")
    page.goto(address)
    expect(page.get_by_role("cell", name="anew")).to_be_visible()
    expect(page.get_by_role("link", name="Run 2")).to_have_count(0)


def test_beyond_loopback_it_is_read_only(project, lacking):
    if not (hosts.can_be_made() and CHROMIUM):
        lacking("there are no network namespaces, or no Chromium")
    project.configure(release={})
    shardwise.run("job.yaml")
    shardwise.restart(stage="train")
    with hosts.Network(project.folder) as network:
        server, visitor = network.add("server"), network.add("visitor")
        server.start("env", f"--chdir={project.folder}", COMMAND, "ui", "--host", server.address)
        wait_for(lambda: ":8501" in server.call("ss", "--listening", "--tcp", "--numeric"))
        pages = {"run?id=1": "Attempts", "models": "Times are in"}
        seen = json.loads(
            visitor.call("env", f"--chdir={ROOT}", sys.executable, "-c", VISIT, server.address, json.dumps(pages))
        )
    for text in seen:
        assert "This dashboard is read-only" in text
        assert not re.search("Redo a stage|Promote|Roll back", text)
    assert "job@production names the model 1.2" in seen[1]
