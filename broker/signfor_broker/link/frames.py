"""Turn a host's outbox into the next frame, and the answer into evidence. Each runs inside one commit."""

import heapq
from dataclasses import dataclass, field

from signfor_broker import lifecycle
from signfor_broker.deadlines import expire_if_due
from signfor_broker.directory import Directory, remote
from signfor_broker.link import evidence
from signfor_broker.link.outbox import MAIL, RECALL, RECORD, Row
from signfor_broker.link.protocol import MOST_CAUSES, Answer, Mail, Order, Record, Terms
from signfor_broker.loop_brake import LoopBrake
from signfor_broker.message import LINK, LONGEST_RETRY, Message, Note, host_of
from signfor_broker.rules import Seen
from signfor_broker.store.rows import json_list
from signfor_broker.store.transaction import Tx

MOST_ITEMS = 1000
_MOST_TEXT = 512 << 10
"""A frame ends once it holds this many characters, so that a slow line can carry it in time."""


@dataclass
class Load:
    """A frame's content, and the rows of the outbox that its answer settles."""

    rows: list[Row] = field(default_factory=list)
    mail: list[Mail] = field(default_factory=list)
    orders: list[Order] = field(default_factory=list)
    records: dict[str, Record] = field(default_factory=dict)
    size: int = 0


