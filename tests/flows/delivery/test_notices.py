"""Notices reach a real HTTP server, late if need be, and their addresses are stored nowhere."""

import json
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

import shardwise
from shardwise.figures import spell_figure
from shardwise.flows.delivery.notices import Notice, send_notice
from shardwise.flows.delivery.outbox import deliver_owed
from shardwise.flows.workspace import Workspace
from tests.support.project import customers

pytestmark = pytest.mark.slow


class Chat(BaseHTTPRequestHandler):
    def do_POST(self):
        notice = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if self.server.is_up:
            self.server.notices.append(notice)
        time.sleep(self.server.seconds_to_answer)
        self.send_response(200 if self.server.is_up else 500)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def chat():
    with HTTPServer(("127.0.0.1", 0), Chat) as server:
        server.notices, server.is_up, server.url = [], True, f"json://127.0.0.1:{server.server_port}/t0ken"
        server.seconds_to_answer = 0
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


def titles(chat):
    return [notice["title"] for notice in chat.notices]


def test_a_failure_comes_with_its_command_and_a_notice_that_fails_stays_owed(project, chat):
    lines = project.write("data.csv", customers()).read_text().splitlines()
    project.write("data.csv", "\n".join([*lines, "1,2"]))
    project.configure(notify={"urls": chat.url}, release={"require": {"auc": 0.99}})
    project.cli("run", "job.yaml", status=1)
    [failure] = chat.notices
    assert (failure["title"], failure["type"]) == ("Run 1 (job) failed", "failure")
    assert "data.csv, line 3,002" in failure["message"].replace("3002", "3,002")
    command = failure["message"].rpartition("To resume: shardwise ")[2]

    chat.is_up = False
    done = project.cli(*command.split())
    assert "Run 1 could not be reported to notify.urls[0]" in done.stderr
    assert "500" in project.cli("logs").stdout
    chat.is_up = True
    for _ in range(2):
        assert "up to date" in project.cli("restart").stderr
    assert titles(chat) == ["Run 1 (job) failed", "Run 1 (job) completed"]
    assert "Test auc: 0." in chat.notices[1]["message"]
    assert "Release: not promoted to job@production. Test auc is" in chat.notices[1]["message"]
    stored = b"".join(path.read_bytes() for path in (project.folder / ".shardwise").rglob("*") if path.is_file())
    assert b"t0ken" not in stored + done.stderr.encode()


def test_a_late_notice_gives_the_figures_of_its_own_model(project, chat):
    project.configure(notify={"urls": chat.url}, train={"rounds": 1})
    chat.is_up = False
    statuses = [shardwise.run("job.yaml"), shardwise.restart(overrides={"train.rounds": 20})]
    chat.is_up = True
    shardwise.restart()
    for status, notice in zip(statuses, chat.notices, strict=True):
        figure = spell_figure(status.metrics["test"]["auc"], status.intervals["test"]["auc"])
        assert f"Model: 1.{status.version}\nTest auc: {figure}" in notice["message"]


def test_a_service_that_takes_five_seconds_to_answer_is_waited_for(chat):
    chat.seconds_to_answer = 5
    send_notice(chat.url, Notice("Run 1 (job) completed", "Model: 1.1", is_good_news=True))
    assert titles(chat) == ["Run 1 (job) completed"]


def test_a_crash_is_told_by_the_next_run_and_so_is_a_run_that_cannot_start(project, chat, monkeypatch):
    monkeypatch.setenv("CHAT_URL", chat.url)
    notify = {"urls": ["${CHAT_URL}"], "when": "failed"}
    project.configure(notify=notify, train={"rounds": 10**6, "early_stopping": 0})
    process = project.start("run", "job.yaml")
    project.wait_until(lambda status: status.stages[0].state == "completed", process)
    project.kill(process)
    project.configure(notify=notify | {"when": "cancelled"})
    with Workspace.current() as workspace, ThreadPoolExecutor(4) as threads:
        config, warnings = shardwise.load_config("job.yaml"), []
        assert workspace.status(1).state == "crashed"
        list(threads.map(lambda _: deliver_owed(config, workspace, warnings.append), range(4)))
    assert (titles(chat), warnings) == (["Run 1 (job) crashed"], [])
    project.configure(notify=notify)
    shardwise.run("job.yaml")
    assert shardwise.run("job.yaml", overrides={"notify.when": "cancelled"}).run == 2

    (project.folder / "data.csv").unlink()
    with pytest.raises(shardwise.ConfigError):
        shardwise.run("job.yaml")
    assert titles(chat)[1:] == ["job could not start"]
    assert "data.csv" in chat.notices[1]["message"]


def test_a_wrong_address_is_a_warning_that_does_not_quote_it_and_ctrl_c_is_told_at_once(project, chat):
    chat.is_up, topic = False, f"ntfy://127.0.0.1:{chat.server_port}/t0ken?mode=private"
    notify = {"urls": ["nosuch://t0ken", "${NOT_SET}", topic], "when": "cancelled"}
    project.configure(notify=notify, train={"rounds": 10**6, "early_stopping": 0})
    process = project.start("run", "job.yaml")
    project.wait_until(lambda status: status.stages[0].state == "completed", process)
    process.send_signal(signal.SIGINT)
    assert process.wait() == 130
    said = project.output_of(process)
    assert "notify.urls[0]: Apprise does not understand the URL" in said
    assert "notify.urls[1]: The config uses ${NOT_SET}" in said
    assert "notify.urls[2]: It answered with the status 500" in said
    assert "t0ken" not in said
