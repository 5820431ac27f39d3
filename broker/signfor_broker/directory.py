"""Who is who: registered peers, the addresses of running agents, and the identity of callers."""

import difflib
import re
from contextlib import suppress
from functools import partial
from typing import NamedTuple

import anyio
import msgspec

from signfor.errors import SignforError, bad_input
from signfor.ids import ID_PATTERN
from signfor.wire import Agent, Caller, PeerRequest, PeerState
from signfor_broker import clock
from signfor_broker.actor import Actor, Target
from signfor_broker.message import LINK, MAILBOX, Stage, host_of, is_host_name
from signfor_broker.routes.base import Binding, OtherHosts, Route, ambiguous_address, unknown_address
from signfor_broker.rules import Seen
from signfor_broker.store.database import Store
from signfor_broker.store.transaction import Tx

MAX_NAME = 128
MAX_ADDRESS = 512
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")
_MESSAGE_ID = re.compile(ID_PATTERN, re.IGNORECASE)
_PEER = "peer:"
"""Before a peer's name, for when a running agent has that name too."""
_RECENT = 7 * 86400 * 1000


def check_text(text: str, what: str, limit: int = MAX_ADDRESS) -> None:
    if not text.strip() or len(text) > limit or _CONTROL.search(text):
        raise bad_input(
            f"The {what} {text[:80]!r} is empty, over {limit} characters long, or holds a control character.",
            "Use one line of plain text.",
        )


def check_name(name: str, what: str) -> None:
    check_text(name, what, MAX_NAME)
    reserved = name in (".", "..") or name[0] == "-" or _MESSAGE_ID.fullmatch(name)
    if reserved or name != name.strip() or set(name) & set(":@/"):
        raise bad_input(
            f"The {what} {name!r} could be taken for an address, an option or a message id.",
            "Leave out ':', '@', '/', a leading '-' and outer spaces.",
        )


def mailbox(name: str) -> Binding:
    return Binding(f"{MAILBOX}:{name}", name)


def remote(address: str) -> Binding:
    """`<address>@<host>`. Only that host knows what it means."""
    return Binding(f"{LINK}:{address}", address)


class Peer(NamedTuple):
    binding: Binding
    groups: list[str]


