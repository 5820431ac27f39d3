"""The newest messages, as committed. Mail is mostly fetched and acked soon after it is stored,
and reading its row back each time would cost more than storing it did.
"""

import time
from collections.abc import Iterable, Sequence
from operator import attrgetter

from signfor_broker.message import Message

_MOST_MESSAGES = 12_000
_MOST_TEXT = 7 << 20
_KEPT_FOR = 5
"""Seconds after a fetch. While nobody fetches, nothing is kept."""
_options = attrgetter("options")


def _size(messages: Sequence[Message], bodies: Sequence[str]) -> int:
    return sum(map(len, bodies)) + sum(map(len, map(_options, messages)))


class Recent:
    """It gives out copies, since a transaction changes what it gets and may be rolled back."""

    def __init__(self) -> None:
        self._wanted_until = 0.0
        self.clear()

    def clear(self) -> None:
        self._first = 0
        self._messages: list[Message] = []
        self._bodies: list[str] = []
        self._text = 0
        self._fetched: dict[str, int] = {}
        """The ids of those asked for by seq, which is what an inbox does before their ack."""

    def update(self, added: Sequence[Message], bodies: Sequence[str], changed: Iterable[Message]) -> None:
        if time.monotonic() > self._wanted_until:
            return self.clear()
        for message in changed:
            if self._messages and message.seq >= self._first:
                self._messages[message.seq - self._first] = message
        if not added:
            return
        if not self._messages:
            self._first = added[0].seq
        self._messages += added
        self._bodies += bodies
        self._text += _size(added, bodies)
        while len(self._messages) > _MOST_MESSAGES or self._text > _MOST_TEXT:
            self._forget(len(self._messages) // 8 + 1)

    def _forget(self, count: int) -> None:
        messages = self._messages[:count]
        self._text -= _size(messages, self._bodies[:count])
        del self._messages[:count], self._bodies[:count]
        self._first += count
        for message in messages if self._fetched else ():
            self._fetched.pop(message.id, None)

    def _holds(self, seqs: Sequence[int]) -> bool:
        return bool(seqs) and self._first <= min(seqs) and max(seqs) < self._first + len(self._messages)

    def by_seq(self, seqs: Sequence[int]) -> list[Message] | None:
        self._wanted_until = time.monotonic() + _KEPT_FOR
        if not self._holds(seqs):
            return None
        first, messages = self._first, self._messages
        found: list[Message] = [messages[seq - first].__copy__() for seq in seqs]  # type: ignore[attr-defined]
        self._fetched.update({message.id: message.seq for message in found})
        return found

    def by_id(self, message_ids: Sequence[str]) -> list[Message] | None:
        return self.by_seq([self._fetched.get(id, -1) for id in message_ids])

    def bodies(self, seqs: Sequence[int]) -> list[str] | None:
        first, bodies = self._first, self._bodies
        return [bodies[seq - first] for seq in seqs] if self._holds(seqs) else None
