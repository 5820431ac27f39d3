"""What waits for each receiver, in order.

It is kept in memory, at 8 bytes a message, and rebuilt at start. An index by receiver would make every commit
write one more page for each mailbox in it, which cost a third of the time to store a batch.
"""

import sqlite3
from array import array
from bisect import bisect_left, bisect_right, insort
from collections import defaultdict
from collections.abc import Mapping, Sequence

from signfor_broker.message import Stage
from signfor_broker.store.rows import UNSETTLED


class Backlog:
    def __init__(self, db: sqlite3.Connection) -> None:
        self._queues: dict[str, array[int]] = defaultdict(lambda: array("q"))
        for receiver, seq in db.execute(f"""
            SELECT receiver, seq FROM messages INDEXED BY unacked
            WHERE stage > 0 AND route = 'mailbox' AND due = 0
            UNION ALL
            SELECT receiver, seq FROM messages INDEXED BY by_due
            WHERE stage > 0 AND route = 'mailbox' AND due > 0
            UNION ALL
            SELECT receiver, seq FROM messages {UNSETTLED} AND stage = {Stage.QUEUED:d}
        """):
            self._queues[receiver].append(seq)
        for receiver, queue in self._queues.items():
            self._queues[receiver] = array("q", sorted(queue))

    def __getitem__(self, receiver: str) -> int:
        return len(self._queues.get(receiver, ()))

    def items(self) -> list[tuple[str, int]]:
        return [(receiver, len(queue)) for receiver, queue in self._queues.items()]

    def first(self, receiver: str, limit: int, after: int = 0) -> list[int]:
        queue = self._queues.get(receiver, ())
        start = bisect_right(queue, after)
        return list(queue[start : start + limit])

    def update(self, joined: Mapping[str, Sequence[int]], left: Mapping[str, Sequence[int]]) -> None:
        for receiver, seqs in joined.items():
            queue = self._queues[receiver]
            ordered = sorted(seqs)
            if not queue or queue[-1] < ordered[0]:
                queue.extend(ordered)
            else:
                for seq in ordered:
                    insort(queue, seq)
        for receiver, seqs in left.items():
            queue = self._queues[receiver]
            start, end = bisect_left(queue, min(seqs)), bisect_right(queue, max(seqs))
            if end - start == len(seqs):
                del queue[start:end]
            else:
                for seq in seqs:
                    del queue[bisect_left(queue, seq)]
            if not queue:
                del self._queues[receiver]
