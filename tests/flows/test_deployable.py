"""With the user's own Prefect server: what it shows, and runs that it schedules."""

import os
import subprocess
import sys
import time

import httpx
import psutil
import pytest

import shardwise
from tests.support.project import customers, fresh, kill_with_descendants, wait_for
from tests.support.servers import free_port

pytestmark = [pytest.mark.cluster, pytest.mark.slow]

USER_FLOW = """
import shardwise
from prefect import flow
from shardwise.flows import pipeline

@flow
def nightly():
    print(pipeline("job.yaml").state)
    try:
        shardwise.run("job.yaml", overrides={"validate.rules": "age > 20"})
    except shardwise.RunFailed as failure:
        print(failure.status.error.kind)

nightly()
"""

CANCELLED_FLOW = """
import shardwise
from shardwise.flows import pipeline

try:
    pipeline("long.yaml")
except shardwise.RunFailed as failure:
    print(failure.status.state)
"""

SERVE = """
from shardwise.flows import pipeline

if __name__ == "__main__":
    pipeline.serve(name="often", interval=10, limit=1, parameters={"config_path": "job.yaml"})
"""


class Server:
    def __init__(self, home):
        port, self._processes = free_port(), []
        self.url = f"http://127.0.0.1:{port}/api"
        self.environment = {k: v for k, v in os.environ.items() if not k.startswith(("PREFECT_API", "PREFECT_LOG"))}
        self.environment |= {"PREFECT_HOME": str(home), "PREFECT_API_URL": self.url}
        self.environment |= {
            "PREFECT_SERVER_SERVICES_SCHEDULER_LOOP_SECONDS": "2",
            "PREFECT_RUNNER_POLL_FREQUENCY": "2",
        }
        self.start("-m", "prefect", "server", "start", "--host", "127.0.0.1", "--port", str(port), "--no-ui")
        wait_for(lambda: self.ask("flows") is not None)

    def start(self, *arguments):
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        self._processes.append(psutil.Popen([sys.executable, *arguments], env=self.environment, **quiet))

    def ask(self, kind, **filters):
        time.sleep(0.3)
        try:
            return httpx.post(f"{self.url}/{kind}/filter", json=filters).json()
        except httpx.TransportError:
            return None

    def states(self, kind="flow_runs"):
        return {run["name"]: run["state_type"] for run in self.ask(kind)}

    def stop(self):
        for process in reversed(self._processes):
            kill_with_descendants(process)


@pytest.fixture
def server(project):
    server = Server(project.folder / "prefect")
    yield server
    server.stop()


def test_it_shows_stages_units_logs_and_true_states(project, server):
    project.configure()
    done = subprocess.run([sys.executable, "-c", USER_FLOW], env=server.environment, capture_output=True, text=True)
    assert done.stdout.split() == ["completed", "bad_rows"], done.stderr
    wanted = dict.fromkeys(["job.yaml", "job #1 train", "job #2 shard"], "COMPLETED") | {"job #2 validate": "FAILED"}
    assert wanted.items() <= server.states().items()
    wanted = {"data.csv from line 2": "COMPLETED", "boosting from round 0": "COMPLETED"}
    wait_for(lambda: wanted.items() <= server.states("task_runs").items())
    wait_for(lambda: any("groups (customer) is in two splits" in line["message"] for line in server.ask("logs")))

    project.configure("long.yaml", train={"rounds": 10**6, "early_stopping": 0})
    process = project.start("run", "long.yaml", env=server.environment)
    project.wait_until(lambda status: status.run == 3 and status.training.round, process)
    project.cli("cancel")
    process.wait()
    assert {"long #3": "CANCELLED", "long #3 train": "CANCELLED"}.items() <= server.states().items()

    process = subprocess.Popen([sys.executable, "-c", CANCELLED_FLOW], env=server.environment, stdout=subprocess.PIPE)
    project.wait_until(lambda status: status.state == "running" and status.stages[-1].state == "running")
    project.cli("cancel")
    assert process.communicate()[0].split() == [b"cancelled"]
    assert server.states()["long.yaml"] == "CANCELLED"
    wait_for(lambda: "RUNNING" not in server.states("task_runs").values())


def test_a_scheduled_run_picks_up_new_files_and_reuses_the_rest(project, server):
    for day in (1, 2, 3):
        project.write(f"days/{day}.csv", customers(500, seed=day))
    project.configure(ingest={"files": "days"})
    server.start(str(project.write("serve.py", SERVE)))
    project.wait_until(lambda status: status.state == "completed")
    project.write("new.csv", customers(500, seed=4)).rename("days/4.csv")

    status = project.wait_until(lambda status: (status.run, status.state) == (2, "completed"))
    assert (status.rows.read, fresh(status)["ingest"], status.stages[0].reused) == (2_000, 1, 3)
    assert shardwise.status(1).rows.read == 1_500

    def scheduled():
        return [run["state_type"] for run in server.ask("flow_runs") if run["auto_scheduled"]]

    wait_for(lambda: "Run 2 is up to date." in [line["message"] for line in server.ask("logs", sort="TIMESTAMP_DESC")])
    assert scheduled().count("COMPLETED") >= 2
    assert set(scheduled()) <= {"COMPLETED", "RUNNING", "PENDING", "SCHEDULED"}
