import contextlib
import shutil
import sqlite3
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import ids
from tests.support.fake_claude import FakeClaude
from tests.support.history import HOUR, History, database


def restore(rig, copy):
    rig.stop()
    for path in rig.signfor_home.glob("signfor.db*"):
        path.unlink()
    shutil.copy(copy, database(rig))
    return rig.restart()


def test_a_copy_taken_under_load_is_whole_private_and_has_all_that_was_acknowledged(bare_rig):
    with History(bare_rig) as past:
        past.add(30_000, age=HOUR)
    rig = bare_rig.start()
    rig.register("qa")
    sent = [rig.send("qa", "before")]
    with ThreadPoolExecutor(1) as pool:
        backup = pool.submit(rig.cli, "backup", "it's a copy.db", "--json")
        while not backup.done():
            sent.append(rig.send("qa", "during"))
    copy, count = rig.home / "it's a copy.db", backup.result().json["messages"]
    assert [path.name for path in rig.home.iterdir()] == [copy.name]
    assert copy.stat().st_mode & 0o777 == 0o600
    with contextlib.closing(sqlite3.connect(copy)) as db:
        assert db.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        assert db.execute("SELECT count(*) FROM messages JOIN bodies USING (seq)").fetchone() == (count,)
    assert count > 30_000
    assert ids(restore(rig, copy).inbox("qa", limit=1000)) == ids(sent[: count - 30_000])[:1000]


def test_what_had_not_left_is_unconfirmed_after_a_restore_and_does_not_go_again(team):
    bob = FakeClaude(team, "bob")
    bob.freeze()
    sending = team.send("claude:bob", "x" * 900_000, window=0.5)["message_id"]
    pending = team.send("claude:bob", "behind it", window=0.5)["message_id"]
    mail = team.send("qa", "mail")["message_id"]
    team.wait_for(sending, transport_status="sending")
    assert team.cli("backup", "copy.db").code == 0
    # The live store goes on as before.
    bob.mode = "ignore"
    bob.thaw()
    bob.wait_received(2)
    assert ids(team.inbox("qa")) == [mail]

    restore(team, team.home / "copy.db")
    for message_id in sending, pending:
        receipt = team.wait_for(message_id, transport_status="unconfirmed", reason="unconfirmed")
        assert any("restored from a backup" in item["observed"] for item in receipt["evidence"])
    assert team.post(f"/v1/messages/{mail}/cancel", {"reason": "it was read"}).error(409)
    later = team.send("claude:bob", "later")["message_id"]
    assert [frame.id for frame in bob.wait_received(3)] == [sending, pending, later]


def test_a_restored_store_finds_the_evidence_of_what_went_out_since_and_is_marked_only_once(team):
    bob = FakeClaude(team, "bob")
    team.register("builder", "claude:bob")
    bob.freeze()
    team.send("builder", "x" * 900_000)
    pending = team.send("builder", "behind it")["message_id"]
    assert team.cli("backup", "copy.db").code == 0
    bob.thaw()
    team.wait_for(pending, effect_status="consumed")

    restore(team, team.home / "copy.db").wait_for(pending, effect_status="consumed")
    assert len(bob.received) == 2
    bob.exit()
    waiting = team.send("builder", "for later")["message_id"]
    assert team.restart().status(waiting)["transport_status"] == "pending"


@pytest.mark.parametrize("name", ["taken.db", "dangling", ".", "../signfor/signfor.db", "missing/copy.db"])
def test_nothing_is_overwritten_or_left_behind(team, name):
    (team.home / "taken.db").write_text("mine")
    (team.home / "dangling").symlink_to("elsewhere")
    result = team.cli("backup", name)
    assert result.code == 2 and ("cannot be written" if "missing" in name else "already exists") in result.err
    assert sorted(path.name for path in team.home.iterdir()) == ["dangling", "taken.db"]
    assert (team.home / "taken.db").read_text() == "mine"
    assert team.send("qa", "still works")


def test_a_copy_beside_the_old_stores_wal_is_refused_untouched(team):
    assert team.cli("backup", "copy.db").code == 0
    team.send("qa", "only in the WAL")
    team.kill()
    shutil.copy(team.home / "copy.db", database(team))
    result = team.cli("serve")
    assert result.code == 4 and "signfor.db-wal" in result.err
    assert database(team).read_bytes() == (team.home / "copy.db").read_bytes()
