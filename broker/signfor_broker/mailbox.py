"""The route for peers that pull. Mail is offered until it is acked, so a reader that dies loses nothing."""

import time
from collections.abc import Container
from weakref import WeakKeyDictionary

from signfor.wire import AckResult, InboxQuery, Page, Receipt
from signfor_broker.actor import Actor
from signfor_broker.directory import mailbox
from signfor_broker.message import MAILBOX, Message
from signfor_broker.receipts import BODY_BUDGET, Receipts
from signfor_broker.rules import Seen
from signfor_broker.store.database import Store
from signfor_broker.store.transaction import Commit, Tx
from signfor_broker.wakeup import Waiters, Wakeup

_RECEIPT_SIZE = 600
_STREAM, _STREAM_GAP, _LONGEST_FILL = 8, 0.01, 0.05
"""This many messages, with no gap of this many seconds, are a stream."""
_FULL_ENOUGH = 150
_OFFER = "INSERT INTO offered VALUES (?1, ?2) ON CONFLICT DO UPDATE SET through = ?2 WHERE through < ?2"


class Mailboxes:
    def __init__(self, store: Store, receipts: Receipts) -> None:
        self._store = store
        self._receipts = receipts
        self._readers = Waiters[str]()
        self._chosen = WeakKeyDictionary[Tx, int]()
        """How much a commit holds in pages. Once that is a lot, further readers take the next commit."""
        self._last_mail: tuple[Container[str], float] = (), 0
        store.listeners.append(self._wake_readers)

    def _wake_readers(self, commit: Commit) -> None:
        if commit.joined:
            self._last_mail = commit.joined, time.monotonic()
            if self._readers:
                self._readers.notify(commit.joined)

    async def _let_page_fill(self, key: str, limit: int, news: Wakeup) -> None:
        """While mail streams in, a moment's wait saves the reader many small fetches and acks."""
        mailboxes, at = self._last_mail
        if key in mailboxes and time.monotonic() - at < _STREAM_GAP:
            give_up = at + _LONGEST_FILL
            while (
                _STREAM <= self._store.backlog[key] < min(limit, _FULL_ENOUGH) and time.monotonic() < give_up
            ):
                if not await news.wait(_STREAM_GAP):
                    return

    async def inbox(self, name: str, query: InboxQuery) -> Page[Receipt]:
        key, after = mailbox(name).key, int(query.cursor or 0)
        give_up = time.monotonic() + query.wait

        def offer(tx: Tx) -> tuple[list[Receipt], str | None] | None:
            if (chosen := self._chosen.get(tx, 0)) > BODY_BUDGET:
                return None
            # Choosing the page in the commit that records the offer settles a race with cancel.
            found = tx.by_seq(self._store.backlog.first(key, query.limit + 1, after))
            page = [message for message in found[: query.limit] if not message.verdict.final]
            if not (items := self._receipts.with_bodies(page)):
                # This commit settles all that was chosen, so the next one has a new backlog to choose from.
                return None if found else ([], None)
            self._chosen[tx] = chosen + sum(
                [
                    _RECEIPT_SIZE + len(m.options) + len(r.body or "")
                    for m, r in zip(page, items, strict=False)
                ]
            )
            last = page[len(items) - 1].seq
            tx.execute(_OFFER, key, last)
            return items, str(last) if found[-1].seq > last else None

        with self._readers.on([key]) as news:
            while True:
                if query.wait > _LONGEST_FILL:
                    await self._let_page_fill(key, query.limit, news)
                offered = await self._store.write(offer) if self._store.backlog[key] else ([], None)
                if offered is None:
                    continue
                items, cursor = offered
                if items or time.monotonic() >= give_up:
                    return Page(items, self._store.backlog[key], cursor)
                await news.wait(give_up - time.monotonic())

    async def ack(self, actor: Actor, message_ids: list[str]) -> AckResult:
        by = f"by {actor.name}"

        def record(tx: Tx) -> AckResult:
            result = AckResult([], [])
            for message in tx.find_many(message_ids):
                if not actor.can_answer_for(message) or message.verdict.transport == "not_sent":
                    result.ignored.append(message.id)
                    continue
                if not message.has(Seen.ACKED):
                    tx.mark(message, Seen.ACKED, by)
                result.acked.append(message.id)
            return result

        return await self._store.write(record)

    async def read(self, actor: Actor, message_id: str) -> Receipt:
        """Give the body. For the addressee of a pointer this is what consumes it."""

        def record(tx: Tx) -> Message:
            message = tx.find(message_id)
            arrived = message.verdict.transport not in ("pending", "not_sent") and actor.may_read(message)
            if arrived and actor.is_addressee(message) and not message.has(Seen.READ):
                tx.mark(message, Seen.READ, f"by {actor.name}")
            return message

        return self._receipts.with_body(await self._store.write(record), actor)


def can_withdraw(tx: Tx, message: Message) -> bool:
    """Whether it is certain that the receiver has not seen it."""
    if message.route != MAILBOX:
        return message.verdict.transport == "pending"
    seen = message.verdict.final or message.has(Seen.READ)
    return not seen and message.seq > tx.offered_through(message.receiver)
