"""A Claude Code that has run for days: huge transcripts, many conversations, many senders."""

import json

import psutil
import pytest

from tests.support import eventually
from tests.support.fake_claude import FakeClaude

MEGABYTE = 1 << 20


def send(rig, body="run the suite", **fields):
    return rig.send("claude:bob", body, **fields)["message_id"]


def make_huge(transcript):
    """500 MB, of which all but the last two are a hole in the file."""
    transcript.typed("last week's work")
    with transcript.path.open("r+b") as file:
        file.truncate(500 * MEGABYTE)
    old = {"type": "system", "timestamp": "2020-01-01T00:00:00.000Z", "content": "x" * 1000}
    transcript.write(b"\n" + (json.dumps(old).encode() + b"\n") * 2000)


def bytes_read(rig):
    return psutil.Process(rig.broker.pid).io_counters().read_chars


def test_a_new_message_reads_only_the_end_of_a_huge_transcript(rig):
    bob = FakeClaude(rig, "bob")
    make_huge(bob.transcript)
    before = bytes_read(rig)
    rig.wait_for(send(rig), effect_status="consumed", attention=None)
    assert bytes_read(rig) - before < 2 * MEGABYTE


@pytest.mark.parametrize("update_registry", [True, False])
def test_resuming_a_huge_conversation_reads_only_its_end(rig, update_registry):
    bob = FakeClaude(rig, "bob", mode="enqueue")
    huge = bob.transcript
    make_huge(huge)
    bob.clear()
    sent = send(rig)
    rig.wait_for(sent, delivery_status="verified_enqueued")
    before = bytes_read(rig)
    bob.clear(resume=huge, update_registry=update_registry)
    bob.finish_turn()
    rig.wait_for(sent, effect_status="consumed", attention=None)
    assert bytes_read(rig) - before < 2 * MEGABYTE


def test_a_registry_that_lags_behind_clear_is_no_reset(team):
    bob = FakeClaude(team, "bob")
    bob.transcript.typed("before /clear")
    bob.clear(update_registry=False)
    asked = send(team, sender="lead", expects_reply=True)
    team.wait_for(asked, effect_status="consumed")
    team.wait_for(send(team), effect_status="consumed")
    assert team.status(asked)["attention"] is None
    bob.clear()
    team.wait_for(asked, effect_status="consumed", reason="receiver_reset")


def test_a_worker_that_exits_before_answering_is_gone(team):
    bob = FakeClaude(team, "bob")
    asked = send(team, sender="lead", expects_reply=True)
    team.wait_for(asked, effect_status="consumed")
    bob.exit()
    team.wait_for(asked, effect_status="consumed", reason="receiver_gone")


def test_a_conversation_that_came_and_went_unseen_is_searched_before_a_drop_is_claimed(rig):
    bob = FakeClaude(rig, "bob", mode="enqueue")
    sent = send(rig)
    rig.wait_for(sent, delivery_status="verified_enqueued")
    rig.stop()
    bob.clear()
    bob.finish_turn()
    bob.clear()
    bob.exit()
    rig.restart()
    receipt = rig.wait_for(sent, effect_status="consumed")
    assert "dropped" not in [item["kind"] for item in receipt["evidence"]]


@pytest.mark.parametrize(
    "spoil",
    [
        lambda transcript: transcript.write(b"\x00\x01 a new format\n"),
        lambda transcript: transcript.path.unlink(),
    ],
    ids=["unknown format", "deleted"],
)
def test_a_transcript_that_cannot_be_checked_proves_no_drop(rig, spoil):
    bob = FakeClaude(rig, "bob", mode="enqueue")
    bob.transcript.typed("an earlier prompt")
    sent = send(rig)
    rig.wait_for(sent, delivery_status="verified_enqueued")
    rig.stop()
    spoil(bob.transcript)
    bob.kill()
    rig.restart()
    rig.wait_for(sent, delivery_status="verified_enqueued", reason="evidence_unreadable")


def test_an_old_torn_line_does_not_spoil_later_messages(rig):
    bob = FakeClaude(rig, "bob", mode="ignore")
    bob.transcript.write(b'{"type": "assi\n')
    rig.wait_for(send(rig, window=0.3), reason="accepted_unverified")


def test_others_prompts_count_towards_the_queues_limit(rig):
    bob = FakeClaude(rig, "bob", mode="enqueue")
    for _ in range(50):
        bob.transcript.queue_operation("enqueue", content="from another session")
    sent = send(rig)
    rig.wait_for(sent, transport_status="pending", waiting_for="pacing")
    bob.transcript.queue_operation("dequeue")
    rig.wait_for(sent, delivery_status="verified_enqueued")


def test_holds_are_counted_across_a_restart(rig):
    bob = FakeClaude(rig, "bob", mode="hold")
    held = [send(rig, sender=f"sender-{number % 5}") for number in range(50)]
    for message_id in held:
        rig.wait_for(message_id, delivery_status="held")
    rig.restart()
    sent = send(rig)
    rig.wait_for(sent, transport_status="pending", waiting_for="pacing")
    bob.deny()
    rig.wait_for(sent, delivery_status="held")


def test_receipt_sockets_are_bounded_and_those_still_needed_are_kept(bare_rig):
    rig = bare_rig.start()
    psutil.Process(rig.broker.pid).rlimit(psutil.RLIMIT_NOFILE, (400, 400))
    bob = FakeClaude(rig, "bob", mode="hold")
    held = send(rig, sender="first")
    rig.wait_for(held, delivery_status="held")
    bob.mode = "consume"
    for number in range(420):
        send(rig, sender=f"sender-{number}")
    eventually(lambda: len(bob.answered) == 420, timeout=120)
    assert len({message.source for message in bob.received}) == 421
    assert len(list(bob.socket.parent.glob("sf-*.sock"))) <= 256
    bob.deny()
    rig.wait_for(held, delivery_status="refused")
    rig.stop()
    assert list(bob.socket.parent.iterdir()) == [bob.socket]


def test_only_the_receiver_can_say_what_became_of_a_message(rig):
    bob, other = FakeClaude(rig, "bob", mode="hold"), FakeClaude(rig, "other", mode="hold")
    ours, theirs = send(rig), rig.send("claude:other", "hi")["message_id"]
    other.wait_received()
    other.receipt(bob.wait_received()[0], "denied")
    other.deny()
    rig.wait_for(theirs, delivery_status="refused")
    rig.wait_for(ours, delivery_status="held")
