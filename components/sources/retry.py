"""Try again what may pass by itself, with capped and jittered back-off."""

import random
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from shardwise.config.sections.ingest import RetryConfig
from shardwise.errors import ShardwiseError, counted

_Result = TypeVar("_Result")


class Transient(Exception):
    """A fault that may pass by itself."""

    def __init__(self, cause: str, retry_after_seconds: float = 0) -> None:
        super().__init__(cause)
        self.retry_after_seconds = retry_after_seconds


@dataclass(frozen=True)
class Retries:
    settings: RetryConfig
    on_retry: Callable[[str], None] = lambda message: None
    pause: Callable[[float], None] = time.sleep

    def call(self, name: str, attempt: Callable[[], _Result], progress: Callable[[], int] = int) -> _Result:
        """`progress` gives the bytes that are held so far. Tries are counted afresh whenever it grows."""
        retry, failures = self.settings, 0
        while True:
            before = progress()
            try:
                return attempt()
            except Transient as fault:
                failures = 0 if progress() > before else failures + 1
                place = f" at byte {progress():,}" if progress() else ""
                if failures >= retry.attempts:
                    message = f"{name}: gave up{place} after {counted(failures, 'try', 'tries')}: {fault}."
                    hint = "What was fetched is kept. To wait longer, raise ingest.retry.attempts."
                    raise ShardwiseError(message, hint, kind="network") from None
                backoff = min(retry.max_wait_seconds, retry.wait_seconds * 2 ** min(max(failures - 1, 0), 40))
                seconds = max(backoff * random.uniform(0.5, 1), fault.retry_after_seconds)
                self.on_retry(f"{name}: {fault}{place}; try {failures + 1} of {retry.attempts} in {seconds:.1f} s")
            self.pause(seconds)
