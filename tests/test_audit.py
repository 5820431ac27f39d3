"""The audit, and triage singly and in bulk."""

import csv
import io
import json

import pytest

from tests.support import ids
from tests.support.fake_claude import FakeClaude
from tests.support.history import DAY, HOUR, History


def unverified(rig, to, body="hello", **fields):
    message_id = rig.send(to, body, window=0.2, **fields)["message_id"]
    rig.wait_for(message_id, reason="accepted_unverified")
    return message_id


def said(rig, message_id, kind):
    (evidence,) = [item for item in rig.status(message_id)["evidence"] if item["kind"] == kind]
    return evidence["observed"]


@pytest.fixture
def backlog(bare_rig):
    """In the audit: 3 old for qa, 2 old and overdue for docs, then 4 recent for docs."""
    with History(bare_rig) as past:
        past.add(2, age=3 * DAY)
        stuck = [
            *past.add(3, age=2 * DAY, then=None),
            *past.add(2, age=2 * DAY, to="docs", then=None, reply_by=1),
            *past.add(4, age=HOUR, to="docs", then=None),
        ]
    rig = bare_rig.start()
    for name in "lead", "qa", "docs":
        rig.register(name)
    rig.wait_for(stuck[4], reason="reply_overdue")
    return rig, stuck


def test_it_exits_0_when_empty_and_10_when_not_in_every_form(team):
    forms = [], ["--json"], ["--jsonl"], ["--csv"]
    assert [team.cli("audit", *form).code for form in forms] == [0] * 4
    unverified(team, "qa")
    assert [team.cli("audit", *form).code for form in forms] == [10] * 4
    assert team.cli("audit", "--peer", "docs").code == 0


def test_it_groups_by_peer_and_reason_with_age_layer_and_next_action(backlog):
    rig, _ = backlog
    page = rig.audit(limit=1)
    assert (page["total"], page["by_peer"]) == (9, {"qa": 3, "docs": 6})
    assert page["by_reason"] == {"accepted_unverified": 7, "reply_overdue": 2}
    assert [(g["peer"], g["reason"], g["count"], g["layer"]) for g in page["groups"]] == [
        ("docs", "accepted_unverified", 4, "receiver_evidence"),
        ("docs", "reply_overdue", 2, "task_semantics"),
        ("qa", "accepted_unverified", 3, "receiver_evidence"),
    ]
    text = rig.cli("audit").out
    assert "Oldest: 60m. Last verified: never." in text and "Oldest: 2d. Last verified: 2d ago" in text
    assert text.count("Next: ") == 3


@pytest.mark.parametrize(
    ("options", "wanted"),
    [
        ("--peer qa", slice(0, 3)),
        ("--reason reply_overdue", slice(3, 5)),
        ("--older-than 1d", slice(0, 5)),
        ("--older-than 1d --peer docs", slice(3, 5)),
        ("--status accepted_unverified", slice(0, 9)),
        ("--status staged", slice(0, 0)),
    ],
)
def test_filters_narrow_the_items_and_every_total(backlog, options, wanted):
    rig, stuck = backlog
    page = rig.cli("audit", "--json", *options.split()).json
    assert ids(page["items"]) == stuck[wanted]
    totals = page["total"], sum(page["by_peer"].values()), sum(page["by_reason"].values())
    assert totals == (len(stuck[wanted]),) * 3


@pytest.mark.parametrize("option", ["--reason", "--status"])
def test_a_misspelt_filter_is_an_error_and_not_an_empty_audit(backlog, option):
    result = backlog[0].cli("audit", option, "accepted_unverifed")
    assert result.code == 2 and "accepted_unverifed" in result.err


def test_a_misspelt_peer_is_an_error_but_one_that_has_left_is_not(backlog):
    rig, stuck = backlog
    result = rig.cli("audit", "--peer", "dosc")
    assert result.code == 3 and "docs" in result.err
    rig.ack("qa", *stuck[:3])
    rig.http("DELETE", "/v1/peers/qa").ok()
    assert rig.cli("audit", "--peer", "qa").code == 0