class Directory:
    def __init__(self, store: Store, routes: dict[str, Route]) -> None:
        self._store = store
        self._routes = routes
        self.hosts: OtherHosts | None = None
        self.version = 0
        """Grows whenever a peer changes."""
        self.peers = {
            name: Peer(self.binding(key), msgspec.json.decode(groups))
            for name, key, groups in store.db.execute("SELECT * FROM peers ORDER BY name").fetchall()
        }

    def binding(self, key: str) -> Binding:
        route, _, name = key.partition(":")
        if route == MAILBOX:
            return mailbox(name)
        if route == LINK:
            return remote(name)
        return msgspec.json.decode(
            self._store.value("SELECT binding FROM bindings WHERE key = ?", key), type=Binding
        )

    def bindings(self, route: str) -> list[Binding]:
        rows = self._store.db.execute(
            "SELECT binding FROM bindings WHERE key GLOB ? AND (used > ? OR key IN (SELECT key FROM peers))",
            (f"{route}:*", clock.now() - _RECENT),
        )
        return [msgspec.json.decode(text, type=Binding) for (text,) in rows]

    @staticmethod
    def remember(tx: Tx, binding: Binding) -> None:
        if binding.route not in (MAILBOX, LINK):
            text = msgspec.json.encode(binding).decode()
            tx.execute("INSERT OR REPLACE INTO bindings VALUES (?, ?, ?)", binding.key, text, tx.now)

    def state(self, binding: Binding) -> PeerState:
        if binding.route == MAILBOX:
            return "mailbox"
        route = self._routes.get(binding.route)
        try:
            return route.state(binding) if route else "unknown"
        except OSError:
            return "unknown"

    def peer(self, name: str) -> Target | None:
        peer = self.peers.get(name)
        return Target(name, peer.binding, True) if peer else None

    def aliases(self, name: str) -> list[str]:
        """Every name that messages to this one's receiver may be listed under."""
        address = self.peers[name].binding.address if name in self.peers else name
        return [address, *(other for other, peer in self.peers.items() if peer.binding.address == address)]

    def require_peer(self, name: str) -> Target:
        check_text(name, "name")
        if target := self.peer(name):
            return target
        raise unknown_address(
            name, self._near(name), f"No peer is named {name!r}; `signfor register` makes a mailbox."
        )

    def _near(self, name: str) -> list[str]:
        return difflib.get_close_matches(name, self.peers, n=5)

    def _route_of(self, address: str) -> Route:
        scheme = address.partition(":")[0]
        for route in self._routes.values():
            if scheme == route.name or scheme in route.other_schemes:
                return route
        kinds = ", ".join(f"{name}:" for name in self._routes)
        raise unknown_address(address, (), f"{address!r} is not a kind of address. The kinds are {kinds}.")

    async def resolve(self, address: str) -> Target:
        peer = self.peer(address)
        if not peer:
            check_text(address, "address")
            if self.hosts and (host := self._host_in(address)):
                if host != self.hosts.own_name:
                    await self.hosts.require(host)
                    return Target(address, remote(address), False)
                address = address.rpartition("@")[0]
                peer = self.peer(address)
            if address.startswith(_PEER):
                return self.require_peer(address.removeprefix(_PEER))
            if ":" in address:
                binding = await self._route_of(address).resolve(address)
                return Target(binding.address, binding, False)
        agents = [binding for route in self._routes.values() for binding in route.named(address)]
        if peer:
            if rivals := [agent for agent in agents if not self._same_agent(peer.binding, agent)]:
                raise ambiguous_address(address, [_PEER + address, *(agent.address for agent in rivals)])
            return peer
        if len(agents) > 1:
            raise ambiguous_address(address, (f"{agent.address} ({agent.key})" for agent in agents))
        if agents:
            return Target(agents[0].address, agents[0], False)
        running = [
            agent.address for agent in await self.agents() if agent.state == "alive" and not agent.registered
        ]
        alone = not self.hosts and self._host_in(address)
        raise unknown_address(
            address,
            [*(self._near(address) or list(self.peers)[:20]), *running],
            f"{address!r} names a host, and this broker was not started with --nats." if alone else "",
        )

    @staticmethod
    def _host_in(address: str) -> str:
        return host_of(address) if address.rfind("@") > 0 and is_host_name(host_of(address)) else ""

    async def pinned(self, name: str, key: str) -> Target:
        """That receiver or, if it has exited, the running agent that has resumed its conversation."""
        binding = self.binding(key)
        if binding.conversation and self.state(binding) == "gone":
            with suppress(SignforError):
                return await self.resolve(binding.conversation)
        return Target(name, binding, False)

    def _same_agent(self, bound: Binding, agent: Binding) -> bool:
        route = self._routes.get(bound.route)
        # A restarted agent is no rival to the peer that waits to be bound to it again.
        restarted = bound.address == agent.address and self.state(bound) == "gone"
        return restarted or bound.key == agent.key or bool(route and route.contains(bound, Caller(), agent))

    async def claim(self, name: str, *, confined: bool = False) -> Actor:
        """A sender that is only said to be so. One that nobody has can still send, but not be answered."""
        target = self.peer(name)
        if not target:
            check_text(name, "sender")
            if self.hosts and self._host_in(name) not in ("", self.hosts.own_name):
                raise bad_input(
                    f"{name!r} is on another host, and only that host speaks for it.",
                    "Run this there, or act as a peer of this host.",
                    "forbidden",
                )
            try:
                target = await self.resolve(name)
            except SignforError as error:
                if error.code != "unknown_address":
                    raise
                return Actor(name, confined=confined)
        return Actor(target.name, target, (target.binding.key,), confined=confined)

    async def identify(self, caller: Caller) -> Actor:
        if caller.name:
            return await self.claim(caller.name, confined=caller.confined)
        ids = [name for name in ("claude_socket", "codex_thread", "opencode_pid") if getattr(caller, name)]
        if len(ids) > 1:
            raise bad_input(
                f"The environment names two agents at once ({' and '.join(ids)}).",
                "Say who you are with --as NAME.",
                "ambiguous_identity",
            )
        agent = None
        for route in self._routes.values() if ids else ():
            agent = agent or await route.identify(caller)
        actor = self.observe(agent, caller) if agent or caller.tmux_pane else None
        if actor:
            return actor
        return (
            await self.claim(caller.peer, confined=caller.confined)
            if caller.peer
            else Actor(confined=caller.confined)
        )

    def observe(self, agent: Binding | None, caller: Caller) -> Actor | None:
        """An agent goes by the name of the peer that is bound to it, or to the pane that it runs in."""
        targets = [
            Target(name, peer.binding, True)
            for name, peer in self.peers.items()
            if (agent and peer.binding.key == agent.key)
            or (
                (route := self._routes.get(peer.binding.route))
                and route.contains(peer.binding, caller, agent)
            )
        ]
        if agent:
            targets.append(Target(agent.address, agent, False))
        if not targets:
            return None
        keys = tuple(target.binding.key for target in targets)
        if agent and agent.conversation:
            same = "SELECT key FROM bindings WHERE json_extract(binding, '$.conversation') = ? AND key != ?"
            keys += tuple(key for (key,) in self._store.db.execute(same, (agent.conversation, agent.key)))
        return Actor(targets[0].name, targets[0], keys, observed=True, confined=caller.confined)

    async def register(self, name: str, request: PeerRequest) -> Agent:
        check_name(name, "name")
        for group in request.groups or ():
            check_name(group, "group")
        if not request.address:
            if request.prompt or request.tmux_socket:
                raise bad_input("A prompt or a tmux socket needs a pane.", "Add an address such as tmux:%3.")
            binding = mailbox(name)
        elif ":" in request.address and not (self.hosts and self._host_in(request.address)):
            check_text(request.address, "address")
            binding = await self._route_of(request.address).bind(request)
        else:
            binding = (await self.resolve(request.address)).binding
            if binding.route == MAILBOX and binding != mailbox(name):
                raise bad_input(f"{request.address!r} is another peer's mailbox.", "Leave the address out.")

        def store(tx: Tx) -> None:
            before = self.peers.get(name)
            if before and before.binding.route == MAILBOX and binding.route != MAILBOX:
                self._require_no_mail(tx, name)
            groups = (
                sorted(set(request.groups)) if request.groups is not None else before.groups if before else []
            )
            self.remember(tx, binding)
            listed = msgspec.json.encode(groups).decode()
            tx.execute("INSERT OR REPLACE INTO peers VALUES (?, ?, ?)", name, binding.key, listed)
            self._set(tx, name, Peer(binding, groups))
            if before and before.binding.key != binding.key:
                _move_pending(tx, name, before.binding, binding)

        await self._store.write(store)
        return self._describe(name, self.peers[name], None)

    async def unregister(self, name: str) -> Agent:
        def remove(tx: Tx) -> Peer:
            self._require_no_mail(tx, name)
            peer = self.peers[name]
            tx.execute("DELETE FROM peers WHERE name = ?", name)
            tx.execute("DELETE FROM tokens WHERE peer = ?", name)
            self._set(tx, name, None)
            return peer

        return self._describe(name, await self._store.write(remove), None)

    def _require_no_mail(self, tx: Tx, name: str) -> None:
        key = self.require_peer(name).binding.key
        if waiting := self._store.backlog[key] + sum(new.receiver == key for new in tx.added):
            raise bad_input(
                f"{waiting} messages still wait for {name!r}.", "Ack or cancel them first.", "conflict"
            )

    def _set(self, tx: Tx, name: str, peer: Peer | None) -> None:
        """Takes effect within the commit, so that a send later in it sees the new binding."""

        def put(value: Peer | None) -> None:
            self.version += 1
            if value:
                self.peers[name] = value
            else:
                del self.peers[name]

        tx.undo.append(partial(put, self.peers.get(name)))
        put(peer)

    async def agents(self) -> list[Agent]:
        """Registered peers first, then every other agent that a route can see."""
        found: dict[str, list[tuple[Binding | None, Agent]]] = {}

        async def discover(route: Route) -> None:
            found[route.name] = await route.discover()

        async with anyio.create_task_group() as tasks:
            for route in self._routes.values():
                tasks.start_soon(discover, route)
        discovered = [pair for name in self._routes for pair in found[name]]
        by_key = {binding.key: agent for binding, agent in discovered if binding}
        listed = [
            self._describe(name, peer, by_key.get(peer.binding.key))
            for name, peer in sorted(self.peers.items())
        ]
        bound = {peer.binding.key for peer in self.peers.values()}
        for binding, agent in discovered:
            if not binding:
                listed.append(agent)
            elif binding.key not in bound:
                listed.append(self._with_traffic(agent, agent.address, binding))
        return listed

    def _describe(self, name: str, peer: Peer, seen: Agent | None) -> Agent:
        binding = peer.binding
        agent = seen or Agent(address=binding.address, route=binding.route, state=self.state(binding))
        agent = msgspec.structs.replace(agent, name=name, registered=True, groups=peer.groups)
        return self._with_traffic(agent, name, binding)

    def _with_traffic(self, agent: Agent, recipient: str, binding: Binding) -> Agent:
        at = self._store.value(
            "SELECT max(at) FROM last_verified WHERE recipient IN (?, ?)", recipient, binding.key
        )
        return msgspec.structs.replace(
            agent,
            backlog=self._store.backlog[binding.key],
            last_verified_at=clock.rfc3339(at) if at else None,
        )


def _move_pending(tx: Tx, name: str, old: Binding, new: Binding) -> None:
    """Mail that never left follows the peer. What was handed over stays with the receiver that has it."""
    if old.route == MAILBOX:
        return
    for message in [*tx.at_stage(old.key, Stage.QUEUED), *tx.added]:
        if (message.recipient, message.receiver, message.verdict.transport) == (name, old.key, "pending"):
            tx.edit(message)
            message.receiver, message.route, message.waiting_for = new.key, new.route, ""
            if new.route == MAILBOX:
                message.window = message.window and clock.millis(tx.config.mailbox_window)
                tx.mark(message, Seen.ACCEPTED)
