"""One Claude Code, reached through its inbox socket."""

import asyncio
import socket
from collections.abc import Awaitable, Callable, Collection, Sequence
from typing import Any

import anyio

from signfor_broker.clock import now
from signfor_broker.envelope import envelope, pointer
from signfor_broker.message import Message, Note
from signfor_broker.routes.base import Binding, Ledger, NothingLeft, Observation, Receiver, Wait
from signfor_broker.routes.claude import frames
from signfor_broker.routes.claude.listener import peer_pid
from signfor_broker.routes.claude.pacing import RECALLED, Pacer
from signfor_broker.routes.claude.records import Mark, Records
from signfor_broker.routes.claude.registry import CHILD_ADVICE, Session
from signfor_broker.rules import Seen

READ_WITHIN = 1


class Inbox(Receiver):
    def __init__(
        self, binding: Binding, ledger: Ledger, home: str, listen: Callable[[str, str], Awaitable[None]]
    ) -> None:
        super().__init__(binding, ledger)
        self._home = home
        self._listen = listen
        self._session = Session.of(binding)
        self._inbox = self._session.messaging_socket_path or ""
        self._descends = True
        recent = ledger.handed_over(binding.key, RECALLED)
        self._pacer = Pacer(ledger, recent)
        self._records = Records(self._session, last=Mark.of(recent[0]) if recent else None)

    async def ready(self, message: Message) -> Wait | dict[str, Any]:
        if self._session.state() == "gone":
            return Wait("offline", None, f"process {self._session.pid} has ended")
        # A process can lose an ancestor, but never gains one.
        self._descends = self._descends and self._session.runs_the_broker()
        if self._descends:
            return Wait("offline", 5, CHILD_ADVICE)
        if wait := self._pacer.wait_for_rate(message.sender, now()):
            return wait
        self._pacer.catch_up(now())
        mark, seen = await self._records.measure()
        if wait := self._pacer.wait_for_room(message.sender, mark.queued, seen):
            return wait
        return {"transcript": mark, "allowance": self._pacer.allowance(message.sender, now()) - 1}

    async def hand_over(self, message: Message, body: str) -> Sequence[Note]:
        source = frames.source_path(self._inbox, self._home, message.sender)
        notes = []
        frame = frames.user_frame(message.id, source, message.sender, envelope(message, body))
        if not frames.fits(frame):
            frame = frames.user_frame(message.id, source, message.sender, pointer(message))
            notes.append(Note(Seen.POINTER, detail="the body is too long for one frame"))
            # First, so that a crash cannot leave an answered pointer looking like an answered body.
            await self.ledger.record(self.binding.key, [Observation(message.id, notes[0])])
        detail = "written to the inbox socket"
        try:
            await self._listen(source, message.id)
        except OSError as error:
            detail += f"; a refusal or drop cannot be heard ({source}: {error.strerror or error})"
        token = self._session.token()
        with self._connect() as connection:
            self._pacer.count(message)
            await _write(connection, ((frames.auth_frame(token) if token else "") + frame).encode())
        return [*notes, Note(Seen.ACCEPTED, detail=detail, locator=self._inbox)]

    def _connect(self) -> socket.socket:
        connection = None
        try:
            connection = socket.socket(socket.AF_UNIX)
            connection.setblocking(False)
            connection.connect(self._inbox)
            if peer_pid(connection) != self._session.pid:
                raise OSError(0, "another process listens there")
        except OSError as error:
            if connection:
                connection.close()
            raise NothingLeft(Wait("offline", 5, f"{self._inbox}: {error.strerror or error}")) from error
        return connection

    async def look(self, watched: Sequence[Message]) -> list[Observation]:
        try:
            return await self._records.look(watched)
        finally:
            self.behind = self._records.behind

    def files(self) -> Collection[str]:
        return self._records.files()


async def _write(connection: socket.socket, data: bytes) -> None:
    await asyncio.get_running_loop().sock_sendall(connection, data)
    connection.shutdown(socket.SHUT_WR)
    # It hangs up once it has read everything. Until then a short frame could overtake a long one.
    with anyio.move_on_after(READ_WITHIN):
        await anyio.wait_readable(connection)
