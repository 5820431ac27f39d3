"""serve, up and down. The broker is another program: this package never imports it."""

import fcntl
import json
import os
import signal
import socket
import subprocess
import sys
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from typing import Any

from signfor.cli.broker import Broker
from signfor.cli.output import show
from signfor.errors import NoBroker, SignforError, bad_input
from signfor.locate import Location, error_in, find_home, lock_path

_AGENT_VARIABLES = (
    "AI_AGENT", "CLAUDECODE", "CLAUDE_PID", "CLAUDE_PROJECT_DIR", "CODEX_THREAD_ID",
    "GEMINI_CLI", "OPENCODE", "OPENCODE_PID", "SIGNFOR_PEER", "TMUX", "TMUX_PANE",
)  # fmt: skip
_SETTINGS = {
    "listen": ("HOST:PORT", "also serve TCP, behind the token"),
    "tls_cert": ("FILE", "the certificate for --listen"),
    "tls_key": ("FILE", "its private key"),
    "nats": ("URL", "join other hosts through this NATS server"),
    "host": ("NAME", "this host's name among them"),
}
_PATIENCE = 60
_LOG_LIMIT = 16 << 20


def add_serve(parser: ArgumentParser) -> None:
    for name, (metavar, help) in _SETTINGS.items():
        parser.add_argument(f"--{name.replace('_', '-')}", metavar=metavar, help=help)
    parser.add_argument("--behind-tls-proxy", action="store_true", help="a proxy provides TLS for --listen")


add_up = add_serve


def _command(args: Namespace, **options: object) -> list[str]:
    settings = {name: getattr(args, name) for name in (*_SETTINGS, "behind_tls_proxy")}
    settings |= {name: os.path.abspath(settings[name]) for name in ("tls_cert", "tls_key") if settings[name]}
    # -P: a folder that happens to be named like a module must not be imported in its place.
    return [
        sys.executable,
        "-P",
        "-m",
        "signfor_broker",
        json.dumps({"settings": settings, "json": args.json, **options}),
    ]


def _environment() -> dict[str, str]:
    def of_an_agent(name: str) -> bool:
        return name in _AGENT_VARIABLES or name.startswith(("CLAUDE_CODE_", "CODEX_SANDBOX"))

    return {name: value for name, value in os.environ.items() if not of_an_agent(name)} | {
        "SIGNFOR_HOME": find_home()
    }


def _start_detached(args: Namespace, log: int | None) -> socket.socket:
    """Start the broker as nobody's child, since Claude Code exempts its own children from holds.

    Returns once it listens. Without a log of its own, it stops when the returned socket closes.
    """
    ours, theirs = socket.socketpair()
    command = _command(args, starter=theirs.fileno(), tied=log is None)
    if not (middle := os.fork()):
        try:
            subprocess.Popen(
                command,
                env=_environment(),
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                pass_fds=[theirs.fileno()],
                start_new_session=True,
            )
        finally:
            os._exit(0)
    os.waitpid(middle, 0)
    theirs.close()
    with ours.makefile("rb") as news:
        answer = news.readline()
    if not answer:
        raise SignforError(
            "internal", "The broker exited as it started.", "It is not running.", "See its log."
        )
    if json.loads(answer):
        raise error_in(500, answer)
    return ours


def run_serve(args: Namespace) -> int:
    if "CLAUDECODE" not in os.environ and "CLAUDE_CODE_MESSAGING_SOCKET" not in os.environ:
        os.execve(sys.executable, _command(args), _environment())
    tie = _start_detached(args, None)
    for stop in signal.SIGTERM, signal.SIGINT:
        signal.signal(stop, lambda *_: tie.shutdown(socket.SHUT_WR))
    tie.recv(1)
    return 0


def _own_broker() -> Broker:
    return Broker(location=Location(find_home()))


def _running() -> Any:
    """A sandbox's refusal is raised: it must not pass for "not running"."""
    try:
        return _own_broker().call("GET", "/v1/broker")
    except NoBroker:
        return None


def run_up(args: Namespace) -> int:
    home = find_home()
    if info := _running():
        if any(getattr(args, name) for name in _SETTINGS):
            raise bad_input(
                "A broker is already running, so these options would not apply.",
                "Run `signfor down` first.",
                "already_running",
            )
    else:
        try:
            _start_detached(args, _open_log(home))
        except SignforError as error:
            if error.code != "already_running":
                raise
        # Another `up` may have won the race, and still be starting.
        info = _eventually(_running, "start")
    trouble = [f"It has not joined the other hosts: {info['link_trouble']}."] if info["link_trouble"] else []
    places = " and ".join([str(Location(home)), *info["listen"]])
    show(args, info, lambda info: [f"The broker is running (pid {info['pid']}) on {places}", *trouble])
    return 0


def _open_log(home: str) -> int:
    path = os.path.join(home, "broker.log")
    try:
        os.makedirs(home, mode=0o700, exist_ok=True)
        if os.path.exists(path) and os.path.getsize(path) > _LOG_LIMIT:
            os.replace(path, f"{path}.1")
        return os.open(path, os.O_WRONLY | os.O_CREAT | os.O_APPEND, 0o600)
    except OSError as error:
        raise bad_input(f"{path} cannot be written: {error.strerror}.", "Set another SIGNFOR_HOME.") from None


def run_down(args: Namespace) -> int:
    """Ask the broker and never signal: a recorded pid may be another program's by now."""
    broker = Broker()
    try:
        info = broker.call("POST", "/v1/broker/stop")
    except NoBroker:
        show(args, {"stopped": False}, lambda _: [f"The broker is not running at {broker.location}."])
        return 0
    if broker.location.socket:
        _eventually(_home_is_free, "stop")
    done = (
        "The broker has stopped."
        if broker.location.socket
        else f"The broker at {broker.location} is stopping."
    )
    show(args, info | {"stopped": True}, lambda _: [done])
    return 0


def _home_is_free() -> bool:
    with open(lock_path(find_home()), "rb") as lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return False
    return True


def _eventually(check: Callable[[], Any], verb: str) -> Any:
    give_up = time.monotonic() + _PATIENCE
    while not (result := check()):
        if time.monotonic() > give_up:
            raise SignforError(
                "outcome_unknown",
                f"The broker did not {verb} within {_PATIENCE} s.",
                "It may yet.",
                "See broker.log.",
            )
        time.sleep(0.02)
    return result
