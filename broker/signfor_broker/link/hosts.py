"""The other hosts, as the rest of the broker sees them (`routes.base.OtherHosts`)."""

from collections import defaultdict
from functools import partial
from typing import TYPE_CHECKING

import anyio
import structlog
from msgspec.structs import replace

from signfor.errors import SignforError, bad_input
from signfor.ids import new_id
from signfor.wire import Agent, Finding, PeerState
from signfor_broker.link.arrivals import Arrivals
from signfor_broker.link.channel import Channel
from signfor_broker.link.frames import Frames
from signfor_broker.link.network import Network, NotJoined, new_call
from signfor_broker.link.outbox import MAIL, Outbox
from signfor_broker.link.protocol import (
    STORE_ID,
    Answer,
    Call,
    Here,
    Knock,
    NameTaken,
    Unreachable,
    WhoIsThere,
)
from signfor_broker.link.settings import Settings, cannot_join
from signfor_broker.message import LINK, Message, Stage
from signfor_broker.routes.base import unknown_address
from signfor_broker.rules import Seen
from signfor_broker.store.transaction import Tx

if TYPE_CHECKING:
    from signfor_broker.broker import Broker

log = structlog.get_logger()

_FIRST_TRY = 3
_QUESTION_TIMEOUT = 3
_RECALL_WAIT = 8
_STATE_TIMEOUT, _LISTED_FOR = 0.5, 5


