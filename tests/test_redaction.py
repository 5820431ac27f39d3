import contextlib
import random
import sqlite3

from tests.support import eventually, ids
from tests.support.fake_claude import FakeClaude
from tests.support.history import database, query, stored_bytes
from tests.support.scripted_tui import ScriptedTui

SECRET = "zq7hunter2xk"


def redact(rig, message_id):
    return rig.post(f"/v1/messages/{message_id}/redact", {"reason": "a leaked key"})


def test_the_text_leaves_every_file_and_the_receipt_stays(team):
    asked = team.send("qa", f"{SECRET} " * 9000, sender="lead", delegation={"boundary": f"use {SECRET}"})
    answer = team.send(None, SECRET, sender="qa", in_reply_to=asked["message_id"], report={"result": SECRET})
    team.ack("lead", answer["message_id"])
    other = team.send("qa", "an innocent neighbour")
    assert team.get("/v1/search", q=SECRET).ok()["total"] == 2
    before = team.status(asked["message_id"])
    assert SECRET.encode() in stored_bytes(team)

    for message_id in ids([asked, answer]):
        assert team.cli("redact", message_id, "--reason", "a leaked key", "--as", "lead").code == 0

    assert SECRET[2:].encode() not in stored_bytes(team)
    after = team.status(asked["message_id"])
    assert after["redacted"] and not after.keys() & {"body", "delegation"}
    assert (after["effect_status"], after["evidence"][:-1]) == ("replied", before["evidence"])
    assert "by lead: a leaked key" in after["evidence"][-1]["observed"]
    assert team.get("/v1/search", q=SECRET).ok()["total"] == 0
    assert ids(team.get("/v1/search", q="innocent").ok()["items"]) == ids([other])
    assert "(the body was erased)" in team.cli("thread", asked["message_id"]).out
    assert redact(team, asked["message_id"]).ok()["evidence"] == after["evidence"]
    assert team.post(f"/v1/messages/{asked['message_id']}/resend").error(409)
    assert query(team, "PRAGMA auto_vacuum") == [(2,)]


def test_a_copy_that_sqlite_left_in_a_pages_free_space_goes_too(team):
    """Rows that grow are moved between pages, and secure_delete does not reach what a move leaves behind."""
    chance, sent = random.Random(1), []
    for first in 0, 1000:
        messages = [
            {"to": "qa", "body": "x", "report": {"result": f"key{n:04}." + "y" * chance.randrange(300)}}
            for n in range(first, first + 1000)
        ]
        sent += ids(team.post("/v1/messages/batch", {"messages": messages}).ok()["items"])
    for message_id in chance.sample(sent, len(sent)):
        team.post(f"/v1/messages/{message_id}/cancel", {"reason": "z" * chance.randrange(1, 400)}).ok()
    team.restart()
    stored = stored_bytes(team)
    doubled = [n for n in range(len(sent)) if stored.count(b"key%04d." % n) > 1]
    assert doubled, "no stale copy came about, so this test shows nothing"
    redact(team, sent[doubled[0]]).ok()
    assert b"key%04d." % doubled[0] not in stored_bytes(team)


def test_a_message_that_has_not_left_is_withdrawn_and_never_goes_out_empty(team):
    away = FakeClaude(team, "bob")
    team.register("builder", "claude:bob")
    away.exit()
    for to in "builder", "qa":
        receipt = redact(team, team.send(to, SECRET)["message_id"]).ok()
        assert (receipt["transport_status"], receipt["attention"]) == ("not_sent", None)
    back = FakeClaude(team, "bob")
    team.register("builder", "claude:bob")
    later = team.send("builder", "later")["message_id"]
    assert [frame.id for frame in back.wait_received()] == [later]
    assert team.inbox("qa") == []


def test_a_message_in_mid_hand_over_is_refused_whole(rig):
    bob = FakeClaude(rig, "bob")
    bob.freeze()
    message_id = rig.send("claude:bob", "x" * 900_000)["message_id"]
    rig.wait_for(message_id, transport_status="sending")
    assert redact(rig, message_id).error(409)["code"] == "conflict"
    bob.thaw()
    assert "x" * 900_000 in bob.wait_received()[0].body


def test_it_names_the_other_copies_of_the_text(team):
    first = team.send("qa", SECRET)["message_id"]
    second = team.post(f"/v1/messages/{first}/resend", {"to": "docs"}).ok()["message_id"]
    assert second in redact(team, first).ok()["warning"]
    assert "warning" not in redact(team, second).ok()


def test_it_does_not_claim_success_while_a_reader_pins_the_old_bytes(team):
    message_id = team.send("qa", SECRET)["message_id"]
    with contextlib.closing(sqlite3.connect(database(team), isolation_level=None)) as reader:
        reader.executescript("BEGIN; SELECT * FROM bodies")
        assert "may still be on disk" in redact(team, message_id).error(503)["consequence"]
    eventually(lambda: redact(team, message_id).ok())
    assert SECRET.encode() not in stored_bytes(team)


def test_a_message_that_is_staged_in_a_pane_is_not_typed_again_or_called_verified(rig):
    tui = ScriptedTui(rig, "qa", swallow=2)
    tui.register()
    message_id = rig.send("qa", SECRET)["message_id"]
    rig.wait_for(message_id, remedy="submitted_still_staged")
    redact(rig, message_id).ok()
    later = rig.send("qa", "later")["message_id"]
    eventually(lambda: rig.status(later)["waiting_for"] not in (None, "turn"))
    assert (len(tui.pastes), tui.submitted) == (1, [])
    assert rig.status(message_id)["effect_status"] == "staged"
