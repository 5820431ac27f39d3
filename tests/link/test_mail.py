"""Mail, replies and triage between brokers, through a real nats-server."""

import hashlib
import json
from uuid import uuid4

import pytest

from tests.link.receipts import arrived, cited, said
from tests.support import eventually, ids
from tests.support.fake_claude import FakeClaude
from tests.support.nats import HOSTS


def test_the_remote_commit_is_accepted_and_only_the_ack_verifies(laptop, build):
    sent = laptop.send("qa@build-1", "run the suite", sender="lead")
    message_id = sent["message_id"]
    assert (sent["to"], sent["route"], sent["waiting_for"]) == ("qa@build-1", "link", "link")

    receipt = laptop.wait_for(message_id, transport_status="accepted")
    assert (receipt["verified"], receipt["effect_status"]) == (False, "unchecked")
    assert "unchecked until its evidence comes back" in said(receipt)
    (mail,) = build.inbox("qa")
    assert (mail["message_id"], mail["body"]) == (message_id, "run the suite")
    assert (mail["sender"], mail["reply_to"]) == ("lead@laptop", "lead@laptop")

    build.ack("qa", message_id)
    receipt = laptop.wait_for(message_id, delivery_status="verified_acknowledged", effect_status="consumed")
    assert cited(receipt, "build-1").count("acked") == 1
    assert [window["outcome"] for window in receipt["windows"]] == ["verified"]


@pytest.mark.parametrize(
    ("mode", "expected"),
    [
        ("consume", {"delivery_status": "verified_in_thread_history", "effect_status": "consumed"}),
        ("enqueue", {"delivery_status": "verified_enqueued", "effect_status": "unchecked"}),
        ("hold", {"delivery_status": "held", "reason": "held"}),
        ("refuse", {"delivery_status": "refused", "reason": "refused"}),
        ("api_error", {"delivery_status": "verified_in_thread_history", "reason": "not_consumed"}),
        ("ignore", {"delivery_status": "accepted_unverified", "reason": "accepted_unverified"}),
    ],
)
def test_both_hosts_reach_the_same_verdict(laptop, build, mode, expected):
    bob = FakeClaude(build, "bob", mode=mode)
    message_id = laptop.send("claude:bob@build-1", "hello", sender="lead", window=1)["message_id"]
    laptop.wait_for(message_id, transport_status="accepted", **expected)
    build.wait_for(message_id, **expected)
    assert len(bob.received) == 1
    assert ids(laptop.audit()["items"]) == ([message_id] if "reason" in expected else [])


def test_ask_prints_the_answer_from_the_other_host(laptop, build):
    asking = laptop.spawn("signfor", "ask", "qa@build-1", "is it green?", "--as", "lead", "--json", stdout=-1)
    (request,) = arrived(build, "qa")
    assert request["reply_deadline"] and request["delegation"]
    replied = build.cli("reply", request["message_id"], "all green", "--as", "qa", "--json")

    receipt = json.loads(asking.communicate()[0])
    assert (asking.returncode, receipt["effect_status"]) == (0, "replied")
    reply = receipt["reply"]
    assert (reply["body"], reply["sender"], reply["to"]) == ("all green", "qa@build-1", "lead")
    assert (reply["message_id"], reply["thread_id"]) == (replied.json["message_id"], request["message_id"])
    assert "replied" in cited(receipt, "build-1")
    build.wait_for(reply["message_id"], effect_status="consumed")


def test_only_the_addressee_marks_a_request_replied(laptop, build):
    build.register("docs")
    message_id = laptop.send("qa@build-1", "is it green?", sender="lead")["message_id"]
    arrived(build, "qa")
    build.send(None, "I think so", sender="docs", in_reply_to=message_id)
    (aside,) = arrived(laptop, "lead")
    assert (aside["sender"], aside["thread_id"]) == ("docs@build-1", message_id)

    laptop.register("qa")
    laptop.send(None, "a namesake", sender="qa", in_reply_to=message_id)
    posing = laptop.post("/v1/messages", {"body": "yes", "sender": "qa@build-1", "in_reply_to": message_id})
    assert posing.error(403)["code"] == "forbidden"
    assert laptop.status(message_id)["effect_status"] == "unchecked"


