"""The records of the agent in a pane, through the reader that its native route uses."""

import os
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from functools import partial

import msgspec
from anyio import to_thread

from signfor_broker.config import Config
from signfor_broker.message import Message
from signfor_broker.routes.base import Ledger, Observation, Unreadable, Wait
from signfor_broker.routes.claude import doctor as claude_doctor
from signfor_broker.routes.claude.parking import without_false_resets
from signfor_broker.routes.claude.records import Records as ClaudeRecords
from signfor_broker.routes.claude.registry import NO_JOB, Registry, Session
from signfor_broker.routes.codex.home import Home, thread_key
from signfor_broker.routes.codex.mentions import would_attach
from signfor_broker.routes.codex.records import CodexRecords
from signfor_broker.routes.codex.rollout import Rollout
from signfor_broker.routes.opencode.process import Process, process_of
from signfor_broker.routes.opencode.records import OpenCodeRecords
from signfor_broker.routes.records import Mark, Marks, Records, distinct_folders
from signfor_broker.routes.tail import size_of
from signfor_broker.routes.terminal.gemini_chats import GeminiRecords
from signfor_broker.routes.terminal.pin import Pin
from signfor_broker.routes.terminal.screen import Screen

_NO_ENTRY = (
    "Claude Code's registry has no entry for the pane's process, as before its trust dialog or with --bare"
)
_RECENT = 5
_STOPPED = "■ Conversation interrupted"
_PAUSED = Wait(
    "queue_paused", 1, "a person stopped Codex, and a new turn would set its queued mail going again"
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

    async def obstacle(self, screen: Screen, readers: Callable[[], Collection[str]]) -> Wait | None:
        """Why no turn may be started, though the box is clear."""
        return None

    async def would_attach(self, text: str) -> bool:
        """For what depends on the agent's set-up, and so cannot be a profile's `hazard`."""
        return False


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
            found = await records.look(watched)
        finally:
            self.behind = records.behind
        if records.session.parked_job_id and not records.session.job() and self._pin.running():
            raise Unreadable(NO_JOB, found=found)
        return without_false_resets(found, records.session, watched)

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


class _Codex(_Blocking):
    """Its daemon does not say which of the loaded threads a pane shows."""

    def __init__(self, pin: Pin) -> None:
        self._home, self._folder = codex_home(pin), pin.folder
        super().__init__(CodexRecords([self._home]))

    def _loaded(self) -> list[str]:
        with suppress(Unreadable):
            return [thread_id for thread_id in self._home.lock_files() if self._home.holder(thread_id)]
        return []

    def _paused(self) -> list[str]:
        """The loaded threads whose queue a person has stopped."""
        paused = []
        for thread_id in self._loaded():
            with suppress(Unreadable, OSError):
                if self._home.queue(thread_id, {}) and (thread := self._home.thread(thread_id)):
                    rollout = Rollout(
                        self._home, thread_id, thread.rollout_path, size_of(thread.rollout_path)
                    )
                    rollout.read(thread, ())
                    paused += [thread_key(thread_id)] * (rollout.turn == "interrupted")
        return paused

    async def obstacle(self, screen: Screen, readers: Callable[[], Collection[str]]) -> Wait | None:
        paused = await to_thread.run_sync(self._paused)
        shows_a_stop = any(row.startswith(_STOPPED) for row in screen.rows)
        return _PAUSED if paused and (shows_a_stop or set(paused) & set(readers())) else None

    async def would_attach(self, text: str) -> bool:
        loaded = await to_thread.run_sync(self._loaded)
        return await would_attach(self._home, next(iter(loaded), ""), text, self._folder)


def last_readers(ledger: Ledger, pane: str) -> list[str]:
    """The keys of the agents in whose records the pane's last recorded message was found."""
    for message in ledger.handed_over(pane, _RECENT):
        if readers := [note.data["reader"] for note in message.notes if note.data and "reader" in note.data]:
            return readers
    return []


def codex_home(pin: Pin) -> Home:
    return Home(os.path.realpath(pin.agent_folder("CODEX_HOME", ".codex")))


def transcript_of(pin: Pin, config: Config) -> Transcript:
    match pin.agent:
        case "claude":
            return _Claude(pin, config)
        case "codex":
            return _Codex(pin)
        case "opencode":
            return _OpenCode(pin, config)
        case "gemini":
            own = os.path.join(pin.agent_folder("GEMINI_CLI_HOME", ""), ".gemini")
            return _Blocking(GeminiRecords(distinct_folders([own, *config.gemini_dirs]), pin.folder))
    return Transcript()
