"""Large requests and answers share a budget of memory. Past it the broker pushes back instead of growing."""

import asyncio
import time
from collections.abc import Callable
from dataclasses import dataclass

from aiohttp import web

from signfor.errors import SignforError, bad_input, overloaded
from signfor.wire import MAX_REQUEST

SMALL = 16 << 10
"""A body of this size needs no room. A transfer that has not moved this far has stalled."""
UPLOAD_BUDGET = 2 * MAX_REQUEST + (8 << 20)
ANSWER_BUDGET = 64 << 20
MOST_WAITING = 128
"""Uploads that wait for room. Each has filled its connection's read buffer."""
WAIT_FOR_ROOM = 8
STALLED, STALLED_IN_THE_WAY = 30, 2
"""Seconds without progress after which a transfer is ended: always, and when another needs its room."""

_STEP = 64 << 10


@dataclass(eq=False, slots=True)
class _Transfer:
    size: int
    end: Callable[[], None]
    moved: int = 0
    still_for: int = 0
    """In ticks, not by the clock: while the broker itself is held up, no client can make progress."""


class _Budget:
    def __init__(self) -> None:
        self.used = 0
        self.moving: set[_Transfer] = set()
        self._stalled: list[_Transfer] = []
        self._timer: asyncio.TimerHandle | None = None

    def has_room(self, size: int, limit: int) -> bool:
        while self.used + size > limit and self._stalled:
            transfer = self._stalled.pop()
            if transfer in self.moving and transfer.moved < SMALL:
                self._end(transfer)
        return self.used + size <= limit or not self.used

    def begin(self, size: int, end: Callable[[], None]) -> _Transfer:
        self.moving.add(transfer := _Transfer(size, end))
        self.used += size
        self._timer = self._timer or asyncio.get_running_loop().call_later(1, self._tick)
        return transfer

    def shrink(self, transfer: _Transfer, size: int = 0) -> None:
        """It has stopped moving, and still holds this much."""
        self.moving.discard(transfer)
        self.used -= transfer.size - size
        transfer.size = size

    def _end(self, transfer: _Transfer) -> None:
        self.shrink(transfer)
        transfer.end()

    def _tick(self) -> None:
        for transfer in list(self.moving):
            transfer.still_for += 1
            if transfer.moved >= SMALL:
                transfer.moved = transfer.still_for = 0
            elif transfer.still_for > STALLED:
                self._end(transfer)
        self._stalled = [t for t in self.moving if t.size and t.still_for > STALLED_IN_THE_WAY]
        self._timer = asyncio.get_running_loop().call_later(1, self._tick) if self.moving else None


class Uploads:
    """A body keeps its room until `release`, since its handler holds the text."""

    def __init__(self) -> None:
        self._budget = _Budget()
        self._waiting = 0
        self.held: dict[int, _Transfer] = {}

    async def read(self, request: web.Request) -> bytes:
        if "Content-Encoding" in request.headers:
            raise bad_input("The request is compressed.", "Send plain JSON.", "unsupported_media_type")
        content, size = request.content, request.content_length
        if content.is_eof():
            size = content.total_bytes
            if size <= SMALL:
                return content.read_nowait()
        elif size is None:
            size = MAX_REQUEST
        if size > MAX_REQUEST:
            raise _too_large()
        if size > SMALL and not self._budget.has_room(size, UPLOAD_BUDGET):
            await self._wait_for_room(size)
        transfer = self.held[id(request)] = self._budget.begin(
            size, lambda: content.set_exception(_stalled())
        )
        # Not `request.read`, whose copy of the body would live as long as the connection.
        parts, received = [], 0
        while part := await content.readany():
            parts.append(part)
            transfer.moved += len(part)
            if (received := received + len(part)) > MAX_REQUEST:
                raise _too_large()
        self._budget.shrink(transfer, received)
        return b"".join(parts)

    def release(self, request: web.Request) -> None:
        if transfer := self.held.pop(id(request), None):
            self._budget.shrink(transfer)

    async def _wait_for_room(self, size: int) -> None:
        give_up = time.monotonic() + WAIT_FOR_ROOM
        self._waiting += 1
        try:
            crowded = self._waiting > MOST_WAITING
            while not self._budget.has_room(size, UPLOAD_BUDGET):
                if crowded or time.monotonic() > give_up:
                    raise overloaded(
                        f"Other requests fill the {UPLOAD_BUDGET >> 20} MiB that bodies may take."
                    )
                await asyncio.sleep(0.02)
        finally:
            self._waiting -= 1


class Answers:
    def __init__(self) -> None:
        self._budget = _Budget()

    async def write(
        self, request: web.Request, answer: bytes, status: int, *, only_reads: bool
    ) -> web.StreamResponse:
        """Write a large answer at the client's pace. No copy stays with the connection."""
        if not self._budget.has_room(len(answer), ANSWER_BUDGET if only_reads else 2 * ANSWER_BUDGET):
            fact = f"Unread answers fill the {ANSWER_BUDGET >> 20} MiB that answers may take."
            if only_reads:
                raise overloaded(fact, "Retry in a moment, or ask for less.")
            raise SignforError(
                "outcome_unknown",
                fact,
                "The request was carried out.",
                "Check its status before you repeat it.",
            )
        if not (transport := request.transport):
            raise ConnectionResetError
        response = web.StreamResponse(status=status, headers={"Content-Type": "application/json"})
        response.content_length = len(answer)
        transfer = self._budget.begin(len(answer), transport.abort)
        try:
            await response.prepare(request)
            for start in range(0, len(answer), _STEP):
                await response.write(answer[start : start + _STEP])
                transfer.moved += _STEP
        finally:
            self._budget.shrink(transfer)
        return response


def _too_large() -> SignforError:
    return bad_input(
        f"The request is over {MAX_REQUEST} bytes (16 MiB).", "Send it in smaller parts.", "too_large"
    )


def _stalled() -> SignforError:
    return bad_input("The request's body stopped coming.", "Send it again.", "upload_stalled")
