"""How evidence and time move a message: its windows, its deadlines and its place in the audit. No I/O."""

from functools import lru_cache

import msgspec

from signfor_broker.clock import millis
from signfor_broker.config import Config
from signfor_broker.message import LINK, MAILBOX, Message, Note, Stage
from signfor_broker.rules import Seen, bits, verdict, with_fact

_encode = msgspec.json.Encoder().encode
_AWAITS_NO_REPLY = bits(Seen.REPLIED, Seen.COMPLETED, Seen.OVERDUE, Seen.RESENT)
_ON_ITS_WAY = ("held", "verified_enqueued", "verified_queued", "verified_in_thread_history")


@lru_cache(maxsize=64)
def _plain_line(kind: Seen, at: int, detail: str) -> str:
    return _encode(Note(kind, at, detail)).decode() + "\n"


def add(message: Message, kind: Seen, now: int, detail: str = "") -> None:
    message.trail += _plain_line(kind, now, detail)
    message.facts = with_fact(message.facts, kind)


def add_note(message: Message, note: Note, now: int) -> None:
    message.trail += _encode(msgspec.structs.replace(note, at=note.at or now)).decode() + "\n"
    message.facts = with_fact(message.facts, note.kind)


def open_window(message: Message, length: int, now: int, kind: Seen = Seen.WINDOW_OPENED) -> None:
    add_note(message, Note(kind, data={"ms": length}), now)
    message.deadline = now + length


def close_window(message: Message, now: int, *, lapsed: bool = False) -> None:
    """`lapsed`: its time ran out, so what it had found is all that there is."""
    state = verdict(message.facts)
    found = state.verified and not (lapsed and message.has(Seen.FOLLOW_UP_OPENED))
    outcome = "verified" if found else "unreadable" if message.has(Seen.UNREADABLE) else "unverified"
    add(message, Seen.WINDOW_CLOSED, now, outcome)
    message.deadline = 0
    if lapsed and state.verified and not state.final and not message.has(Seen.LAPSED):
        add(message, Seen.LAPSED, now)


def follow_up(message: Message, now: int, config: Config) -> None:
    if message.deadline:
        close_window(message, now)
    open_window(message, millis(config.follow_up_window), now, Seen.FOLLOW_UP_OPENED)


def advance(message: Message, now: int, config: Config) -> None:
    """After new evidence: open the first window at hand-over, end one that has its answer, or follow up."""
    state = verdict(message.facts)
    if state.transport in ("pending", "sending"):
        return
    if state.transport == "unconfirmed" and message.route == LINK:
        return  # The link is still asking. The window opens when that host has it.
    never_opened = not message.deadline and not message.has(Seen.WINDOW_CLOSED)
    if never_opened and message.window and state.transport != "not_sent":
        open_window(message, message.window, now)
    if not message.deadline:
        return
    if state.final:
        close_window(message, now)
    elif (state.delivery in _ON_ITS_WAY or state.effect == "staged") and not message.last(
        Seen.FOLLOW_UP_OPENED
    ):
        follow_up(message, now, config)


def awaits_reply(message: Message) -> bool:
    return (
        bool(message.options and message.details.reply_by)
        and not message.facts & _AWAITS_NO_REPLY
        and verdict(message.facts).transport != "not_sent"
    )


def settle(message: Message, now: int, config: Config, set_back: int = 0) -> None:
    """Derive the columns that say who has work to do for this message, and when. See `Tx.set_back`."""
    state = verdict(message.facts)
    if state.final and not state.reason and not message.options and not message.deadline:
        # The usual end, reached without the work below.
        message.stage = message.due = 0
        message.attention = message.waiting_for = ""
        return
    if message.has(Seen.DISMISSED):
        dismissal = message.last(Seen.DISMISSED)
        if state.reason and dismissal and dismissal.data != {"reason": state.reason}:
            add(message, Seen.REOPENED, now)
    message.attention = "" if message.has(Seen.DISMISSED) else state.reason

    pending = state.transport == "pending"
    mailed, linked = message.route == MAILBOX, message.route == LINK
    awaited = awaits_reply(message)
    if pending or (mailed and not state.final):
        stage = Stage.QUEUED
    elif state.transport == "sending":
        stage = Stage.SENDING
    elif not mailed and (message.deadline or (awaited and not state.reason)):
        stage = Stage.WATCHED
    else:
        stage = Stage.SETTLED
    message.stage = int(stage)
    message.waiting_for = (message.waiting_for or (LINK if linked else "turn")) if pending else ""

    # A pushed message's window is closed by its watcher, after one last look.
    times = [message.deadline + set_back] if message.deadline and (mailed or linked) else []
    if awaited:
        times.append(message.details.reply_by)
    if pending and not message.has(Seen.STUCK):
        times.append(message.created + millis(config.stuck_after))
    if stage == Stage.QUEUED and not message.has(Seen.READ):
        times.append(expiry(message, config))
    first = min(filter(None, times), default=0)
    message.due = first and max(1, first - set_back)


def begin(message: Message, config: Config) -> None:
    """Give a new message its first state. Mail for a mailbox is accepted as it is stored."""
    message.facts, message.trail, message.stage, message.deadline, message.due, message.waiting_for = (
        _first_state(
            message.created, message.route, message.window, message.waiting_for, message.options, config
        )
    )


@lru_cache(maxsize=8)
def _first_state(
    now: int, route: str, window: int, waiting_for: str, options: str, config: Config
) -> tuple[int, str, int, int, int, str]:
    new = Message(0, "", now, "", "", "", route, "", window, waiting_for=waiting_for, options=options)
    if route == MAILBOX:
        add(new, Seen.ACCEPTED, now)
        advance(new, now, config)
    settle(new, now, config)
    return new.facts, new.trail, new.stage, new.deadline, new.due, new.waiting_for


def expiry(message: Message, config: Config) -> int:
    """When it is withdrawn if it has not left. Mail in a mailbox keeps unless its sender said otherwise."""
    by_default = 0 if message.route == MAILBOX else message.created + millis(config.expires_in)
    return message.details.expires_at or by_default
