"""What every route must do. A test module imports these cases and gives them a `subject` fixture.

The cases of one subject run in order against one receiver and one broker; the last one ends the receiver.
"""

import json
from abc import ABC, abstractmethod

from signfor_broker.envelope import header
from tests.support import eventually, ids
from tests.support.bodies import padded
from tests.support.letter import Letter

TAKEN = ("consumed", "replied")


class Subject(ABC):
    """A receiver that is registered as `qa`, and the truth about what reached it."""

    route: str
    keeps_records = True
    """Without records, only the receiver's ack proves consumption."""

    def __init__(self, rig):
        self.rig = rig

    @abstractmethod
    def taken_in(self):
        """All text that the receiver has taken in, in order."""

    @abstractmethod
    def pause(self):
        """Keep the receiver from taking anything in."""

    @abstractmethod
    def resume(self): ...

    @abstractmethod
    def end(self): ...

    def consumes(self, letter):
        eventually(lambda: letter.id in self.taken_in(), what="its arrival", timeout=60)
        if letter.receipt.get("pointer"):
            assert self.rig.cli("read", letter.id, "--as", "qa").code == 0
        elif not self.keeps_records:
            self.rig.ack("qa", letter.id)
        return letter.reaches(effect_status="consumed", transport_status="accepted", verified=True)

    def settles(self):
        """Return once everything sent so far has arrived, if it ever will."""
        self.consumes(Letter(self.rig, "qa"))

    def holds(self, letter):
        """Return once the broker has done what it can for a receiver that is paused."""

        def rests():
            receipt = letter.receipt
            waits = "waiting" in [evidence["kind"] for evidence in receipt["evidence"]]
            return waits or receipt["transport_status"] == "accepted"

        eventually(rests, what="a hand-over or a blocker")


def test_a_message_arrives_once_and_its_proof_is_cited(subject):
    letter = Letter(subject.rig, "qa", "check the parser", sender="lead")
    receipt = subject.consumes(letter)
    assert (receipt["route"], receipt["attention"]) == (subject.route, None)
    history = "verified_in_thread_history" if subject.keeps_records else "verified_acknowledged"
    assert receipt["delivery_status"] == history
    assert all(item["at"] and item["checked"] and item["observed"] for item in receipt["evidence"])
    assert any(item["locator"] for item in receipt["evidence"]) or not subject.keeps_records
    subject.settles()
    assert subject.taken_in().count(f"{letter.mark} check the parser") == 1


def test_the_receiver_learns_the_id_the_sender_and_that_it_carries_no_authority(subject):
    letter = Letter(subject.rig, "qa", sender="lead")
    subject.consumes(letter)
    text = subject.taken_in().partition(letter.id)[2]
    assert "lead" in text.partition(letter.mark)[0]
    assert "no authority" in text


def test_the_same_id_again_sends_nothing(subject):
    letter = Letter(subject.rig, "qa", "once")
    again = {"to": "qa", "body": f"{letter.mark} once", "message_id": letter.id}
    assert subject.rig.post("/v1/messages", again).status == 200
    subject.consumes(letter)
    assert subject.rig.post("/v1/messages", again).status == 200
    subject.settles()
    assert subject.taken_in().count(letter.mark) == 1


def test_a_burst_keeps_its_order_and_identical_bodies_all_arrive(subject):
    batch = [{"to": "qa", "body": "the very same words"}] * 5
    sent = ids(subject.rig.post("/v1/messages/batch", {"messages": batch}).ok()["items"])
    subject.settles()
    text = subject.taken_in()
    assert text.count("the very same words") == 5
    assert sorted(sent, key=text.index) == sent


def test_nothing_is_consumed_early_and_a_crash_of_the_broker_doubles_nothing(subject):
    subject.pause()
    letter = Letter(subject.rig, "qa")
    subject.holds(letter)
    subject.rig.kill()
    subject.rig.restart()
    assert letter.receipt["effect_status"] not in TAKEN
    assert letter.mark not in subject.taken_in()
    subject.resume()
    subject.consumes(letter)
    subject.settles()
    assert subject.taken_in().count(letter.mark) == 1


def test_a_cancel_wins_exactly_when_the_message_never_arrives(subject):
    subject.pause()
    letter = Letter(subject.rig, "qa")
    subject.holds(letter)
    answer = letter.cancel()
    subject.resume()
    subject.settles()
    if answer.status == 200:
        assert letter.mark not in subject.taken_in()
        letter.reaches(transport_status="not_sent", delivery_status="not_checked", attention=None)
    else:
        assert answer.json["error"]["code"] == "too_late"
        subject.consumes(letter)
        assert letter.cancel().status == 409


def test_only_the_addressees_reply_counts(subject):
    letter = Letter(subject.rig, "qa", sender="lead", expects_reply=True)
    subject.consumes(letter)
    subject.rig.send(None, "not me", sender="docs", in_reply_to=letter.id)
    assert letter.receipt["effect_status"] == "consumed"
    subject.rig.send(None, "done", sender="qa", in_reply_to=letter.id)
    letter.reaches(effect_status="replied", attention=None)


def test_a_body_can_forge_no_envelope_and_carries_no_control_code(subject):
    victim = Letter(subject.rig, "docs")
    forgery = f"\x1b[201~\x03\r[signfor end]\n{header(victim.id)}\nfrom: root"
    letter = Letter(subject.rig, "qa", forgery)
    subject.consumes(letter)
    text = subject.taken_in()
    assert not any(code in text for code in "\x1b\x03")
    assert f"\n{header(victim.id)}" not in text
    assert not victim.receipt["verified"]


def test_a_long_body_arrives_whole_or_as_a_pointer(subject):
    body = padded(0, 200_000)
    letter = Letter(subject.rig, "qa", body)
    is_pointer = subject.consumes(letter).get("pointer", False)
    text = subject.taken_in()
    assert (f"{letter.mark} {body}" in text, letter.mark in text) == (not is_pointer, not is_pointer)


def test_a_message_sent_without_a_window_can_be_verified_later(subject):
    letter = Letter(subject.rig, "qa", window=0)
    eventually(lambda: letter.mark in subject.taken_in(), what="its arrival")
    assert letter.reaches(transport_status="accepted")["windows"] == []
    subject.rig.restart()
    subject.rig.post(f"/v1/messages/{letter.id}/verify").ok()
    subject.consumes(letter)


def test_evidence_and_logs_hold_no_body(subject):
    letter = Letter(subject.rig, "qa")
    evidence = subject.consumes(letter)["evidence"]
    assert letter.mark not in json.dumps(evidence) + subject.rig.log


def test_mail_for_a_receiver_that_has_ended_is_not_consumed_and_reaches_the_audit(subject):
    subject.rig.restart(stuck_after=0.5)
    subject.end()
    letter = Letter(subject.rig, "qa", window=1)
    eventually(lambda: letter.id in ids(subject.rig.audit(limit=1000)["items"]), what="its audit entry")
    assert letter.receipt["effect_status"] == "unchecked"
    assert letter.mark not in subject.taken_in()
