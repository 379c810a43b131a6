"""The `shardwise` command, for a test that must act before a run has gone too far, however quick the machine.

A unit does not begin while its "stage: name" matches the pattern in the file `held-units` of the current folder.
"""

import re
from pathlib import Path

from shardwise.cli import main
from shardwise.flows.attempt.executor import LiveExecutor

PATTERN = Path("held-units").absolute()
perform = LiveExecutor._perform


def perform_once_released(executor, unit):
    while re.fullmatch(PATTERN.read_text(), f"{executor._stage}: {unit.name}"):
        executor._stop.sleep(0.05)
    return perform(executor, unit)


LiveExecutor._perform = perform_once_released
main()