class Hosts:
    def __init__(self, broker: "Broker", settings: Settings, outbox: Outbox) -> None:
        self.own_name = settings.host
        self._broker = broker
        self._store = broker.store
        self._outbox = outbox
        self._network = Network(settings, self._on_packet)
        self._known: set[str] = {name for (name,) in self._store.db.execute("SELECT name FROM link_hosts")}
        self._channels: dict[str, Channel] = {}
        self._arrivals: dict[str, Arrivals] = {}
        self._store_id = ""
        self._listed: dict[str, tuple[float, list[Agent] | None]] = {}
        self._asking: dict[str, anyio.Lock] = defaultdict(anyio.Lock)

    @property
    def trouble(self) -> str | None:
        """Why this broker is not joined."""
        return None if self._network.connection else str(self._network.trouble)

    async def start(self) -> None:
        """A link that is down does not keep the broker from starting. A name that is taken does."""
        self._store_id = self._store.meta(STORE_ID) or new_id()
        if not self._store.meta(STORE_ID):
            await self._store.write(lambda tx: tx.set_meta(STORE_ID, self._store_id))
        self._broker.spawn("link", self._network.run)
        with anyio.move_on_after(_FIRST_TRY):
            await self._network.tried.wait()
        if isinstance(self._network.trouble, NameTaken):
            raise cannot_join(
                f"Another broker is already joined as the host {self.own_name!r}.",
                "Give this one a --host of its own, or stop the other.",
                "host_name_taken",
            )
        self._outbox.wake = self._wake
        for (host,) in await self._store.scan("SELECT DISTINCT host FROM link_outbox"):
            self._wake(host)

    def _wake(self, host: str) -> None:
        if not (channel := self._channels.get(host)):
            frames = Frames(self.own_name, host, self._broker.directory, self._broker.brake)
            channel = self._channels[host] = Channel(host, self._store, self._network, frames)
            self._broker.spawn(f"link to {host}", channel.run)
        channel.wakeup.set()

    def _on_packet(self, host: str, packet: Here | Call) -> None:
        if isinstance(packet, Here) and host in self._channels:
            self._wake(host)
        self._broker.spawn(f"link from {host}", partial(self._serve, host, packet))

    async def _serve(self, host: str, packet: Here | Call) -> None:
        try:
            if isinstance(packet, WhoIsThere):
                agents = await self._broker.directory.agents()
                await self._network.send(host, Answer(packet.call, agents=agents))
            elif not isinstance(packet, Here):
                if isinstance(packet, Knock) and packet.again and self._network.connection:
                    await self._network.connection.restore_consumer()
                if host not in self._arrivals:
                    self._arrivals[host] = Arrivals(self._broker, host, self._store_id)
                await self._network.send(host, await self._arrivals[host].answer(packet))
            elif packet.joining:
                await self._network.send(host, Here(joining=False))
        except Unreachable:
            pass  # The caller asks again.
        except Exception:
            log.exception("link_call_failed", host=host)
        await self._remember(host)

    async def _remember(self, host: str) -> None:
        if host not in self._known:
            self._known.add(host)
            await self._store.write_patiently(
                lambda tx: tx.execute("INSERT OR IGNORE INTO link_hosts VALUES (?)", host)
            )

    async def require(self, host: str) -> None:
        if host in self._known:
            return
        answer = await self._ask(host)
        if isinstance(answer, NotJoined):
            raise self._unknown(host)
        # While NATS is out of reach nothing can be checked, so the message is stored and waits.
        if not isinstance(answer, Unreachable):
            await self._remember(host)

    def _unknown(self, host: str) -> SignforError:
        hosts = [f"@{name}" for name in (self.own_name, *self._known)]
        return unknown_address(host, hosts, f"No host named {host!r} has joined this rig.")

    async def _ask(self, host: str) -> list[Agent] | Unreachable:
        try:
            return (await self._network.call(host, WhoIsThere(new_call()), _QUESTION_TIMEOUT)).agents
        except Unreachable as trouble:
            return trouble

    async def _ask_all(self) -> dict[str, list[Agent] | Unreachable]:
        found: dict[str, list[Agent] | Unreachable] = {}

        async def ask(host: str) -> None:
            found[host] = await self._ask(host)

        async with anyio.create_task_group() as tasks:
            for host in self._known:
                tasks.start_soon(ask, host)
        return dict(sorted(found.items()))

    async def agents(self) -> list[Agent]:
        listed = []
        for host, agents in (await self._ask_all()).items():
            if isinstance(agents, Unreachable):
                listed.append(Agent(address=f"@{host}", route=LINK, state="unknown", status=str(agents)))
                continue
            for agent in agents:
                if agent.route != LINK:
                    name = agent.name and f"{agent.name}@{host}"
                    listed.append(replace(agent, name=name, address=f"{agent.address}@{host}", groups=[]))
        return listed

    async def state(self, address: str) -> PeerState | None:
        local, _, host = address.rpartition("@")
        async with self._asking[host]:
            asked_at, agents = self._listed.get(host, (-_LISTED_FOR, None))
            if anyio.current_time() - asked_at >= _LISTED_FOR:
                agents = None
                with anyio.move_on_after(_STATE_TIMEOUT):
                    answer = await self._ask(host)
                    agents = None if isinstance(answer, Unreachable) else answer
                self._listed[host] = anyio.current_time(), agents
        if agents is None:
            return "unknown"
        found = (agent.state for agent in agents if local in (agent.name, agent.address))
        # A session id or a pid is an address too, and no list shows those.
        return next(found, "unknown" if ":" in local else None)

    async def examine(self) -> list[Finding]:
        troubles = {
            self.own_name: self.trouble,
            **{
                host: a if isinstance(a, Unreachable) else None for host, a in (await self._ask_all()).items()
            },
        }
        return [
            Finding(
                address=f"@{host}",
                route=LINK,
                evidence_readable=not trouble,
                fix=f"Mail waits: {trouble}." if trouble else None,
            )
            for host, trouble in troubles.items()
        ]

    async def forget(self, host: str) -> Agent:
        def remove(tx: Tx) -> None:
            if host not in self._known:
                raise self._unknown(host)
            waiting = tx.value(
                "SELECT count(*) FROM link_outbox JOIN messages ON id = message_id"
                " WHERE host = ? AND task = ? AND route = ? AND stage = ?",
                host,
                MAIL,
                LINK,
                int(Stage.QUEUED),
            )
            if waiting:
                raise bad_input(
                    f"{waiting} messages still wait for {host!r}.", "Cancel them first.", "conflict"
                )
            tx.execute("DELETE FROM link_outbox WHERE host = ?", host)
            tx.execute("DELETE FROM link_hosts WHERE name = ?", host)

        # A host that answers would be back at once, less the evidence that it is owed.
        if host in self._known and not isinstance(await self._ask(host), Unreachable):
            raise bad_input(f"The host {host!r} is joined.", "Stop its broker first.", "conflict")
        await self._store.write(remove)
        self._known.discard(host)
        if channel := self._channels.get(host):
            channel.start_over()
        return Agent(name=f"@{host}", address=f"@{host}", route=LINK, state="gone")

    async def recalled(self, message: Message) -> Message:
        def answered(now: Message) -> bool:
            return not now.has(Seen.RECALLED) or now.verdict.transport == "not_sent"

        (message,) = await self._broker.waiting.until([message], lambda now: answered(now[0]), _RECALL_WAIT)
        return message