def test_a_reply_finds_a_third_host(nats, laptop, build):
    third = nats.host("build-2")
    third.register("docs")
    message_id = laptop.send("qa@build-1", "tell docs", sender="lead", reply_to="docs@build-2")["message_id"]
    arrived(build, "qa")
    build.send(None, "it is green", sender="qa", in_reply_to=message_id)
    (reply,) = arrived(third, "docs")
    assert (reply["sender"], reply["in_reply_to"], reply["thread_id"]) == (
        "qa@build-1",
        message_id,
        message_id,
    )
    laptop.wait_for(message_id, effect_status="replied")


def test_a_reply_reaches_the_agent_that_asked_and_not_its_namesake(laptop, build):
    first = FakeClaude(laptop, "bob")
    message_id = laptop.send("qa@build-1", "is it green?", sender="claude:bob")["message_id"]
    assert arrived(build, "qa")[0]["reply_to"] == "claude:bob@laptop"
    first.kill()
    namesake = FakeClaude(laptop, "bob")
    reply_id = build.send(None, "green", sender="qa", in_reply_to=message_id)["message_id"]
    laptop.wait_for(message_id, effect_status="replied")
    laptop.wait_for(reply_id, waiting_for="offline")
    eventually(lambda: "offline" in said(build.status(reply_id)))
    assert not namesake.received


def test_a_note_stays_a_note_and_names_its_host(laptop, build):
    bob = FakeClaude(build, "bob")
    message_id = laptop.send("bob@build-1", "for your information")["message_id"]
    laptop.wait_for(message_id, effect_status="consumed")
    assert "an unidentified caller on the host laptop" in str(bob.received[0])
    refused = build.post("/v1/messages", {"body": "thanks", "in_reply_to": message_id})
    assert refused.error(400)["code"] == "missing_reply_address"


def test_the_largest_bodies_cross_whole(laptop, build):
    bodies = ["a" * (1 << 20), "𝄞" * (1 << 18), "\x01" * (1 << 20), "short\r\n\0"]
    sent = [laptop.send("qa@build-1", body) for body in bodies]
    laptop.wait_for(sent[-1]["message_id"], transport_status="accepted")

    def digests(texts):
        return [hashlib.sha256(text.encode()).hexdigest() for text in texts]

    assert digests(build.status(id)["body"] for id in ids(sent)) == digests(bodies)


def test_an_unknown_host_is_an_error_that_names_the_known(laptop, build):
    result = laptop.cli("send", "qa@biuld-1", "hello")
    assert result.code == 3
    assert "No host named 'biuld-1'" in result.err
    eventually(lambda: "@build-1" in laptop.cli("send", "qa@biuld-1", "hello").err)
    assert laptop.messages() == []


def test_an_address_unknown_over_there_is_not_sent(laptop, build):
    result = laptop.cli("send", "qaa@build-1", "hello", "--json", "--wait", "30")
    assert (result.code, result.json["transport_status"]) == (4, "not_sent")
    assert "Candidates: qa" in said(result.json)
    assert laptop.audit()["by_reason"] == {"not_sent": 1}
    assert build.messages() == []


def test_the_own_host_is_local(laptop):
    assert laptop.send("lead@laptop", "to myself")["route"] == "mailbox"


def test_without_a_link_a_host_is_explained(team):
    assert "--nats" in team.post("/v1/messages", {"to": "qa@build-1", "body": "x"}).error(404)["fact"]


def test_an_id_that_is_taken_over_there_is_not_sent(laptop, build):
    message_id = str(uuid4())
    build.send("qa", "same words", message_id=message_id)
    build.ack("qa", message_id)
    laptop.send("qa@build-1", "same words", message_id=message_id)
    assert "has this id" in said(laptop.wait_for(message_id, transport_status="not_sent"))


def test_a_peer_can_stand_for_a_remote_address_but_is_no_relay(nats, laptop, build):
    laptop.register("tester", "qa@build-1")
    message_id = laptop.send("tester", "run the suite")["message_id"]
    assert ids(arrived(build, "qa")) == [message_id]
    looped = build.send("tester@laptop", "and back")["message_id"]
    assert "not passed on" in said(build.wait_for(looped, transport_status="not_sent"))


