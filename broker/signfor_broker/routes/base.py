"""What a route provides. Routes send and report what they saw; rules.py decides what it means."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple, Protocol

from msgspec import Struct

from signfor.errors import SignforError
from signfor.wire import Agent, Caller, Finding, PeerRequest, PeerState
from signfor_broker.config import Config
from signfor_broker.message import Message, Note

_LIST = "`signfor list` shows every address."


class Binding(Struct, frozen=True):
    """One exact receiver. It is stored, and must still mean the same receiver after a restart."""

    key: str
    """`<route>:…`, the same for every alias and never reused: a pid alone will not do."""
    address: str
    """What people see, such as `claude:bob`."""
    data: dict[str, Any] = {}
    """What the route needs to reach it and to read its records, also once it has exited."""
    conversation: str = ""
    """Set where a later process can resume it, and is then the same party to its messages."""

    @property
    def route(self) -> str:
        return self.key.partition(":")[0]


class Observation(NamedTuple):
    message_id: str
    note: Note


class Wait(NamedTuple):
    """The message stays `pending`, and is offered again after `retry` seconds."""

    reason: str
    """Becomes `waiting_for`."""
    retry: float | None = 0.5
    """None: only a new binding can help, as when the pinned process is gone."""
    detail: str = ""
    this_sender_only: bool = False


class NothingLeft(Exception):
    """Raised by `hand_over` only while it is certain that no byte or key has left."""

    def __init__(self, wait: Wait) -> None:
        self.wait = wait


class Ledger(Protocol):
    """What the broker offers to routes."""

    async def record(self, receiver: str, observations: Iterable[Observation]) -> list[Observation]:
        """Commit evidence from the receiver with this key, and return what was new.

        Ids that are unknown, never handed over or another receiver's are ignored, and so are repeats: the
        same kind and locator, or without a locator a fact that already holds. So REMEDY_INTENDED is returned
        once only, and never after the message was consumed. A note with `data={"fresh_window": True}` also
        opens a fresh follow-up window.
        """

    def message(self, message_id: str) -> Message | None: ...

    def body(self, message: Message) -> str: ...

    def handed_over(self, receiver: str, limit: int) -> list[Message]:
        """The newest messages for which an intent was committed, newest first."""

    def bindings(self, route: str) -> list[Binding]:
        """The stored bindings of a route: those of registered peers, and those that were sent to lately."""

    def peers_of(self, receiver: str) -> list[str]:
        """The names that are registered for it."""

    async def move_pending(self, receiver: str, to: Binding, *, also_of_peers: bool) -> None:
        """Give the mail that has not left to the process that has taken over the receiver's conversation."""

    async def relay(self, author: Binding, answered: Sequence[Message], body: str, message_id: str) -> None:
        """Store what an agent sent by its own means to the sender of `answered[0]`, and route it.

        `answered` is the messages that the agent got from that sender. It is linked as a reply only if
        its text names exactly one message to that agent.
        """

    async def changed(self, paths: Collection[str], timeout: float) -> None:
        """Return when one of the files changes or appears, or after `timeout` seconds."""


class OtherHosts(Protocol):
    """What the link offers to the broker. Its mail needs no `Route`: it goes by host, in batches."""

    own_name: str

    async def require(self, host: str) -> None:
        """Raise `unknown_address` if no host of this name has ever joined."""

    async def agents(self) -> list[Agent]:
        """Those of every other host, and one entry for each host that does not answer."""

    async def state(self, address: str) -> PeerState | None:
        """What its host said lately, without waiting long. None if that host has no such address."""

    async def examine(self) -> list[Finding]: ...

    async def forget(self, host: str) -> Agent:
        """Stop waiting for a host that is gone for good."""

    async def recalled(self, message: Message) -> Message:
        """Wait a bounded time for the answer to its RECALLED, and return it as it then stands."""


