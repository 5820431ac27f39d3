"""A stored message, its evidence, and the options that only some messages have."""

import re
from enum import IntEnum
from functools import lru_cache
from typing import Any

import msgspec
from msgspec import Struct

from signfor.wire import Delegation, Report
from signfor_broker.rules import Seen, Verdict, verdict

MAILBOX = "mailbox"
LINK = "link"
LONGEST_RETRY = 7 * 86400 * 1000
"""For how many milliseconds a link may repeat a message. The other broker keeps its id for longer."""

is_host_name = re.compile("[A-Za-z0-9][A-Za-z0-9_-]{0,62}").fullmatch


def host_of(address: str) -> str:
    """Of `<address>@<host>`, or of the key of its binding."""
    return address.rpartition("@")[2]


class Note(Struct, array_like=True, omit_defaults=True, gc=False):
    """One piece of evidence. It never holds a body or a screen."""

    kind: Seen
    at: int = 0
    """Set by the store."""
    detail: str = ""
    """What was observed, beyond what the kind says (wording.py has each kind's sentence)."""
    source: str = ""
    checked: str = ""
    """Where we looked and for what; both default by kind."""
    locator: str = ""
    """Where a person finds the record, such as `path:offset`. The same kind and locator is stored once."""
    data: dict[str, Any] | None = None
    """For the broker alone. `reader` is the key of the agent whose record this is; it may ack or reply."""


class Details(Struct, omit_defaults=True, frozen=True):
    asked: str = ""
    """The address as the sender wrote it, where that differs from `to`."""
    observed: bool = False
    sender_key: str = ""
    reply_key: str = ""
    """The pinned receiver behind `reply_to`, unless that is a peer's name, which replies follow."""
    reply_by: int = 0
    expires_at: int = 0
    wait_for_idle: float = 0
    """Seconds since `created` for which a pane that is busy is waited out."""
    resend_of: str = ""
    supersedes: str = ""
    broadcast_id: str = ""
    traceparent: str = ""
    delegation: Delegation | None = None
    report: Report | None = None
    origin: str = ""
    """The host whose broker forwarded it here."""
    delay: int = 0
    """For how many milliseconds it had waited on that host."""
    own_window: bool = False
    """For another host: the sender chose the window, so that host's default does not apply."""


class Stage(IntEnum):
    """Who has work to do for a message. It is derived from the facts, and stored for its index."""

    SETTLED = 0
    QUEUED = 1  # Waits for hand-over, or in a mailbox for its ack.
    SENDING = 2
    WATCHED = 3  # A window is open, or a reply is awaited.


_notes = msgspec.json.Decoder(Note)
_details = lru_cache(maxsize=256)(msgspec.json.Decoder(Details).decode)
NO_DETAILS = Details()


class Message(Struct, gc=False):
    """A row of `messages`, in column order. Absent values are "" or 0, which bind faster than NULL."""

    seq: int
    id: str
    created: int
    sender: str
    recipient: str
    receiver: str
    """The key of the binding that it goes to."""
    route: str
    reply_to: str
    window: int
    facts: int = 0
    stage: int = Stage.QUEUED.value
    deadline: int = 0
    """When the open window ends."""
    due: int = 0
    """When the broker's clock next has something to do for it."""
    attention: str = ""
    """Its reason while it is in the audit."""
    waiting_for: str = ""
    in_reply_to: str = ""
    thread: str = ""
    """The first message's id, on every later message of a thread."""
    options: str = ""
    """`Details` as JSON."""
    trail: str = ""
    """Each `Note` as a line of JSON."""

    @property
    def verdict(self) -> Verdict:
        return verdict(self.facts)

    @property
    def details(self) -> Details:
        return _details(self.options) if self.options else NO_DETAILS

    @property
    def notes(self) -> list[Note]:
        return parse_trail(self.trail)

    @property
    def thread_id(self) -> str:
        return self.thread or self.id

    def has(self, kind: Seen) -> bool:
        return bool(self.facts >> kind & 1)

    def last(self, kind: Seen) -> Note | None:
        return next((note for note in reversed(self.notes) if note.kind == kind), None)

    @property
    def mark(self) -> dict[str, Any]:
        """What the route noted with its intent, such as where the receiver's records ended then."""
        intent = self.last(Seen.INTENT)
        return (intent.data or {}) if intent else {}


def parse_trail(trail: str) -> list[Note]:
    return _notes.decode_lines(trail)


def encode_details(details: Details) -> str:
    return "" if details == NO_DETAILS else msgspec.json.encode(details).decode()
