"""A thread that reads a hung file cannot be stopped. It must not hold up other receivers, or the exit."""

import os
import threading

import anyio
import structlog

log = structlog.get_logger()

_CHECK_EVERY = 1
_STOP_PATIENCE = 10


async def replace_stuck_threads() -> None:
    """All receivers share one limit on threads. A task waits for its thread, so it holds one at most."""
    limiter = anyio.to_thread.current_default_thread_limiter()
    usual, before = limiter.total_tokens, set[object]()
    while True:
        await anyio.sleep(_CHECK_EVERY)
        borrowers = set(limiter.statistics().borrowers)
        limiter.total_tokens, before = usual + len(borrowers & before), borrowers


def exit_even_if_stuck() -> None:
    """All that was acknowledged is on disk, and the next start takes up the rest as after a crash."""

    def give_up() -> None:
        log.warning("stop_forced")
        os._exit(0)

    timer = threading.Timer(_STOP_PATIENCE, give_up)
    timer.daemon = True
    timer.start()
