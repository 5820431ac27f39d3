"""HTTP/1.1 to the broker. Requests can be pipelined, which keeps their order while several are under way."""

import asyncio
import select
import time
from collections import deque
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import cast

import httptools

from signfor.errors import OutcomeUnknown, connect_error
from signfor.locate import ANSWER_TIMEOUT, Location, error_in

_IDLE_CONNECTIONS = 8
_MOST_WAITS, _MOST_OTHERS = 200, 64


def header_block(headers: Mapping[str, str]) -> bytes:
    return "".join(f"{name}: {value}\r\n" for name, value in headers.items()).encode()


class Connection(asyncio.Protocol):
    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._parser = httptools.HttpResponseParser(self)
        self._awaited: deque[tuple[asyncio.Future[bytes], asyncio.TimerHandle]] = deque()
        self._parts: list[bytes] = []
        self._readable = select.poll()
        self._closed = False

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._readable.register(transport.get_extra_info("socket").fileno(), select.POLLIN)

    def usable(self) -> bool:
        """Ask the kernel too: a request written to a dead broker would count as "may be stored"."""
        if not self._closed and not self._awaited and self._readable.poll(0):
            self.close()
        return not self._closed

    def request(
        self, method: str, target: str, headers: bytes, body: bytes, timeout: float
    ) -> asyncio.Future[bytes]:
        """The answer's body, or its error."""
        answer: asyncio.Future[bytes] = self._loop.create_future()
        timer = self._loop.call_later(timeout, self.close, f"nothing came within {timeout:g} s")
        self._awaited.append((answer, timer))
        self._transport.write(
            b"%b %b HTTP/1.1\r\n%bContent-Length: %d\r\n\r\n%b"
            % (method.encode(), target.encode(), headers, len(body), body)
        )
        return answer

    def data_received(self, data: bytes) -> None:
        try:
            self._parser.feed_data(data)
        except httptools.HttpParserError:
            self.close("what came back is not HTTP")

    def on_body(self, part: bytes) -> None:
        self._parts.append(part)

    def on_message_complete(self) -> None:
        answer, timer = self._awaited.popleft()
        timer.cancel()
        body, self._parts = b"".join(self._parts), []
        if not answer.done():
            if (status := self._parser.get_status_code()) < 300:
                answer.set_result(body)
            else:
                answer.set_exception(error_in(status, body))
        if not self._parser.should_keep_alive():
            self.close()

    def connection_lost(self, exc: Exception | None) -> None:
        self.close()

    def close(self, why: str = "the connection ended") -> None:
        self._closed = True
        self._transport.abort()
        while self._awaited:
            answer, timer = self._awaited.popleft()
            timer.cancel()
            if not answer.done():
                answer.set_exception(OutcomeUnknown(why))


async def connect(location: Location) -> Connection:
    loop = asyncio.get_running_loop()
    try:
        async with asyncio.timeout(ANSWER_TIMEOUT):
            if location.socket:
                return (await loop.create_unix_connection(Connection, location.socket))[1]
            return (
                await loop.create_connection(Connection, location.host, location.port, ssl=location.tls())
            )[1]
    except OSError as error:
        raise connect_error(error, str(location)) from error


class Pool:
    """A connection for each request under way, so that one that waits holds up no other."""

    def __init__(self, location: Location) -> None:
        self._location = location
        self._idle: list[Connection] = []
        self._busy: set[Connection] = set()
        self._waits = asyncio.Semaphore(_MOST_WAITS)
        self._others = asyncio.Semaphore(_MOST_OTHERS)

    @asynccontextmanager
    async def room(self, wait: float) -> AsyncIterator[float]:
        """Yield what is left of the wait. One that finds no room in its time goes ahead without waiting."""
        room, left = self._others, 0.0
        if wait > 0:
            queued_at = time.monotonic() if self._waits.locked() else None
            with suppress(TimeoutError):
                async with asyncio.timeout(wait):
                    await self._waits.acquire()
                    room, left = (
                        self._waits,
                        max(0, wait - (time.monotonic() - queued_at)) if queued_at else wait,
                    )
        if room is self._others:
            await room.acquire()
        try:
            yield left
        finally:
            room.release()

    async def request(self, method: str, target: str, headers: bytes, body: bytes, timeout: float) -> bytes:
        while self._idle and not self._idle[-1].usable():
            self._idle.pop()
        connection = self._idle.pop() if self._idle else await connect(self._location)
        self._busy.add(connection)
        try:
            return await connection.request(method, target, headers, body, timeout)
        except asyncio.CancelledError:
            # Closing also ends the wait inside the broker.
            connection.close()
            raise
        finally:
            self._busy.remove(connection)
            if len(self._idle) < _IDLE_CONNECTIONS:
                self._idle.append(connection)
            else:
                connection.close()

    def close(self) -> None:
        for connection in (*self._idle, *self._busy):
            connection.close("the client was closed")
