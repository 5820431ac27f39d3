"""Which program runs in a pane, and how it has set up its terminal."""

import os
import re
import termios
from contextlib import suppress
from pathlib import Path

import msgspec
import psutil

from signfor_broker.routes.proc import stat_of

_SHELLS = frozenset(
    {"ash", "bash", "csh", "dash", "elvish", "fish", "ksh", "mksh", "nu", "pwsh", "sh", "tcsh", "zsh"}
)
_INTERPRETERS = frozenset({"node", "nodejs", "bun", "deno"})
_SCRIPT_SUFFIX = re.compile(r"\.(exe|[cm]?js)$")


def executable_of(pid: int) -> int:
    """An inode, which changes with an `exec` but not with an upgrade. 0 if the process hides it."""
    try:
        return os.stat(f"/proc/{pid}/exe").st_ino
    except OSError:
        return 0


def foreground(pane_pid: int) -> list[psutil.Process]:
    """The processes that the pane's keys can reach, parents first."""
    with suppress(psutil.NoSuchProcess):
        root = psutil.Process(pane_pid)
        if pane := stat_of(pane_pid):
            family = [(process, stat_of(process.pid)) for process in (root, *root.children(recursive=True))]
            return [process for process, stat in family if stat and stat.group == pane.foreground_group]
    return []


def command_of(pid: int) -> list[str]:
    try:
        return psutil.Process(pid).cmdline() or [""]
    except psutil.Error:
        return [""]


def program_of(command: list[str]) -> str:
    """`claude` for `/opt/claude.exe`, `gemini` for `node --flag /bin/gemini.js`."""
    return _SCRIPT_SUFFIX.sub("", os.path.basename(_script_of(command) or command[0])).lstrip("-")


def _script_of(command: list[str]) -> str:
    interpreted = os.path.basename(command[0]) in _INTERPRETERS
    return next((word for word in command[1:] if interpreted and not word.startswith("-")), "")


def is_shell(command: list[str]) -> bool:
    return program_of(command) in _SHELLS


def is_interactive_shell(command: list[str]) -> bool:
    """It would run whatever is typed. A shell that runs a script is a program like any other."""
    options = command[1:]
    scripts = [
        word
        for before, word in zip(command, options, strict=False)
        if not word.startswith(("-", "+")) and before not in ("--rcfile", "--init-file", "-o", "-O")
    ]
    return is_shell(command) and (not scripts or "-i" in options or "-s" in options)


def reads_lines(tty: str) -> bool:
    try:
        descriptor = os.open(tty, os.O_RDONLY | os.O_NOCTTY | os.O_NONBLOCK)
    except OSError:
        return False
    try:
        return bool(termios.tcgetattr(descriptor)[3] & termios.ICANON)
    except termios.error:
        return False
    finally:
        os.close(descriptor)


class _Package(msgspec.Struct):
    version: str


def installed_version(pid: int) -> str | None:
    """That of the npm package that the program came in. The program itself is never run for it."""
    with suppress(psutil.Error, OSError, msgspec.DecodeError):
        running = psutil.Process(pid)
        command = command_of(pid)
        start = os.path.join(running.cwd(), script) if (script := _script_of(command)) else running.exe()
        for folder in Path(start).resolve().parents[:2]:
            if (manifest := folder / "package.json").exists():
                return msgspec.json.decode(manifest.read_bytes(), type=_Package).version
    return None
