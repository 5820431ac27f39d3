"""Filtered lists of messages. The cursor is a sequence number, so it stays right when entries leave."""

from collections.abc import Sequence
from typing import Any

from signfor.wire import MessageQuery, Page, PageQuery, Receipt
from signfor_broker.actor import Actor
from signfor_broker.message import Message
from signfor_broker.permissions import require_party
from signfor_broker.receipts import Receipts
from signfor_broker.store.database import Store
from signfor_broker.store.rows import json_list


class Where:
    """Conditions joined by AND. Users' text only ever enters as a parameter."""

    def __init__(self, *conditions: str) -> None:
        self._conditions = list(conditions)
        self.params: list[Any] = []

    def add(self, condition: str, value: object, *more: object) -> None:
        """Does nothing if the value is None."""
        if value is not None:
            self._conditions.append(condition)
            self.params += value, *more

    def __str__(self) -> str:
        return f"WHERE {' AND '.join(self._conditions)}" if self._conditions else ""


async def page_of(
    store: Store, where: Where, query: PageQuery, *, index: str = "", newest_first: bool = False
) -> list[Message]:
    """One more than the page holds, if there is more. `where` gains the cursor."""
    where.add(f"seq {'<' if newest_first else '>'} ?", query.cursor and int(query.cursor))
    order = "DESC" if newest_first else "ASC"
    return await store.scan_messages(
        f"{index} {where} ORDER BY seq {order} LIMIT ?", *where.params, query.limit + 1
    )


def next_cursor(found: Sequence[Message], shown: int) -> str | None:
    return str(found[shown - 1].seq) if len(found) > shown else None


async def list_messages(store: Store, receipts: Receipts, query: MessageQuery, actor: Actor) -> Page[Receipt]:
    where = Where()
    for status in "transport_status", "delivery_status", "effect_status":
        where.add(f"facts IN (SELECT facts FROM verdicts WHERE {status} = ?)", getattr(query, status))
    where.add("recipient = ?", query.to)
    where.add("sender = ?", query.sender)
    where.add("created >= ?", query.since and query.since.timestamp() * 1000)
    cited = [store.find(given) for given in (query.thread_id, query.in_reply_to) if given is not None]
    for message in cited:
        require_party(store, actor, message)
        where.add("(id = ? OR (thread != '' AND thread = ?))", message.thread_id, message.thread_id)
    if query.in_reply_to is not None:
        where.add("in_reply_to = ?", cited[-1].id)
    if actor.confined and not cited:
        own = "(? != '' AND (sender = ? OR recipient = ? OR receiver IN (SELECT value FROM json_each(?))))"
        where.add(own, actor.name, actor.name, actor.name, json_list(actor.keys))

    ((total,),) = await store.scan(f"SELECT count(*) FROM messages {where}", *where.params)
    found = await page_of(store, where, query, newest_first=query.newest_first)
    page = found[: query.limit]
    items = receipts.with_bodies(page, actor) if query.bodies else list(map(receipts.of, page))
    return Page(items, total, next_cursor(found, len(items)))
