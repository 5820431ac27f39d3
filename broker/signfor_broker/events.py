"""Events are read from the store at each reader's own pace, so a slow reader costs the broker no memory."""

from collections.abc import Iterator

import msgspec

from signfor.wire import Event, Gap
from signfor_broker.actor import Actor
from signfor_broker.clock import rfc3339
from signfor_broker.message import Message
from signfor_broker.rules import Seen, verdict
from signfor_broker.store.database import Store
from signfor_broker.store.transaction import Commit
from signfor_broker.wakeup import Waiters

_STEP = 250
_changes = msgspec.json.Decoder(list[tuple[int, int]]).decode


class Events:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._readers = Waiters[None]()
        store.listeners.append(self._wake_readers)

    def _wake_readers(self, commit: Commit) -> None:
        self._readers.notify([None])

    @property
    def newest(self) -> int:
        newest: int = self._store.value("SELECT coalesce(max(id), 0) FROM events")
        return newest

    async def wait(self, after: int, seconds: float) -> None:
        with self._readers.on([None]) as news:
            if self.newest <= after:
                await news.wait(seconds)

    def read(self, after: int, actor: Actor) -> tuple[list[Event | Gap], int]:
        """The next few events that the actor may see, and the id to go on from."""
        if after > (newest := self.newest):
            return [Gap(newest, after, "unknown_id")], newest
        changes = list(self._changes(after))
        messages = {m.seq: m for m in self._store.by_seq([seq for _, _, seq, _ in changes])}
        found: list[Event | Gap] = []

        def pruned(through: int) -> None:
            earlier = found.pop() if found and isinstance(found[-1], Gap) else None
            found.append(Gap(through, earlier.after if isinstance(earlier, Gap) else after, "pruned"))

        for event_id, at, seq, facts in changes:
            if event_id > after + 1:
                pruned(event_id - 1)
            if not (message := messages.get(seq)):
                pruned(event_id)
            elif not actor.confined or actor.is_sender(message) or actor.is_addressee(message):
                found.append(_event(event_id, at, message, facts))
            after = event_id
        return found, after

    def _changes(self, after: int) -> Iterator[tuple[int, int, int, int]]:
        """(event id, time, seq, facts)"""
        room = _STEP
        while room > 0:
            row = self._store.db.execute("SELECT * FROM events WHERE id > ? LIMIT 1", (after,)).fetchall()
            if not row:
                return
            last, at, listed = row[0]
            unread = _changes(listed)[after - last :]
            for event_id, (seq, facts) in enumerate(unread[:room], last - len(unread) + 1):
                yield event_id, at, seq, facts
            after, room = last, room - len(unread)


def _event(event_id: int, at: int, message: Message, facts: int) -> Event:
    state = verdict(facts)
    reason = "" if facts >> Seen.DISMISSED & 1 else state.reason
    return Event(
        event_id, message.id, rfc3339(at), message.sender or None, message.recipient,
        state.transport, state.delivery, state.effect, state.verified, reason or None,
    )  # fmt: skip
