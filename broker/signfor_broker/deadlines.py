"""The broker's clock: windows of mailboxes and links, expiry, stuck messages and overdue replies."""

from signfor_broker import clock, lifecycle
from signfor_broker.mailbox import can_withdraw
from signfor_broker.message import LINK, MAILBOX, Message
from signfor_broker.rules import Seen
from signfor_broker.store.database import Store
from signfor_broker.store.transaction import Commit, Tx
from signfor_broker.wakeup import Wakeup

_STEP = 500
_LONGEST_SLEEP = 2.0
"""Timers stand still while the machine sleeps, so the wall clock is read at least this often."""


class Deadlines:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._wakeup = Wakeup()
        self._awake_at = 0
        store.listeners.append(self._notice_earlier)

    def _notice_earlier(self, commit: Commit) -> None:
        soon = self._awake_at
        if any(0 < m.due < soon for m in commit.added) or any(0 < m.due < soon for m, _ in commit.changed):
            self._wakeup.set()

    async def run(self) -> None:
        while True:
            due, now = self._store.value("SELECT min(due) FROM messages WHERE due > 0"), clock.now()
            if (due and due <= now) or self._store.clock_jumps.noticed():
                await self._store.write_patiently(_act_on_due)
            else:
                self._awake_at = min(due or 1 << 62, now + clock.millis(_LONGEST_SLEEP))
                await self._wakeup.wait((self._awake_at - now) / 1000)


def _act_on_due(tx: Tx) -> None:
    for message in tx.select("WHERE due > 0 AND due <= ? ORDER BY due LIMIT ?", tx.now, _STEP):
        tx.edit(message)
        expire_if_due(tx, message)
        if message.route in (MAILBOX, LINK) and 0 < message.deadline <= tx.now:
            lifecycle.close_window(message, tx.now, lapsed=True)
        waited_long = message.created + clock.millis(tx.config.stuck_after) <= tx.time_of(message)
        if waited_long and message.verdict.transport == "pending" and not message.has(Seen.STUCK):
            tx.mark(message, Seen.STUCK, f"waiting for {message.waiting_for}")
        if lifecycle.awaits_reply(message) and message.details.reply_by <= tx.time_of(message):
            tx.mark(message, Seen.OVERDUE)


def expire_if_due(tx: Tx, message: Message) -> None:
    if not 0 < lifecycle.expiry(message, tx.config) <= tx.time_of(message):
        return
    if can_withdraw(tx, message):
        tx.mark(message, Seen.EXPIRED)
    elif message.route == MAILBOX and not message.verdict.final and not message.has(Seen.READ):
        tx.mark(message, Seen.READ, "an inbox call returned it before it expired")
