"""Calls to a tmux server. Each is bounded, takes an argument list, and gets any text through stdin."""

import re
import shlex
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from subprocess import DEVNULL
from typing import NamedTuple

import anyio

from signfor_broker.routes.terminal.profiles.base import Typed

TIMEOUT = 5

_FIELDS = (
    *("pid", "start_time", "pane_id", "pane_pid", "pane_tty", "pane_in_mode", "pane_dead", "pane_input_off"),
    *(
        "pane_width",
        "cursor_x",
        "cursor_y",
        "cursor_flag",
        "socket_path",
        "pane_current_command",
        "pane_title",
    ),
)
_PLAIN = re.compile(r"[\w%.-]+", re.ASCII)


class TmuxError(Exception):
    """tmux failed or did not answer. The text quotes no screen."""


class Listed(NamedTuple):
    pane_id: str
    address: str
    names: set[str]
    """Every exact way to write it. tmux itself would also take a prefix or a pattern."""


@dataclass(frozen=True)
class Tmux:
    socket: str = ""
    """By default the server that tmux finds in the broker's environment."""

    async def panes(self) -> list[Listed]:
        wanted = "#{pane_id} #{window_id} #{window_index} #{pane_index} #{session_name}:#{window_name}"
        listed = []
        for line in (await self._run("list-panes", "-a", "-F", wanted)).split("\n")[:-1]:
            pane_id, window_id, window, pane, rest = line.split(" ", 4)
            session, _, window_name = rest.partition(":")
            windows = [f"{session}:{name}" for name in ("", window, window_id, window_name)] + [window_id]
            names = {pane_id, session, *windows, *(f"{w}.{p}" for w in windows for p in (pane, pane_id))}
            listed.append(Listed(pane_id, f"{session}:{window}.{pane}", names))
        return listed

    async def look(self, pane_id: str) -> tuple[dict[str, str], str]:
        """The pane's state by the names of tmux's formats, and its screen, both of one instant."""
        wanted = "\t".join(f"#{{{name}}}" for name in _FIELDS)
        printed = await self._run(
            *("display-message", "-p", "-t", pane_id, wanted, ";"),
            *("capture-pane", "-p", "-e", "-t", pane_id),
        )
        state, _, capture = printed.partition("\n")
        return dict(zip(_FIELDS, state.split("\t", len(_FIELDS) - 1), strict=True)), capture

    async def paste(self, buffer: str, typed: Typed, only_if: Mapping[str, str], *, bracketed: bool) -> bool:
        """Paste if the pane's formats still have these values, and return whether they had.

        The server checks and pastes in one step. Keys go this way too: unlike `send-keys`, a paste is not
        copied to synchronized panes, and a server that thaws after we gave up has no text to deliver.
        """
        pane_id = only_if["pane_id"]
        condition = "1"
        for name, value in only_if.items():
            if _PLAIN.fullmatch(value):  # A command's name may hold the syntax of formats.
                condition = f"#{{&&:{condition},#{{==:#{{{name}}},{value}}}}}"
        paste = f"paste-buffer -d {'-p' * bracketed} -t {pane_id} -b"
        steps = [f"{paste} {buffer}", "display-message -p pasted"]
        if typed.head:
            # The renaming fails, which ends the sequence, unless the rest was loaded.
            steps[:1] = [
                f"set-buffer -b {buffer} -n {buffer}-rest",
                f"set-buffer -b {buffer} {shlex.quote(typed.head)}",
                steps[0],
                f"{paste} {buffer}-rest",
            ]
        try:
            printed = await self._run(
                *("load-buffer", "-b", buffer, "-", ";"),
                *(
                    "if-shell",
                    "-F",
                    "-t",
                    pane_id,
                    condition,
                    " ; ".join(steps),
                    f"delete-buffer -b {buffer}",
                ),
                text=typed.rest,
            )
        except BaseException:
            with anyio.move_on_after(1, shield=True), suppress(TmuxError):
                await self._run("delete-buffer", "-b", buffer)
            raise
        return printed == "pasted\n"

    async def _run(self, *arguments: str, text: str = "") -> str:
        command = ["tmux", "-u", *(["-S", self.socket] if self.socket else []), *arguments]
        try:
            with anyio.fail_after(TIMEOUT):
                stdin = None if text else DEVNULL
                done = await anyio.run_process(command, input=text.encode() or None, stdin=stdin, check=False)
        except TimeoutError:
            raise TmuxError(f"tmux did not answer in {TIMEOUT} s") from None
        except (OSError, anyio.BrokenResourceError) as error:
            raise TmuxError(f"tmux could not be run ({type(error).__name__})") from error
        if done.returncode:
            raise TmuxError(f"tmux says: {done.stderr.decode(errors='replace').strip()[:200]}")
        return done.stdout.decode(errors="replace")
