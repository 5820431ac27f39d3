"""One text to many: the preview, the totals, and the scope of the answers."""

import pytest

from tests.support import ids
from tests.support.fake_claude import FakeClaude
from tests.support.interfaces import OPERATORS, Http, code
from tests.support.scripted_tui import ScriptedTui


@pytest.mark.parametrize("via", OPERATORS)
def test_nothing_is_stored_until_the_count_of_distinct_receivers_is_confirmed(team, via):
    bob, lead = FakeClaude(team, "bob"), via(team, "lead")
    team.register("qa", groups=["workers"])
    team.register("builder", "claude:bob", groups=["workers"])
    audience = {"to": ["qa", "qa", "claude:bob", f"claude:{bob.pid}"], "groups": ["workers"]}
    preview = lead.broadcast("freeze main", **audience)
    assert (preview["broadcast_id"], preview["recipients"]) == (None, ["qa", "claude:bob"])
    assert code(lead.broadcast("freeze main", confirm_count=6, **audience)) == "count_mismatch"
    assert code(lead.broadcast("freeze main", to=["qa", "dcos"], confirm_count=2)) == "unknown_address"
    assert code(lead.broadcast("freeze main", groups=["wrokers"], confirm_count=2)) == "unknown_address"
    assert team.messages() == []

    result = lead.broadcast("freeze main", confirm_count=2, wait=30, **audience)
    assert ids(result["items"]) == ids(team.messages())
    assert len(set(ids(result["items"]))) == 2
    assert (result["totals"]["met"], result["totals"]["verified"]) == (2, 1)  # Stored mail is not verified.
    assert (len(bob.received), len(team.inbox("qa"))) == (1, 1)


def test_a_preview_and_a_wrong_count_exit_2(team):
    words = "broadcast", "freeze main", "--to", "qa", "--to", "docs"
    preview = team.cli(*words)
    assert (preview.code, "--confirm-count 2" in preview.out) == (2, True)
    assert [team.cli(*words, "--confirm-count", count).code for count in (0, 3, 2)] == [2, 2, 0]
    assert len(team.messages()) == 2


def test_staged_and_unverified_never_count_as_delivered(team):
    for mode in "consume", "ignore", "hold", "refuse":
        FakeClaude(team, mode, mode)
    ScriptedTui(team, "stuck", swallow=99).register()
    audience = [f"--to={name}" for name in ("consume", "ignore", "hold", "refuse", "stuck")]
    result = team.cli("broadcast", "freeze main", *audience, "--confirm-count=5", "--wait=8", "--json")
    totals = {"recipients": 5, "met": 1, "verified": 1, "staged": 1, "failed": 1, "unknown": 2}
    assert (result.code, result.json["totals"]) == (5, totals)
    assert [item["verified"] for item in result.json["items"]] == [True, False, False, False, False]


@pytest.mark.broker(max_backlog=1)
def test_a_broadcast_is_stored_for_all_or_for_none(team):
    waiting = team.send("docs", "fills the mailbox")
    assert code(Http(team, "lead").broadcast("hi", to=["qa", "docs"], confirm_count=2)) == "backlog_full"
    assert ids(team.messages()) == [waiting["message_id"]]
    team.send("qa", "there is still room")


@pytest.mark.parametrize("via", OPERATORS)
def test_gather_reports_the_scope_of_a_broadcast(team, via):
    FakeClaude(team, "bob")
    FakeClaude(team, "bystander")
    away = FakeClaude(team, "away")
    team.register("ops", "claude:away")
    away.exit()
    lead = via(team, "lead")
    result = lead.broadcast("who owns port 80?", to=["qa", "bob", "ops"], confirm_count=3)
    Http(team, "qa").reply(result["items"][0]["message_id"], "not me")
    assert lead.gather(result["broadcast_id"], wait=0)["scope"] == {
        "asked": ["qa", "claude:bob", "ops"],
        "answered": ["qa"],
        "silent": ["claude:bob", "ops"],
        "not_asked": ["claude:bystander", "docs"],
        "not_known_alive": 2,
    }


@pytest.mark.parametrize(("second", "concludes"), [("false", True), ("unknown", False), ("true", False)])
def test_when_all_deny_a_premise_the_answer_is_still_unknown(team, second, concludes):
    result = Http(team, "lead").broadcast("you own port 80", to=["qa", "docs"], confirm_count=2)
    for item, premise in zip(result["items"], ("false", second), strict=True):
        Http(team, item["to"]).reply(item["message_id"], "I looked", premise=premise)
    shown = team.cli("gather", result["broadcast_id"]).out
    assert ("narrows the search, and the answer is still unknown" in shown) == concludes
    assert "Asked: qa, docs" in shown
