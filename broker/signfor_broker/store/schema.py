"""Open the database file and bring its schema up to date."""

import os
import sqlite3
from contextlib import closing
from importlib.resources import files
from pathlib import Path

from signfor.errors import SignforError
from signfor_broker.store.files import size_of

APPLICATION_ID = 0x5347_4E46


def migrations() -> list[str]:
    scripts = sorted(files("signfor_migrations").iterdir(), key=lambda script: script.name)
    return [script.read_text(encoding="utf-8") for script in scripts if script.name.endswith(".sql")]


def read_only_uri(path: str) -> str:
    return f"{Path(path).absolute().as_uri()}?mode=ro"


def open_writer(path: str) -> sqlite3.Connection:
    """The only connection that writes or checkpoints: SQLite before 3.51.3 can lose commits when two do."""
    if size_of(f"{path}-wal") and not size_of(path):
        # SQLite would delete the log, and start an empty store without a word.
        raise _unusable(
            f"{path} is missing or empty, but {path}-wal holds its latest changes.",
            "Put the file back. To start without it, move signfor.db-wal and signfor.db-shm away.",
        )
    os.close(os.open(path, os.O_CREAT | os.O_RDONLY, 0o600))
    scripts = migrations()
    try:
        version = _version(path, len(scripts))
        db = sqlite3.connect(path, isolation_level=None, check_same_thread=False, cached_statements=256)
        if not version:
            db.execute("PRAGMA auto_vacuum = INCREMENTAL")
        db.executescript("""
            PRAGMA journal_mode = WAL;
            PRAGMA synchronous = FULL;
            PRAGMA secure_delete = ON;
            PRAGMA temp_store = MEMORY;
            PRAGMA cache_size = -16000;
            PRAGMA wal_autocheckpoint = 4000;
            PRAGMA journal_size_limit = 33554432;
        """)
        for number, script in enumerate(scripts[version:], version + 1):
            db.executescript(
                f"BEGIN IMMEDIATE; {script}; PRAGMA application_id = {APPLICATION_ID};"
                f"PRAGMA user_version = {number}; COMMIT;"
            )
        # From here on the writer waits for a foreign lock without blocking the event loop.
        db.execute("PRAGMA busy_timeout = 0")
    except sqlite3.Error as error:
        raise cannot_open(path, error) from error
    return db


def cannot_open(path: str, error: sqlite3.Error) -> SignforError:
    return _unusable(f"{path} cannot be opened: {error}.", "Free the lock or the disk, or restore a backup.")


def _version(path: str, newest: int) -> int:
    """Look read-only first, so that a file that is not ours to change stays untouched."""
    # A start that died while it turned the WAL on leaves a journal, which only a writer can roll back.
    interrupted = os.path.exists(f"{path}-journal")
    with closing(sqlite3.connect(path if interrupted else read_only_uri(path), uri=not interrupted)) as db:
        version: int = db.execute("PRAGMA user_version").fetchone()[0]
        ours = db.execute("PRAGMA application_id").fetchone()[0] == APPLICATION_ID
        empty = not db.execute("SELECT 1 FROM sqlite_schema").fetchone()
    if version > newest:
        raise _unusable(
            f"{path} has format {version}, from a newer signfor; this one reads up to {newest}.",
            "Upgrade signfor.",
        )
    if not ours and not empty:
        raise _unusable(f"{path} is another program's database.", "Use another SIGNFOR_HOME.")
    return version


def _unusable(fact: str, action: str) -> SignforError:
    return SignforError("store_unavailable", fact, "The broker did not start, and changed nothing.", action)
