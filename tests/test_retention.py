import contextlib
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import pytest

from signfor_broker.rules import Seen
from tests.support import eventually, ids
from tests.support.fake_claude import FakeClaude
from tests.support.history import DAY, HOUR, History, database, query, write_lock

OLD = 30 * DAY


def stored(rig):
    return {message_id for (message_id,) in query(rig, "SELECT id FROM messages")}


def count(rig, table):
    return query(rig, f"SELECT count(*) FROM {table}")[0][0]


def test_by_default_nothing_is_deleted(bare_rig):
    with History(bare_rig) as past:
        old = past.add(50, age=900 * DAY)
    rig = bare_rig.start()
    rig.register("qa")
    new = rig.send("qa", "hello")
    assert stored(rig.restart()) == {*old, new["message_id"]}


def test_only_whole_threads_that_are_settled_and_long_quiet_go(bare_rig):
    def thread(**reply):
        (first,) = past.add(age=OLD)
        return [first, *past.add(**{"age": OLD, "thread": first} | reply)]

    with History(bare_rig) as past:
        kept = [
            *past.add(age=OLD, then=None),
            *thread(then=None),
            *past.add(age=OLD, after=OLD - HOUR),
            *past.add(age=OLD, reply_by=1),
            *past.add(age=OLD, reply_by=1 << 50),
            *(untold := past.add(age=OLD)),
            *past.add(age=6 * DAY, origin="laptop"),
            *thread(age=HOUR),
        ]
        thread()
        past.add(age=OLD, then=Seen.CANCELLED)
        past.add(age=OLD, origin="laptop")
        past.add(age=OLD, thread=str(uuid4()))
        kept += past.add(age=OLD)  # The newest.
    with contextlib.closing(sqlite3.connect(database(bare_rig))) as db, db:
        db.execute("INSERT INTO link_outbox (host, task, message_id) VALUES ('laptop', 'look', ?)", untold)
    rig = bare_rig.start(retention="1d")
    eventually(lambda: '"pruned"' in rig.log)
    assert stored(rig) == set(kept)
    assert count(rig, "bodies") == len(kept)
    assert rig.audit()["total"] == 3


@pytest.mark.broker(retention="1s")
def test_a_pruned_message_leaves_the_search_index_and_no_number_is_used_twice(team):
    gone, open_one = ids([team.send("qa", "a needle"), team.send("qa", "another needle")])
    assert team.get("/v1/search", q="needle").ok()["total"] == 2
    team.ack("qa", gone)
    eventually(lambda: stored(team) == {open_one})
    assert ids(team.get("/v1/search", q="needle").ok()["items"]) == [open_one]
    eventually(lambda: count(team, "events") == 1)
    team.restart().send("qa", "hello")
    assert query(team, "SELECT max(seq) FROM messages") == [(3,)]
    assert query(team, "SELECT max(id) FROM events") == [(4,)]


@pytest.mark.broker(retention="1s")
def test_a_broadcast_goes_whole_or_not_at_all(team):
    request = {"message": {"body": "hello"}, "to": ["qa", "docs"], "confirm_count": 2}
    to_qa, to_docs = ids(team.post("/v1/broadcasts", request).ok()["items"])
    team.ack("qa", to_qa)
    team.ack("qa", later := team.send("qa", "settled later")["message_id"])
    newest = team.send("qa", "the newest")["message_id"]
    eventually(lambda: later not in stored(team))
    assert stored(team) == {to_qa, to_docs, newest}
    team.ack("docs", to_docs)
    eventually(lambda: stored(team) == {newest})
    assert count(team, "broadcasts") == 0


@pytest.mark.broker(retention="1s")
def test_a_binding_goes_only_when_no_peer_or_message_needs_it(team):
    agents = {name: FakeClaude(team, name) for name in ("done", "peer", "asker")}
    FakeClaude(team, "silent", mode="ignore")
    team.register("builder", "claude:peer")
    asked = team.cli("send", "qa", "a question", "--json", env=agents["asker"].env).json["message_id"]
    team.send("claude:silent", "hello", window=0.1)
    team.send("claude:done", "hello")
    assert count(team, "bindings") == 4
    team.send("qa", "the newest")
    eventually(lambda: count(team, "bindings") == 3)
    assert team.audit()["by_peer"] == {"claude:silent": 1}
    reply = team.send(None, "an answer", sender="qa", in_reply_to=asked)["message_id"]
    assert agents["asker"].wait_received()[0].id == reply


def test_sends_during_a_prune_and_a_foreign_lock_are_stored_or_refused_and_space_comes_back(bare_rig):
    """Field fault: with 500,000 old rows, 20 clients send during a prune and while the write lock is held."""
    with History(bare_rig) as past:
        still_open = set()
        for _ in range(10):
            past.add(50_000, age=OLD)
            still_open.update(past.add(10, age=OLD, then=None))
    size = database(bare_rig).stat().st_size
    rig = bare_rig.start(retention="7d")
    rig.register("qa")
    accepted, refused, done = set(), set(), threading.Event()

    def client():
        while not done.wait(0.2):
            message_id = str(uuid4())
            reply = rig.post("/v1/messages", {"to": "qa", "body": "hello", "message_id": message_id})
            if reply.status != 201:
                assert reply.error(503)["code"] == "store_unavailable" and reply.headers["Retry-After"]
            (accepted if reply.status == 201 else refused).add(message_id)

    def old_rows_left():
        return query(rig, "SELECT 1 FROM messages WHERE seq = 500090")

    with ThreadPoolExecutor(20) as pool, contextlib.ExitStack() as stack:
        stack.callback(done.set)
        clients = [pool.submit(client) for _ in range(20)]
        eventually(lambda: len(accepted) >= 40)
        with write_lock(rig):
            assert old_rows_left(), "the prune was over too soon to show anything"
            eventually(lambda: len(refused) >= 20 and "prune_postponed" in rig.log)
        eventually(lambda: not old_rows_left(), timeout=600, interval=0.5)
    for finished in clients:
        finished.result()
    assert stored(rig) == still_open | accepted
    assert rig.audit()["total"] == len(still_open)
    eventually(lambda: database(rig).stat().st_size < size / 10, timeout=300)
    assert query(rig, "PRAGMA integrity_check") == [("ok",)]
