"""What kill -9 cannot show, from the system calls: the order of syncs, and a death inside SQLite."""

import itertools
import re
import shutil
import signal
import sys
from contextlib import closing

import psutil
import pytest

from signfor.ids import new_id
from signfor_broker.store import schema
from tests.support import SIGNFOR, Rig, ids, need
from tests.support.fake_claude import FakeClaude

CALL = re.compile(r"(\d+) +(?:<\.\.\. (\w+) resumed>|(\w+)\()(.*)")


def calls(trace):
    """A sync counts from when it returned, and any other call from when it began."""
    syncing = {}
    for thread, resumed, name, rest in CALL.findall(trace):
        if name.endswith("sync") and rest.endswith("<unfinished ...>"):
            syncing[thread] = rest
        elif resumed.endswith("sync"):
            yield resumed, syncing.pop(thread) + rest
        elif name:
            yield name, rest


def test_the_log_is_synced_before_the_acknowledgement_and_before_the_first_byte_to_an_agent():
    with Rig() as rig:
        trace = rig.root / "trace"
        traced = "trace=pwrite64,write,writev,sendto,sendmsg,fsync,fdatasync"
        rig.start(
            command=(
                need("strace"),
                "-f",
                "--seccomp-bpf",
                "-y",
                "-s",
                4200,
                "-e",
                traced,
                "-o",
                trace,
                SIGNFOR,
            )
        )
        FakeClaude(rig, "bob")
        rig.register("qa")
        mailed = [rig.send("qa", "run the suite")["message_id"] for _ in range(5)]
        pushed = rig.send("claude:bob", "run the suite")["message_id"]
        rig.wait_for(pushed, effect_status="consumed")
        psutil.Process(rig.broker_pid()).terminate()
        rig.broker.wait(30)
        made = list(calls(trace.read_text()))

    def first(*texts, names=("pwrite64",), after=0):
        found = (n for n, (name, rest) in enumerate(made) if name in names and all(t in rest for t in texts))
        return next(n for n in found if n >= after)

    def synced(*texts):
        return first(
            "signfor.db-wal>", "= 0", names=("fsync", "fdatasync"), after=first("signfor.db-wal>", *texts)
        )

    sends = "write", "writev", "sendto", "sendmsg"
    for message_id in (*mailed, pushed):
        assert synced(message_id) < first("socket:", message_id, names=sends)
    first_byte = first("socket:", r"\"type\":", "auth", names=sends)
    assert pushed in made[first_byte][1]
    assert synced(pushed, "allowance") < first_byte  # The intent's mark holds that word.


def contents(path):
    with closing(schema.open_writer(str(path))) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        settings = [database.execute(f"PRAGMA {name}").fetchone() for name in ("user_version", "auto_vacuum")]
        return settings, list(database.iterdump())


OPEN = """
import sys
from signfor.ids import new_id
from signfor_broker.store import schema
scripts = schema.migrations() + sys.argv[2:]
schema.migrations = lambda: scripts
schema.open_writer(sys.argv[1]).close()
"""
NEXT_VERSION = "CREATE TABLE later (a); INSERT INTO later VALUES (1); UPDATE meta SET value = value + 1;"


@pytest.mark.parametrize("start", ["nothing", "an older version", "a backup of an older version"])
def test_a_death_at_any_sync_of_a_migration_leaves_a_store_that_the_next_start_finishes(start, monkeypatch):
    with Rig() as rig:
        before = rig.folder("before")
        if start != "nothing":
            with closing(schema.open_writer(str(before / "signfor.db"))) as database:
                database.execute("INSERT INTO meta VALUES ('migrated', 0)")
                if "backup" in start:
                    database.execute("PRAGMA journal_mode = DELETE")
        scripts = [*schema.migrations(), NEXT_VERSION]
        monkeypatch.setattr(schema, "migrations", lambda: scripts)
        expected = contents(shutil.copytree(before, rig.root / "undisturbed") / "signfor.db")
        for sync in itertools.count(1):
            path = shutil.copytree(before, rig.root / str(sync)) / "signfor.db"
            kill = f"inject=fsync,fdatasync:signal=KILL:when={sync}"
            tracer = need("strace"), "-e", "trace=fsync,fdatasync", "-e", kill
            done = rig.run(*tracer, sys.executable, "-c", OPEN, path, NEXT_VERSION)
            assert contents(path) == expected
            if done.code != -signal.SIGKILL:
                break
        assert done.code == 0 and sync > 2, done.err


def test_a_sync_that_fails_is_an_unknown_outcome_and_a_retry_stores_one_copy():
    with Rig() as rig:
        rig.start().register("qa")
        rig.stop()
        fail = "-e", "trace=fsync,fdatasync", "-e", "inject=fsync,fdatasync:error=EIO:when=8"
        rig.start(command=(need("strace"), "-f", "--seccomp-bpf", "-o", "/dev/null", *fail, SIGNFOR))
        tried = [new_id() for _ in range(20)]
        codes = []
        for message_id in tried:
            request = {"to": "qa", "body": "run the suite", "message_id": message_id}
            while (reply := rig.post("/v1/messages", request)).status >= 400:
                codes.append(reply.json["error"]["code"])
        psutil.Process(rig.broker_pid()).kill()
        rig.broker.wait(30)
        rig.restart(command=(SIGNFOR,))
        assert set(codes) == {"outcome_unknown"}
        assert ids(rig.inbox("qa")) == tried