class Frames:
    def __init__(self, own_host: str, host: str, directory: Directory, brake: LoopBrake) -> None:
        self._own_host = own_host
        self._host = host
        self._directory = directory
        self._brake = brake

    def _page(self, tx: Tx, after: int, most: int = MOST_ITEMS) -> list[tuple[Row, Message | None]]:
        rows = [
            Row(*row)
            for row in tx.db.execute(
                "SELECT n, task, message_id FROM link_outbox WHERE host = ? AND n > ? ORDER BY n LIMIT ?",
                (self._host, after, most),
            )
        ]
        messages = tx.get_many([row.message_id for row in rows])
        return [(row, messages.get(row.message_id)) for row in rows]

    def _goes_there(self, message: Message) -> bool:
        """Not once its peer was bound to another address."""
        return message.route == LINK and host_of(message.receiver) == self._host

    def load(self, tx: Tx, store_id: str, most: int) -> Load:
        """`store_id` is that of the broker which will get the frame."""
        load, mailed = Load(), set[str]()
        for row, message in self._page(tx, 0, most):
            if load.size >= _MOST_TEXT:
                break
            load.rows.append(row)
            if not message:
                continue
            if row.task == RECORD:
                load.records[message.id] = evidence.record_of(message, tx.now)
                load.size += len(message.trail)
            elif not self._goes_there(message):
                continue
            elif row.task != MAIL:
                self._load_order(tx, load, row, message, store_id)
            elif message.id not in mailed:
                mailed.add(message.id)
                self._load_mail(tx, load, message, store_id)
        return load

    def _load_mail(self, tx: Tx, load: Load, message: Message, store_id: str) -> None:
        if message.verdict.transport == "pending":
            expire_if_due(tx, message)
        transport = message.verdict.transport
        if transport == "pending":
            tx.note(message, Note(Seen.INTENT, data={"store": store_id}))
        elif transport in ("accepted", "not_sent") or not self._remembered(tx, message, store_id):
            return
        body = tx.body(message)
        # Without an intent it comes from a backup, and may have been cancelled since.
        wanted = message.has(Seen.INTENT) and not message.has(Seen.RECALLED)
        if body is None or not wanted or lifecycle.expiry(message, tx.config) <= tx.time_of(message):
            load.orders.append(Order(message.id, "look"))
        else:
            load.mail.append(Mail(message.id, body, self._terms(message, tx.time_of(message))))
            load.size += len(body) + len(message.options)

    def _remembered(self, tx: Tx, message: Message, store_id: str) -> bool:
        """Whether that broker would know it if it ever had it. If not, a repeat could be a second copy."""
        intent = message.last(Seen.INTENT)
        left = intent.at if intent else message.created
        if message.mark.get("store", store_id) != store_id:
            why = "its broker has another store since this message left"
        elif not message.has(Seen.ACCEPTED) and tx.now - left > LONGEST_RETRY:
            why = "its broker was out of reach for longer than it must remember an id"
        else:
            return True
        if message.verdict.transport == "sending":
            tx.mark(message, Seen.UNCONFIRMED)
        evidence.cannot_check(tx, self._host, message, why)
        return False

    def _load_order(self, tx: Tx, load: Load, row: Row, message: Message, store_id: str) -> None:
        # Another store may still have it, from a backup. Only its "absent" proves nothing.
        if message.mark.get("store") == store_id and not self._remembered(tx, message, store_id):
            return
        if row.task == RECALL:
            if not (asked := message.has(Seen.RECALLED) and message.last(Seen.RECALLED)):
                return
            cancels = asked.data == {"as": Seen.CANCELLED}
            order = Order(message.id, "cancel" if cancels else "supersede", 0, asked.detail, asked.locator)
        elif row.task == "complete":
            completed = message.last(Seen.COMPLETED)
            order = Order(message.id, "complete", detail=completed.detail if completed else "")
        elif row.task == "verify":
            order = Order(message.id, "verify", max(message.deadline - tx.now, 0) / 1000)
        else:
            order = Order(message.id, "look")
        load.orders.append(order)
        load.size += len(order.detail)

    def _terms(self, message: Message, now: int) -> Terms:
        details = message.details

        def left(deadline: int) -> float | None:
            return max(deadline - now, 0) / 1000 if deadline else None

        idle_by = details.wait_for_idle and message.created + int(details.wait_for_idle * 1000)
        return Terms(
            to=message.receiver.removeprefix(f"{LINK}:").rpartition("@")[0],
            sender=message.sender,
            observed=details.observed,
            waker=details.sender_key,
            causes=self._causes(details.sender_key, now) if details.sender_key else (),
            reply_to=self._reply_address(message),
            in_reply_to=message.in_reply_to,
            thread=message.thread,
            resend_of=details.resend_of,
            supersedes=details.supersedes,
            # In whole seconds, so that the messages of a frame mostly share their terms.
            delay=max(now - message.created, 0) // 1000 * 1000,
            window=message.window / 1000 if details.own_window else None,
            reply_within=left(details.reply_by),
            expires_in=left(details.expires_at),
            wait_for_idle=left(int(idle_by)),
            traceparent=details.traceparent or None,
            delegation=details.delegation,
            report=details.report,
        )

    def _causes(self, sender: str, now: int) -> tuple[tuple[int, tuple[str, ...]], ...]:
        def with_host(key: str) -> str:
            return key if key.startswith(f"{LINK}:") else remote(f"{key}@{self._own_host}").key

        longest = heapq.nlargest(MOST_CAUSES, self._brake.causes(sender, now))
        return tuple((chain.hops, tuple(map(with_host, chain.senders))) for chain in longest)

    def _reply_address(self, message: Message) -> str:
        peer = self._directory.peers.get(message.reply_to)
        key = message.details.reply_key or (peer.binding.key if peer else "")
        if key.startswith(f"{LINK}:"):
            return key.removeprefix(f"{LINK}:")
        return message.reply_to and f"{message.reply_to}@{self._own_host}"

    def conclude(self, tx: Tx, load: Load, answer: Answer) -> None:
        evidence.take_records(tx, self._host, answer.store, answer.records)
        for absent in answer.absent:
            message = tx.get(absent.id)
            if message and evidence.sent_to(self._host, message):
                evidence.take_absence(tx, self._host, answer.store, message, absent)
        for row in load.rows:
            message = tx.get(row.message_id) if row.task == RECALL else None
            if message and message.has(Seen.RECALLED) and message.verdict.transport != "not_sent":
                tx.mark(message, Seen.RECALL_FAILED)
        done = json_list([row.n for row in load.rows])
        tx.execute("DELETE FROM link_outbox WHERE n IN (SELECT value FROM json_each(?))", done)

    def explain(self, tx: Tx, why: str, after: int) -> int:
        """Say on the next page of the outbox why nothing moves. Return its last row, or 0 at the end."""
        page = self._page(tx, after)
        for row, message in page:
            if not message or row.task == RECORD or not self._goes_there(message):
                continue
            transport = message.verdict.transport
            if transport == "pending":
                # Once for each cause, so that a link that comes and goes cannot grow the evidence.
                if not any(note.detail == f"{LINK} ({why})" for note in message.notes):
                    tx.mark(message, Seen.WAITING, f"{LINK} ({why})")
            elif transport == "sending":
                tx.mark(message, Seen.UNCONFIRMED, f"{why}; the link will ask again")
            elif row.task in ("look", "verify"):
                evidence.cannot_check(tx, self._host, message, why)
        return page[-1][0].n if page else 0
