"""This user's OpenCode processes, known by the database that they have open. Everything here blocks."""

import fnmatch
import os
from pathlib import Path

import psutil
from msgspec import Struct

from signfor_broker.config import Config
from signfor_broker.routes.proc import stat_of
from signfor_broker.routes.records import distinct_folders

_ANY_ADDRESS = {"0.0.0.0": "127.0.0.1", "::": "::1"}
_SERVER_COMMANDS = {"serve", "web"}


class Process(Struct, frozen=True):
    pid: int
    started: str
    """Tells it from a later process with its pid."""
    since: int
    database: str
    folder: str
    """Where its sessions are, or "" for a server, which takes those of any folder."""

    def key(self, session_id: str) -> str:
        return f"opencode:{session_id}:{self.pid}:{self.started}"

    def is_running(self) -> bool:
        return _started(self.pid) == self.started

    def could_run(self, session_folder: str) -> bool:
        return self.folder in ("", os.path.realpath(session_folder))

    def urls(self) -> list[str]:
        """Where it listens. No port is ever guessed."""
        try:
            sockets = psutil.Process(self.pid).net_connections("tcp")
        except psutil.Error:
            return []
        addresses = sorted(socket.laddr for socket in sockets if socket.status == psutil.CONN_LISTEN)
        hosts = [(_ANY_ADDRESS.get(host, host), port) for host, port in addresses]
        return [f"http://[{host}]:{port}" if ":" in host else f"http://{host}:{port}" for host, port in hosts]


def processes(config: Config) -> list[Process]:
    named = (
        process.pid for process in psutil.process_iter(["name"]) if "opencode" in (process.info["name"] or "")
    )
    return [process for pid in named if (process := process_of(config, pid))]


def process_of(config: Config, pid: int) -> Process | None:
    """None unless it is this user's and keeps its data in one of the broker's folders."""
    data_home = os.environ.get("XDG_DATA_HOME")
    folders = distinct_folders(
        [data_home and f"{data_home}/opencode", "~/.local/share/opencode", *config.opencode_dirs]
    )
    try:
        started, process = _started(pid), psutil.Process(pid)
        if not started or process.uids().real != os.getuid() or "opencode" not in process.name():
            return None
        for file in process.open_files():
            folder, name = os.path.split(file.path)
            if folder in folders and fnmatch.fnmatch(name, "opencode*.db"):
                serves = _SERVER_COMMANDS.intersection(process.cmdline()[1:2])
                return Process(
                    pid,
                    started,
                    int(process.create_time() * 1000),
                    file.path,
                    "" if serves else process.cwd(),
                )
    except (psutil.Error, OSError):
        pass
    return None


def _started(pid: int) -> str | None:
    """In ticks since this boot: a wall-clock start time moves when the clock is set."""
    stat = stat_of(pid)
    return f"{Path('/proc/sys/kernel/random/boot_id').read_text()[:8]}-{stat.started}" if stat else None
