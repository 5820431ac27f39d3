"""A CODEX_HOME, read only: its threads, their queues, and which of them are loaded."""

import glob
import os
import re
import time
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec
import psutil
from msgspec import Struct

from signfor.ids import ID_PATTERN
from signfor_broker.config import Config
from signfor_broker.envelope import ids_in
from signfor_broker.routes.base import Unreadable
from signfor_broker.routes.proc import stat_of
from signfor_broker.routes.records import distinct_folders, snapshot

THREAD_ID = re.compile(ID_PATTERN)
_STORE_VERSIONS = {"state": 5, "queue": 1}
_HELD_FOR, _FREE_FOR = 5.0, 0.25  # How many seconds an answer from /proc/locks is trusted.


class Thread(Struct, frozen=True, array_like=True):
    """A row of `threads`. A new thread has none until its first turn."""

    id: str
    rollout_path: str
    name: str | None
    cwd: str
    cli_version: str
    history_mode: str
    archived: int
    updated_at: int


class Content(Struct):
    text: str = ""


def text_of(content: list[Content]) -> str:
    return "\n".join(part.text for part in content)


class _Input(Struct):
    content: list[Content]


class _Payload(Struct):
    user_input: _Input = msgspec.field(name="UserInput")


class _Holder(NamedTuple):
    file: tuple[int, int]
    pid: int | None
    until: float


def thread_key(thread_id: str) -> str:
    return f"codex:{thread_id}"


def codex_homes(config: Config) -> list["Home"]:
    folders = distinct_folders([os.environ.get("CODEX_HOME"), "~/.codex", *config.codex_dirs])
    return [Home(folder) for folder in folders]


@dataclass(frozen=True)
class Home:
    path: str

    @property
    def socket(self) -> str:
        return f"{self.path}/app-server-control/app-server-control.sock"

    def store(self, kind: Literal["state", "queue"]) -> str:
        """Codex numbers its databases, and an upgrade leaves the old one behind."""
        numbers = (name[len(kind) + 1 : -7] for name in glob.iglob(f"{kind}_*.sqlite", root_dir=self.path))
        newest = max((int(n) for n in numbers if n.isdecimal()), default=_STORE_VERSIONS[kind])
        return f"{self.path}/{kind}_{newest}.sqlite"

    def threads(self, where: str = "1", *values: str | int) -> list[Thread]:
        path = self.store("state")
        try:
            os.stat(path)
        except FileNotFoundError:
            if not os.path.exists(f"{self.path}/sessions"):
                return []  # Codex has never run a turn here.
        except OSError as error:
            raise Unreadable(f"{self.path} cannot be read: {error.strerror}", path) from error
        with snapshot(path) as database:
            query = f"SELECT {', '.join(Thread.__struct_fields__)} FROM threads WHERE {where}"
            return msgspec.convert(database.execute(query, values).fetchall(), list[Thread])

    def thread(self, thread_id: str) -> Thread | None:
        return next(iter(self.threads("id = ?", thread_id)), None)

    def queue(self, thread_id: str, known: dict[str, list[str]]) -> dict[str, list[str]]:
        """The message ids in each row of a thread's queue. Rows in `known` are not decoded again."""
        with snapshot(self.store("queue")) as database:

            def envelopes(row: str) -> list[str]:
                [[payload]] = database.execute("SELECT payload_json FROM queued_items WHERE id = ?", [row])
                return ids_in(text_of(msgspec.json.decode(payload, type=_Payload).user_input.content))

            rows = database.execute("SELECT id FROM queued_items WHERE thread_id = ?", [thread_id]).fetchall()
            return {row: known[row] if row in known else envelopes(row) for [row] in rows}

    def rollouts(self, thread_id: str) -> list[str]:
        """A thread's files. Each rewind starts another, whose name adds an id of its own."""
        patterns = (
            f"{folder}/rollout-*{thread_id}*.jsonl" for folder in ("sessions/*/*/*", "archived_sessions")
        )
        return [f"{self.path}/{name}" for p in patterns for name in glob.iglob(p, root_dir=self.path)]

    def lock(self, thread_id: str) -> str:
        return f"{self.path}/thread-writer-locks/{thread_id}.lock"

    def lock_files(self) -> list[str]:
        """The ids of the threads that may be loaded: a lock file also survives a crash."""
        names = glob.iglob("*.lock", root_dir=f"{self.path}/thread-writer-locks")
        return [name[:-5] for name in names if THREAD_ID.fullmatch(name[:-5])]

    def holder(self, thread_id: str) -> int | None:
        """The process that has the thread loaded. Trying the lock could make Codex fail to take it."""
        path = self.lock(thread_id)
        try:
            stat = os.stat(path)
            file, known = (stat.st_ino, stat.st_ctime_ns), _last_answer(path)
            # Reading /proc/locks stalls for about 10 ms.
            if not (known and _still_true(known[0], file)):
                pid = _flock_holder(path, stat)
                known[:] = [_Holder(file, pid, time.monotonic() + (_HELD_FOR if pid else _FREE_FOR))]
        except FileNotFoundError as error:
            if error.filename == path:
                return None
            raise Unreadable("this system has no /proc/locks to say whether the thread is loaded") from error
        except OSError as error:
            raise Unreadable(f"the thread's lock cannot be read: {error.strerror}", path) from error
        return known[0].pid


@lru_cache(maxsize=1024)
def _last_answer(lock: str) -> list[_Holder]:
    return []


def _still_true(holder: _Holder, file: tuple[int, int]) -> bool:
    """Codex deletes a lock file when it lets go, so the same file and a live holder mean the same lock."""
    if holder.file != file or time.monotonic() > holder.until:
        return False
    return holder.pid is None or stat_of(holder.pid) is not None


def _flock_holder(path: str, stat: os.stat_result) -> int | None:
    device = f"{os.major(stat.st_dev):02x}:{os.minor(stat.st_dev):02x}"
    locks = re.findall(
        rf"^\d+: FLOCK +\w+ +WRITE (\d+) (\S+):{stat.st_ino} ", Path("/proc/locks").read_text(), re.M
    )
    for pid, listed_device in locks:
        with suppress(psutil.Error):
            # On btrfs and overlayfs, stat names another device than the lock table does.
            if listed_device == device or any(f.path == path for f in psutil.Process(int(pid)).open_files()):
                return int(pid)
    return None
