"""Copy the store while it is in use, and take up such a copy without sending anything twice."""

import os
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import anyio
import structlog

from signfor.errors import SignforError, bad_input
from signfor.wire import Backup
from signfor_broker import clock
from signfor_broker.message import MAILBOX, Stage
from signfor_broker.rules import Seen
from signfor_broker.store.database import Store
from signfor_broker.store.files import size_of
from signfor_broker.store.rows import UNSETTLED
from signfor_broker.store.transaction import Tx

log = structlog.get_logger()

_MARK = "backup_taken"
_STEP = 2000
_WRITE_VERSION = slice(18, 19)
"""In SQLite's file header: 1 for a rollback journal, as in a backup, and 2 for a WAL."""


async def back_up(store: Store, path: str) -> Backup:
    """The copy gets its name only once it is whole, marked and on disk."""
    if not os.path.isabs(path) or "\0" in path:
        raise bad_input(f"{path[:200]!r} is not an absolute path.", "Name a file on the broker's machine.")
    target = Path(path)
    try:
        if os.path.lexists(target):
            raise FileExistsError
        with tempfile.TemporaryDirectory(prefix=".signfor-backup-", dir=target.parent) as folder:
            draft = Path(folder, "draft")
            draft.touch(0o600)
            # A reader makes the copy, from one snapshot, so sends go on.
            await store.scan("VACUUM INTO ?", str(draft))
            count = await anyio.to_thread.run_sync(_publish, draft, target)
    except FileExistsError:
        raise bad_input(f"{path} already exists.", "Name a new file.", "conflict") from None
    except (OSError, sqlite3.Error) as error:
        cause = error.strerror if isinstance(error, OSError) else error
        raise bad_input(
            f"{path} cannot be written: {cause}.", "Check the folder and its free space."
        ) from None
    log.info("backup_taken", path=path, messages=count)
    return Backup(path, count)


def _publish(draft: Path, target: Path) -> int:
    with closing(sqlite3.connect(draft)) as copy, copy:
        copy.execute("INSERT OR REPLACE INTO meta VALUES (?, ?)", (_MARK, clock.rfc3339(clock.now())))
        count: int = copy.execute("SELECT count(*) FROM messages").fetchone()[0]
    _sync(draft)
    target.touch(0o600, exist_ok=False)
    draft.replace(target)
    _sync(target.parent)
    return count


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def refuse_stale_wal(path: str) -> None:
    """Before the store opens. SQLite would replay the old store's WAL into the copy, and so corrupt it."""
    if not size_of(f"{path}-wal") or not size_of(path):
        return
    with open(path, "rb") as file:
        if file.read(100)[_WRITE_VERSION] == b"\x01":
            raise SignforError(
                "store_unavailable",
                f"{path} is a backup, but {path}-wal is left from the store that it replaced.",
                "The broker did not start, and changed nothing.",
                "Move signfor.db-wal and signfor.db-shm away, and start again.",
            )


async def take_up_backup(store: Store) -> None:
    """What had not left when the copy was taken may have left since."""
    if not (taken := store.meta(_MARK)):
        return
    unsent = await store.scan(
        f"SELECT id FROM messages {UNSETTLED} AND stage IN ({Stage.QUEUED:d}, {Stage.SENDING:d})"
    )

    def give_up(tx: Tx) -> None:
        for message in tx.get_many(step).values():
            tx.mark(message, Seen.UNCONFIRMED, f"the store was restored from a backup of {taken}")

    def finish(tx: Tx) -> None:
        # Likewise a reader may have seen any mail since, so none can be cancelled as unseen.
        tx.execute(
            "INSERT OR REPLACE INTO offered SELECT receiver, max(seq) FROM messages"
            " WHERE stage > 0 AND route = ? GROUP BY receiver",
            MAILBOX,
        )
        # It has forgotten the latest ids, so other hosts must take it for a new store and repeat no mail.
        tx.execute("DELETE FROM meta WHERE key IN (?, 'store_id')", _MARK)

    for start in range(0, len(unsent), _STEP):
        step = [message_id for (message_id,) in unsent[start : start + _STEP]]
        await store.write(give_up)
    await store.write(finish)
    log.warning("backup_restored", taken=taken, unconfirmed=len(unsent))