def test_waiting_mail_follows_its_peer_to_another_host(laptop, build):
    bob = FakeClaude(laptop, "bob")
    laptop.register("tester", "claude:bob")
    bob.kill()
    message_id = laptop.send("tester", "run the suite")["message_id"]
    laptop.wait_for(message_id, waiting_for="offline")
    laptop.register("tester", "qa@build-1")
    assert ids(arrived(build, "qa")) == [message_id]


def test_broadcast_and_gather_span_hosts(laptop, build):
    laptop.register("docs")
    result = laptop.cli(
        *("broadcast", "status?", "--to", "qa@build-1", "--to", "docs", "--confirm-count", "2"),
        *("--as", "lead", "--wait", "0", "--json"),
    ).json
    build.send(None, "green", sender="qa", in_reply_to=arrived(build, "qa")[0]["message_id"])
    gathered = laptop.cli("gather", result["broadcast_id"], "--any", "--wait", "30", "--json").json
    assert [answer["reply"]["body"] for answer in gathered["answers"]] == ["green"]
    assert (gathered["scope"]["answered"], gathered["scope"]["silent"]) == (["qa@build-1"], ["docs"])


def test_list_and_doctor_show_every_host_and_which_is_away(laptop, build):
    FakeClaude(build, "bob")

    def listed():
        return {
            a["name"] if a["registered"] else a["address"]: a
            for a in laptop.cli("list", "--json").json["items"]
        }

    eventually(lambda: set(listed()) == {"lead", "qa@build-1", "claude:bob@build-1"})
    assert laptop.cli("doctor").code == 0
    assert laptop.http("DELETE", "/v1/peers/@build-1").error(409)
    build.stop()
    eventually(lambda: set(listed()) == {"lead", "@build-1"})
    doctor = laptop.cli("doctor")
    assert (doctor.code, "no broker is joined as build-1" in doctor.out) == (10, True)

    waiting = laptop.send("qa@build-1", "anyone?")["message_id"]
    assert laptop.cli("unregister", "@build-1").code == 2
    laptop.cli("cancel", waiting, "--reason", "retired")
    assert laptop.cli("unregister", "@build-1").code == 0
    assert set(listed()) == {"lead"}


def test_cancel_wins_until_an_inbox_call_has_returned_it(laptop, build):
    seen = laptop.send("qa@build-1", "seen")["message_id"]
    arrived(build, "qa")
    unseen = laptop.send("qa@build-1", "unseen")["message_id"]
    laptop.wait_for(unseen, transport_status="accepted")

    cancelled = laptop.post(f"/v1/messages/{unseen}/cancel", {"reason": "a mistake"}).ok()
    assert (cancelled["transport_status"], cancelled["attention"]) == ("not_sent", None)
    assert laptop.post(f"/v1/messages/{seen}/cancel", {"reason": "too"}).error(409)["code"] == "too_late"
    assert ids(build.inbox("qa")) == [seen]
    assert laptop.status(seen)["transport_status"] == "accepted"


def test_a_newer_message_supersedes_one_over_there(laptop, build):
    older = laptop.send("qa@build-1", "use main", sender="lead")["message_id"]
    laptop.wait_for(older, transport_status="accepted")
    newer = laptop.send("qa@build-1", "use next", sender="lead", supersedes=older)
    assert "warning" not in newer
    laptop.wait_for(older, transport_status="not_sent", reason=None)
    assert ids(arrived(build, "qa")) == [newer["message_id"]]


def test_triage_over_there_does_not_empty_the_senders_audit(laptop, build):
    cancelled, dismissed, completed = ids(laptop.send("qa@build-1", "hello", window=0.2) for _ in range(3))
    laptop.wait_for(completed, reason="accepted_unverified")
    build.wait_for(dismissed, reason="accepted_unverified")
    build.post(f"/v1/messages/{cancelled}/cancel", {"reason": "not here"}).ok()
    build.post(f"/v1/messages/{dismissed}/dismiss", {"reason": "not ours"}).ok()
    build.inbox("qa")
    build.post(f"/v1/messages/{completed}/complete", {"evidence": "trust me"}).ok()

    eventually(lambda: "trust me" in said(laptop.status(completed)))
    assert laptop.status(completed)["effect_status"] == "unchecked"
    assert "not here" in said(laptop.status(cancelled))
    assert laptop.audit()["by_reason"] == {"not_sent": 1, "accepted_unverified": 2}


