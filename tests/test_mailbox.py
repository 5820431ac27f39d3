"""The mailbox route: a peer pulls its mail, and only an ack or a reply counts as having seen it."""

import os
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import SIGNFOR, eventually, ids


def send_many(rig, count, **fields):
    return ids(rig.send("qa", f"task {n}", sender="lead", **fields) for n in range(count))


def test_stored_mail_is_accepted_with_its_window_open_and_not_verified(team):
    receipt = team.send("qa", "run the suite", sender="lead")
    assert receipt["route"] == "mailbox"
    assert (receipt["transport_status"], receipt["delivery_status"]) == ("accepted", "verifying")
    assert (receipt["effect_status"], receipt["verified"], receipt["attention"]) == ("unchecked", False, None)
    assert [window["outcome"] for window in receipt["windows"]] == [None]


def test_fetching_is_not_consuming(team):
    sent = send_many(team, 3)
    assert ids(team.inbox("qa")) == sent
    assert [item["body"] for item in team.inbox("qa")] == ["task 0", "task 1", "task 2"]
    receipt = team.status(sent[0])
    assert (receipt["verified"], receipt["effect_status"]) == (False, "unchecked")
    assert team.inbox("docs") == []


def test_an_ack_verifies_consumes_and_ends_the_window(team):
    first, second = send_many(team, 2)
    team.ack("qa", first)
    receipt = team.status(first)
    assert (receipt["delivery_status"], receipt["effect_status"]) == ("verified_acknowledged", "consumed")
    assert receipt["verified"]
    assert [window["outcome"] for window in receipt["windows"]] == ["verified"]
    assert all(item["at"] and item["checked"] and item["observed"] for item in receipt["evidence"])
    assert ids(team.inbox("qa")) == [second]


def test_a_repeated_ack_is_harmless(team):
    [sent] = send_many(team, 1)
    team.ack("qa", sent)
    before = team.status(sent)
    assert team.ack("qa", sent, sent)["ignored"] == []
    assert team.status(sent) == before


def test_a_third_partys_ack_moves_nothing(team):
    [sent] = send_many(team, 1)
    assert team.ack("docs", sent) == {"acked": [], "ignored": [sent]}
    assert not team.status(sent)["verified"]
    assert ids(team.inbox("qa")) == [sent]


def test_a_waiting_reader_gets_mail_that_arrives_later(team):
    assert team.inbox("qa", wait=0.1) == []
    with ThreadPoolExecutor() as pool:
        reader = pool.submit(team.inbox, "qa", wait=50)
        team.inbox("docs", wait=0.2)
        assert not reader.done()
        sent = send_many(team, 1)
        assert ids(reader.result(30)) == sent


def test_silence_is_unverified_when_the_window_ends_and_a_late_ack_still_counts(team):
    [sent] = send_many(team, 1, window=0.2)
    receipt = team.wait_for(sent, delivery_status="accepted_unverified", reason="accepted_unverified")
    assert [window["outcome"] for window in receipt["windows"]] == ["unverified"]
    assert ids(team.audit()["items"]) == ids(team.inbox("qa")) == [sent]
    team.ack("qa", sent)
    team.wait_for(sent, delivery_status="verified_acknowledged", attention=None)
    assert team.audit()["total"] == 0


def test_window_zero_checks_nothing(team):
    receipt = team.send("qa", "for the record", window=0)
    assert (receipt["transport_status"], receipt["delivery_status"]) == ("accepted", "not_checked")
    assert receipt["windows"] == []


@pytest.mark.broker(mailbox_window=0.2)
def test_a_repeated_window_leaves_unverified_in_place_until_it_finds_something(team):
    [sent] = send_many(team, 1)
    team.wait_for(sent, delivery_status="accepted_unverified")
    receipt = team.post(f"/v1/messages/{sent}/verify", {"window": 600}).ok()
    assert receipt["delivery_status"] == "accepted_unverified"
    assert [window["outcome"] for window in receipt["windows"]] == ["unverified", None]
    team.ack("qa", sent)
    assert [window["outcome"] for window in team.status(sent)["windows"]] == ["unverified", "verified"]


