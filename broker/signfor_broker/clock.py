"""Time as whole milliseconds since the epoch, which is how every deadline is stored."""

import time
from datetime import UTC, datetime
from functools import lru_cache


def now() -> int:
    return time.time_ns() // 1_000_000


def millis(seconds: float) -> int:
    """Round up, so that a tiny duration does not become "none"."""
    return -int(-seconds * 1000 // 1)


@lru_cache(maxsize=64)
def _whole_second(seconds: int) -> str:
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%S")


def rfc3339(at: int) -> str:
    return f"{_whole_second(at // 1000)}.{at % 1000:03}Z"
