"""Talk to a Codex app server.

Each call has a connection of its own and never subscribes: a subscriber keeps a thread running.
"""

import os
import shutil
import subprocess
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any

import aiohttp
import anyio
import msgspec
import psutil
from anyio.streams.buffered import BufferedByteReceiveStream
from msgspec import Struct

from signfor_broker.routes.base import Unreadable
from signfor_broker.routes.codex.home import Home

_HANDSHAKE_SECONDS = 5
_LONGEST_FRAME = 64 << 20
_HELLO = {"clientInfo": {"name": "signfor", "version": "1"}, "capabilities": {"experimentalApi": True}}


class NoServer(Exception):
    """The handshake failed, so no request was made."""


class Refusal(Exception):
    """The server's own answer to a request. Its text may quote the request, so it is never recorded."""

    def __init__(self, code: int, text: str) -> None:
        super().__init__(f"Codex answered with error {code}")
        self.code = code
        self.text = text


class _Error(Struct):
    code: int
    message: str = ""


class _Frame(Struct):
    id: int | str | None = None
    method: str = ""
    result: dict[str, Any] | None = None
    error: _Error | None = None


@dataclass
class Server:
    _send: Callable[[bytes], Awaitable[None]]
    _receive: Callable[[], Awaitable[str | bytes]]
    _calls: int = 0

    async def call(self, method: str, **params: Any) -> dict[str, Any]:
        self._calls += 1
        await self._send(msgspec.json.encode({"id": self._calls, "method": method, "params": params}))
        while True:
            frame = msgspec.json.decode(await self._receive(), type=_Frame)
            if frame.id == self._calls and not frame.method:
                if frame.error:
                    raise Refusal(frame.error.code, frame.error.message)
                return frame.result or {}

    async def greet(self) -> None:
        await self.call("initialize", **_HELLO)
        await self._send(b'{"method":"initialized"}')


BROKEN = (
    OSError,
    aiohttp.ClientError,
    anyio.IncompleteRead,
    anyio.BrokenResourceError,
    msgspec.DecodeError,
    Refusal,
)
"""What a call can raise."""


@asynccontextmanager
async def daemon(home: Home) -> AsyncIterator[Server]:
    # The link's own path can be too long for a socket address.
    connector = aiohttp.UnixConnector(os.path.realpath(home.socket))
    async with aiohttp.ClientSession(connector=connector) as session, AsyncExitStack() as stack:

        async def receive() -> str:
            frame = await socket.receive()
            if frame.type is not aiohttp.WSMsgType.TEXT:
                raise ConnectionResetError("Codex's daemon hung up")
            return str(frame.data)

        try:
            with anyio.fail_after(_HANDSHAKE_SECONDS):
                brief_goodbye = aiohttp.ClientWSTimeout(ws_close=0.2)
                connecting = session.ws_connect(
                    "ws://localhost/", max_msg_size=_LONGEST_FRAME, timeout=brief_goodbye
                )
                socket = await stack.enter_async_context(connecting)
                server = Server(lambda frame: socket.send_frame(frame, aiohttp.WSMsgType.TEXT), receive)
                await server.greet()
        except BROKEN as error:
            raise NoServer from error
        yield server


@asynccontextmanager
async def _private_server(home: Home, program: str) -> AsyncIterator[Server]:
    """A server for one call, where no daemon runs. It loads no thread, so nothing starts."""
    command = [program, "app-server"]
    process = await anyio.open_process(
        command, env=environment(home), cwd=home.path, stderr=subprocess.DEVNULL
    )
    async with process:  # Closing its input ends it.
        assert process.stdin
        assert process.stdout
        requests, answers = process.stdin, BufferedByteReceiveStream(process.stdout)
        server = Server(
            lambda frame: requests.send(frame + b"\n"), lambda: answers.receive_until(b"\n", _LONGEST_FRAME)
        )
        await server.greet()
        yield server


@asynccontextmanager
async def any_server(home: Home, thread_id: str) -> AsyncIterator[Server]:
    async with AsyncExitStack() as stack:
        try:
            server = await stack.enter_async_context(daemon(home))
        except NoServer:
            program = await anyio.to_thread.run_sync(find_program, home, thread_id)
            if program is None:
                raise
            server = await stack.enter_async_context(_private_server(home, program))
        yield server


def environment(home: Home) -> dict[str, str]:
    return {**os.environ, "CODEX_HOME": home.path}


def find_program(home: Home, thread_id: str = "") -> str | None:
    """Prefer the program that runs the thread: it is of the version that will read the queue."""
    candidates = ["codex", f"{home.path}/packages/app-server-daemon/current/bin/codex"]
    with suppress(Unreadable, psutil.Error):
        if thread_id and (pid := home.holder(thread_id)):
            running = psutil.Process(pid).exe()
            candidates[:0] = [running] if os.path.basename(running) == "codex" else []
    return next(filter(None, map(shutil.which, candidates)), None)
