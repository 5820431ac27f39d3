"""The store: one writer task that commits many jobs at once, and read-only readers."""

import asyncio
import os
import sqlite3
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AsyncExitStack, asynccontextmanager, closing
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, TypeVar

import aiosqlite
import anyio
import structlog

from signfor.errors import OutcomeUnknown, SignforError
from signfor.wire import MAX_BODY
from signfor_broker import clock
from signfor_broker.config import Config
from signfor_broker.message import Message
from signfor_broker.store.backlog import Backlog
from signfor_broker.store.clock_jumps import ClockJumps
from signfor_broker.store.rows import COLUMNS, Rows
from signfor_broker.store.schema import open_writer, read_only_uri
from signfor_broker.store.transaction import Commit, Tx
from signfor_broker.wakeup import Wakeup

log = structlog.get_logger()
T = TypeVar("T")

LOCK_PATIENCE = 2.0
_QUICK_COMMIT = 0.002
_SCANNERS = 3


@dataclass(slots=True)
class _Job:
    work: Callable[[Tx], Any]
    done: asyncio.Future[Any]
    result: Any = None
    error: Exception | None = None


class Store(Rows):
    """Its own reads, inherited from `Rows`, see only what is on disk."""

    def __init__(
        self,
        config: Config,
        reader: sqlite3.Connection,
        writer: sqlite3.Connection,
        writer_thread: aiosqlite.Connection,
        scanners: asyncio.Queue[aiosqlite.Connection],
    ) -> None:
        super().__init__(reader)
        self.config = config
        self.listeners: list[Callable[[Commit], None]] = []
        """Called after each commit that changed messages, before any job learns of it."""
        self.before_commit: list[Callable[[Tx, Commit], None]] = []
        """Called with what a commit is about to do, to write rows of their own in it."""
        self.backlog = Backlog(reader)
        self._commits_are_quick = False
        self._writer = writer
        self._writer_thread = writer_thread
        self._scanners = scanners
        self._jobs: list[_Job] = []
        self._wakeup = Wakeup()
        self._between_commits = asyncio.Lock()
        self._known_facts: set[int] = set()
        self._last_seq: int = self.value("SELECT coalesce(max(seq), 0) FROM messages")
        self.clock_jumps = ClockJumps(self)
        self._path: str = self.value("SELECT file FROM pragma_database_list")
        self._files = _identity(self._path)
        self._short_of_room = False
        self._damage: sqlite3.Error | None = None

    def write(self, work: Callable[[Tx], T]) -> asyncio.Future[T]:
        """Run `work` in the next commit, and finish when that is on disk. Cancelling does not stop it.

        `work` runs on the event loop, so it must be short.
        It may run twice, if a neighbour's failure rolls it back.
        """
        job = _Job(work, asyncio.get_running_loop().create_future())
        self._jobs.append(job)
        self._wakeup.set()
        return job.done

    async def write_patiently(self, work: Callable[[Tx], T]) -> T:
        """For what the broker has observed and must not lose: wait out a full disk or a lock."""
        while True:
            try:
                return await self.write(work)
            except SignforError as error:
                if error.code not in ("store_unavailable", "outcome_unknown"):
                    raise
            await anyio.sleep(0.5)

    async def check_writable(self) -> None:
        """Commit a write. A small one can succeed where a message would not, so failures are remembered."""
        if self._damage:
            raise store_unavailable(self._damage)
        if self._short_of_room:
            await self.write(lambda tx: tx.set_meta("checked", bytes(MAX_BODY)))
            self._short_of_room = False
        await self.write(lambda tx: tx.set_meta("checked", f"{tx.now}:{os.urandom(4).hex()}"))

    async def maintain(self, script: str) -> None:
        """Run SQL that is slow or cannot be in a transaction, such as a checkpoint, off the event loop."""
        with anyio.CancelScope(shield=True):
            async with self._between_commits:
                await self._writer_thread.executescript(script)

    async def scan(self, sql: str, *params: Any) -> list[Any]:
        """A read that may touch many rows, off the event loop."""
        scanner = await self._scanners.get()
        try:
            return list(await scanner.execute_fetchall(sql, params))
        except asyncio.CancelledError:
            await scanner.interrupt()
            raise
        finally:
            self._scanners.put_nowait(scanner)

    async def scan_messages(self, clause: str, *params: Any) -> list[Message]:
        return [Message(*row) for row in await self.scan(f"SELECT {COLUMNS} FROM messages {clause}", *params)]

    async def run_writer(self) -> None:
        while True:
            await self._wakeup.wait()
            async with self._between_commits:
                jobs, self._jobs = self._jobs, []
                try:
                    await self._commit(jobs)
                except Exception as error:
                    failure = self._failed(error) if isinstance(error, sqlite3.Error) else error
                    for job in jobs:
                        job.error = failure
            for job in jobs:
                if job.done.cancelled():
                    continue
                if job.error:
                    job.done.set_exception(job.error)
                else:
                    job.done.set_result(job.result)

    def _failed(self, error: sqlite3.Error) -> SignforError:
        log.error("store_failed", error=str(error))
        code = getattr(error, "sqlite_errorcode", 0)
        self._short_of_room |= code & 0xFF in (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR)
        if code & 0xFF == sqlite3.SQLITE_CORRUPT:
            self._damage = error
        if code == sqlite3.SQLITE_IOERR_FSYNC:
            return OutcomeUnknown("its disk failed while syncing")
        return store_unavailable(error)

    def _run(self, jobs: list[_Job], tx: Tx) -> _Job | None:
        """Return the first job that failed after changing something, if any did."""
        for job in jobs:
            writes = tx.writes
            try:
                job.result, job.error = job.work(tx), None
            except sqlite3.OperationalError:
                raise
            except Exception as error:
                job.error = self._failed(error) if type(error) is sqlite3.DatabaseError else error
                if tx.writes != writes:
                    return job
        return None

    async def _commit(self, jobs: list[_Job]) -> None:
        if _identity(self._path) != self._files:
            # SQLite would go on writing to the nameless file, and all of it would be lost at exit.
            raise sqlite3.OperationalError("its files were deleted or replaced under the running broker")
        while True:
            await self._begin()
            tx = Tx(self._writer, self.config, clock.now(), self._last_seq, self.recent)
            try:
                self.clock_jumps.allow_for(tx)
                spoiler = self._run(jobs, tx)
                if not spoiler:
                    commit = tx.flush(self._known_facts)
                    for hook in self.before_commit:
                        hook(tx, commit)
                    await self._sync()
                    break
            except Exception:
                self._roll_back(tx)
                raise
            self._roll_back(tx)
            jobs = [job for job in jobs if job is not spoiler]
        self._last_seq = tx.last_seq
        if commit.added or commit.changed:
            self.recent.update(commit.added, tx.new_bodies, [message for message, _ in commit.changed])
            self.backlog.update(commit.joined, commit.left)
            for listener in self.listeners:
                try:
                    listener(commit)
                except Exception:
                    # The commit stands, so its jobs must still be told so.
                    log.exception("listener_failed")

    async def _sync(self) -> None:
        """On a quick disk a thread costs more than the commit. A slow disk must not stall reads."""
        started = time.monotonic()
        if self._commits_are_quick:
            self._writer.commit()
        else:
            await self._writer_thread.commit()
        self._commits_are_quick = time.monotonic() - started < _QUICK_COMMIT

    async def _begin(self) -> None:
        for attempts_left in range(int(LOCK_PATIENCE / 0.02), -1, -1):
            try:
                self._writer.execute("BEGIN IMMEDIATE")
                return
            except sqlite3.OperationalError as error:
                if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or not attempts_left:
                    raise
            await anyio.sleep(0.02)

    def _roll_back(self, tx: Tx) -> None:
        for undo in reversed(tx.undo):
            undo()
        self._writer.rollback()


