"""NATS, the line and either broker fail, and the receipts stay true."""

import shutil
import signal
import threading
from datetime import datetime
from functools import partial
from http.client import HTTPException
from uuid import uuid4

import pytest

from tests.link.line import Line
from tests.link.receipts import arrived, cited, said
from tests.support import eventually, ids
from tests.support.fake_claude import FakeClaude


def in_doubt(nats, laptop, *, delivered):
    """A message whose frame got no answer. Returns the receiving rig, the broken line and the id."""
    line = Line(nats, "M-in-doubt", delivers=delivered)
    laptop.cleanup.callback(line.close)
    build = nats.host("build-1", nats=line.url("build-1"))
    build.register("qa")
    message_id = laptop.send("qa@build-1", "M-in-doubt", sender="lead")["message_id"]
    eventually(line.broken.is_set)
    if delivered:
        eventually(lambda: build.messages())
    return build, line, message_id


def cancel(rig, message_id):
    return rig.post(f"/v1/messages/{message_id}/cancel", {"reason": "a mistake"})


@pytest.mark.parametrize("down", ["nats", "broker"])
def test_mail_waits_in_order_while_local_traffic_goes_on(nats, laptop, build, down):
    laptop.wait_for(laptop.send("qa@build-1", "before")["message_id"], transport_status="accepted")
    nats.kill(wipe=True) if down == "nats" else build.kill()
    waiting = [laptop.send("qa@build-1", f"number {n}")["message_id"] for n in range(5)]
    eventually(lambda: "Waiting: link" in said(laptop.status(waiting[-1])))
    assert {(r["transport_status"], r["waiting_for"]) for r in map(laptop.status, waiting)} == {
        ("pending", "link")
    }
    laptop.send("lead", "local")
    assert len(laptop.inbox("lead")) == 1
    assert cancel(laptop, waiting.pop(2)).ok()["transport_status"] == "not_sent"

    laptop.restart()
    nats.start() if down == "nats" else build.restart()
    laptop.wait_for(waiting[-1], transport_status="accepted")
    assert ids(build.inbox("qa"))[1:] == waiting


def test_a_broker_starts_without_nats_and_its_mail_gets_stuck_or_expires(nats):
    nats.kill()
    laptop = nats.host("laptop", stuck_after=0.2)
    stuck = laptop.send("qa@build-1", "hello")["message_id"]
    expiring = laptop.send("qa@build-1", "only now", expires_in=0.2)["message_id"]
    assert "blocker: link" in laptop.wait_for(stuck, reason="stuck_pending")["attention"]["next_action"]
    laptop.wait_for(expiring, transport_status="not_sent")

    laptop.stop()
    nats.start()
    build = nats.host("build-1")
    build.register("qa")
    laptop.restart()
    laptop.wait_for(stuck, transport_status="accepted", reason=None)
    assert ids(build.messages()) == [stuck]


def test_evidence_outlives_a_wiped_nats_and_both_brokers(nats, laptop, build):
    bob = FakeClaude(build, "bob", mode="enqueue")
    message_id = laptop.send("bob@build-1", "hello")["message_id"]
    laptop.wait_for(message_id, delivery_status="verified_enqueued")
    nats.kill(wipe=True)
    bob.finish_turn()
    build.wait_for(message_id, effect_status="consumed")
    for rig in laptop, build:
        rig.kill()
        rig.restart()
    nats.start()
    receipt = laptop.wait_for(message_id, effect_status="consumed")
    kinds = [kind for kind in cited(receipt, "build-1") if kind != "relayed"]
    assert kinds == ["left_there", "enqueued", "in_history", "answered"]


def test_evidence_from_a_run_without_the_link_comes_home_later(nats, laptop, build):
    message_id = laptop.send("qa@build-1", "hello")["message_id"]
    laptop.wait_for(message_id, transport_status="accepted")
    build.stop()
    build.start()
    build.ack("qa", message_id)
    build.stop()
    nats.host("build-1", build)
    laptop.wait_for(message_id, effect_status="consumed")


