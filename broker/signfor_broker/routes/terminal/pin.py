"""What a binding pins: one tmux server, one pane on it, and one process in that pane."""

import os
import re
from contextlib import suppress
from functools import cached_property
from typing import Self

import msgspec
import psutil
from anyio import to_thread
from msgspec import Struct

from signfor.errors import SignforError, bad_input
from signfor.wire import PeerRequest
from signfor_broker.routes.base import Binding, ambiguous_address, unknown_address
from signfor_broker.routes.proc import Stat, stat_of
from signfor_broker.routes.terminal import process
from signfor_broker.routes.terminal.profiles import AGENTS
from signfor_broker.routes.terminal.profiles.base import Profile
from signfor_broker.routes.terminal.profiles.prompt import Prompt
from signfor_broker.routes.terminal.tmux import Tmux, TmuxError

_FOLDER_VARIABLES = ("HOME", "CLAUDE_CONFIG_DIR", "CODEX_HOME", "GEMINI_CLI_HOME")


class Pin(Struct, frozen=True, dict=True, kw_only=True):
    socket: str
    server_pid: str
    server_started: str
    pane_id: str
    tty: str
    pid: int
    started: int
    executable: int
    agent: str
    """The name of its profile, or "" for a program that is known by its prompt."""
    prompt: str
    shows_cursor: bool
    folder: str
    environ: dict[str, str]
    """Those of the agent's variables that say where it keeps its records."""

    @classmethod
    def of(cls, binding: Binding) -> Self:
        return msgspec.convert(binding.data, cls)

    def binding(self) -> Binding:
        key = f"tmux:{self.server_started}:{self.pane_id}:{self.pid}:{self.started}:{self.executable}"
        return Binding(key, f"tmux:{self.pane_id}", msgspec.to_builtins(self))

    @cached_property
    def profile(self) -> Profile:
        return AGENTS[self.agent] if self.agent else Prompt(self.prompt, shows_cursor=self.shows_cursor)

    def agent_folder(self, variable: str, default: str) -> str:
        """Where the agent keeps its records: what its variable names, or the default in its home."""
        home = self.environ.get("HOME") or os.path.expanduser("~")
        return os.path.join(self.folder, self.environ.get(variable) or os.path.join(home, default))

    def running(self) -> Stat | None:
        """None once the program has ended, lost its pane, or made way for another by `exec`."""
        stat = stat_of(self.pid)
        if not stat or stat.started != self.started or not stat.terminal:
            return None
        replaced = process.executable_of(self.pid) != self.executable
        return None if replaced or process.is_interactive_shell(process.command_of(self.pid)) else stat


async def pin_pane(request: PeerRequest) -> Pin:
    address, socket = request.address or "", request.tmux_socket or ""
    if socket and not (os.path.isabs(socket) and socket.isprintable()):
        raise bad_input(f"The tmux socket {socket!r} is not an absolute path.", "Give its whole path.")
    _check_prompt(request.prompt)
    tmux = Tmux(socket)
    try:
        state, _ = await tmux.look(await _find_pane(tmux, address))
    except TmuxError as error:
        raise SignforError(
            "unknown_address",
            f"{address!r} could not be looked up: {error}.",
            "Nothing was registered.",
            "Check that tmux runs, and name its server with --tmux-socket PATH.",
        ) from error
    program, agent = await to_thread.run_sync(_find_program, int(state["pane_pid"]), address)
    if agent and request.prompt:
        raise bad_input(
            f"{address} runs {AGENTS[agent].title}, whose screen signfor knows.", "Leave out --prompt."
        )
    if not agent and not request.prompt:
        known = ", ".join(profile.title for profile in AGENTS.values())
        raise bad_input(f"{address} runs none of {known}.", "Describe its prompt with --prompt REGEX.")
    if not (stat := stat_of(program.pid)):
        raise _no_program(address)
    folder, environ = "", {}
    with suppress(psutil.Error):
        folder = program.cwd()
        environ = {name: value for name, value in program.environ().items() if name in _FOLDER_VARIABLES}
    return Pin(
        socket=socket or state["socket_path"],
        server_pid=state["pid"],
        server_started=state["start_time"],
        pane_id=state["pane_id"],
        tty=state["pane_tty"],
        pid=program.pid,
        started=stat.started,
        executable=process.executable_of(program.pid),
        agent=agent,
        prompt=request.prompt or "",
        shows_cursor=state["cursor_flag"] == "1",
        folder=folder,
        environ=environ,
    )


def _check_prompt(prompt: str | None) -> None:
    try:
        if prompt and re.match(prompt, " " * 80):
            raise bad_input(f"The prompt {prompt!r} matches a blank row.", "Make it match the prompt alone.")
    except (re.error, OverflowError) as error:
        raise bad_input(
            f"The prompt {prompt!r} is not a regular expression: {error}.", "Put \\ before ( [ * + ? and $."
        ) from error


async def _find_pane(tmux: Tmux, address: str) -> str:
    target = address.partition(":")[2].removeprefix("=")
    panes = await tmux.panes()
    found = {pane.pane_id: f"tmux:{pane.address}" for pane in panes if target in pane.names}
    if len(found) > 1:
        raise ambiguous_address(address, found.values())
    if not found:
        known = (f"tmux:{pane.address}" for pane in panes)
        raise unknown_address(
            address, known, f"No pane is {address!r}.", "`tmux list-panes -a` shows every pane."
        )
    return next(iter(found))


def _find_program(pane_pid: int, address: str) -> tuple[psutil.Process, str]:
    """An agent outranks its launcher, and any program outranks the shell script that wraps it."""
    commands = {found: process.command_of(found.pid) for found in process.foreground(pane_pid)}
    for found, command in commands.items():
        if (name := process.program_of(command)) in AGENTS:
            return found, name
    programs = [found for found, command in commands.items() if not process.is_interactive_shell(command)]
    if not programs:
        raise _no_program(address)
    return min(programs, key=lambda found: process.is_shell(commands[found])), ""


def _no_program(address: str) -> SignforError:
    return bad_input(
        f"No agent runs in {address}, and a shell would run a message as commands.",
        "Start the agent there, then register it.",
    )
