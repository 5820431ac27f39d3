"""Sending again on purpose, and replacing a message that still waits."""

import pytest

from tests.support import ids
from tests.support.fake_claude import FakeClaude
from tests.support.interfaces import EVERY, OPERATORS, Http, code


@pytest.mark.broker(window=0.3)
@pytest.mark.parametrize("via", OPERATORS)
def test_a_resend_cites_the_first_and_warns_that_it_may_have_arrived(team, via):
    bob, lead = FakeClaude(team, "bob", mode="ignore"), via(team, "lead")
    first = lead.send("bob", "deploy")["message_id"]
    team.wait_for(first, reason="accepted_unverified")
    bob.mode = "consume"
    second = lead.resend(first)
    assert (second["resend_of"], second["sender"]) == (first, "lead")
    assert "may have arrived" in second["warning"]
    team.wait_for(second["message_id"], effect_status="consumed")
    assert f"resend_of: {first}" in bob.answered[0].body
    assert team.status(first)["delivery_status"] == "accepted_unverified"


@pytest.mark.parametrize("via", OPERATORS)
def test_a_refused_request_goes_to_another_worker_with_its_terms_and_no_warning(team, via):
    FakeClaude(team, "bob", mode="refuse")
    lead = via(team, "lead")
    first = lead.ask("bob", "deploy", boundary="staging only")["message_id"]
    team.wait_for(first, delivery_status="refused")
    assert code(lead.resend(first, to="aq")) == "unknown_address"
    assert "warning" not in lead.resend(first, to="qa")
    [second] = team.inbox("qa")
    assert (second["body"], second["delegation"]["boundary"]) == ("deploy", "staging only")
    assert (second["resend_of"], second["reply_to"]) == (first, "lead")
    assert second["reply_deadline"] > second["created_at"]


def test_a_first_copy_that_still_waits_is_withdrawn(team):
    lead = Http(team, "lead")
    first = lead.send("qa", "deploy")["message_id"]
    assert "warning" not in lead.resend(first, to="docs")
    assert (team.status(first)["transport_status"], team.inbox("qa")) == ("not_sent", [])


@pytest.mark.parametrize("via", EVERY)
def test_supersedes_withdraws_what_waits_and_warns_when_it_is_too_late(team, via):
    lead = via(team, "lead")
    first = lead.send("qa", "deploy v1")["message_id"]
    second = lead.send("qa", "deploy v2", supersedes=first)
    assert "warning" not in second
    assert ids(team.inbox("qa")) == [second["message_id"]]
    assert (team.status(first)["transport_status"], team.audit()["total"]) == ("not_sent", 0)

    third = lead.send("qa", "deploy v3", supersedes=second["message_id"])
    assert "too late" in third["warning"]
    assert ids(team.inbox("qa")) == ids([second, third])


def test_an_agent_that_comes_back_gets_only_the_newer_message(team):
    bob, lead = FakeClaude(team, "bob"), Http(team, "lead")
    team.register("builder", "claude:bob")
    bob.exit()
    second = lead.send("builder", "deploy v2", supersedes=lead.send("builder", "deploy v1")["message_id"])
    back = FakeClaude(team, "bob")
    team.register("builder", "claude:bob")
    team.wait_for(second["message_id"], effect_status="consumed")
    assert [message.id for message in back.received] == [second["message_id"]]


def test_a_send_that_fails_withdraws_nothing(team):
    lead = Http(team, "lead")
    first = lead.send("qa", "deploy v1")["message_id"]
    assert code(lead.send("aq", "deploy v2", supersedes=first)) == "unknown_address"
    assert code(lead.send("qa", "deploy v2", supersedes="ffffffff")) == "unknown_message"
    assert ids(team.inbox("qa")) == [first]
