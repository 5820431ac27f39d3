"""The sockets on which Claude Code answers: receipts, and replies by its own SendMessage tool."""

import contextlib
import json
import os
import resource
import socket
import struct
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from typing import Any

import anyio
import structlog
from anyio.abc import TaskGroup

log = structlog.get_logger()

MOST_SOCKETS = 256
MOST_CONNECTIONS = 16
CONNECTION_SECONDS = 10
LONGEST_FRAME = 8 << 20

FrameHandler = Callable[[str, int, dict[str, Any]], Awaitable[None]]
"""Takes the socket's path, the pid that wrote to it, and the frame."""


def peer_pid(connection: socket.socket) -> int:
    credentials = connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, struct.calcsize("3i"))
    return int(struct.unpack("3i", credentials)[0])


@dataclass
class _Source:
    last_message: str
    scope: anyio.CancelScope = field(default_factory=anyio.CancelScope)


class Listener:
    """One socket for each sender, as Claude Code limits and answers by socket. The least needed give way."""

    def __init__(self, tasks: TaskGroup, handle: FrameHandler, awaits_receipt: Callable[[str], bool]) -> None:
        self._tasks = tasks
        self._handle = handle
        self._awaits_receipt = awaits_receipt
        self._sources: dict[str, _Source] = {}  # The longest unused comes first.
        self.closed = False
        self._connections = anyio.Semaphore(MOST_CONNECTIONS)
        descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self._most = min(MOST_SOCKETS, descriptors // 4) if descriptors > 0 else MOST_SOCKETS

    def listen(self, path: str, message_id: str) -> None:
        """Listen on the path, for the sake of this message. Raises OSError."""
        if path in self._sources and not os.path.exists(path):
            self._close(path)
        source = self._sources.pop(path, None)
        if source is None:
            if len(self._sources) >= self._most:
                settled = (
                    p for p, old in self._sources.items() if not self._awaits_receipt(old.last_message)
                )
                self._close(next(settled, next(iter(self._sources))))
            source = _Source(message_id)
            self._tasks.start_soon(self._accept, path, _bound(path), source.scope)
        source.last_message = message_id
        self._sources[path] = source

    def last_message(self, path: str) -> str:
        return self._sources[path].last_message if path in self._sources else ""

    def close(self) -> None:
        self.closed = True
        for path in list(self._sources):
            self._close(path)

    def _close(self, path: str) -> None:
        self._sources.pop(path).scope.cancel()
        with contextlib.suppress(OSError):
            os.unlink(path)

    async def _accept(self, path: str, listening: socket.socket, scope: anyio.CancelScope) -> None:
        with listening, scope:
            while True:
                await anyio.wait_readable(listening)
                await self._connections.acquire()
                try:
                    self._tasks.start_soon(self._serve, path, listening.accept()[0])
                except OSError as error:
                    self._connections.release()
                    log.warning("receipt_accept_failed", error=error.strerror)
                    await anyio.sleep(0.5)

    async def _serve(self, path: str, connection: socket.socket) -> None:
        try:
            with connection, contextlib.suppress(OSError):
                connection.setblocking(False)
                pid, pending = peer_pid(connection), bytearray()
                deadline = anyio.current_time() + CONNECTION_SECONDS
                while len(pending) < LONGEST_FRAME and (data := await _receive(connection, deadline)):
                    pending += data
                    if b"\n" in data:
                        *lines, pending = pending.split(b"\n")
                        for line in lines:
                            await self._take(path, pid, line)
                await self._take(path, pid, pending)
        finally:
            self._connections.release()

    async def _take(self, path: str, pid: int, line: bytearray) -> None:
        if not line.strip():
            return
        try:
            frame = json.loads(line)
        except (ValueError, RecursionError):
            frame = None
        if isinstance(frame, dict):
            await self._handle(path, pid, frame)
        else:
            log.warning("frame_not_understood", pid=pid)


async def _receive(connection: socket.socket, deadline: float) -> bytes:
    with anyio.CancelScope(deadline=deadline):
        await anyio.wait_readable(connection)
    return connection.recv(1 << 16)


def _bound(path: str) -> socket.socket:
    # The name holds a digest of this broker's home, so what is there is left from an earlier run.
    with contextlib.suppress(FileNotFoundError):
        os.unlink(path)
    listening = socket.socket(socket.AF_UNIX)
    try:
        os.fchmod(listening.fileno(), 0o600)
        listening.bind(path)
        listening.listen(socket.SOMAXCONN)
        listening.setblocking(False)
    except OSError:
        listening.close()
        raise
    return listening