def test_an_agents_bare_name_selects_its_messages(rig):
    FakeClaude(rig, "bob", mode="ignore")
    message_id = unverified(rig, "bob")
    assert ids(rig.audit(peer="bob")["items"]) == [message_id]


def test_a_cursor_stays_right_when_entries_leave(backlog):
    rig, stuck = backlog
    first = rig.audit(limit=4)
    rig.ack("qa", *stuck[:3])
    second = rig.audit(limit=5, cursor=first["next_cursor"])
    assert ids(first["items"] + second["items"]) == stuck
    assert (second["total"], second["next_cursor"]) == (6, None)
    assert "Shown: 2 of 6. Go on with --cursor" in rig.cli("audit", "--limit", "2").out


def test_a_page_of_large_bodies_ends_early_and_skips_none(bare_rig):
    with History(bare_rig) as past:
        stuck = past.add(10, age=HOUR, then=None, body="x" * (1 << 20))
    first = bare_rig.start().audit(bodies="true")
    second = bare_rig.audit(bodies="true", cursor=first["next_cursor"])
    assert len(first["items"]) == 8 and ids(first["items"] + second["items"]) == stuck


def test_exports_and_bulk_triage_take_every_page(bare_rig):
    with History(bare_rig) as past:
        stuck = past.add(2345, age=HOUR, then=None)
    rig = bare_rig.start()
    assert ids(map(json.loads, rig.cli("audit", "--jsonl").out.splitlines())) == stuck
    assert ids(csv.DictReader(io.StringIO(rig.cli("audit", "--csv").out))) == stuck
    assert ids(rig.cli("audit", "--dismiss", "stale", "--json").json["items"]) == stuck
    assert rig.audit()["total"] == 0


def test_csv_keeps_names_as_text_in_a_spreadsheet(team):
    senders = ['=HYPERLINK("x")', "+1+1", "-2+3", "@SUM(A1)", " =1", "a;=1", 'plain, "quoted" 名前']
    for sender in senders:
        unverified(team, "qa", sender=sender)
    rows = list(csv.DictReader(io.StringIO(team.cli("audit", "--csv").out)))
    assert [row["sender"] for row in rows] == [*(f"'{s}" for s in senders[:5]), "a;'=1", senders[-1]]


def test_a_running_agent_that_stopped_receiving_stands_out_and_a_dead_one_is_still_listed(team):
    unverified(team, "docs")
    zed = FakeClaude(team, "zed")
    last = team.wait_for(team.send("claude:zed", "one")["message_id"], effect_status="consumed")["message_id"]
    zed.mode = "ignore"
    unverified(team, "claude:zed")
    silent, other = team.audit()["groups"]
    assert (silent["stopped_receiving"], silent["last_verified_id"]) == (True, last)
    assert not other["stopped_receiving"]
    assert "STOPPED RECEIVING" in team.cli("audit").out
    zed.kill()
    (dead,) = team.audit(peer="claude:zed")["groups"]
    assert (dead["peer_state"], dead["stopped_receiving"], dead["count"]) == ("gone", False, 1)


def test_verify_finds_old_evidence_of_an_agent_that_has_exited_and_sends_nothing(rig):
    bob, other = FakeClaude(rig, "bob", mode="ignore"), FakeClaude(rig, "other", mode="ignore")
    late, lost, unselected = (unverified(rig, f"claude:{name}") for name in ("bob", "bob", "other"))
    for agent in bob, other:
        agent.transcript.peer_message(agent.received[0].content, agent.received[0].origin)
        agent.transcript.answer()
    for _ in range(300):
        bob.transcript.tool_result("later work " * 1000)
    bob.exit()
    assert rig.restart().audit()["total"] == 3

    result = rig.cli("audit", "--verify", "--peer", "claude:bob", "--window", "20", "--json")

    assert (result.code, ids(result.json["items"])) == (10, [lost])
    assert "Checked 2 of 2; 1 no longer need attention." in result.err
    assert rig.status(late)["delivery_status"] == "verified_in_thread_history"
    assert not rig.status(unselected)["verified"]
    assert (len(bob.received), len(other.received), len(rig.messages())) == (2, 1, 3)


