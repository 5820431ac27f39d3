"""Deadlines are stored as wall-clock times, so a clock that is set back would prolong each by as much.

A jump forward counts as time that has passed: to a virtual machine, its host's sleep looks just the same.
Only one that takes back an earlier jump does not.
"""

import sqlite3
import time
from functools import partial

import msgspec
import structlog

from signfor_broker import clock
from signfor_broker.message import Stage
from signfor_broker.store.rows import UNSETTLED, Rows
from signfor_broker.store.transaction import Tx

log = structlog.get_logger()

_SMALLEST = 5000
"""Milliseconds. Smaller steps are everyday corrections, and count once they add up to this."""
_KEPT = 100
_KEY = "clock_jumps"


class _Record(msgspec.Struct, frozen=True):
    jumps: tuple[tuple[int, int], ...] = ()
    """The last message stored before each, and by how many milliseconds the clock went back."""
    event: int = 0
    at: int = 0
    """The last event before the latest jump, and the time after it."""


def _boot_time() -> int:
    """When the machine started, by the wall clock. It moves when that is set, but not in a sleep."""
    while True:
        up, now = time.clock_gettime(time.CLOCK_BOOTTIME), clock.now()
        if time.clock_gettime(time.CLOCK_BOOTTIME) - up < 0.1:  # Else we were stopped between the two.
            return now - clock.millis(up)


def _last_event(db: sqlite3.Connection) -> tuple[int, int]:
    return db.execute("SELECT id, at FROM events ORDER BY id DESC LIMIT 1").fetchone() or (0, 0)


class ClockJumps:
    def __init__(self, rows: Rows) -> None:
        self._record = msgspec.json.decode(rows.meta(_KEY) or "{}", type=_Record)
        event, at = _last_event(rows.db)
        latest = at if event > self._record.event else self._record.at
        # Of a jump while the broker was down, only as much shows as puts its last commit in the future.
        self._booted = _boot_time() + max(0, latest - clock.now())

    def noticed(self) -> bool:
        return abs(_boot_time() - self._booted) >= _SMALLEST

    def allow_for(self, tx: Tx) -> None:
        """First in each transaction, so that every stored deadline is of one clock."""
        if self.noticed():
            booted = _boot_time()
            tx.undo.append(partial(vars(self).update, dict(vars(self))))
            behind = max(0, sum(back for _, back in self._record.jumps))
            if back := max(self._booted - booted, -behind):
                self._move_deadlines(tx, back)
            self._booted = booted
        tx.clock_jumps = self._record.jumps

    def _move_deadlines(self, tx: Tx, back: int) -> None:
        moved = ", ".join(f"{time} = ({time} > 0) * max(1, {time} - ?1)" for time in ("deadline", "due"))
        tx.execute(f"UPDATE messages SET {moved} WHERE stage > 0 AND route != 'mailbox' AND due = 0", back)
        tx.execute(f"UPDATE messages SET {moved} WHERE due > 0", back)
        for message in tx.select(f"{UNSETTLED} AND stage = {Stage.WATCHED:d}"):
            tx.edit(message)  # Its watcher holds a copy.
        jumps = (*self._record.jumps, (tx.last_seq, back))[-_KEPT:]
        self._record = _Record(jumps, _last_event(tx.db)[0], tx.now)
        tx.set_meta(_KEY, msgspec.json.encode(self._record).decode())
        log.warning("clock_jumped", seconds=-back / 1000)