def _identity(path: str) -> tuple[int, int] | None:
    """Asked again only if the folder has changed: after a stat of the log, a sync takes a third longer."""
    try:
        changed = os.stat(os.path.dirname(path)).st_ctime
        # A second change can share the timestamp of a first, so a recent one is not trusted.
        return (_inodes if abs(time.time() - changed) > 1 else _inodes.__wrapped__)(path, changed)
    except OSError:
        return None


@lru_cache(maxsize=1)
def _inodes(path: str, folder_changed: float) -> tuple[int, int]:
    return os.stat(path).st_ino, os.stat(f"{path}-wal").st_ino


def store_unavailable(error: sqlite3.Error) -> SignforError:
    return SignforError(
        "store_unavailable",
        f"The store cannot be used: {error}.",
        "Nothing was stored or changed.",
        "Retry once the disk has room and no other program locks signfor.db."
        " If it is damaged, restore a backup.",
    )


@asynccontextmanager
async def open_store(path: str, config: Config) -> AsyncIterator[Store]:
    """The caller runs `run_writer`."""
    async with AsyncExitStack() as stack:

        async def on_own_thread(connection: aiosqlite.Connection) -> aiosqlite.Connection:
            async def close() -> None:
                # An unclosed connection would hang the exit.
                with anyio.CancelScope(shield=True):
                    await connection.close()

            await connection
            stack.push_async_callback(close)
            return connection

        writer = open_writer(path)
        writer_thread = await on_own_thread(aiosqlite.Connection(lambda: writer, 64))
        uri = read_only_uri(path)
        reader = stack.enter_context(
            closing(sqlite3.connect(uri, uri=True, isolation_level=None, timeout=0.2))
        )
        scanners = asyncio.Queue[aiosqlite.Connection]()
        for _ in range(_SCANNERS):
            scanners.put_nowait(await on_own_thread(aiosqlite.connect(uri, uri=True, isolation_level=None)))
        yield Store(config, reader, writer, writer_thread, scanners)
