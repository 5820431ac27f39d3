"""What brokers say to each other. It holds durations, never a clock's time, and never the speaker's name.

A broker knocks, and gets a ticket. With it, it sends one frame, whose answer holds the next ticket.
Only the newest ticket is valid, and only once. So whoever has an answer knows that none of its earlier
frames can still be applied, whatever NATS has lost, repeated or delayed: order holds, and "I do not
have it" stays true.
"""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from signfor.wire import Agent, Delegation, Report

Id = Annotated[str, Meta(pattern=r"\A([0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12})?\Z")]
# Wider than anything that a broker accepts: a frame that cannot be read would hold up all behind it.
Seconds = Annotated[float, Meta(ge=0, le=1e10)]
Millis = Annotated[int, Meta(ge=0, le=1 << 45)]
Senders = Annotated[tuple[str, ...], Meta(min_length=1)]
MOST_CAUSES = 64


class Terms(Struct, frozen=True, omit_defaults=True):
    """Everything about a message but its id and body."""

    to: str
    sender: str = ""
    observed: bool = False
    waker: str = ""
    """The key of the sender's binding, if a message can wake it. The loop brake then counts this one."""
    causes: Annotated[tuple[tuple[int, Senders], ...], Meta(max_length=MOST_CAUSES)] = ()
    """The brake's chains, each key with its host."""
    reply_to: str = ""
    """With its host."""
    in_reply_to: Id = ""
    thread: Id = ""
    resend_of: Id = ""
    supersedes: Id = ""
    delay: Millis = 0
    window: Seconds | None = None
    reply_within: Seconds | None = None
    expires_in: Seconds | None = None
    wait_for_idle: Seconds | None = None
    traceparent: str | None = None
    delegation: Delegation | None = None
    report: Report | None = None


class Mail(Struct, array_like=True, gc=False):
    id: str
    body: str
    terms: Terms


class Order(Struct, omit_defaults=True):
    """What the sender's host asks about a message of its own."""

    id: str
    task: Literal["look", "verify", "cancel", "supersede", "complete"]
    window: Seconds = 0
    detail: str = ""
    locator: str = ""


class Sighting(Struct, array_like=True, gc=False):
    """A `Note` on its way to the sender's host."""

    kind: int
    age: Millis
    detail: str
    source: str
    checked: str
    locator: str


class Record(Struct, array_like=True, gc=False):
    """The broker has committed this message, and this is all its evidence so far."""

    id: str
    route: str
    sightings: list[Sighting]


class Absent(Struct, array_like=True):
    """The broker does not have this message, and why."""

    id: str
    why: str


STORE_ID = "store_id"
"""The key in `meta`."""


class Here(Struct, tag=True):
    """To every host on joining, from each in return, and to one whose answer is slow."""

    joining: bool


class Knock(Struct, tag=True):
    call: str
    again: bool = False
    """The last frame got no answer."""


class Frame(Struct, tag=True):
    call: str
    ticket: str
    mail: list[Mail]
    orders: list[Order]
    records: list[Record]
    store: str = ""
    """As in `Answer`."""


class WhoIsThere(Struct, tag=True):
    call: str


class Answer(Struct, tag=True, omit_defaults=True):
    call: str
    ticket: str = ""
    store: str = ""
    """Changes when the broker's store is replaced, and so forgets which ids it has had."""
    trouble: str = ""
    """Why the frame must come again."""
    records: list[Record] = []
    absent: list[Absent] = []
    agents: list[Agent] = []


Call = Knock | Frame | WhoIsThere
Packet = Here | Call | Answer


class Unreachable(Exception):
    """The text says why, and holds no credentials."""


class NameTaken(Unreachable):
    def __init__(self, host: str) -> None:
        super().__init__(f"another broker is already joined as the host {host!r}")
