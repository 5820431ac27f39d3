"""Evidence on its way from the receiver's host, and what it does to the sender's receipt."""

from signfor_broker import lifecycle
from signfor_broker.clock import millis
from signfor_broker.link.protocol import Absent, Record, Sighting
from signfor_broker.message import LINK, MAILBOX, Message, Note, host_of
from signfor_broker.rules import Seen, bits
from signfor_broker.store.transaction import Tx
from signfor_broker.wording import EVIDENCE

STAYS_HOME = bits(
    Seen.INTENT, Seen.WINDOW_OPENED, Seen.FOLLOW_UP_OPENED, Seen.WINDOW_CLOSED, Seen.OVERDUE, Seen.REOPENED
)
"""Each broker keeps its own intents, windows and deadlines."""

# These count here as they did there. The rest is that broker's own business, such as its hand-over or its
# operator's triage: it is shown, and moves no status.
_COUNTS = {
    *(Seen(kind) for kind in range(Seen.POINTER, Seen.REPLIED + 1)),
    *(Seen.REJECTED, Seen.EXPIRED, Seen.LAPSED),
}
_PROGRESS: dict[int, Seen] = {
    **dict.fromkeys((Seen.WAITING, Seen.BRAKED, Seen.WITHHELD), Seen.WAITS_THERE),
    **dict.fromkeys((Seen.ACCEPTED, Seen.UNCONFIRMED), Seen.LEFT_THERE),
}
_UNKNOWN_KIND = "broker", "the store", "Evidence of a kind that this version does not know"
_LONGEST_TEXT = 5000


def record_of(message: Message, now: int) -> Record:
    return Record(
        message.id,
        message.route,
        [
            # A note's data stays too: its keys name this host's agents, and would name others over there.
            Sighting(note.kind, max(now - note.at, 0), note.detail, note.source, note.checked, note.locator)
            for note in message.notes
            if not STAYS_HOME >> note.kind & 1
        ],
    )


def sent_to(host: str, message: Message | None) -> bool:
    """Only the host that a message went to may speak of it."""
    return bool(
        message
        and message.route == LINK
        and host_of(message.receiver) == host
        and message.verdict.transport != "pending"
    )


def take_records(tx: Tx, host: str, store: str, records: list[Record]) -> None:
    """A record repeats the earlier evidence, so one that is lost, late or repeated does no harm."""
    messages = tx.get_many([record.id for record in records])
    for record in records:
        message = messages.get(record.id)
        if message and sent_to(host, message):
            _take(tx, host, store, message, record)


def _take(tx: Tx, host: str, store: str, message: Message, record: Record) -> None:
    notes = message.notes
    # One store's evidence only grows. A restored one starts again from its backup.
    from_there = {"remote": store}
    news = record.sightings[sum(note.data == from_there for note in notes) :]
    doubt = message.has(Seen.UNREADABLE) and message.last(Seen.UNREADABLE)
    unheard = doubt and "remote" not in (doubt.data or ())
    if message.has(Seen.ACCEPTED) and not news and not unheard:
        return
    tx.edit(message)
    at = notes[-1].at if message.has(Seen.ACCEPTED) and not unheard else tx.now
    if unheard:
        lifecycle.add_note(message, Note(Seen.READABLE, source=LINK, checked=f"the link to {host}"), tx.now)
    if not message.has(Seen.ACCEPTED):
        _accept(tx, message, record.route)
    # The two clocks may differ, so a note is dated by its age. It keeps its place in the order.
    for sighting in news:
        at = max(at, tx.now - sighting.age)
        note = _note(tx, host, message, record.route, sighting, at)
        note.data = from_there
        lifecycle.add_note(message, note, at)
    lifecycle.advance(message, tx.now, tx.config)


def _accept(tx: Tx, message: Message, route: str) -> None:
    lifecycle.add(message, Seen.ACCEPTED, tx.now)
    mailed = route == MAILBOX and not message.details.own_window
    length = millis(tx.config.mailbox_window) if mailed else message.window
    if length and not message.deadline:
        lifecycle.open_window(message, length, tx.now)


def _note(tx: Tx, host: str, message: Message, route: str, sighting: Sighting, at: int) -> Note:
    kind, detail, locator = sighting.kind, sighting.detail[:_LONGEST_TEXT], sighting.locator[:_LONGEST_TEXT]
    source, checked, observed = (
        EVIDENCE.get((kind, route)) or EVIDENCE.get((kind, "")) or _UNKNOWN_KIND  # type: ignore[arg-type]
    )
    withdrawn = kind in (Seen.CANCELLED, Seen.SUPERSEDED)
    if withdrawn:
        newer = tx.get(locator)
        counts = message.has(Seen.RECALLED) or bool(newer and newer.details.supersedes == message.id)
    else:
        counts = kind in _COUNTS and not (kind in (Seen.REPLIED, Seen.LAPSED) and message.has(Seen(kind)))
    if not counts:
        # What someone withdrew over there needs the sender's attention, unlike the sender's own cancel.
        kind = Seen.REJECTED if withdrawn else _PROGRESS.get(kind, Seen.RELAYED)
        detail = f"{observed}: {detail}" if detail else f"{observed}."
    source, checked = (sighting.source or source)[:100], (sighting.checked or checked)[:_LONGEST_TEXT]
    return Note(Seen(kind), at, detail, source if "@" in source else f"{source}@{host}", checked, locator)


def take_absence(tx: Tx, host: str, store: str, message: Message, absent: Absent) -> None:
    """Only from the answer to a frame, after which no earlier copy can arrive."""
    if message.verdict.transport == "not_sent":
        return
    if message.has(Seen.ACCEPTED):
        cannot_check(tx, host, message, "its broker no longer has this message")
    elif message.mark.get("store") != store:
        cannot_check(
            tx, host, message, "its broker does not have it, but a store was restored or replaced since"
        )
    elif recall := message.has(Seen.RECALLED) and message.last(Seen.RECALLED):
        assert recall.data
        tx.note(message, Note(Seen(recall.data["as"]), detail=recall.detail, locator=recall.locator))
    elif lifecycle.expiry(message, tx.config) <= tx.time_of(message):
        tx.mark(message, Seen.EXPIRED)
    else:
        tx.note(message, Note(Seen.REJECTED, detail=absent.why[:_LONGEST_TEXT], source=f"broker@{host}"))


def cannot_check(tx: Tx, host: str, message: Message, why: str) -> None:
    if not message.has(Seen.UNREADABLE) and not message.verdict.final:
        tx.note(message, Note(Seen.UNREADABLE, detail=why, source=LINK, checked=f"the link to {host}"))
