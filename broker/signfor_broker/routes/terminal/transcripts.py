"""The records of the agent in a pane, through the reader that its native route uses."""

import os
from collections.abc import Collection, Sequence
from functools import partial

import msgspec
from anyio import to_thread

from signfor_broker.config import Config
from signfor_broker.message import Message
from signfor_broker.routes.base import Observation, Unreadable
from signfor_broker.routes.claude import doctor as claude_doctor
from signfor_broker.routes.claude.records import Records as ClaudeRecords
from signfor_broker.routes.claude.registry import Registry, Session
from signfor_broker.routes.codex.home import Home
from signfor_broker.routes.codex.records import CodexRecords
from signfor_broker.routes.opencode.process import Process, process_of
from signfor_broker.routes.opencode.records import OpenCodeRecords
from signfor_broker.routes.records import Mark, Marks, Records, distinct_folders
from signfor_broker.routes.terminal.gemini_chats import GeminiRecords
from signfor_broker.routes.terminal.pin import Pin

_NO_ENTRY = (
    "Claude Code's registry has no entry for the pane's process, as before its trust dialog or with --bare"
)


class Transcript:
    """That of a program that keeps none: only its ack or reply can verify a message."""

    exists = False
    behind = False
    interval = float("inf")

    async def mark(self, message_id: str) -> Mark:
        return {}

    async def read(self, watched: Sequence[Message]) -> list[Observation]:
        return []

    async def check(self) -> None:
        """Raise `Unreadable` if a message that left now could not be looked for."""

    def files(self) -> Collection[str]:
        return ()

    def status(self) -> str | None:
        """What the agent reports apart from its screen: `waiting` at a dialog, `busy` in a turn."""
        return None


class _Claude(Transcript):
    exists = True

    def __init__(self, pin: Pin, config: Config) -> None:
        self._pin = pin
        self._registry = Registry([pin.agent_folder("CLAUDE_CONFIG_DIR", ".claude"), *config.claude_dirs])
        self._records: ClaudeRecords | None = None

    def _found(self, marks: Sequence[Mark] = ()) -> ClaudeRecords | None:
        """There is no entry before the trust dialog is answered, and after an exit only the marks have it."""
        if not self._records:
            marked = [msgspec.convert(mark["session"], Session) for mark in marks if "session" in mark]
            for session in [*marked, *self._registry.sessions()]:
                if (session.pid, session.proc_start) == (self._pin.pid, str(self._pin.started)):
                    self._records = ClaudeRecords(session, typed=True)
        return self._records

    async def mark(self, message_id: str) -> Mark:
        if not (records := self._found()):
            return {}
        return await records.mark() | {"session": msgspec.to_builtins(records.session.refreshed())}

    async def read(self, watched: Sequence[Message]) -> list[Observation]:
        if not (records := self._found([message.mark for message in watched])):
            raise Unreadable(_NO_ENTRY)
        try:
            return await records.look(watched)
        finally:
            self.behind = records.behind

    async def check(self) -> None:
        if not (records := self._found()):
            raise Unreadable(_NO_ENTRY)
        [finding] = await to_thread.run_sync(claude_doctor.examine, [("", records.session.refreshed())], [])
        if not finding.evidence_readable:
            raise Unreadable((finding.fix or "").removesuffix("."))

    def files(self) -> Collection[str]:
        return self._records.files() if self._records else ()

    def status(self) -> str | None:
        records = self._found()
        return records.session.refreshed().status if records else None


class _Blocking(Transcript):
    exists = True

    def __init__(self, records: Records | None) -> None:
        self._records = records
        self._marks = Marks()

    def _open(self, marks: Collection[Mark]) -> Records:
        assert self._records
        return self._records

    def _mark(self, message_id: str) -> Mark:
        return self._open(()).mark(message_id)

    def _read(self, marks: dict[str, Mark]) -> list[Observation]:
        records = self._open(marks.values())
        try:
            return records.read(marks)
        finally:
            self.behind, self.interval = records.behind, records.interval

    async def mark(self, message_id: str) -> Mark:
        try:
            return await to_thread.run_sync(self._mark, message_id)
        except Unreadable:
            return {}  # The read that follows says why.

    async def read(self, watched: Sequence[Message]) -> list[Observation]:
        return await to_thread.run_sync(self._read, self._marks.of(watched))

    async def check(self) -> None:
        await to_thread.run_sync(self._read, {"": await self.mark("")})

    def files(self) -> Collection[str]:
        return self._records.files() if self._records else ()


class _OpenCode(_Blocking):
    """Its database is the one that its process has open, which after an exit only the marks know."""

    def __init__(self, pin: Pin, config: Config) -> None:
        super().__init__(None)
        self._find = partial(process_of, config, pin.pid)
        self._process: Process | None = None

    def _open(self, marks: Collection[Mark]) -> Records:
        if not self._records:
            marked = (msgspec.convert(mark["process"], Process) for mark in marks if "process" in mark)
            self._process = next(marked, None) or self._find()
            if not self._process:
                raise Unreadable(
                    "OpenCode's database is in no folder that the broker knows; add it to opencode_dirs"
                )
            self._records = OpenCodeRecords(self._process)
        return self._records

    def _mark(self, message_id: str) -> Mark:
        return super()._mark(message_id) | {"process": msgspec.to_builtins(self._process)}


def codex_home(pin: Pin) -> Home:
    return Home(os.path.realpath(pin.agent_folder("CODEX_HOME", ".codex")))


def transcript_of(pin: Pin, config: Config) -> Transcript:
    match pin.agent:
        case "claude":
            return _Claude(pin, config)
        case "codex":
            return _Blocking(CodexRecords([codex_home(pin)]))
        case "opencode":
            return _OpenCode(pin, config)
        case "gemini":
            own = os.path.join(pin.agent_folder("GEMINI_CLI_HOME", ""), ".gemini")
            return _Blocking(GeminiRecords(distinct_folders([own, *config.gemini_dirs]), pin.folder))
    return Transcript()