def test_verify_looks_again_over_there(laptop, build):
    bob = FakeClaude(build, "bob", mode="consume")
    message_id = laptop.send("bob@build-1", "hello", window=0)["message_id"]
    laptop.wait_for(message_id, transport_status="accepted", delivery_status="not_checked")
    eventually(lambda: bob.answered)
    build.wait_for(message_id, transport_status="accepted", delivery_status="not_checked")
    result = laptop.cli("verify", message_id, "--wait", "30", "--json")
    assert (result.code, result.json["verified"]) == (0, True)
    assert len(bob.received) == 1


def test_complete_reaches_both_hosts(laptop, build):
    message_id = laptop.send("qa@build-1", "run the suite", sender="lead")["message_id"]
    laptop.wait_for(message_id, transport_status="accepted")
    assert laptop.cli("complete", message_id, "--evidence", "CI is green", "--as", "lead").code == 0
    assert "CI is green" in said(build.wait_for(message_id, effect_status="completed"))


@pytest.mark.parametrize("ring", [HOSTS[:2], HOSTS])
def test_the_loop_brake_stops_a_ring_of_hosts(nats, ring):
    rigs = {host: nats.host(host, loop_hops=6) for host in ring}
    for rig in rigs.values():
        FakeClaude(rig, "bob")

    def hop(n):
        here, there = ring[n % len(ring)], ring[(n + 1) % len(ring)]
        sent = rigs[here].send(f"bob@{there}", f"thanks {n}", sender="claude:bob")
        return rigs[here], rigs[there], sent["message_id"]

    for n in range(6):
        here, _, message_id = hop(n)
        here.wait_for(message_id, effect_status="consumed")
    here, there, held = hop(6)
    eventually(lambda: "Held by the loop brake" in said(here.status(held)))
    assert there.audit()["by_reason"] == {"loop_brake": 1}
    there.post(f"/v1/messages/{held}/release").ok()
    here.wait_for(held, effect_status="consumed")


def test_a_lead_with_many_remote_workers_is_no_loop(nats):
    laptop, build = (nats.host(host, loop_hops=3) for host in ("laptop", "build-1"))
    FakeClaude(laptop, "lead")
    for n in range(4):
        FakeClaude(build, f"worker{n}")
        request = laptop.send(f"worker{n}@build-1", f"part {n}", sender="claude:lead")["message_id"]
        laptop.wait_for(request, effect_status="consumed")
        reply = build.send(None, f"done {n}", sender=f"claude:worker{n}", in_reply_to=request)["message_id"]
        build.wait_for(reply, effect_status="consumed")


def test_redact_withdraws_mail_that_waits_unseen_on_another_host(laptop, build):
    message_id = laptop.send("qa@build-1", "APIKEY")["message_id"]
    laptop.wait_for(message_id, transport_status="accepted")
    receipt = laptop.post(f"/v1/messages/{message_id}/redact").ok()
    assert (receipt["transport_status"], build.inbox("qa")) == ("not_sent", [])
    assert "build-1" in receipt["warning"]


def test_mail_that_waits_on_the_other_host_is_stuck_and_not_unverified(laptop, build):
    bob = FakeClaude(build, "bob")
    build.register("worker", "claude:bob")
    bob.kill()
    message_id = laptop.send("worker@build-1", "the task", window=0.5)["message_id"]
    assert "offline" in said(laptop.wait_for(message_id, reason="stuck_pending"))
    FakeClaude(build, "bob")
    build.register("worker", "claude:bob")
    laptop.wait_for(message_id, effect_status="consumed", reason=None)


def test_the_audit_knows_a_remote_agents_state_and_a_misspelt_remote_name(laptop, build):
    FakeClaude(build, "bob", mode="ignore")
    laptop.wait_for(
        laptop.send("claude:bob@build-1", "hi", window=0.2)["message_id"], reason="accepted_unverified"
    )
    eventually(lambda: laptop.audit()["groups"][0]["stopped_receiving"])
    assert laptop.cli("audit", "--peer", "typo@build-1").code == 3
