"""A wall clock that is set, and a machine that sleeps. A jump ends at the true time, which agents keep."""

import pytest

from tests.support import ids
from tests.support.fake_claude import FakeClaude
from tests.support.fake_opencode import FakeOpenCode

HOUR, DAY = 3600, 86400


def start(rig, *, wrong_by, **settings):
    rig.clock.set_by(wrong_by)
    rig.start(**settings)
    for name in "lead", "qa":
        rig.register(name)


def send(rig, to, **fields):
    return rig.send(to, "run the suite", sender="lead", **fields)["message_id"]


def away(rig):
    agent = FakeClaude(rig, "gone")
    rig.register("away", "claude:gone")
    agent.kill()
    return "away"


def let_the_broker_notice(rig):
    """A deadline set after a jump falls due only once those before it have been dealt with."""
    rig.wait_for(send(rig, "qa", window=0.05), delivery_status="accepted_unverified")


@pytest.mark.parametrize("broker", ["running", "down"])
def test_a_clock_that_is_set_back_keeps_no_window_or_deadline_open(bare_rig, broker):
    rig = bare_rig
    start(rig, wrong_by=DAY, stuck_after=2)
    FakeClaude(rig, "bob", mode="ignore")
    absent, pushed = away(rig), send(rig, "claude:bob", window=2)
    rig.wait_for(pushed, transport_status="accepted")
    expected = {
        pushed: "accepted_unverified",
        send(rig, "qa", window=2): "accepted_unverified",
        send(rig, "qa", reply_within=2): "reply_overdue",
        send(rig, "qa", expires_in=2): "not_sent",
        send(rig, absent): "stuck_pending",
        send(rig, absent, expires_in=3): "not_sent",
    }
    patient = send(rig, "qa", window=HOUR, reply_within=HOUR, expires_in=HOUR)
    if broker == "down":
        rig.kill()
    rig.clock.set_by(-DAY)
    if broker == "down":
        rig.restart()
    for message_id, reason in expected.items():
        rig.wait_for(message_id, reason=reason)

    # The others keep the time that they had left, and no restart takes the jump off again.
    for _ in range(2):
        rig.restart()
    rig.clock.sleep(HOUR - 600)
    let_the_broker_notice(rig)
    assert rig.status(patient)["attention"] is None
    rig.clock.sleep(600)
    rig.wait_for(patient, transport_status="not_sent")


def test_a_clock_that_is_set_back_and_then_right_again_expires_nothing(bare_rig):
    rig = bare_rig
    start(rig, wrong_by=0)
    waiting = [send(rig, "qa", expires_in=HOUR)]
    rig.clock.set_by(-365 * DAY)
    waiting.append(send(rig, "qa", expires_in=HOUR))
    rig.clock.set_by(365 * DAY)
    let_the_broker_notice(rig)
    assert [rig.status(message_id)["attention"] for message_id in waiting] == [None, None]
    rig.clock.sleep(HOUR)
    for message_id in waiting:
        rig.wait_for(message_id, transport_status="not_sent")


def test_a_clock_that_is_set_back_does_not_stop_paced_mail(bare_rig):
    rig = bare_rig
    start(rig, wrong_by=DAY)
    bob = FakeClaude(rig, "bob")
    sent = [send(rig, "claude:bob") for _ in range(30)]
    bob.wait_received(28)
    rig.clock.set_by(-DAY)
    rig.wait_for(sent[-1], effect_status="consumed")
    assert [message.id for message in bob.answered] == sent


@pytest.mark.parametrize("jump", ["set_by", "sleep"])
def test_after_a_sleep_or_a_jump_forward_windows_take_a_last_look_and_stale_mail_stays_home(bare_rig, jump):
    rig = bare_rig
    start(rig, wrong_by=-2 * DAY, window=HOUR)
    bob, eve = FakeClaude(rig, "bob", mode="enqueue"), FakeClaude(rig, "eve", mode="ignore")
    answered, ignored, mailed = send(rig, "claude:bob"), send(rig, "claude:eve"), send(rig, "qa")
    stale = send(rig, away(rig))
    rig.wait_for(answered, delivery_status="verified_enqueued")
    eve.wait_received()
    with rig.frozen():
        bob.finish_turn()
        getattr(rig.clock, jump)(2 * DAY)
    rig.register("away", "claude:eve")
    rig.wait_for(answered, effect_status="consumed", attention=None)
    rig.wait_for(ignored, delivery_status="accepted_unverified")
    rig.wait_for(mailed, delivery_status="accepted_unverified")
    rig.wait_for(stale, transport_status="not_sent")
    assert [message.id for message in eve.received] == [ignored]
    assert ids(rig.inbox("qa")) == [mailed]


def test_a_clock_that_is_set_back_does_not_hide_the_answer_in_a_new_conversation(bare_rig):
    rig = bare_rig
    start(rig, wrong_by=DAY)
    bob = FakeClaude(rig, "bob", mode="enqueue")
    sent = send(rig, "claude:bob")
    rig.wait_for(sent, delivery_status="verified_enqueued")
    rig.stop()
    rig.clock.set_by(-DAY)
    bob.clear()
    bob.finish_turn()
    bob.exit()
    rig.restart()
    rig.wait_for(sent, effect_status="consumed", attention=None)


def test_an_answer_from_before_the_clock_was_set_back_neither_consumes_nor_hides_a_later_prompt(bare_rig):
    rig = bare_rig
    start(rig, wrong_by=0)
    otto = FakeOpenCode(rig, "queue")
    otto.prompt("earlier work")
    otto.answer()
    otto.execute("UPDATE message SET time_created = time_created + ?", DAY * 1000)
    sent = [send(rig, otto.address) for _ in range(2)]
    rig.wait_for(sent[1], verified=True)
    assert [rig.status(message_id)["effect_status"] for message_id in sent] == ["unchecked", "unchecked"]
    otto.answer()
    for message_id in sent:
        rig.wait_for(message_id, effect_status="consumed")
