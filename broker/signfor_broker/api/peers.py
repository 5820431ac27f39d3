"""Peers, their identity, their mailboxes and their tokens."""

from typing import TypeVar

from signfor.errors import bad_input
from signfor.wire import (
    AckRequest,
    AckResult,
    Agent,
    Finding,
    Identity,
    InboxQuery,
    Page,
    PageQuery,
    PeerQuery,
    PeerRequest,
    Receipt,
    Token,
    TokenRequest,
)
from signfor_broker.actor import Actor
from signfor_broker.api.access import digest, new_token
from signfor_broker.api.endpoints import Call, endpoint
from signfor_broker.clock import rfc3339
from signfor_broker.permissions import forbidden, require_identity
from signfor_broker.store.transaction import Tx

T = TypeVar("T")

CALLER = "-"
"""As the name of an inbox: whoever calls."""

_TOKEN_ID = 12


@endpoint("PUT", "/v1/peers/{name}")
async def register(call: Call, name: str, body: PeerRequest) -> Agent:
    """Bind a name to an address, or with none to a mailbox. Its pending mail follows."""
    return await call.broker.directory.register(name, body)


@endpoint("DELETE", "/v1/peers/{name}")
async def unregister(call: Call, name: str) -> Agent:
    """Forget a peer, or as `@NAME` a host, that has no mail waiting. Its messages stay."""
    if name.startswith("@") and (hosts := call.broker.directory.hosts):
        return await hosts.forget(name[1:])
    return await call.broker.directory.unregister(name)


@endpoint("GET", "/v1/peers", "peer")
async def peers(call: Call, query: PeerQuery) -> Page[Agent]:
    """Registered peers, then discovered agents, of this host and the others."""
    directory = call.broker.directory
    agents = await directory.agents() + (await directory.hosts.agents() if directory.hosts else [])
    # The cursor names the last entry shown, so it stays right when agents come and go.
    agents.sort(key=_position)
    rest = [agent for agent in agents if _position(agent) > (query.cursor or "")]
    more = len(rest) > query.limit
    return Page(rest[: query.limit], len(agents), _position(rest[query.limit - 1]) if more else None)


def _position(agent: Agent) -> str:
    rank = 0 if agent.registered else 1 if agent.state == "alive" else 2
    return f"{rank}{agent.name if agent.registered else agent.address}"


@endpoint("GET", "/v1/whoami", "peer")
async def whoami(call: Call) -> Identity:
    """Who the broker takes the caller for."""
    actor = await call.actor()
    if not actor.name:
        return Identity(None, None, None)
    address = actor.target.binding.address if actor.target else None
    return Identity(actor.name, address, "observed" if actor.observed else "claimed")


@endpoint("GET", "/v1/doctor")
async def doctor(call: Call, query: PageQuery) -> Page[Finding]:
    """Each agent's version and route, whether its evidence is readable, and what to fix."""
    findings = [finding for route in call.broker.routes.values() for finding in await route.examine()]
    if hosts := call.broker.directory.hosts:
        findings += await hosts.examine()
    directory = call.broker.directory
    for name, peer in directory.peers.items():
        if directory.state(peer.binding) == "gone":
            fix = f"It has exited, and its mail waits. Start it, then `signfor register {name} ADDRESS`."
            findings.append(Finding(address=name, route=peer.binding.route, fix=fix))
    return _page(findings, query)


def _page(items: list[T], query: PageQuery) -> Page[T]:
    start = int(query.cursor or 0)
    end = start + query.limit
    return Page(items[start:end], len(items), str(end) if end < len(items) else None)


async def _owner(call: Call, name: str) -> Actor:
    directory = call.broker.directory
    if name == CALLER or call.caller.confined:
        actor = await call.actor()
        if name not in (CALLER, require_identity(actor)):
            raise forbidden(f"This caller acts only as {actor.name!r}.")
    else:
        actor = await directory.claim(name)
    if not actor.target:
        directory.require_peer(actor.name)
    return actor


@endpoint("GET", "/v1/inbox/{name}", "peer")
async def inbox(call: Call, name: str, query: InboxQuery) -> Page[Receipt]:
    """Mail that is not yet acked, oldest first, with bodies. The name `-` means the caller."""
    page = await call.broker.mailboxes.inbox((await _owner(call, name)).name, query)
    call.server.admit_again(call)
    return page


@endpoint("POST", "/v1/inbox/{name}/ack", "peer")
async def ack(call: Call, name: str, body: AckRequest) -> AckResult:
    """Acknowledge messages as their addressee, whatever their route."""
    return await call.broker.mailboxes.ack(await _owner(call, name), body.message_ids)


@endpoint("POST", "/v1/tokens", created=True)
async def issue_token(call: Call, body: TokenRequest) -> Token:
    """Make a token that acts as one peer only. It is shown this once, and stored hashed."""
    token = new_token()

    def store(tx: Tx) -> Token:
        call.broker.directory.require_peer(body.peer)
        tx.execute("INSERT INTO tokens VALUES (?, ?, ?)", digest(token), body.peer, tx.now)
        return Token(digest(token)[:_TOKEN_ID], body.peer, rfc3339(tx.now), token)

    call.status = 201
    return await call.broker.store.write(store)


def _tokens(rows: list[tuple[str, str, int]]) -> Page[Token]:
    return Page([Token(sha[:_TOKEN_ID], peer, rfc3339(at)) for sha, peer, at in rows], len(rows), None)


@endpoint("GET", "/v1/tokens")
async def tokens(call: Call, query: PageQuery) -> Page[Token]:
    """The tokens in force, without their secrets."""
    return _page(_tokens(await call.broker.store.scan("SELECT * FROM tokens ORDER BY created")).items, query)


@endpoint("DELETE", "/v1/tokens/{id}")
async def revoke_token(call: Call, id: str) -> Page[Token]:
    """Revoke a token by its id, or all of a peer's by its name."""
    revoke = f"DELETE FROM tokens WHERE substr(sha256, 1, {_TOKEN_ID}) = ?1 OR peer = ?1 RETURNING *"
    if revoked := await call.broker.store.write(lambda tx: tx.execute(revoke, id).fetchall()):
        return _tokens(revoked)
    raise bad_input("No token has that id or peer.", "See `signfor token list`.", "not_found")
