"""Episodes, their summary, and outcomes."""

import contextlib
import sqlite3

import pytest

from signfor_broker.learning.standing import standing
from signfor_broker.rules import Seen, bits
from tests.support import ids
from tests.support.fake_claude import FakeClaude
from tests.support.learning import acked, episodes, held

STATUSES = "transport_status", "delivery_status", "effect_status"


def stands(episode):
    return episode["health"], episode["layer"], episode["reason"], episode["basis"]


@pytest.mark.parametrize(
    ("seen", "expected"),
    [
        ("ACCEPTED ANSWERED", ("healthy", None, None, "receiver_record")),
        ("HELD ANSWERED", ("failed", "inbound_policy", "held", "receiver_record")),
        ("REPLIED", ("healthy", None, None, "reply")),
        ("ACCEPTED COMPLETED", ("healthy", None, None, "accepted_result")),
        ("HELD DISMISSED", ("failed", "inbound_policy", "held", "receiver_record")),
        ("HELD DROPPED", ("failed", "inbound_policy", "held", "receiver_record")),
        ("HELD ENQUEUED DROPPED", ("failed", "transport", "dropped", "receiver_record")),
        ("IN_HISTORY MODEL_FAILED", ("failed", "receiver_evidence", "not_consumed", "receiver_record")),
        ("REJECTED", ("failed", "transport", "not_sent", "sender_error")),
        ("IN_HISTORY LAPSED", ("unknown", "receiver_evidence", "not_consumed", None)),
        ("ACCEPTED WINDOW_CLOSED", ("unknown", "receiver_evidence", "accepted_unverified", None)),
        ("ACCEPTED UNREADABLE", ("unknown", "receiver_evidence", "evidence_unreadable", None)),
        ("BRAKED", ("unknown", "task_semantics", "loop_brake", None)),
        ("ACKED OVERDUE", ("unknown", "task_semantics", "reply_overdue", None)),
        ("CANCELLED", ("unknown", None, None, None)),
    ],
)
def test_only_evidence_makes_an_episode_failed_or_healthy(seen, expected):
    assert stands(standing(bits(*(Seen[name] for name in seen.split())), "")._asdict()) == expected


def test_an_episode_has_the_receipts_states_and_counts_resends_and_replies(team):
    FakeClaude(team, "bob", mode="hold")
    (first,) = held(team)
    second = team.post(f"/v1/messages/{first}/resend", {"to": "qa"}).ok()["message_id"]
    for sender in "qa", "docs":
        team.send(None, "done", sender=sender, in_reply_to=second)

    page = team.cli("episodes", "--json").json

    assert (page["total"], page["next_cursor"]) == (4, None)
    for episode in page["items"]:
        receipt = team.status(episode["message_id"])
        assert [episode[status] for status in STATUSES] == [receipt[status] for status in STATUSES]
    fields = "provider", "target", "resends", "resend_of", "replies", "layer"
    assert [[episode[field] for field in fields] for episode in page["items"][:2]] == [
        ["claude", "claude:bob", 1, None, 0, "inbound_policy"],
        ["mailbox", "qa", 0, first, 2, None],
    ]


def test_bodies_show_only_when_asked_for_and_stay_text(team):
    team.send("qa", "the secret\x1b[2J\nMESSAGE")

    assert "secret" not in team.cli("episodes").out + team.cli("episodes", "--json").out
    assert "  | the secret␛[2J\n  | MESSAGE\n" in team.cli("episodes", "--bodies").out


def test_filtered_pages_hold_every_match_once(team):
    FakeClaude(team, "bob", mode="hold")
    failed = [(held(team)[0], acked(team))[0] for _ in range(3)]

    first = team.get("/v1/episodes", health="failed", limit=2).ok()
    rest = team.get("/v1/episodes", health="failed", limit=2, cursor=first["next_cursor"]).ok()

    assert ids(first["items"] + rest["items"]) == failed
    assert (first["total"], rest["total"], rest["next_cursor"]) == (3, 3, None)
    assert list(episodes(team, target="qa", reason="held")) == []
    assert "'helt'" in team.get("/v1/episodes", reason="helt").error(400)["fact"]


