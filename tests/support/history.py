"""Give a rig a past, through the store's own code and a clock set back. Its broker must not be running.

with History(rig) as past:
    past.add(500_000, age=30 * DAY)
    past.add(age=DAY, to="docs", then=None)
"""

import contextlib
import sqlite3

from signfor.ids import new_ids
from signfor_broker import clock, lifecycle
from signfor_broker.config import Config
from signfor_broker.message import MAILBOX, Details, Message, encode_details
from signfor_broker.rules import Seen
from signfor_broker.store.schema import open_writer, read_only_uri
from signfor_broker.store.transaction import Tx

HOUR, DAY = 3600, 86400
_STEP = 5000


def database(rig):
    return rig.signfor_home / "signfor.db"


def query(rig, sql, *params):
    with contextlib.closing(sqlite3.connect(read_only_uri(database(rig)), uri=True)) as db:
        return db.execute(sql, params).fetchall()


def stored_bytes(rig):
    return b"".join(path.read_bytes() for path in rig.signfor_home.glob("signfor.db*"))


@contextlib.contextmanager
def write_lock(rig):
    """Hold the store's write lock, as another program might."""
    with contextlib.closing(sqlite3.connect(database(rig), isolation_level=None, timeout=30)) as db:
        db.execute("BEGIN IMMEDIATE")
        yield


class History:
    def __init__(self, rig):
        assert rig.broker is None, "stop the broker first"
        rig.signfor_home.mkdir(mode=0o700, exist_ok=True)
        self._config = Config(home=str(rig.signfor_home))
        self._db = open_writer(str(database(rig)))
        self._db.execute("PRAGMA synchronous = OFF")

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._db.close()

    def add(self, count=1, *, age, to="qa", body="old news", then=Seen.ACKED, after=1, thread="", **details):
        """Mail from `lead`, `age` seconds ago, and `then` its evidence `after` seconds. Returns the ids.

        With `then=None` its window has lapsed. `body` may be a function of the message's number.
        """
        ids = new_ids(count)
        created = clock.now() - clock.millis(age)
        options = encode_details(Details(**details))
        for start in range(0, count, _STEP):
            self._db.execute("BEGIN")
            (last,) = self._db.execute("SELECT coalesce(max(seq), 0) FROM messages").fetchone()
            tx = Tx(self._db, self._config, created + clock.millis(after), last)
            for number, message_id in enumerate(ids[start : start + _STEP], start):
                message = Message(
                    0, message_id, created, "lead", to, f"{MAILBOX}:{to}", MAILBOX, "lead", 1000
                )
                message.thread, message.in_reply_to, message.options = thread, thread, options
                lifecycle.begin(message, self._config)
                tx.add(message, body(number) if callable(body) else body)
                if then is None:
                    tx.edit(message)
                    lifecycle.close_window(message, tx.now, lapsed=True)
                else:
                    tx.mark(message, then)
            tx.flush(set())
            self._db.execute("COMMIT")
        return ids
