"""Stay joined to NATS, and call other hosts."""

import asyncio
import secrets
import time
from collections.abc import Callable

import anyio
import structlog

from signfor_broker.link.connection import Connection
from signfor_broker.link.protocol import Answer, Call, Here, Packet, Unreachable
from signfor_broker.link.settings import Settings

log = structlog.get_logger()

_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 2.0


class NotJoined(Unreachable):
    """NATS says that no broker listens under that name."""


def new_call() -> str:
    return secrets.token_hex(8)


class Network:
    def __init__(self, settings: Settings, on_packet: Callable[[str, Here | Call], None]) -> None:
        self.settings = settings
        self.connection: Connection | None = None
        self.trouble = Unreachable("NATS has not answered yet")
        """Why there is no connection."""
        self.tried = anyio.Event()
        self._on_packet = on_packet
        self._started = time.monotonic()
        self._calls: dict[str, dict[str, asyncio.Future[Answer | Unreachable]]] = {}

    async def run(self) -> None:
        pause = _FIRST_PAUSE
        while True:
            began = time.monotonic()
            connection = Connection(self.settings, self._started, self._route, self._absent)
            try:
                async with connection.joined():
                    self.connection = connection
                    log.info("link_joined", host=self.settings.host, servers=self.settings.servers)
                    self.trouble = Unreachable("the connection to NATS failed")
                    self.tried.set()
                    raise await connection.until_lost()
            except Unreachable as trouble:
                if str(trouble) != str(self.trouble):
                    log.warning("link_down", why=str(trouble))
                self.trouble = trouble
            finally:
                self.connection = None
                self.tried.set()
                for host in self._calls:
                    self._fail(host, self.trouble)
            lasted = time.monotonic() - began > 2 * _LONGEST_PAUSE
            pause = _FIRST_PAUSE if lasted else min(2 * pause, _LONGEST_PAUSE)
            await anyio.sleep(pause)

    async def send(self, host: str, packet: Packet) -> None:
        if not self.connection:
            raise Unreachable(str(self.trouble))
        await self.connection.send(host, packet)

    async def call(self, host: str, call: Call, timeout: float) -> Answer:
        calls = self._calls.setdefault(host, {})
        outcome = calls[call.call] = asyncio.Future[Answer | Unreachable]()

        async def send() -> None:
            try:
                await self.send(host, call)
                while True:
                    await anyio.sleep(1)
                    # If that broker has died meanwhile, NATS says so in answer to this.
                    await self.send(host, Here(joining=False))
            except Unreachable as trouble:
                self._settle(outcome, trouble)

        # In a task of its own, so that a lost connection ends the call while JetStream's ack is awaited.
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(send)
            try:
                await asyncio.wait([outcome], timeout=timeout)
            finally:
                del calls[call.call]
                if not calls:
                    del self._calls[host]
            tasks.cancel_scope.cancel()
        if not outcome.done():
            raise Unreachable(f"the broker of {host} did not answer in {timeout:g} s")
        if isinstance(answer := outcome.result(), Unreachable):
            # A new one each time: an exception that is raised again and again keeps every traceback.
            raise (NotJoined if isinstance(answer, NotJoined) else Unreachable)(str(answer))
        return answer

    def _route(self, host: str, packet: Packet) -> None:
        if not isinstance(packet, Answer):
            if isinstance(packet, Here) and packet.joining:
                self._fail(host, Unreachable(f"the broker of {host} joined anew"))
            self._on_packet(host, packet)
        elif outcome := self._calls.get(host, {}).get(packet.call):
            self._settle(outcome, packet)

    def _absent(self, host: str) -> None:
        self._fail(host, NotJoined(f"no broker is joined as {host}"))

    def _fail(self, host: str, trouble: Unreachable) -> None:
        for outcome in self._calls.get(host, {}).values():
            self._settle(outcome, trouble)

    @staticmethod
    def _settle(outcome: asyncio.Future[Answer | Unreachable], result: Answer | Unreachable) -> None:
        if not outcome.done():
            outcome.set_result(result)