def test_the_summary_groups_by_layer_reason_and_provider(team):
    bob = FakeClaude(team, "bob", mode="hold")
    expired = held(team)
    bob.expire()
    team.wait_for(expired[0], delivery_status="dropped")
    holds = expired + held(team, 2)
    silent = team.send("qa", "hello?", window=0.05)["message_id"]
    team.wait_for(silent, reason="accepted_unverified")
    acked(team)

    summary = team.cli("episodes", "--summary", "--json").json

    assert summary["by_health"] == {"healthy": 1, "failed": 3, "unknown": 1}
    assert [list(group.values())[:7] for group in summary["groups"]] == [
        ["inbound_policy", "held", "claude", 3, 3, holds[0], holds[2]],
        ["receiver_evidence", "accepted_unverified", "mailbox", 1, 0, silent, silent],
    ]


def test_only_the_addressees_report_of_a_false_premise_is_a_failure(team):
    wrong, right = (team.send("qa", "fix the bug", sender="lead")["message_id"] for _ in range(2))
    team.send(None, "no such bug", sender="qa", in_reply_to=wrong, report={"premise": "false"})
    team.send(None, "no such bug", sender="docs", in_reply_to=right, report={"premise": "false"})
    team.send(None, "fixed", sender="qa", in_reply_to=right, report={"result": '"premise":"false"'})

    assert stands(episodes(team)[wrong]) == ("failed", "task_semantics", "false_premise", "reply")
    assert episodes(team)[right]["health"] == "healthy"
    assert list(episodes(team, health="failed")) == [wrong]


def test_the_operators_correction_fails_an_episode_and_changes_no_status(team):
    message_id = acked(team)
    receipt = team.status(message_id)

    team.cli("outcome", message_id, "--correction", "Nobody allowed that push", "--layer", "authorization")
    episode = team.cli("outcome", message_id, "succeeded", "--json").json

    assert stands(episode) == ("failed", "authorization", "corrected", "user_correction")
    assert episode["outcome"]["result"] == "succeeded"
    assert episode["outcome"]["correction"] == "Nobody allowed that push"
    assert list(episodes(team, layer="authorization")) == [message_id]
    assert team.status(message_id) == receipt
    cleared = team.cli("outcome", message_id, "--clear", "--json").json
    assert (cleared["health"], cleared["outcome"]) == ("healthy", None)


def test_an_agents_word_is_a_belief_and_cannot_pass_for_the_operators(team):
    bob = FakeClaude(team, "bob")
    message_id = acked(team)

    believed = team.cli("outcome", message_id, "failed", "--as", "dana", "--json", env=bob.env).json
    assert (believed["health"], believed["outcome"]["by"]) == ("healthy", "claude:bob")
    assert "[forbidden]" in team.cli("outcome", message_id, "--correction", "no", env=bob.env).err
    team.cli("outcome", message_id, "succeeded")
    for change in "failed", "--clear":
        assert "[forbidden]" in team.cli("outcome", message_id, change, "--as", "lead").err
    assert episodes(team)[message_id]["outcome"]["result"] == "succeeded"


@pytest.mark.parametrize(
    "words", [(), ("fine",), ("succeeded", "--layer", "transport"), ("failed", "--layer", "x")]
)
def test_a_bad_outcome_records_nothing(team, words):
    message_id = acked(team)

    assert team.cli("outcome", message_id, *words).code == 2
    assert episodes(team)[message_id]["outcome"] is None


def test_a_new_message_does_not_inherit_a_deleted_ones_outcome(team):
    team.post(f"/v1/messages/{acked(team)}/outcome", {"result": "failed"}).ok()
    team.stop()
    with contextlib.closing(sqlite3.connect(team.signfor_home / "signfor.db")) as db:
        db.executescript("DELETE FROM bodies; DELETE FROM messages")
    team.restart()

    message_id = acked(team)

    assert episodes(team)[message_id]["outcome"] is None