def test_a_silent_host_is_could_not_check_and_not_nothing_found(laptop, build):
    message_id = laptop.send("qa@build-1", "hello", window=0.2)["message_id"]
    laptop.wait_for(message_id, reason="accepted_unverified")
    build.kill()
    laptop.post(f"/v1/messages/{message_id}/verify", {"window": 0.2}).ok()
    assert "no broker is joined as build-1" in said(laptop.wait_for(message_id, reason="evidence_unreadable"))
    build.restart()
    laptop.wait_for(message_id, reason="accepted_unverified")


@pytest.mark.parametrize("delivered", [True, False])
def test_a_frame_without_an_answer_is_repeated_and_stored_once(nats, laptop, delivered):
    build, line, message_id = in_doubt(nats, laptop, delivered=delivered)
    later = laptop.send("qa@build-1", "later", sender="lead")["message_id"]
    laptop.kill()
    laptop.restart()
    assert laptop.status(message_id)["transport_status"] == "unconfirmed"
    line.mend()
    laptop.wait_for(later, transport_status="accepted")
    laptop.wait_for(message_id, transport_status="accepted", reason=None)
    assert ids(build.inbox("qa")) == [message_id, later]


@pytest.mark.parametrize("delivered", [True, False])
def test_a_cancel_is_not_not_sent_while_a_copy_may_be_out(nats, laptop, delivered):
    build, line, message_id = in_doubt(nats, laptop, delivered=delivered)
    assert ids(build.inbox("qa")) == [message_id] * delivered
    assert cancel(laptop, message_id).error(504)["code"] == "outcome_unknown"
    assert laptop.status(message_id)["transport_status"] in ("sending", "unconfirmed")

    line.mend()
    if delivered:
        eventually(lambda: "could not be withdrawn" in said(laptop.status(message_id)))
        assert laptop.status(message_id)["transport_status"] == "accepted"
    else:
        laptop.wait_for(message_id, transport_status="not_sent", reason=None)
    later = laptop.send("qa@build-1", "later")["message_id"]
    laptop.wait_for(later, transport_status="accepted")
    assert ids(build.inbox("qa")) == [message_id] * delivered + [later]


@pytest.mark.parametrize("replaced_by", ["nothing", "a backup"])
def test_a_store_that_forgot_its_ids_gets_no_second_copy(nats, laptop, replaced_by):
    line = Line(nats, "M-in-doubt", delivers=True)
    laptop.cleanup.callback(line.close)
    build = nats.host("build-1", nats=line.url("build-1"))
    build.register("qa")
    assert build.cli("backup", build.root / "copy.db").code == 0
    message_id = laptop.send("qa@build-1", "M-in-doubt")["message_id"]
    arrived(build, "qa")

    build.kill()
    line.mend()
    shutil.rmtree(build.signfor_home)
    if replaced_by == "a backup":
        shutil.copy(build.root / "copy.db", build.folder("signfor") / "signfor.db")
    build.restart()
    eventually(lambda: "another store" in said(laptop.status(message_id)))
    assert laptop.status(message_id)["transport_status"] == "unconfirmed"
    assert build.messages() == []


def test_a_restored_sender_asks_and_does_not_send_what_was_cancelled_since(laptop, build):
    laptop.wait_for(laptop.send("qa@build-1", "first")["message_id"], transport_status="accepted")
    build.stop()
    kept, cancelled = ids(laptop.send("qa@build-1", body) for body in ("kept", "cancelled"))
    assert laptop.cli("backup", laptop.root / "copy.db").code == 0
    cancel(laptop, cancelled).ok()
    build.restart()
    laptop.wait_for(kept, transport_status="accepted")

    laptop.stop()
    shutil.rmtree(laptop.signfor_home)
    shutil.copy(laptop.root / "copy.db", laptop.folder("signfor") / "signfor.db")
    laptop.restart()
    laptop.wait_for(kept, transport_status="accepted")
    # The other store may itself be a restored one, so its "absent" proves nothing.
    laptop.wait_for(cancelled, transport_status="unconfirmed", reason="evidence_unreadable")
    assert [mail["body"] for mail in build.inbox("qa")] == ["first", "kept"]


