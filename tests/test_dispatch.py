"""Order, pacing, and mail for a peer that is away."""

import pytest

from tests.support import SIGNFOR, eventually, ids
from tests.support.fake_claude import BURST, MOST_QUEUED, FakeClaude


def send_batch(rig, count, sender="lead"):
    messages = [{"to": "claude:bob", "body": f"task {n}", "sender": sender} for n in range(count)]
    return ids(rig.post("/v1/messages/batch", {"messages": messages}).ok()["items"])


def away(rig):
    """Register `builder`, and end its agent."""
    bob = FakeClaude(rig, "bob")
    rig.register("builder", "claude:bob")
    bob.exit()


def come_back(rig):
    bob = FakeClaude(rig, "bob")
    rig.register("builder", "claude:bob")
    return bob


def test_a_burst_of_45_is_paced_so_that_each_arrives_once_and_in_order(team):
    bob = FakeClaude(team, "bob")
    sent = send_batch(team, 45)
    eventually(lambda: team.status(sent[-1])["waiting_for"] in ("pacing", "turn"))
    other = team.send("claude:bob", "another sender need not wait", sender="qa")["message_id"]
    team.wait_for(other, effect_status="consumed")
    assert team.status(sent[-1])["transport_status"] == "pending"

    team.wait_for(sent[-1], effect_status="consumed", timeout=120)
    from_lead = [message for message in bob.answered if message.id != other]
    assert [message.id for message in from_lead] == sent
    assert len({message.source for message in from_lead}) == 1
    assert len({message.source for message in bob.answered}) == 2
    assert bob.dropped == []


def test_a_restart_does_not_forget_the_pace(team):
    bob = FakeClaude(team, "bob")
    sent = send_batch(team, BURST + 3)
    eventually(lambda: team.status(sent[-1])["waiting_for"] == "pacing")
    team.restart()
    bob.wait_received(len(sent), timeout=60)
    assert (bob.dropped, [message.id for message in bob.answered]) == ([], sent)


def test_a_clean_stop_in_mid_burst_leaves_no_message_in_doubt(team):
    agents = [FakeClaude(team, f"agent-{n}") for n in range(10)]
    messages = [{"to": agent.name, "body": "hi", "sender": "lead"} for agent in agents] * 20
    team.post("/v1/messages/batch", {"messages": messages}).ok()
    agents[0].wait_received()
    team.restart()
    assert ids(team.messages(transport_status="unconfirmed")) == []
    eventually(lambda: len(team.messages(effect_status="consumed")) == len(messages))
    assert [len(agent.received) for agent in agents] == [20] * 10


def test_two_identical_bodies_in_a_row_both_arrive(team):
    bob = FakeClaude(team, "bob")
    sent = ids(team.send("claude:bob", "again", sender="lead") for _ in range(2))
    team.wait_for(sent[-1], effect_status="consumed")
    assert [message.id for message in bob.answered] == sent


def test_a_busy_agents_queue_is_never_overfilled(team):
    bob = FakeClaude(team, "bob", mode="enqueue")
    sent = [found for sender in ("lead", "qa", "docs") for found in send_batch(team, 20, sender)]
    assert len(sent) > MOST_QUEUED
    bob.wait_received(MOST_QUEUED - 15)
    team.status(sent[-1], wait=1, until="consumed")  # Time in which to overfill it.
    bob.mode = "consume"
    bob.finish_turn()
    bob.wait_received(len(sent))
    assert (bob.dropped, sorted(message.id for message in bob.answered)) == ([], sorted(sent))


def test_ten_processes_at_once_arrive_whole_and_in_the_order_stored(team):
    bob = FakeClaude(team, "bob")
    senders = [
        team.spawn(SIGNFOR, "send", "bob", f"task {n}", "--as", "lead", "--wait", "50") for n in range(10)
    ]
    assert [sender.wait(60) for sender in senders] == [0] * 10
    stored = team.messages(bodies="true")
    for message, arrived in zip(stored, bob.received, strict=True):
        assert (arrived.id, message["body"] in arrived.body) == (message["message_id"], True)
    assert len(stored) == 10


def test_a_hand_over_that_stalls_delays_nobody_else_and_is_never_repeated(team):
    frozen, _ = FakeClaude(team, "frozen"), FakeClaude(team, "bob")
    frozen.freeze()
    stalled = team.send("claude:frozen", "more than a socket holds " * 36_000, window=0.3)["message_id"]
    team.wait_for(stalled, transport_status="sending")
    team.wait_for(team.send("claude:bob", "hi")["message_id"], effect_status="consumed")
    frozen.kill()
    team.wait_for(stalled, transport_status="unconfirmed", verified=False)
    assert ids(team.audit()["items"]) == [stalled]


@pytest.mark.broker(stuck_after=0.3)
def test_mail_for_a_peer_that_is_away_waits_says_why_and_goes_when_it_is_bound_again(rig):
    away(rig)
    sent = ids(rig.send("builder", f"task {n}") for n in range(3))
    receipt = rig.wait_for(sent[0], transport_status="pending", waiting_for="offline", reason="stuck_pending")
    assert receipt["delivery_status"] == "not_checked"
    assert "offline" in receipt["attention"]["next_action"]
    bob = come_back(rig)
    rig.wait_for(sent[-1], effect_status="consumed", waiting_for=None)
    assert [message.id for message in bob.received] == sent
    assert rig.audit()["total"] == 0


def test_expired_mail_is_not_sent_and_is_audited(rig):
    away(rig)
    expired = rig.send("builder", "soon stale", expires_in=0.3)["message_id"]
    rig.wait_for(expired, transport_status="not_sent", reason="not_sent")
    bob = come_back(rig)
    fresh = rig.send("builder", "fresh")["message_id"]
    assert [message.id for message in bob.wait_received()] == [fresh]


def test_cancelled_mail_is_never_delivered_and_its_history_says_who_and_why(team):
    """Field fault: queue for an offline agent, cancel with a reason, bring the agent back."""
    away(team)
    stale = team.send("builder", "deploy", sender="lead")["message_id"]
    assert team.cli("cancel", stale, "--reason", "wrong branch", "--as", "lead").code == 0
    bob = come_back(team)
    fresh = team.send("builder", "test", sender="lead")["message_id"]
    team.wait_for(fresh, effect_status="consumed")
    assert [message.id for message in bob.received] == [fresh]
    assert team.audit()["total"] == 0
    [why] = [str(item) for item in team.status(stale)["evidence"] if "wrong branch" in str(item)]
    assert "lead" in why

    late = team.cli("cancel", fresh, "--reason", "oops", "--as", "lead", "--json")
    assert (late.code, late.json["error"]["code"]) == (2, "too_late")
