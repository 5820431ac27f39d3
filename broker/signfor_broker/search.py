"""Search bodies through FTS5. Searches bring the index up to date; a send never touches it.

The index is split into parts by sequence number. FTS5 keeps a deleted row's words until some later merge,
so the way to forget a message is to drop its part, which the next search builds again.
"""

import asyncio
import re
import time
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import TypeVar

import anyio

from signfor.errors import bad_input
from signfor.wire import SearchPage, SearchQuery
from signfor_broker.listing import next_cursor
from signfor_broker.receipts import Receipts
from signfor_broker.store.database import Store
from signfor_broker.store.transaction import Tx

T = TypeVar("T")

PART = 1 << 14
_STEP_ROWS, _STEP_CHARACTERS = 1000, 200_000
_SHORTEST_PREFIX = 3
"""A shorter word must match whole, since it would be the start of too many."""
_CATCH_UP = 1.5
"""Seconds that one search spends on the index before it answers with what there is."""

# Thai, Lao, Myanmar, Khmer, CJK and emoji have no spaces between words, so each character counts as one.
_UNSPACED = re.compile(
    "[\u0e00-\u0eff\u1000-\u109f\u1780-\u17ff\u2190-\u2bff\u2e80-\ud7a3\uf900-\ufaff\U0001f000-\U0003ffff]"
)
_TABLE = """
    CREATE VIRTUAL TABLE IF NOT EXISTS search_{} USING fts5 (
        words, content = '', columnsize = 0,
        tokenize = "unicode61 remove_diacritics 2 categories 'L* N* M* So'"
    )
"""


def _words(text: str) -> str:
    """Bodies and queries take the same path to the tokenizer."""
    if not text.isascii():
        text = _UNSPACED.sub(r" \g<0> ", unicodedata.normalize("NFKC", text).casefold().replace("\ufe0f", ""))
    return text.replace("\0", " ")


def _match(query: str) -> str:
    """Every word becomes a quoted string, so none is syntax. The parts of `a_b` or `a.b` must be adjacent."""
    words = [
        _words(word).replace('"', " ")
        for word in query.split()
        if any(letter.isalnum() or unicodedata.category(letter) == "So" for letter in word)
    ]
    if not words:
        raise bad_input("The search has no letter or digit.", "Search for words; punctuation is not indexed.")
    return " ".join(f'"{word}"{"*" * (len(word) >= _SHORTEST_PREFIX)}' for word in words)


def forget(tx: Tx, seqs: Iterable[int]) -> None:
    """Only for work that is given to `Search.write`."""
    for part in {seq // PART for seq in seqs}:
        if tx.execute("DELETE FROM search_parts WHERE part = ?", part).rowcount:
            tx.execute(f"DROP TABLE search_{part}")


class Search:
    def __init__(self, store: Store, receipts: Receipts) -> None:
        self._store = store
        self._receipts = receipts
        self._parts_in_use = asyncio.Lock()

    async def write(self, work: Callable[[Tx], T]) -> T:
        """`Store.write` for work that deletes bodies: no search reads or indexes them meanwhile."""
        async with self._parts_in_use:
            with anyio.CancelScope(shield=True):
                result = await self._store.write(work)
        return result

    async def page(self, query: SearchQuery) -> SearchPage:
        """Newest first."""
        match, store = _match(query.q), self._store
        newest = store.value("SELECT coalesce(max(seq), 0) FROM bodies")
        give_up = time.monotonic() + _CATCH_UP
        while time.monotonic() < give_up and await self._index_some(newest):
            pass
        total, seqs = 0, list[int]()
        async with self._parts_in_use:
            for (part,) in await store.scan("SELECT part FROM search_parts ORDER BY part DESC"):
                hits = f"FROM search_{part} WHERE words MATCH ?"
                ((count,),) = await store.scan(f"SELECT count(*) {hits}", match)
                total += count
                if count and len(seqs) <= query.limit:
                    rows = await store.scan(
                        f"SELECT rowid {hits} AND rowid < ? ORDER BY rowid DESC LIMIT ?",
                        match,
                        int(query.cursor or 1 << 62),
                        query.limit + 1 - len(seqs),
                    )
                    seqs += [seq for (seq,) in rows]
            found = store.by_seq(seqs)[::-1]
            items = self._receipts.with_bodies(found[: query.limit])
            unindexed = sum(last - first + 1 for first, last in self._gaps(newest))
        return SearchPage(items, total, next_cursor(found, len(items)), unindexed)

    def _gaps(self, newest: int) -> Iterator[tuple[int, int]]:
        """The first and last body that each part still lacks, newest part first."""
        store = self._store
        while last := store.value("SELECT max(seq) FROM bodies WHERE seq <= ?", newest):
            part = last // PART
            newest = part * PART - 1
            through = store.value("SELECT through FROM search_parts WHERE part = ?", part) or newest
            if through < last:
                yield store.value("SELECT min(seq) FROM bodies WHERE seq > ?", through), last

    async def _index_some(self, newest: int) -> bool:
        async with self._parts_in_use:
            if not (gap := next(self._gaps(newest), None)):
                return False
            rows, room = [], _STEP_CHARACTERS
            bodies = self._store.db.execute(
                "SELECT seq, body FROM bodies WHERE seq BETWEEN ? AND ? LIMIT ?", (*gap, _STEP_ROWS)
            )
            for seq, body in bodies:
                rows.append((seq, _words(body)))
                if (room := room - len(body)) <= 0:
                    break
            bodies.close()
            # A caller that hangs up must not free the lock while this step is still to be committed.
            with anyio.CancelScope(shield=True):
                await self._store.write(partial(_add, rows))
        return True


def _add(rows: list[tuple[int, str]], tx: Tx) -> None:
    last = rows[-1][0]
    part = last // PART
    tx.execute(_TABLE.format(part))
    tx.db.executemany(f"INSERT INTO search_{part} (rowid, words) VALUES (?, ?)", rows)
    tx.execute("INSERT OR REPLACE INTO search_parts VALUES (?, ?)", part, last)
