"""One group commit. Jobs change messages in memory, and `flush` writes them in a few statements."""

import sqlite3
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from functools import cache
from itertools import chain
from operator import attrgetter
from typing import Any, NamedTuple

from msgspec import Struct
from msgspec.structs import astuple

from signfor_broker import lifecycle
from signfor_broker.config import Config
from signfor_broker.message import MAILBOX, Message, Note, Stage
from signfor_broker.rules import Seen, verdict
from signfor_broker.store.recent import Recent
from signfor_broker.store.rows import Rows, json_list

_STATE = "facts", "stage", "deadline", "due", "attention", "waiting_for", "options"
# Evidence is only ever appended.
_UPDATE = (
    f"UPDATE messages SET {', '.join(f'{column} = ?' for column in _STATE)}, trail = trail || ?"
    " WHERE seq IN (SELECT value FROM json_each(?))"
)
_state = attrgetter(*_STATE)
_OWN = "seq", "id", "recipient", "receiver"
_SHARED = tuple(column for column in Message.__struct_fields__ if column not in _OWN)
_own, _shared = attrgetter(*_OWN), attrgetter(*_SHARED)
_event = attrgetter("seq", "facts")
_QUEUED = int(Stage.QUEUED)


class Before(Struct, gc=False):
    receiver: str
    stage: int
    attention: str
    facts: int
    trail: str


_NEW = Before("", 0, "", 0, "")


class Commit(NamedTuple):
    """What one commit did, for those who wait on it."""

    added: list[Message]
    changed: list[tuple[Message, Before]]
    joined: dict[str, list[int]]
    left: dict[str, list[int]]
    """By receiver, the messages that entered and left its backlog."""


