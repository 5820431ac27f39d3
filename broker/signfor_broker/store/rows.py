"""Point reads, which are quick enough for the event loop."""

import re
import sqlite3
from collections.abc import Sequence
from typing import Any

import msgspec

from signfor.errors import SignforError, bad_input
from signfor_broker.message import Message, Stage
from signfor_broker.store.recent import Recent

COLUMNS = ", ".join(Message.__struct_fields__)
UNSETTLED = "INDEXED BY unsettled WHERE stage > 0 AND route != 'mailbox'"
_PREFIX = re.compile("[0-9a-f-]{1,36}")


def json_list(values: Sequence[Any]) -> str:
    """For `IN (SELECT value FROM json_each(?))`, which keeps one statement for any number of values."""
    return msgspec.json.encode(values).decode()


class Rows:
    def __init__(self, db: sqlite3.Connection, recent: Recent | None = None) -> None:
        self.db = db
        self.recent = recent or Recent()

    def select(self, clause: str, *params: Any) -> list[Message]:
        return [Message(*row) for row in self.db.execute(f"SELECT {COLUMNS} FROM messages {clause}", params)]

    def value(self, sql: str, *params: Any) -> Any:
        rows = self.db.execute(sql, params).fetchall()
        return rows[0][0] if rows else None

    def meta(self, key: str) -> Any:
        return self.value("SELECT value FROM meta WHERE key = ?", key)

    def get(self, message_id: str) -> Message | None:
        return next(iter(self.select("WHERE id = ?", message_id)), None)

    def get_many(self, message_ids: Sequence[str]) -> dict[str, Message]:
        found = self.select("WHERE id IN (SELECT value FROM json_each(?))", json_list(message_ids))
        return {message.id: message for message in found}

    def find(self, id_or_prefix: str) -> Message:
        prefix = id_or_prefix.lower()
        found = []
        if _PREFIX.fullmatch(prefix):
            found = self.select("WHERE id >= ? AND id < ? ORDER BY id LIMIT 11", prefix, prefix + "g")
        if len(found) == 1:
            return found[0]
        if not found and self.value("SELECT 1 FROM broadcasts WHERE id = ?", prefix):
            raise bad_input(f"{prefix} is a broadcast, not a message.", f"Use `signfor gather {prefix}`.")
        if not found:
            raise SignforError(
                "unknown_message",
                f"No message has the id {id_or_prefix[:80]!r}.",
                "Nothing was stored or changed.",
                "Check the id. If a send of it timed out, it was not stored.",
            )
        shown = ", ".join(message.id for message in found[:10]) + (" and more" if len(found) > 10 else "")
        raise SignforError(
            "ambiguous_id",
            f"More than one id starts with {prefix!r}: {shown}.",
            "Nothing was stored or changed.",
            "Give more of the id.",
        )

    def find_many(self, ids_or_prefixes: Sequence[str]) -> list[Message]:
        exact = self.get_many(ids_or_prefixes)
        return [exact.get(given) or self.find(given) for given in ids_or_prefixes]

    def at_stage(self, receiver: str, stage: Stage, after: int = 0, limit: int = -1) -> list[Message]:
        """For push routes. A mailbox's mail is in `Store.backlog`."""
        clause = f"{UNSETTLED} AND receiver = ? AND stage = ? AND seq > ? ORDER BY seq LIMIT ?"
        return self.select(clause, receiver, int(stage), after, limit)

    def by_seq(self, seqs: Sequence[int]) -> list[Message]:
        return self.select("WHERE seq IN (SELECT value FROM json_each(?)) ORDER BY seq", json_list(seqs))

    def body(self, message: Message) -> str | None:
        """None once it is redacted."""
        body: str | None = self.value("SELECT body FROM bodies WHERE seq = ?", message.seq)
        return body

    def bodies(self, messages: Sequence[Message], budget: int) -> list[str | None]:
        """The bodies of the first messages, as many as fit about `budget` characters, and at least one."""
        seqs = [message.seq for message in messages]
        if (at_hand := self.recent.bodies(seqs)) and sum(map(len, at_hand)) < budget:
            return [*at_hand]
        bodies: list[str | None] = []
        rows = self.db.execute(
            "SELECT body FROM json_each(?) LEFT JOIN bodies ON seq = value", (json_list(seqs),)
        )
        for (body,) in rows:
            bodies.append(body)
            budget -= len(body or "")
            if budget <= 0:
                break
        rows.close()
        return bodies

    def offered_through(self, receiver: str) -> int:
        return self.value("SELECT through FROM offered WHERE receiver = ?", receiver) or 0