def test_cancel_wins_on_mail_that_no_inbox_call_has_returned(team):
    [sent] = send_many(team, 1)
    receipt = team.post(f"/v1/messages/{sent}/cancel", {"reason": "wrong branch"}).ok()
    assert (receipt["transport_status"], receipt["delivery_status"]) == ("not_sent", "not_checked")
    assert receipt["attention"] is None
    assert team.inbox("qa") == []


@pytest.mark.parametrize("crash", [False, True])
def test_cancel_is_too_late_once_an_inbox_call_has_returned_the_mail(team, crash):
    fetched, unfetched = send_many(team, 2)
    assert ids(team.inbox("qa", limit=1)) == [fetched]
    if crash:
        team.kill()
        team.restart()
    assert team.post(f"/v1/messages/{fetched}/cancel", {"reason": "oops"}).error(409)["code"] == "too_late"
    team.post(f"/v1/messages/{unfetched}/cancel", {"reason": "oops"}).ok()
    assert ids(team.inbox("qa")) == [fetched]


def test_an_inbox_cursor_stays_right_when_mail_is_acked(team):
    sent = send_many(team, 5)
    page = team.get("/v1/inbox/qa", limit=2).ok()
    assert (ids(page["items"]), page["total"]) == (sent[:2], 5)
    team.ack("qa", *sent[:2])
    rest = team.get("/v1/inbox/qa", cursor=page["next_cursor"]).ok()
    assert (ids(rest["items"]), rest["total"], rest["next_cursor"]) == (sent[2:], 3, None)


def test_registering_again_keeps_the_mail(team):
    sent = send_many(team, 2)
    team.register("qa", groups=["testers"])
    assert ids(team.inbox("qa")) == sent


def test_a_misspelt_name_is_refused_and_makes_no_mailbox(rig):
    """Field fault: register `builder`, send to `bulider`."""
    rig.register("builder")
    result = rig.cli("send", "bulider", "build it")
    assert result.code == 3
    assert "builder" in result.err
    assert rig.get("/v1/inbox/bulider").error(404)["code"] == "unknown_address"
    assert [peer["name"] for peer in rig.get("/v1/peers").ok()["items"]] == ["builder"]
    assert rig.messages() == []


def test_a_reader_whose_pipe_is_closed_loses_nothing(team):
    """Field fault: an inbox of ten is read into a closed pipe."""
    sent = send_many(team, 10)
    read_end, write_end = os.pipe()
    os.close(read_end)
    reader = team.spawn(SIGNFOR, "inbox", "--as", "qa", stdout=write_end, stderr=subprocess.PIPE)
    os.close(write_end)
    assert b"Traceback" not in reader.communicate(timeout=30)[1]
    assert ids(team.inbox("qa")) == sent
    assert {(item["verified"], item["effect_status"]) for item in team.messages()} == {(False, "unchecked")}


def test_a_reader_that_is_killed_loses_nothing(team):
    """Field fault: the reader of an inbox of ten is killed before it has printed them."""
    sent = ids(team.send("qa", "more than a pipe holds\n" * 2000) for _ in range(10))
    reader = team.spawn(SIGNFOR, "inbox", "--as", "qa", stdout=subprocess.PIPE)
    assert reader.stdout.read(1)
    assert reader.poll() is None
    reader.kill()
    assert ids(team.inbox("qa")) == sent
    assert not any(item["verified"] for item in team.messages())


@pytest.mark.broker(mailbox_window=0.2)
def test_the_audit_counts_by_reason_and_peer_and_pages_while_entries_leave(team):
    sent = [*send_many(team, 3), team.send("docs", "write it up")["message_id"]]
    eventually(lambda: team.audit()["total"] == 4)
    page = team.audit(limit=2)
    assert (page["by_reason"], page["by_peer"]) == ({"accepted_unverified": 4}, {"qa": 3, "docs": 1})
    assert ids(page["items"]) == sent[:2]
    team.ack("qa", *sent[:2])
    assert ids(team.audit(cursor=page["next_cursor"])["items"]) == sent[2:]


def test_mail_that_a_reader_has_fetched_never_expires_into_not_sent(team):
    [fetched] = send_many(team, 1, expires_in=3)
    assert ids(team.inbox("qa")) == [fetched]
    [unfetched] = send_many(team, 1, expires_in=3)
    team.wait_for(unfetched, transport_status="not_sent")
    assert team.status(fetched)["transport_status"] == "accepted"
    assert ids(team.inbox("qa")) == [fetched]