def shifted_clock(rig, hours):
    """The environment of a broker whose wall clock is off."""
    folder = rig.folder(f"clock{hours}")
    (folder / "sitecustomize.py").write_text(
        f"import time\nreal = time.time_ns\ntime.time_ns = lambda: real() + {hours} * 3600 * 10**9\n"
    )
    return {"PYTHONPATH": str(folder)}


def test_a_retry_ends_before_the_other_host_may_forget_the_id(nats, laptop):
    build, line, message_id = in_doubt(nats, laptop, delivered=False)
    laptop.kill()
    line.mend()
    laptop.restart(env=shifted_clock(laptop, 7 * 24 + 1))
    eventually(lambda: "longer than it must remember" in said(laptop.status(message_id)))
    assert laptop.status(message_id)["transport_status"] == "unconfirmed"
    assert build.messages() == []


@pytest.mark.parametrize("hours", [-50, 50])
def test_clocks_may_differ(nats, laptop, hours):
    build = nats.rig()
    nats.host("build-1", build, env=shifted_clock(build, hours))
    build.register("qa")
    message_id = laptop.send("qa@build-1", "hello", sender="lead", expires_in=600, reply_within=900)[
        "message_id"
    ]

    def seconds(later, earlier):
        return (datetime.fromisoformat(later) - datetime.fromisoformat(earlier)).total_seconds()

    (mail,) = arrived(build, "qa")
    assert seconds(mail["created_at"], laptop.status(message_id)["created_at"]) == pytest.approx(
        hours * 3600, abs=60
    )
    assert seconds(mail["expires_at"], mail["created_at"]) == pytest.approx(600, abs=60)
    assert seconds(mail["reply_deadline"], mail["created_at"]) == pytest.approx(900, abs=60)
    build.send(None, "done", sender="qa", in_reply_to=message_id)
    receipt = laptop.wait_for(message_id, effect_status="replied", reason=None)
    ages = [seconds(piece["at"], receipt["created_at"]) for piece in receipt["evidence"]]
    assert ages == sorted(ages) and ages[0] == 0 and ages[-1] < 60


def test_a_second_broker_with_the_same_name_does_not_start(nats, laptop, build):
    result = nats.rig().cli("serve", "--nats", nats.url("build-1"), "--host", "build-1", "--json")
    assert (result.code, result.json["error"]["code"]) == (2, "host_name_taken")
    message_id = laptop.send("qa@build-1", "hello")["message_id"]
    assert ids(arrived(build, "qa")) == [message_id]


def test_a_namesake_that_joined_unopposed_gives_way(nats, laptop, build):
    build.broker.send_signal(signal.SIGSTOP)
    try:
        namesake = nats.host("build-1")
        eventually(lambda: "link_joined" in namesake.log)
    finally:
        build.broker.send_signal(signal.SIGCONT)
    eventually(lambda: "another broker is already joined" in namesake.cli("doctor").out)
    message_id = laptop.send("qa@build-1", "hello")["message_id"]
    assert ids(arrived(build, "qa")) == [message_id]
    assert namesake.messages() == []


class Reader(threading.Thread):
    """Takes mail and acks it, through its broker's restarts. `taken` is what an agent would act on."""

    def __init__(self, rig, name):
        super().__init__(daemon=True)
        self.rig, self.peer, self.taken, self.done = rig, name, [], threading.Event()

    def run(self):
        while not self.done.is_set():
            if mail := persist(lambda: self.rig.inbox(self.peer, wait=0.5, limit=100)):
                self.taken += [(item["sender"], item["body"]) for item in mail]
                persist(lambda: self.rig.ack(self.peer, *ids(mail)))