class Tx(Rows):
    """Reads by id see this transaction's own changes; `select` sees them only on the rows that it returns."""

    def __init__(
        self, db: sqlite3.Connection, config: Config, now: int, last_seq: int, recent: Recent | None = None
    ) -> None:
        super().__init__(db, recent)
        self.config = config
        self.now = now
        self.last_seq = last_seq
        self.writes = 0
        """Grows with every change, which tells whether a job that failed left any behind."""
        self.undo: list[Callable[[], object]] = []
        """Run, last first, on rollback, for memory that a job changed together with the store."""
        self.clock_jumps: Sequence[tuple[int, int]] = ()
        self.added: list[Message] = []
        self.new_bodies: list[str] = []
        self._first_new = last_seq + 1
        self._known: dict[str, Message] = {}
        self._changed: dict[int, tuple[Message, Before]] = {}

    def execute(self, sql: str, *params: Any) -> sqlite3.Cursor:
        self.writes += 1
        if "messages" in sql or "bodies" in sql:
            self.recent.clear()  # It follows only what `flush` writes.
        return self.db.execute(sql, params)

    def set_back(self, message: Message) -> int:
        """How far the clock has gone back since it was stored: `created` and `details` are so far ahead."""
        if not self.clock_jumps or message.seq > self.clock_jumps[-1][0]:
            return 0
        return sum(back for through, back in self.clock_jumps if message.seq <= through)

    def time_of(self, message: Message) -> int:
        """Now, by the clock that it was stored under."""
        return self.now + self.set_back(message)

    def set_meta(self, key: str, value: object) -> None:
        self.execute("INSERT OR REPLACE INTO meta VALUES (?, ?)", key, value)

    def select(self, clause: str, *params: Any) -> list[Message]:
        return self._in_hand(super().select(clause, *params))

    def _in_hand(self, messages: list[Message]) -> list[Message]:
        remember = self._known.setdefault
        return [remember(message.id, message) for message in messages]

    def by_seq(self, seqs: Sequence[int]) -> list[Message]:
        return self._in_hand(self.recent.by_seq(sorted(seqs)) or []) or super().by_seq(seqs)

    def find_many(self, ids_or_prefixes: Sequence[str]) -> list[Message]:
        return self._in_hand(self.recent.by_id(ids_or_prefixes) or []) or super().find_many(ids_or_prefixes)

    def get(self, message_id: str) -> Message | None:
        return self._known.get(message_id) or super().get(message_id)

    def existing(self, message_ids: Sequence[str]) -> dict[str, Message]:
        """Load whichever of these ids are stored, and return a live map of every message in hand."""
        # Ids ascend, so one probe of their range usually shows that all are new.
        probe = "SELECT 1 FROM messages WHERE id BETWEEN ? AND ? LIMIT 1"
        if message_ids and self.value(probe, min(message_ids), max(message_ids)):
            self.get_many(message_ids)
        return self._known

    def body(self, message: Message) -> str | None:
        new = message.seq - self._first_new
        return self.new_bodies[new] if new >= 0 else super().body(message)

    def add(self, message: Message, body: str) -> None:
        self.writes += 1
        message.seq = self.last_seq = self.last_seq + 1
        self._known[message.id] = message
        self.added.append(message)
        self.new_bodies.append(body)

    def edit(self, message: Message) -> None:
        """Call before changing a message. Its derived columns are settled at the end of the transaction."""
        self.writes += 1
        if message.seq not in self._changed:
            before = Before(message.receiver, message.stage, message.attention, message.facts, message.trail)
            self._changed[message.seq] = message, before

    def note(self, message: Message, *notes: Note) -> None:
        self.edit(message)
        for note in notes:
            lifecycle.add_note(message, note, self.now)
        lifecycle.advance(message, self.now, self.config)

    def mark(self, message: Message, kind: Seen, detail: str = "") -> None:
        """`note`, for evidence that is only a kind and a remark."""
        self.edit(message)
        lifecycle.add(message, kind, self.now, detail)
        lifecycle.advance(message, self.now, self.config)

    def flush(self, known_facts: set[int]) -> Commit:
        for message, _ in self._changed.values():
            lifecycle.settle(
                message, self.now, self.config, self.set_back(message) if self.clock_jumps else 0
            )
        added = self.added
        changed = [pair for seq, pair in self._changed.items() if seq < self._first_new]
        updated = [message for message, _ in changed]
        commit = Commit(added, changed, defaultdict(list), defaultdict(list))
        if not added and not changed:
            return commit

        if added:
            self._insert_messages(added)
            bodies = list(chain.from_iterable(enumerate(self.new_bodies, self._first_new)))
            self._insert("bodies", ("seq", "body"), bodies)
        self._update(changed)
        events = [*map(_event, added), *map(_event, updated)]
        self.db.execute(
            "INSERT INTO events VALUES (coalesce((SELECT max(id) FROM events), 0) + ?, ?, ?)",
            (len(events), self.now, json_list(events)),
        )
        for facts in {facts for _, facts in events} - known_facts:
            self.db.execute(
                "INSERT OR REPLACE INTO verdicts VALUES (?, ?, ?, ?)", (facts, *verdict(facts)[:3])
            )
            known_facts.add(facts)
            self.undo.append(known_facts.clear)
        notable = [*changed]
        for message in added:
            if message.stage == _QUEUED:
                commit.joined[message.receiver].append(message.seq)
            if message.attention or message.seq in self._changed:
                notable.append((message, _NEW))
        for message, before in changed:
            if moved := message.receiver != before.receiver:
                self.db.execute(
                    "UPDATE messages SET receiver = ?, route = ?, window = ? WHERE seq = ?",
                    (message.receiver, message.route, message.window, message.seq),
                )
            if moved or message.stage != before.stage:
                if before.stage == _QUEUED:
                    commit.left[before.receiver].append(message.seq)
                if message.stage == _QUEUED:
                    commit.joined[message.receiver].append(message.seq)
        if notable:
            self._summarise(notable)
        return commit

    def _update(self, changed: list[tuple[Message, Before]]) -> None:
        """Messages that changed alike, as those of one ack do, share a statement."""
        alike: dict[tuple[tuple[Any, ...], str], list[int]] = defaultdict(list)
        for message, before in changed:
            alike[_state(message), message.trail[len(before.trail) :]].append(message.seq)
        for (state, evidence), seqs in alike.items():
            self.db.execute(_UPDATE, (*state, evidence, json_list(seqs)))

    def _insert_messages(self, added: list[Message]) -> None:
        """The messages of a batch mostly differ in a few columns only, and the rest are then bound once."""
        shared = _shared(added[0])
        if len(added) > 1 and all(map(shared.__eq__, map(_shared, added))):
            self._insert("messages", _OWN, list(chain.from_iterable(map(_own, added))), _SHARED, shared)
        else:
            self._insert(
                "messages", Message.__struct_fields__, list(chain.from_iterable(map(astuple, added)))
            )

    def _insert(
        self,
        table: str,
        columns: tuple[str, ...],
        values: list[Any],
        shared_columns: tuple[str, ...] = (),
        shared_values: tuple[Any, ...] = (),
    ) -> None:
        """Insert many rows a statement, in powers of two so that only a few statements are ever prepared."""
        start, width = 0, len(columns)
        while rows_left := (len(values) - start) // width:
            rows = min(1 << rows_left.bit_length() - 1, 128)
            sql = _insert_sql(table, shared_columns, columns, rows)
            self.db.execute(sql, [*shared_values, *values[start : start + rows * width]])
            start += rows * width

    def _summarise(self, changes: list[tuple[Message, Before]]) -> None:
        """Keep the audit's totals, so that its first page costs the same at any size."""
        counts: Counter[tuple[str, str]] = Counter()
        verified = {}
        for message, before in changes:
            if message.attention != before.attention:
                counts[message.recipient, before.attention] -= 1
                counts[message.recipient, message.attention] += 1
            if verdict(message.facts).verified and not verdict(before.facts).verified:
                verified[message.recipient] = message
                if message.route != MAILBOX:
                    verified[message.receiver] = message  # Whichever of its names was used.
        if counts:
            self.db.executemany(
                "INSERT INTO audit_counts VALUES (?, ?, ?)"
                " ON CONFLICT DO UPDATE SET count = count + excluded.count",
                [(*group, count) for group, count in counts.items() if group[1]],
            )
            self.db.execute("DELETE FROM audit_counts WHERE count = 0")
        if verified:
            self.db.executemany(
                "INSERT INTO last_verified VALUES (?1, ?2, ?3, ?4)"
                " ON CONFLICT DO UPDATE SET seq = ?2, message_id = ?3, at = ?4 WHERE seq < ?2",
                [(name, message.seq, message.id, self.now) for name, message in verified.items()],
            )


@cache
def _insert_sql(table: str, shared: tuple[str, ...], own: tuple[str, ...], rows: int) -> str:
    row = f"({','.join([f'?{number + 1}' for number in range(len(shared))] + ['?'] * len(own))})"
    # OR ROLLBACK spares SQLite a journal for undoing just this statement.
    return f"INSERT OR ROLLBACK INTO {table} ({','.join(shared + own)}) VALUES {','.join([row] * rows)}"
