"""One OpenCode session in one process: post a prompt, then follow it in the database."""

import time
from collections.abc import Awaitable, Callable, Collection, Sequence
from contextlib import suppress
from typing import Any

import aiohttp
import anyio
import msgspec
from msgspec import Struct

from signfor.errors import SignforError
from signfor_broker.envelope import envelope, header
from signfor_broker.message import Message, Note
from signfor_broker.routes.base import Binding, Ledger, NothingLeft, Observation, Receiver, Unreadable, Wait
from signfor_broker.routes.opencode import database as tables
from signfor_broker.routes.opencode.process import Process
from signfor_broker.routes.opencode.records import OpenCodeRecords
from signfor_broker.routes.opencode.server import NoAnswer, Server
from signfor_broker.routes.records import Marks, snapshot
from signfor_broker.rules import Seen

_ROW_SECONDS = 5
_STATUS_SECONDS = 1
_STALLED_SECONDS = 2
_EXITED = Wait("offline", 3, "this OpenCode has exited")
_UNDONE = Wait("draft", 1, "a person used /undo, and a new prompt would erase what /redo brings back")


class Pinned(Struct, frozen=True):
    """A binding's data."""

    process: Process
    url: str
    session: str
    folder: str

    def binding(self, address: str) -> Binding:
        return Binding(self.process.key(self.session), address, msgspec.to_builtins(self))

    @classmethod
    def of(cls, binding: Binding) -> "Pinned":
        return msgspec.convert(binding.data, cls)


class OpenCodeReceiver(Receiver):
    hand_over_timeout = 30

    def __init__(
        self, binding: Binding, ledger: Ledger, resolve: Callable[[str], Awaitable[Binding]]
    ) -> None:
        super().__init__(binding, ledger)
        self._resolve = resolve
        self._to = Pinned.of(binding)
        self._server = Server(self._to.url)
        self._records = OpenCodeRecords(self._to.process, self._to.session)
        self._marks = Marks()
        self._settings: dict[str, Any] = {}
        self._previous: tuple[str, int, float] | None = None
        """The last prompt posted: its id, its mark, and until when its row is waited for."""
        self._asked_at = 0.0
        self._idle_since: dict[str, float] = {}

    async def ready(self, message: Message) -> Wait | dict[str, Any]:
        if not self._to.process.is_running():
            # Finding the session's new process moves the mail there.
            for address in dict.fromkeys([self.binding.address, f"opencode:{self._to.session}"]):
                with suppress(SignforError):
                    await self._resolve(address)
            return _EXITED
        try:
            await self._server.version()
            await self._let_previous_land()
            wait = await anyio.to_thread.run_sync(self._read_session)
        except (NoAnswer, Unreadable) as error:
            return Wait("offline", 2, str(error))
        return wait or self._records.mark(message.id)

    async def _let_previous_land(self) -> None:
        """OpenCode answers before it stores a prompt, so the next one could overtake it."""
        if self._previous:
            message_id, since, give_up = self._previous
            search = (self._to.process.database, self._to.session, since, header(message_id))
            while time.monotonic() < give_up and not await anyio.to_thread.run_sync(
                tables.holds_prompt, *search
            ):
                await self.ledger.changed(self._records.files(), 0.02)
            self._previous = None

    def _read_session(self) -> Wait | None:
        """A prompt that names no agent gets the default one, which would take a session out of plan mode."""
        with snapshot(self._to.process.database) as database:
            sessions = tables.sessions_in(database, "id = ?", self._to.session)
            last = tables.last_prompt(database, self._to.session)
        if any(session.revert for session in sessions):
            return _UNDONE
        self._settings = {"agent": last.agent} if last and last.agent else {}
        if last and last.model:
            self._settings["model"] = {"providerID": last.model.provider, "modelID": last.model.model}
            if last.model.variant:
                self._settings["variant"] = last.model.variant
        return None

    async def hand_over(self, message: Message, body: str) -> Sequence[Note]:
        # Once it has exited, its port may be another program's.
        if not self._to.process.is_running():
            raise NothingLeft(_EXITED)
        request = {**self._settings, "parts": [{"type": "text", "text": envelope(message, body)}]}
        try:
            status = await self._server.prompt(self._to.session, self._to.folder, request)
        except aiohttp.ClientConnectorError as error:
            raise NothingLeft(Wait("offline", 2, "its server does not take connections")) from error
        finally:
            self._previous = message.id, message.mark["since"], time.monotonic() + _ROW_SECONDS
        if 200 <= status < 300:
            return [Note(Seen.ACCEPTED, detail=f"OpenCode answered with status {status}")]
        if 400 <= status < 500:
            self._previous = None
            why = "has no such session" if status == 404 else f"answered with status {status}"
            return [Note(Seen.REJECTED, detail=f"OpenCode {why}")]
        return [Note(Seen.UNCONFIRMED, detail=f"OpenCode answered with status {status}")]

    def files(self) -> Collection[str]:
        return self._records.files()

    async def look(self, watched: Sequence[Message]) -> list[Observation]:
        # Asked first: what it wrote before it exited is then read to the end.
        running = self._to.process.is_running()
        found = await anyio.to_thread.run_sync(self._records.read, self._marks.of(watched))
        self.behind, self.look_interval = self._records.behind, self._records.interval
        if self.behind:
            return found
        if not running:
            gone = Note(Seen.GONE, detail="what it had stored stays in the session")
            return [*found, *self._removed(watched), *(Observation(message.id, gone) for message in watched)]
        moved = {observation.message_id for observation in found}
        waiting = [m for m in watched if m.has(Seen.QUEUED) and not m.verdict.final and m.id not in moved]
        return [*found, *self._removed(watched), *await self._stalled(waiting)]

    def _removed(self, watched: Sequence[Message]) -> list[Observation]:
        """Rows that were deleted while no window was open."""
        return [
            Observation(
                message.id,
                Note(
                    Seen.RESET if message.has(Seen.IN_HISTORY) else Seen.DROPPED, detail="its row was deleted"
                ),
            )
            for message in watched
            if message.has(Seen.QUEUED)
            and not message.has(Seen.ANSWERED)
            and not self._records.holds(message.id)
        ]

    async def _stalled(self, waiting: Sequence[Message]) -> list[Observation]:
        """A declined approval, an unknown model and a retried request leave no row that says so."""
        now = time.monotonic()
        if not waiting or now < self._asked_at + _STATUS_SECONDS:
            return []
        self._asked_at, status = now, "unknown"
        with suppress(NoAnswer), anyio.move_on_after(_STATUS_SECONDS):
            status = (await self._server.working(self._to.folder)).get(self._to.session, "idle")
        queued = [message.id for message in waiting if not message.has(Seen.IN_HISTORY)]
        self._idle_since = {key: self._idle_since.get(key, now) for key in queued if status == "idle"}
        checked = "the session's status"
        if status == "retry":
            note = Note(Seen.MODEL_FAILED, detail="OpenCode is retrying the request", checked=checked)
            return [Observation(message.id, note) for message in waiting if message.has(Seen.IN_HISTORY)]
        note = Note(
            Seen.PAUSED, detail="the session is idle, so it goes with the next prompt", checked=checked
        )
        return [
            Observation(key, note)
            for key, since in self._idle_since.items()
            if now - since >= _STALLED_SECONDS
        ]