class Receiver(ABC):
    """One receiver, for as long as it has mail to hand over or windows open, and a minute longer.

    `ready` and `hand_over` run in one task, a message at a time, and `look` in another.
    None of them may block the event loop: read files of any size in a thread, in bounded steps.
    """

    hand_over_timeout: ClassVar[float] = 10
    """After this a hand-over is `unconfirmed`."""

    def __init__(self, binding: Binding, ledger: Ledger) -> None:
        self.binding = binding
        self.ledger = ledger

    @abstractmethod
    async def ready(self, message: Message) -> Wait | dict[str, Any]:
        """Look first. Return why it must wait, or the mark to commit with the intent (`Message.mark`)."""

    @abstractmethod
    async def hand_over(self, message: Message, body: str) -> Sequence[Note]:
        """Send once, after the intent is on disk, and return what was observed.

        That is ACCEPTED (with POINTER first where one stood in for the body, and anything seen since), or
        REJECTED if it provably was not taken and never will be. `NothingLeft` puts it back to `pending`; any
        other exception, or the timeout, makes it `unconfirmed`. A long hand-over may record as it goes.
        """

    @abstractmethod
    async def look(self, watched: Sequence[Message]) -> list[Observation]:
        """Report what is new, for any of our messages, reading only what was not read before.

        `watched` is every message with an open window or an awaited reply, oldest first. One that this object
        did not hand over, or that comes back after a gap (a restart, `verify`), needs the records from its
        mark on. Report GONE for them when the receiver has exited for good and its records are read to the
        end, and RESET for those it consumed in a conversation that it has since left. Raise `Unreadable`
        rather than find nothing. It runs whenever one of `files` changes, and every `look_interval` seconds.
        """

    look_interval: float = 1.0

    behind: bool = False
    """Set by `look` when it stopped early with more to read: it runs again at once, and no window closes."""

    def files(self) -> Collection[str]:
        """The paths whose change calls for a look. They need not exist yet."""
        return ()

    async def retract(self, message: Message) -> bool:
        """Take back a message that was handed over. True only when the receiver confirmed it."""
        return False

    async def aclose(self) -> None:  # noqa: B027
        """Let go of connections."""


class Unreadable(Exception):
    """The receiver's records could not be checked. The text says why, and quotes none of them."""

    def __init__(self, why: str, locator: str = "", found: Sequence[Observation] = ()) -> None:
        super().__init__(why)
        self.locator = locator
        self.found = found


@dataclass
class Route(ABC):
    """One kind of receiver: how to find, name and open them."""

    name: ClassVar[str]
    """The scheme of its addresses and keys, and a receipt's `route`."""
    other_schemes: ClassVar[tuple[str, ...]] = ()

    config: Config
    ledger: Ledger
    routes: dict[str, "Route"] = field(repr=False)
    """Every route by name, for one that builds on another."""

    async def run(self) -> None:  # noqa: B027
        """Background work for the broker's lifetime, such as listening for receipts."""

    @abstractmethod
    async def resolve(self, address: str) -> Binding:
        """Find the one receiver at `<scheme>:…`, or raise `unknown_address` or `ambiguous_address`."""

    async def bind(self, request: PeerRequest) -> Binding:
        """Resolve for `register`, which may allow more than a send does."""
        assert request.address
        return await self.resolve(request.address)

    def named(self, name: str) -> list[Binding]:
        """The running agents that a bare name means. Called for every send to one, so it must be cheap."""
        return []

    async def identify(self, caller: Caller) -> Binding | None:
        """The agent that the caller's environment names, if it is of this route and is running."""
        return None

    def contains(self, binding: Binding, caller: Caller, agent: Binding | None) -> bool:
        """Whether the caller runs inside this binding without being named by it, as in a registered pane."""
        return False

    @abstractmethod
    async def discover(self) -> list[tuple[Binding | None, Agent]]:
        """Every agent that can be seen, running or only saved, with its binding if it can be sent to."""

    @abstractmethod
    def state(self, binding: Binding) -> PeerState:
        """Whether it is running now. Called on the event loop for sends, so it must be quick."""

    @abstractmethod
    def open(self, binding: Binding) -> Receiver: ...

    async def examine(self) -> list[Finding]:
        """For `doctor`: each agent's version, whether its evidence is readable, and what to fix."""
        return []


def unknown_address(address: str, candidates: Iterable[str], why: str = "", see: str = _LIST) -> SignforError:
    known = ", ".join(sorted(candidates))
    return SignforError(
        "unknown_address",
        why or f"No peer or running agent has the address {address!r}.",
        "Nothing was stored.",
        (f"Candidates: {known}. " if known else "") + see,
    )


def ambiguous_address(address: str, candidates: Iterable[str]) -> SignforError:
    return SignforError(
        "ambiguous_address",
        f"{address!r} fits more than one receiver: {', '.join(sorted(candidates))}.",
        "Nothing was stored.",
        "Use one of those exact addresses.",
    )
