"""Claude Code's list of its sessions: one JSON file for each process, in `<config>/sessions`."""

import glob
import hashlib
import os
import re
import time
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Annotated, Literal

import msgspec
import psutil
from msgspec import Meta, Struct

from signfor_broker.routes.base import Binding
from signfor_broker.routes.proc import stat_of
from signfor_broker.routes.records import distinct_folders

FRESH_FOR = 0.25
NO_JOB = "Claude Code has moved the conversation to a background process that was not found"
CHILD_ADVICE = (
    "the broker runs inside this Claude Code, whose inbound policy would not apply to it;"
    " stop it and start it with `signfor up`"
)


class Session(Struct, frozen=True, rename="camel"):
    """A registry entry. The process stays the same for life; the rest changes with /clear and /rename."""

    pid: int
    proc_start: str
    session_id: Annotated[str, Meta(pattern=r"\A[\w-]+\Z")]
    cwd: str = ""
    started_at: int = 0
    pid_domain: str = ""
    messaging_socket_path: str | None = None
    name: str | None = None
    status: str | None = None
    status_updated_at: int = 0
    version: str | None = None
    peer_protocol: int = 1
    job_id: str | None = None
    parked_job_id: str | None = None
    """Set once ← has moved its conversation to a background process, which it then only shows."""
    spare: bool | None = None
    """A background process that has no conversation yet."""
    config: str = ""
    """The folder whose registry it is in."""

    @property
    def key(self) -> str:
        return f"claude:{self.pid}:{self.proc_start}:{self.started_at}"

    @staticmethod
    def is_key_of(key: str, pid: int) -> bool:
        return key.startswith(f"claude:{pid}:")

    def binding(self, address: str) -> Binding:
        return Binding(self.key, address, msgspec.to_builtins(self), f"claude:{self.session_id}")

    @classmethod
    def of(cls, binding: Binding) -> "Session":
        return msgspec.convert(binding.data, cls)

    def state(self) -> Literal["alive", "gone", "unknown"]:
        """An entry outlives kill -9, and its pid can be reused, so ask the system."""
        namespace = _pid_namespace()
        if not namespace or (self.pid_domain and not self.pid_domain.endswith(namespace)):
            return "unknown"
        try:
            stat = stat_of(self.pid)
        except OSError:
            return "unknown"
        return "alive" if stat and str(stat.started) == self.proc_start else "gone"

    def idle_before(self, when: int) -> bool:
        """Whether it has sat at its prompt since before then. `shell` is that, with a background command."""
        return self.status in ("idle", "shell") and self.status_updated_at < when

    def runs_the_broker(self) -> bool:
        """Claude Code lets its own descendants past its holds, so such a broker must not send to it."""
        return any(parent.pid == self.pid for parent in psutil.Process().parents())

    def refreshed(self) -> "Session":
        """The same process's entry as it is now. While that is half written or removed, this one stands.

        A parked process stops updating it, so the conversation and status are then its job's.
        """
        read = _read(self.config, f"{self.pid}.json")
        now = read if read and read.key == self.key else self
        if not (job := now.job()):
            return now
        return msgspec.structs.replace(
            now,
            session_id=job.session_id,
            cwd=job.cwd,
            status=job.status,
            status_updated_at=job.status_updated_at,
        )

    def job(self) -> "Session | None":
        """The running process that has taken over its conversation."""
        entries = Registry([self.config]).sessions() if self.parked_job_id else []
        return next((s for s in entries if s.job_id == self.parked_job_id and s.state() == "alive"), None)

    def is_job_of(self, pid: int) -> bool:
        parked = _read(self.config, f"{pid}.json") if self.job_id else None
        return bool(parked and parked.parked_job_id == self.job_id)

    def transcript(self) -> str:
        """The conversation's file, or where it will probably appear."""
        projects, name = os.path.join(self.config, "projects"), f"{self.session_id}.jsonl"
        usual = os.path.join(projects, re.sub(r"[^A-Za-z0-9]", "-", self.cwd), name)
        if os.path.exists(usual):
            return usual
        return next(glob.iglob(os.path.join(glob.escape(projects), "*", name)), usual)

    def token(self) -> str | None:
        digest = hashlib.sha256(os.fsencode(self.messaging_socket_path or "")).hexdigest()
        try:
            key = Path(self.config, "sessions", f"{self.pid}.{digest}.key").read_bytes()
            return msgspec.json.decode(key, type=_Key).peer_token
        except (OSError, msgspec.DecodeError):
            return None  # Linux delivers without it.


class _Key(Struct, rename="camel"):
    peer_token: str


class Registry:
    def __init__(self, configs: Iterable[str | None]) -> None:
        self._configs = distinct_folders(configs)
        self._entries: dict[str, Session] = {}
        self._changed: list[int] = []
        self._good_until = 0.0
        self.unreadable: list[str] = []
        """The entries and folders that the last scan could not read."""

    def sessions(self, *, fresh: bool = False) -> list[Session]:
        """Every entry, stale ones too. A scan serves a burst of sends, unless an entry came or went."""
        changed = [_modified(f"{config}/sessions") for config in self._configs]
        if fresh or changed != self._changed or time.monotonic() > self._good_until:
            self._scan()
            self._changed, self._good_until = changed, time.monotonic() + FRESH_FOR
        return list(self._entries.values())

    def _scan(self) -> None:
        entries, unreadable = {}, []
        for config in self._configs:
            folder = os.path.join(config, "sessions")
            try:
                names = sorted(name for name in os.listdir(folder) if re.fullmatch(r"\d+\.json", name))
            except FileNotFoundError:
                continue
            except OSError:
                unreadable.append(folder)
                continue
            for name in names:
                path = os.path.join(folder, name)
                # Entries are rewritten in place, so one may be half written.
                if session := _read(config, name) or self._entries.get(path):
                    entries[path] = session
                else:
                    unreadable.append(path)
        self._entries, self.unreadable = entries, unreadable


def _read(config: str, name: str) -> Session | None:
    try:
        with open(os.path.join(config, "sessions", name), "rb") as file:
            return msgspec.structs.replace(msgspec.json.decode(file.read(), type=Session), config=config)
    except (OSError, ValueError):
        return None


def _modified(path: str) -> int:
    try:
        return os.stat(path).st_mtime_ns
    except OSError:
        return 0


@cache
def _pid_namespace() -> str:
    try:
        return os.readlink("/proc/self/ns/pid")
    except OSError:
        return ""
