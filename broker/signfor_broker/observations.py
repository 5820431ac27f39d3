"""Record what a route saw, once, and only on messages that were handed to that receiver."""

from collections.abc import Iterable

from signfor_broker import lifecycle
from signfor_broker.message import Message, Note
from signfor_broker.routes.base import Observation
from signfor_broker.rules import ENDS, Seen, bits
from signfor_broker.store.transaction import Tx

# Unconfirmed without an intent: it comes from a backup, and may have left since that was taken.
_MAY_HAVE_LEFT = bits(Seen.INTENT, Seen.UNCONFIRMED)
# These only end an earlier state, and say nothing by themselves.
_ALL_CLEAR = (Seen.RESUMED, Seen.READABLE)
# A rescan meets these records again after the text has been taken back or submitted anew.
_ONCE_PER_RECORD = (Seen.RETURNED, Seen.ENQUEUED, Seen.QUEUED, Seen.IN_HISTORY)


def record(tx: Tx, receiver: str, observations: Iterable[Observation]) -> list[Observation]:
    new = []
    touched: dict[str, Message] = {}
    for observation in observations:
        message, note = tx.get(observation.message_id), observation.note
        if not message or message.receiver != receiver or not message.facts & _MAY_HAVE_LEFT:
            continue
        if _is_news(message, note):
            tx.edit(message)
            lifecycle.add_note(message, note, tx.now)
            touched[message.id] = message
            new.append(observation)
        if note.data and note.data.get("fresh_window") and not message.verdict.final:
            tx.edit(message)
            lifecycle.follow_up(message, tx.now, tx.config)
    for message in touched.values():
        lifecycle.advance(message, tx.now, tx.config)
    return new


def _is_news(message: Message, note: Note) -> bool:
    kind, state = note.kind, message.verdict
    if message.has(kind):
        return False
    if kind in _ALL_CLEAR:
        return bool(message.facts & ENDS[kind])
    if kind in _ONCE_PER_RECORD and note.locator:
        return not any(known.kind == kind and known.locator == note.locator for known in message.notes)
    if kind == Seen.RESET or (kind == Seen.GONE and state.taken):
        return lifecycle.awaits_reply(message)
    return not (state.taken and kind in (Seen.REMEDY_INTENDED, Seen.UNREADABLE))
