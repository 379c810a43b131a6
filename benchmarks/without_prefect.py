"""The `shardwise` command with threads in place of Prefect's flows, which shows what Prefect costs."""

import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import nullcontext
from types import SimpleNamespace
from typing import Any

from shardwise.cli import main
from shardwise.flows.attempt import prefect_server


def run_in_threads(attempt: Any, stages: object, turns: Any, server: None) -> None:
    with ThreadPoolExecutor(attempt.pool.width + 1) as threads:
        for turn in turns:
            turn.run(lambda name, work: threads.submit(work).result)


if __name__ == "__main__":
    prefect_server.private_server = nullcontext
    sys.modules["shardwise.flows.attempt.prefect_flows"] = SimpleNamespace(run_pipeline=run_in_threads)
    main()