def persist(call):
    def attempt():
        try:
            return [call()]
        except (OSError, HTTPException):
            return None

    return eventually(attempt, timeout=120)[0]


def test_ten_thousand_messages_outlive_nats_and_each_broker(nats):
    rigs = {host: nats.host(host) for host in ("laptop", "build-1", "build-2")}
    pairs = [(here, there) for here in rigs for there in rigs if here != there]
    for rig in rigs.values():
        rig.register("qa")
    readers = {host: Reader(rig, "qa") for host, rig in rigs.items()}
    sent = {pair: [] for pair in pairs}

    def send():
        for round in range(200):
            here, there = pair = pairs[round % len(pairs)]
            batch = [
                {"to": f"qa@{there}", "sender": "qa", "body": f"{round}.{n}", "message_id": str(uuid4())}
                for n in range(50)
            ]
            persist(lambda: rigs[here].post("/v1/messages/batch", {"messages": batch}).ok())  # noqa: B023
            sent[pair] += [message["body"] for message in batch]
            allowed.acquire()

    def kill_nats(wipe):
        nats.kill(wipe=wipe)
        nats.start()

    def kill_broker(rig):
        rig.kill()
        rig.restart()

    def taken():
        return sum(len(reader.taken) for reader in readers.values())

    faults = [
        lambda: kill_nats(False),
        lambda: kill_nats(True),
        *(partial(kill_broker, r) for r in rigs.values()),
    ]
    allowed = threading.Semaphore(0)
    sender = threading.Thread(target=send, daemon=True)
    for thread in sender, *readers.values():
        thread.start()
    try:
        for turn, fault in enumerate(faults):
            # Each fault strikes while a fifth of the messages is under way.
            allowed.release(40)
            eventually(lambda: taken() >= turn * 2000 + 300, timeout=120, interval=0.005)  # noqa: B023
            fault()
        eventually(lambda: taken() >= 10_000, timeout=120)

        def consumed(rig):
            return rig.get("/v1/messages", sender="qa", effect_status="consumed", limit=1).ok()["total"]

        eventually(lambda: sum(map(consumed, rigs.values())) == 10_000, timeout=120)
    finally:
        for reader in readers.values():
            reader.done.set()
    for thread in sender, *readers.values():
        thread.join()

    assert taken() == 10_000
    for (here, there), bodies in sent.items():
        assert [body for who, body in readers[there].taken if who == f"qa@{here}"] == bodies
    assert [rig.audit()["total"] for rig in rigs.values()] == [0, 0, 0]


def restore_from_backup(rig):
    rig.stop()
    shutil.rmtree(rig.signfor_home)
    shutil.copy(rig.root / "copy.db", rig.folder("signfor") / "signfor.db")
    rig.restart()


def test_a_restored_receivers_ack_still_counts(laptop, build):
    acked = laptop.send("qa@build-1", "the task")["message_id"]
    laptop.wait_for(acked, transport_status="accepted")
    assert build.cli("backup", build.root / "copy.db").code == 0
    assert build.cli("read", acked, "--as", "qa").code == 0
    eventually(lambda: "fetched the body" in said(laptop.status(acked)))
    restore_from_backup(build)
    build.ack("qa", acked)
    laptop.wait_for(acked, effect_status="consumed")


def test_mail_to_a_dead_host_is_all_resent_elsewhere_in_order(laptop, build):
    sent = ids(laptop.send("qa@build-1", f"task {n}", window=0.1) for n in range(10))
    laptop.wait_for(sent[-1], reason="accepted_unverified")
    eventually(lambda: laptop.audit()["total"] == 10)
    build.kill()
    assert (
        laptop.cli("audit", "--peer", "qa@build-1", "--resend", "host lost", "--resend-to", "lead").code == 0
    )
    assert [mail["resend_of"] for mail in laptop.inbox("lead")] == sent