def test_a_dismissal_keeps_who_why_and_the_statuses(backlog):
    rig, stuck = backlog
    assert rig.cli("dismiss", stuck[0], "--reason", "told in person", "--as", "lead").code == 0
    assert ids(rig.restart().audit()["items"]) == stuck[1:]
    assert rig.status(stuck[0])["delivery_status"] == "accepted_unverified"
    assert "by lead: told in person" in said(rig, stuck[0], "dismissed")


def test_a_dismissed_message_comes_back_for_a_new_reason(rig):
    bob = FakeClaude(rig, "bob", mode="hold")
    message_id = rig.wait_for(rig.send("claude:bob", "hello")["message_id"], reason="held")["message_id"]
    rig.post(f"/v1/messages/{message_id}/dismiss", {"reason": "its owner will approve"}).ok()
    assert rig.audit()["total"] == 0
    bob.deny()
    rig.wait_for(message_id, reason="refused")
    assert rig.audit()["by_reason"] == {"refused": 1}


def test_bulk_cancel_takes_back_what_it_can_and_names_the_rest(backlog):
    rig, stuck = backlog
    rig.inbox("qa", limit=1)
    result = rig.cli("audit", "--peer", "qa", "--cancel", "plan changed", "--as", "lead", "--json")
    assert (result.code, ids(result.json["items"])) == (10, stuck[1:3])
    assert [(s["message_id"], s["error"]["code"]) for s in result.json["skipped"]] == [(stuck[0], "too_late")]
    assert "by lead: plan changed" in said(rig, stuck[1], "cancelled")
    assert rig.audit()["by_peer"] == {"qa": 1, "docs": 6}


def test_bulk_resend_moves_the_selection_in_order(backlog):
    rig, stuck = backlog
    assert rig.cli("audit", "--peer", "qa", "--resend", "qa is away", "--resend-to", "lead").code == 0
    assert [item["resend_of"] for item in rig.inbox("lead")] == stuck[:3]
    assert rig.inbox("qa") == [] and rig.audit()["by_peer"] == {"docs": 6}
    assert "by the operator: qa is away" in said(rig, stuck[0], "resent")


def test_bulk_resend_never_resends_its_own_copies(bare_rig):
    with History(bare_rig) as past:
        past.add(1001, age=HOUR, then=None)
    rig = bare_rig.start(mailbox_window=0.001)
    rig.register("docs")
    assert rig.cli("audit", "--resend", "qa is away", "--resend-to", "docs").code == 0
    assert rig.get("/v1/messages").ok()["total"] == 2002


@pytest.mark.parametrize("options", [["--dismiss", ""], ["--resend", "why"], ["--cancel", "a", "--verify"]])
def test_bulk_triage_that_is_ill_formed_changes_nothing(backlog, options):
    rig, stuck = backlog
    assert rig.cli("audit", *options).code == 2
    assert ids(rig.audit()["items"]) == stuck


def test_status_is_a_timeline_and_thread_a_conversation(team):
    asked = unverified(team, "qa", "Which case fails?", sender="lead")
    answer = team.send(None, "Case 7.\n[forged] header", sender="qa", in_reply_to=asked)["message_id"]
    timeline = team.cli("status", asked).out.partition("Timeline:\n")[2].splitlines()
    steps = ["Stored", "window: opened", "no ack or reply", "replied"]
    assert all(step in line for step, line in zip(steps, timeline, strict=True))
    lines = team.cli("thread", answer).out.splitlines()
    assert [line for line in lines if line.startswith(("[", "  |"))] == [
        f"[{asked}] lead -> qa",
        "  | Which case fails?",
        f"[{answer}] qa -> lead",
        "  | Case 7.",
        "  | [forged] header",
    ]
