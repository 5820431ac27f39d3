"""The broker's process. `signfor serve` and `up` start it, with their options as one JSON argument."""

import contextlib
import errno
import fcntl
import gc
import json
import os
import resource
import signal
import socket
import sqlite3
import stat
import sys
from typing import Any

import anyio
import structlog

from signfor.cli.output import print_error
from signfor.errors import SignforError
from signfor.locate import find_home, lock_path
from signfor_broker.api.server import open_server
from signfor_broker.broker import Broker, open_broker
from signfor_broker.config import Config, load_config
from signfor_broker.logs import configure_logs
from signfor_broker.store.files import database_path
from signfor_broker.store.schema import cannot_open
from signfor_broker.threads import exit_even_if_stuck, replace_stuck_threads

log = structlog.get_logger()


def take_home(home: str) -> None:
    """Hold the home's lock until exit. A second broker would silently take over the socket."""
    try:
        os.makedirs(home, mode=0o700, exist_ok=True)
        if os.stat(home).st_mode & stat.S_ISVTX:
            raise PermissionError(errno.EPERM, "it is shared with other users")
        os.chmod(home, 0o700)
        fcntl.flock(os.open(lock_path(home), os.O_RDWR | os.O_CREAT, 0o600), fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        raise SignforError(
            "already_running",
            f"A broker is already running on {home}.",
            "This one did not start.",
            "Use that one, stop it with `signfor down`, or set another SIGNFOR_HOME.",
        ) from None
    except OSError as error:
        raise SignforError(
            "bad_config",
            f"{home} cannot be used: {error.strerror}.",
            "The broker did not start.",
            "Set SIGNFOR_HOME.",
        ) from None


async def _stop_on_signal(broker: Broker) -> None:
    with anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT) as signals:
        async for _ in signals:
            broker.stopping.set()


async def _stop_with_starter(broker: Broker, starter: socket.socket) -> None:
    await anyio.wait_readable(starter)
    broker.stopping.set()


async def serve(config: Config, starter: socket.socket | None, tied: bool) -> None:
    async with open_broker(config) as broker, open_server(broker) as server:
        broker.spawn("signals", lambda: _stop_on_signal(broker))
        broker.spawn("threads", replace_stuck_threads)
        # What was loaded at start never becomes garbage, and messages hold no cycles.
        gc.freeze()
        gc.set_threshold(20_000, 10, 10)
        log.info("broker_started", home=config.home, listen=server.urls, pid=os.getpid())
        if starter:
            with contextlib.suppress(OSError):
                starter.sendall(b"{}\n")
            if tied:
                broker.spawn("starter", lambda: _stop_with_starter(broker, starter))
        await broker.stopping.wait()
        exit_even_if_stuck()
    log.info("broker_stopped")


def main(options: dict[str, Any]) -> int:
    """`starter` is a socket on which the command that started us waits for `{}` or an error."""
    starter = socket.socket(fileno=options["starter"]) if "starter" in options else None
    if starter:
        starter.set_inheritable(False)
    os.umask(0o077)
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 65536), most_files))
    code = 0
    try:
        config = load_config(find_home(), options.get("settings", {}))
        configure_logs(config.log_level)
        take_home(config.home)
        anyio.run(serve, config, starter, options.get("tied", False), backend_options={"use_uvloop": True})
    except* (SignforError, sqlite3.DatabaseError, OSError) as group:
        error: BaseException = group
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        if isinstance(error, sqlite3.Error):
            error = cannot_open(database_path(find_home()), error)
        elif not isinstance(error, SignforError):
            error = SignforError(
                "store_unavailable",
                f"The system refused the broker a file: {error}.",
                "The broker is not running.",
                f"Check {find_home()} and the room on its disk.",
            )
        if starter:
            starter.sendall(json.dumps(error.as_json()).encode() + b"\n")
        else:
            print_error(error, as_json=options.get("json", False))
        code = error.exit_code
    return code


if __name__ == "__main__":
    sys.exit(main(json.loads(sys.argv[1]) if len(sys.argv) > 1 else {}))
