"""A store that cannot be written, is locked, is damaged, or is not ours to open."""

import contextlib
import os
import re
import shutil
import sqlite3
import time

import psutil
import pytest

from tests.faults import invariants
from tests.faults.agents import Claude
from tests.faults.invariants import Truth, body_of
from tests.support import SIGNFOR, Rig, eventually, need
from tests.support.history import database, query, write_lock


def unhealthy(rig):
    return rig.get("/healthz").error(503)["code"] == "store_unavailable"


def try_to_send(rig, truth, to="qa"):
    """The id if it is refused, which must be as retryable."""
    message_id = truth.new_id()
    reply = rig.post("/v1/messages", {"to": to, "body": body_of(message_id), "message_id": message_id})
    if reply.status == 201:
        truth.stored.add(message_id)
        return None
    assert reply.error(503)["code"] == "store_unavailable" and reply.headers["Retry-After"]
    return message_id


@contextlib.contextmanager
def full_disk(rig):
    """No file of the broker can grow by more than 100 kB beyond the size of its log."""
    broker, most = psutil.Process(rig.broker.pid), database(rig).with_suffix(".db-wal").stat().st_size
    broker.rlimit(psutil.RLIMIT_FSIZE, (most + 100_000, psutil.RLIM_INFINITY))
    yield
    broker.rlimit(psutil.RLIMIT_FSIZE, (psutil.RLIM_INFINITY, psutil.RLIM_INFINITY))


@pytest.mark.parametrize("fault", [full_disk, write_lock])
def test_a_store_that_cannot_be_written_refuses_sends_fails_health_and_loses_no_evidence(team, fault):
    bob = Claude(team, "bob")
    bob.fake.mode, truth = "enqueue", Truth([bob])
    pushed = truth.send(team, "bob")
    team.wait_for(pushed, delivery_status="verified_enqueued")
    with fault(team):
        refused = eventually(lambda: try_to_send(team, truth), interval=0)
        assert unhealthy(team)
        bob.fake.mode = "consume"
        bob.fake.finish_turn()
        never_left = try_to_send(team, truth, "bob")
        assert team.status(pushed)["verified"] and bob.arrived() == [pushed]
        team.get(f"/v1/messages/{refused}").error(404)
    team.get("/healthz").ok()
    team.wait_for(pushed, effect_status="consumed")
    truth.send(team, "qa", refused)
    team.wait_for(truth.send(team, "bob", never_left), effect_status="consumed")
    team.kill()
    team.restart()
    for message in team.inbox("qa"):
        truth.ack(team, "qa", message["message_id"])
    invariants.check(team, truth)


def test_a_broker_that_is_stopped_while_its_store_cannot_be_written_ends_and_misses_nothing(team):
    bob = Claude(team, "bob")
    bob.fake.mode, truth = "enqueue", Truth([bob])
    pushed = truth.send(team, "bob")
    team.wait_for(pushed, delivery_status="verified_enqueued")
    with write_lock(team):
        bob.fake.finish_turn()
        assert unhealthy(team)
        assert team.stop() == 0
        team.restart()
        assert team.status(pushed)["effect_status"] == "unchecked"
    team.wait_for(pushed, effect_status="consumed")


@pytest.mark.parametrize("room", [0, 20_000, 60_000])
def test_a_first_start_on_a_full_disk_says_so_and_the_next_one_works(room):
    with Rig() as rig:
        refusal = rig.run(need("prlimit"), f"--fsize={room}", SIGNFOR, "serve")
        assert refusal.code == 4 and "disk" in refusal.err and "Traceback" not in refusal.err, refusal
        rig.start().register("qa")


def overwrite(rig, table):
    """Spoil the first page of a table or index."""
    ((page, size),) = query(
        rig, "SELECT rootpage, page_size FROM sqlite_schema, pragma_page_size WHERE name = ?", table
    )
    with database(rig).open("r+b") as file:
        file.seek((page - 1) * size)
        file.write(b"\xff" * size)


@pytest.mark.parametrize("table", ["messages", "peers", "unacked", "by_due", "events", "meta"])
def test_damage_that_a_start_meets_is_named_and_the_file_is_left_alone(team, table):
    team.send("qa", "run the suite")
    team.stop()
    overwrite(team, table)
    damaged = database(team).read_bytes()
    assert re.search("malformed.*backup", team.refusal(), re.DOTALL)
    assert database(team).read_bytes() == damaged


@pytest.mark.parametrize("table", ["bodies", "sqlite_autoindex_messages_1"])
def test_damage_that_is_met_later_refuses_sends_and_fails_health(team, table):
    team.send("qa", "run the suite")
    team.stop()
    overwrite(team, table)
    team.restart()
    assert try_to_send(team, Truth())
    assert unhealthy(team) and unhealthy(team)


@pytest.mark.parametrize("fate", ["deleted", "replaced"])
def test_a_store_whose_file_is_taken_away_acknowledges_nothing_more(team, fate):
    """SQLite goes on writing to a file that no longer has a name, and all that is lost at exit."""
    for path in team.signfor_home.glob("signfor.db*"):
        path.unlink()
    if fate == "replaced":
        database(team).touch()
    assert unhealthy(team)
    assert try_to_send(team, Truth())


def test_a_store_that_is_replaced_as_tar_does_it_acknowledges_nothing_more(team):
    """tar puts the folder's time back, so that time cannot say whether its files are the same."""
    home = team.signfor_home
    eventually(lambda: time.time() - home.stat().st_ctime > 1.2)
    team.send("qa", "while the folder is quiet")
    before = home.stat()
    for path in list(home.glob("signfor.db*")):
        shutil.copy(path, team.root / "copy")
        os.replace(team.root / "copy", path)
    os.utime(home, ns=(before.st_atime_ns, before.st_mtime_ns))
    team.post("/v1/messages", {"to": "qa", "body": "lost if it were taken"}).error(503)


def from_a_newer_version(rig):
    with contextlib.closing(sqlite3.connect(database(rig))) as db:
        db.execute("PRAGMA user_version = 999")


def from_a_newer_version_that_crashed(rig):
    rig.restart()
    from_a_newer_version(rig)
    rig.kill()


def another_programs(rig):
    database(rig).unlink()
    with contextlib.closing(sqlite3.connect(database(rig))) as db:
        db.execute("CREATE TABLE recipes (name)")


def emptied_beside_its_log(rig):
    rig.restart().send("qa", "only in the log")
    rig.kill()
    database(rig).write_bytes(b"")


@pytest.mark.parametrize(
    ("make", "named"),
    [
        (from_a_newer_version, "newer signfor"),
        (from_a_newer_version_that_crashed, "newer signfor"),
        (another_programs, "another program's"),
        (lambda rig: database(rig).write_text("a note to myself\n" * 100), "not a database"),
        (lambda rig: database(rig).write_bytes(database(rig).read_bytes()[:9000]), "malformed"),
        (emptied_beside_its_log, "signfor.db-wal"),
    ],
)
def test_a_file_that_is_not_ours_to_open_is_refused_untouched(team, make, named):
    def files():
        paths = database(team), database(team).with_suffix(".db-wal")
        return [path.read_bytes() if path.exists() else b"" for path in paths]

    team.stop()
    make(team)
    before = files()
    assert named in team.refusal()
    assert files() == before
