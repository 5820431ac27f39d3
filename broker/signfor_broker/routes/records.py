"""What the readers of Codex's and OpenCode's own records share. Everything here blocks."""

import os
import sqlite3
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec

from signfor.errors import SignforError
from signfor_broker.message import Message
from signfor_broker.routes.base import Observation, Unreadable

Mark = dict[str, Any]
IDLE_INTERVAL = 1.0
_SHORTEST_INTERVAL = 0.02


class Records(ABC):
    """Finds envelopes in an agent's records, however they got there."""

    behind = False
    """The last `read` stopped early."""
    interval = IDLE_INTERVAL
    """When to read again if none of `files` changes."""

    def __init__(self) -> None:
        self._marked: deque[str] = deque(maxlen=256)
        """The latest messages whose marks are ahead of where reading began."""
        self._followed: Collection[str] = ()

    def mark(self, message_id: str) -> Mark:
        """Where the records end now, before this message is handed over."""
        self._marked.append(message_id)
        return self._end()

    def read(self, watched: Mapping[str, Mark]) -> list[Observation]:
        """What is new, about any message. `watched` maps ids to marks."""
        if not self._followed or watched.keys() - self._followed - set(self._marked):
            self._marked.clear()
            self._forget()
        self._followed = set(watched)
        self.behind = False
        return self._read(watched) if watched else []

    @abstractmethod
    def files(self) -> Collection[str]:
        """The paths whose change calls for a read. This one does not block."""

    @abstractmethod
    def _end(self) -> Mark: ...

    @abstractmethod
    def _forget(self) -> None:
        """Make the next read start at the earliest mark."""

    @abstractmethod
    def _read(self, watched: Mapping[str, Mark]) -> list[Observation]: ...


class Marks:
    """Parses each watched message's mark once, however often it is looked for."""

    def __init__(self) -> None:
        self._marks: dict[str, Mark] = {}

    def of(self, watched: Iterable[Message]) -> dict[str, Mark]:
        self._marks = {message.id: self._marks.get(message.id) or message.mark for message in watched}
        return self._marks


@contextmanager
def snapshot(path: str) -> Iterator[sqlite3.Connection]:
    """One consistent view of an agent's database. A missing file, table or field is `Unreadable`."""
    try:
        uri = f"{Path(path).as_uri()}?mode=ro"
        with closing(sqlite3.connect(uri, uri=True, timeout=1, isolation_level=None)) as database:
            database.execute("BEGIN")
            yield database
    except sqlite3.Error as error:
        # Only SQLite's own messages are safe to show: Python's can quote a column's text.
        why = error if getattr(error, "sqlite_errorcode", None) else "a value is not UTF-8"
        raise Unreadable(f"{os.path.basename(path)} cannot be read: {why}", path) from error
    except (msgspec.DecodeError, RecursionError) as error:
        raise Unreadable(f"{os.path.basename(path)} has a row in an unknown format", path) from error


def write_ahead_log(database: str) -> str:
    return f"{database}-wal"


def interval_after_writes(paths: Iterable[str]) -> float:
    """A commit becomes visible shortly after its log is written, and that step raises no file event.

    The sync in between can be slow, so look again after a write, less often as it ages.
    """
    interval = IDLE_INTERVAL
    for path in paths:
        with suppress(OSError):
            interval = min(interval, abs(time.time() - os.stat(path).st_mtime))
    return max(interval, _SHORTEST_INTERVAL)


def distinct_folders(folders: Iterable[str | None]) -> list[str]:
    return list(dict.fromkeys(os.path.realpath(os.path.expanduser(path)) for path in folders if path))


def could_not_check(address: str, error: Unreadable) -> SignforError:
    return SignforError(
        "agent_unreadable",
        f"Whether {address!r} exists could not be checked: {error}.",
        "Nothing was stored.",
        "`signfor doctor` says what to fix.",
    )
