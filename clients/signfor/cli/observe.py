"""observe: look twice before you claim. It runs in the caller's process, so within the caller's sandbox."""

import contextlib
import hashlib
import os
import shlex
import signal
import stat
import subprocess
import sys
import threading
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from typing import IO, Any, NamedTuple

from signfor.cli.options import add_duration
from signfor.cli.output import show
from signfor.errors import bad_input
from signfor.goals import NOT_KNOWN
from signfor.text import inert, labelled, one_line

_LONGEST_SHOWN = 3000
"""Characters as printed. With the other lines that fits the evidence of a report and of `complete`."""


class Content(NamedTuple):
    head: bytes
    size: int
    sha256: str


class Look(NamedTuple):
    content: Content
    exit_status: int | None = None
    modified: int | None = None


def add_observe(parser: ArgumentParser) -> None:
    parser.usage = "signfor observe [options] FILE\n       signfor observe [options] -- COMMAND [ARGUMENT…]"
    parser.add_argument(
        "words", nargs="+", metavar="FILE", help="a file, or after -- a command, which runs twice"
    )
    add_duration(parser, "--interval", "the time between the two looks", 2)
    add_duration(parser, "--timeout", "how long the command may take", 60)


def run_observe(args: Namespace) -> int:
    look: Callable[[], Look | None]
    if "--" in sys.argv:
        look = partial(_run, args.words, args.timeout)
        source = f"`{shlex.join(args.words)}` in {os.getcwd()}"
        invalidated_by = "any later change to what the command reads"
    elif len(args.words) == 1:
        source = os.path.abspath(args.words[0])
        look = partial(_read, source)
        invalidated_by = "any later write to the file, or its removal"
    else:
        raise bad_input("More than one file was given.", "Give one, or put -- before a command.")

    first, first_at = look(), _now()
    time.sleep(args.interval)
    second, second_at = look(), _now()
    result: dict[str, Any] = {"source": source, "stable": first == second, "looks": [first_at, second_at]}
    if first == second:
        if not second:
            raise bad_input(f"{source} did not exist at either look.", "Check the path.")
        result |= {"observed_at": second_at, "invalidated_by": invalidated_by, **_value(second)}
    show(args, result, _lines)
    return 0 if result["stable"] else NOT_KNOWN


def _now() -> str:
    return datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")


def _content(stream: IO[bytes]) -> Content:
    head = stream.read(4 * _LONGEST_SHOWN)
    digest, size = hashlib.sha256(head), len(head)
    while block := stream.read(1 << 20):
        digest.update(block)
        size += len(block)
    return Content(head, size, digest.hexdigest())


def _read(path: str) -> Look | None:
    try:
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise bad_input(f"{path} is not an ordinary file.", "Observe a command, as in: -- ls -l PATH")
        with open(path, "rb") as file:
            # The time shows a file that changed and changed back.
            return Look(_content(file), modified=os.fstat(file.fileno()).st_mtime_ns)
    except FileNotFoundError:
        return None
    except OSError as error:
        raise bad_input(f"{path} cannot be read: {error.strerror}.", "Check the path.") from None


def _run(command: list[str], timeout: float) -> Look:
    try:
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, process_group=0)
    except OSError as error:
        raise bad_input(
            f"{command[0]!r} cannot be run: {error.strerror}.", "For a pipeline use: -- sh -c 'COMMAND'"
        ) from None
    stopped = threading.Event()

    def stop() -> None:
        stopped.set()
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)

    timer = threading.Timer(timeout, stop)
    timer.start()
    try:
        assert process.stdout
        look = Look(_content(process.stdout), process.wait())
    except KeyboardInterrupt:
        stop()
        raise
    finally:
        timer.cancel()
    if stopped.is_set():
        raise bad_input(f"The command did not end in {timeout:g} s, so it was stopped.", "Raise --timeout.")
    return look


def _value(look: Look) -> dict[str, object]:
    """A value is shown whole or not at all: a part of it could mislead."""
    head, size, sha256 = look.content
    facts = {"size": size, "sha256": sha256, "exit_status": look.exit_status, "value": None}
    too_long = facts | {"not_shown": "too long; observe a command that picks out the part that matters"}
    if size > len(head):
        return too_long
    try:
        text = head.decode("utf-8-sig").replace("\r\n", "\n")
    except UnicodeError:
        return facts | {"not_shown": "not UTF-8 text"}
    return too_long if len(labelled("", inert(text))) > _LONGEST_SHOWN else facts | {"value": text}


def _lines(result: Any) -> list[str]:
    source, (first, second) = one_line(result["source"]), result["looks"]
    if not result["stable"]:
        return [f"still changing: {source} differed between {first} and {second}"]
    value = result["value"]
    return [
        f"source: {source}",
        f"observed_at: {second} (the same at {first})",
        f"invalidated by: {result['invalidated_by']}",
        *([] if result["exit_status"] is None else [f"exit status: {result['exit_status']}"]),
        f"not shown ({result['not_shown']}): {result['size']} bytes, sha256 {result['sha256']}"
        if value is None
        else labelled("value", value.removesuffix("\n")),
    ]
