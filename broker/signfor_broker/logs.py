"""Logs: a line of JSON on stderr for each event, with a fixed name and fields. Never a body or a token."""

import contextlib
import logging
import sys
import traceback
from typing import Any

import structlog
from structlog.typing import EventDict


class _Stderr:
    """A full disk or a closed pipe loses the line, and nothing more."""

    def msg(self, line: str) -> None:
        with contextlib.suppress(OSError):
            print(line, file=sys.stderr, flush=True)

    debug = info = warning = error = critical = exception = msg


def _frames_only(logger: Any, method: str, event: EventDict) -> EventDict:
    """An exception's own text may quote a body, so only its type and its frames are kept."""
    info = event.pop("exc_info", None)
    error = info if isinstance(info, BaseException) else sys.exception() if info else None
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    if error:
        frames = "".join(traceback.format_tb(error.__traceback__))
        event["exception"] = f"Traceback (most recent call last):\n{frames}{type(error).__name__}"
    return event


class _Libraries(logging.Handler):
    """Libraries quote requests that they cannot parse, tokens included, so only the template is logged."""

    def emit(self, record: logging.LogRecord) -> None:
        error = record.exc_info[1] if record.exc_info else None
        structlog.get_logger().warning(
            "library_warning",
            library=record.name,
            template=str(record.msg).partition("\n")[0],
            error=error and type(error).__name__,
        )


def configure_logs(level: str) -> None:
    structlog.configure(
        processors=[
            structlog.processors.add_log_level,
            structlog.processors.TimeStamper(fmt="iso"),
            _frames_only,
            structlog.processors.JSONRenderer(),
        ],
        wrapper_class=structlog.make_filtering_bound_logger(level),
        logger_factory=lambda *_: _Stderr(),
        cache_logger_on_first_use=True,
    )
    logging.basicConfig(handlers=[_Libraries()], level=logging.WARNING)
