"""Delete settled threads that are older than `retention`, in steps that leave room for sends."""

import sqlite3
import time
from functools import partial

import anyio
import msgspec
import structlog

from signfor.errors import SignforError
from signfor_broker import clock
from signfor_broker.message import LONGEST_RETRY, Message
from signfor_broker.search import Search, forget
from signfor_broker.store.database import Store
from signfor_broker.store.rows import Rows, json_list
from signfor_broker.store.transaction import Tx

log = structlog.get_logger()

_ORIGIN_KEPT = 2 * LONGEST_RETRY
_CANDIDATES = 1000
_STEP_SECONDS = 0.02
_EVENT_ROWS = 200
_PAGES = 1000
_IN_LIST = "IN (SELECT value FROM json_each(?1))"


class Retention:
    def __init__(self, store: Store, search: Search, seconds: float) -> None:
        self._store = store
        self._search = search
        self._seconds = seconds

    async def run(self) -> None:
        while True:
            cutoff = clock.now() - clock.millis(self._seconds)
            try:
                await self._prune_events(cutoff)
                if pruned := await self._prune_threads(cutoff):
                    log.info("pruned", messages=pruned)
                await self._prune_bindings(cutoff)
                await self._give_space_back()
            except (SignforError, sqlite3.Error) as error:
                log.warning("prune_postponed", error=str(error))
                await anyio.sleep(min(self._seconds, 5))
            else:
                await anyio.sleep(min(max(self._seconds / 10, 0.5), 3600))

    async def _prune_events(self, cutoff: int) -> None:
        # The newest row stays, since the next event's id follows from it.
        old = f"""
            SELECT id FROM (SELECT id, at FROM events ORDER BY id LIMIT {_EVENT_ROWS})
            WHERE at < ? AND id < (SELECT max(id) FROM events)
        """
        while self._store.value(old, cutoff):
            await self._store.write(lambda tx: tx.execute(f"DELETE FROM events WHERE id IN ({old})", cutoff))

    async def _prune_threads(self, cutoff: int) -> int:
        after, pruned, spared = 0, 0, set[str]()
        while True:
            rows = await self._store.scan(
                "SELECT seq, created, coalesce(nullif(thread, ''), id) FROM messages"
                " WHERE seq > ? AND stage = 0 AND attention = '' ORDER BY seq LIMIT ?",
                after,
                _CANDIDATES,
            )
            old = [thread for _, created, thread in rows if created < cutoff]
            if not old:
                return pruned
            after = rows[-1][0]
            threads = [thread for thread in dict.fromkeys(old) if thread not in spared]
            while threads:
                tried, deleted = await self._search.write(partial(_prune_some, threads, cutoff, spared))
                threads, pruned = threads[tried:], pruned + deleted

    async def _prune_bindings(self, cutoff: int) -> None:
        unused = """
            used < ?2 AND key NOT IN (SELECT key FROM peers) AND NOT EXISTS (
                SELECT 1 FROM messages INDEXED BY pushed WHERE route != 'mailbox' AND receiver = bindings.key
            )
        """
        rows = await self._store.scan(f"SELECT key FROM bindings WHERE {unused}", None, cutoff)
        if not rows:
            return
        cited = await self._store.scan(
            "SELECT DISTINCT json_extract(options, '$.sender_key'), json_extract(options, '$.reply_key')"
            " FROM messages WHERE options != ''"
        )
        keys = list({key for (key,) in rows}.difference(*cited))

        def delete(tx: Tx) -> None:
            tx.execute(f"DELETE FROM bindings WHERE key {_IN_LIST} AND {unused}", json_list(keys), cutoff)
            tx.execute(
                "DELETE FROM last_verified WHERE at < ? AND recipient NOT IN (SELECT name FROM peers)"
                " AND recipient NOT IN (SELECT recipient FROM audit_counts)"
                " AND recipient NOT IN (SELECT json_extract(binding, '$.address') FROM bindings)",
                cutoff,
            )

        if keys:
            await self._store.write(delete)

    async def _give_space_back(self) -> None:
        if free := self._store.value("PRAGMA freelist_count"):
            for _ in range(0, free, _PAGES):
                await self._store.maintain(f"PRAGMA incremental_vacuum({_PAGES})")
            await self._store.maintain("PRAGMA wal_checkpoint(TRUNCATE)")


def _prune_some(threads: list[str], cutoff: int, spared: set[str], tx: Tx) -> tuple[int, int]:
    """Work for a moment. Return how many threads were dealt with, and how many messages went."""
    # Other jobs of this commit may be changing or answering these, which the file does not show yet.
    in_hand = {message.thread_id for message in tx.existing(()).values()}
    # Read past the transaction, so that no later job finds a deleted message in its memory.
    rows = Rows(tx.db)
    # The next sequence number follows from the newest row, and none may be used twice.
    newest = rows.value("SELECT max(seq) FROM messages")
    untold = {message_id for (message_id,) in tx.db.execute("SELECT message_id FROM link_outbox")}

    def needed(message: Message) -> bool:
        in_use = message.seq == newest or message.thread_id in in_hand or message.id in untold
        return in_use or not _expired(message, cutoff, tx.now)

    tried, deleted, stop = 0, list[int](), time.monotonic() + _STEP_SECONDS
    for thread in threads:
        tried += 1
        members = [] if thread in spared else _members(rows, thread)
        if any(map(needed, members)):
            spared.update(message.thread_id for message in members)
        elif members:
            seqs = [message.seq for message in members]
            for table in "bodies", "messages":
                tx.execute(f"DELETE FROM {table} WHERE seq {_IN_LIST}", json_list(seqs))
            for broadcast in {message.details.broadcast_id for message in members} - {""}:
                tx.execute("DELETE FROM broadcasts WHERE id = ?", broadcast)
            deleted += seqs
        if time.monotonic() > stop:
            break
    forget(tx, deleted)
    return tried, len(deleted)


def _members(rows: Rows, thread: str) -> list[Message]:
    """A broadcast's threads go together, or `gather` would report on a part of it as the whole."""
    members = rows.select("WHERE id = ?1 OR (thread != '' AND thread = ?1)", thread)
    first = next((message for message in members if not message.thread), None)
    if not (first and first.details.broadcast_id):
        return members
    asked = rows.value("SELECT message_ids FROM broadcasts WHERE id = ?", first.details.broadcast_id)
    threads = json_list([thread, *msgspec.json.decode(asked or "[]")])
    return rows.select(f"WHERE id {_IN_LIST} OR (thread != '' AND thread {_IN_LIST})", threads)


def _expired(message: Message, cutoff: int, now: int) -> bool:
    if message.stage or message.attention or message.due or message.deadline:
        return False
    # Its id is all that tells another broker's retry from a new message.
    if message.details.origin and message.created > now - _ORIGIN_KEPT:
        return False
    return message.created < cutoff and all(note.at < cutoff for note in message.notes)
