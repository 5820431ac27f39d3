"""Note, in the commit that changes a message, what another host must hear of it."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

from signfor_broker.link.evidence import STAYS_HOME
from signfor_broker.message import LINK, Message, host_of
from signfor_broker.rules import Seen, bits
from signfor_broker.store.database import Store
from signfor_broker.store.transaction import Before, Commit, Tx

MAIL, RECORD, RECALL = "mail", "record", "recall"
_WINDOW = bits(Seen.WINDOW_OPENED, Seen.FOLLOW_UP_OPENED)


class Row(NamedTuple):
    n: int
    task: str
    message_id: str


class Outbox:
    def __init__(self, store: Store) -> None:
        self.wake: Callable[[str], None] = lambda host: None
        store.before_commit.append(self._note)

    def _note(self, tx: Tx, commit: Commit) -> None:
        # Mail first, so that a reply is there before the evidence that cites it.
        rows = [(host_of(m.receiver), MAIL, m.id) for m in commit.added if m.route == LINK]
        for message, before in commit.changed:
            if message.route == LINK:
                host = host_of(message.receiver)
                rows += [(host, task, message.id) for task in _tasks(message, before)]
            if message.options and (origin := message.details.origin):
                changed = before.facts ^ message.facts
                if changed & ~STAYS_HOME or not changed:
                    rows.append((origin, RECORD, message.id))
        if rows:
            tx.db.executemany("INSERT INTO link_outbox VALUES (NULL, ?, ?, ?)", rows)
            # Whoever wakes reads in a later commit, so this is not too early.
            for host in {row[0] for row in rows}:
                self.wake(host)


def _tasks(message: Message, before: Before) -> Iterator[str]:
    gained = message.facts & ~before.facts
    if message.receiver != before.receiver:
        yield MAIL
    if gained & 1 << Seen.RECALLED:
        yield RECALL
    if gained & 1 << Seen.COMPLETED:
        yield "complete"
    if before.facts & 1 << Seen.ACCEPTED:
        if gained & 1 << Seen.WINDOW_OPENED:
            yield "verify"
        elif before.facts & _WINDOW and not message.deadline and not message.verdict.final:
            # Silence from a host that cannot be reached is not "nothing found".
            yield "look"
