"""What must hold after any crash or fault, checked against what callers and agents really saw."""

import sqlite3
from collections import Counter
from contextlib import closing
from dataclasses import dataclass, field

import msgspec

from signfor.ids import new_id
from tests.support import eventually

TAKEN = ("consumed", "replied", "completed")
# A status needs one of these kinds of evidence.
EVIDENCE = {
    "unconfirmed": {"unconfirmed"},
    "not_sent": {"rejected", "cancelled", "superseded", "expired"},
    "held": {"held"},
    "refused": {"refused"},
    "dropped": {"dropped"},
    "verified_enqueued": {"enqueued"},
    "verified_queued": {"queued"},
    "verified_in_thread_history": {"in_history", "answered"},
    "verified_acknowledged": {"acked", "replied", "read"},
    "no_staged_residual": {"cleared"},
    "staged": {"staged", "returned"},
    "consumed": {"answered", "acked", "read"},
    "replied": {"replied"},
    "completed": {"completed"},
}


def body_of(message_id):
    return f"Run the suite and report on case {message_id[-12:]}."


@dataclass
class Truth:
    """Ids, by what happened outside the broker. Each message's text is `body_of` its id."""

    agents: list = field(default_factory=list)
    tried: set = field(default_factory=set)
    signed: set = field(default_factory=set)
    """Those that their addressee tried to ack or reply to."""
    # What the broker confirmed:
    stored: set = field(default_factory=set)
    acked: set = field(default_factory=set)
    replied: set = field(default_factory=set)
    cancelled: set = field(default_factory=set)

    def new_id(self):
        self.tried.add(message_id := new_id())
        return message_id

    def send(self, rig, to, message_id=None, **fields):
        message_id = message_id or self.new_id()
        rig.send(to, body_of(message_id), message_id=message_id, **fields)
        self.stored.add(message_id)
        return message_id

    def ack(self, rig, name, message_id):
        self.signed.add(message_id)
        self.acked.update(rig.ack(name, message_id)["acked"])


def every_receipt(rig):
    query = {"limit": 1000, "bodies": "true"}
    while True:
        reply = rig.get("/v1/messages", **query)
        assert reply.status == 200, reply.text
        page = msgspec.json.decode(reply.text)
        yield from page["items"]
        if not page["next_cursor"]:
            return
        query["cursor"] = page["next_cursor"]


def wait_until_settled(rig, timeout=60):
    """No message is left waiting, in mid hand-over or with its window open."""

    def settled():
        for status in "pending", "sending":
            assert not (left := rig.messages(transport_status=status, limit=1)), left
        assert not (left := rig.messages(delivery_status="verifying", limit=1)), left
        return True

    eventually(settled, timeout=timeout, interval=0.02)


def check(rig, truth):
    """Call once the rig has settled. Returns how many messages ended in each state."""
    arrivals = [agent.arrived() for agent in truth.agents]
    copies = Counter(message_id for arrived in arrivals for message_id in arrived)
    answered = {message_id for agent in truth.agents for message_id in agent.answered()}
    assert not (doubled := [m for m, count in copies.items() if count > 1]), f"handed over twice: {doubled}"

    found, pushed, states, audited = set(), {}, Counter(), Counter()
    for receipt in every_receipt(rig):
        message_id = receipt["message_id"]
        assert message_id not in found, f"stored twice: {receipt}"
        found.add(message_id)
        if broken := _broken_promise(receipt, truth, message_id in copies, message_id in answered):
            raise AssertionError(f"{broken}: {receipt}")
        states[receipt["route"], receipt["transport_status"], receipt["effect_status"]] += 1
        if receipt["attention"] and not receipt.get("dismissed"):
            audited[receipt["attention"]["reason"]] += 1
        if message_id in copies:
            pushed[message_id] = receipt["sender"], len(found)

    assert not (lost := (truth.stored | copies.keys()) - found), f"lost: {sorted(lost)[:10]}"
    assert rig.audit(limit=1)["by_reason"] == audited
    for arrived in arrivals:
        latest = {}
        for sender, position in map(pushed.get, arrived):
            assert position > latest.get(sender, 0), f"a message from {sender} overtook another"
            latest[sender] = position
    with closing(sqlite3.connect(f"file:{rig.signfor_home}/signfor.db?mode=ro", uri=True)) as database:
        assert database.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    return states


def _broken_promise(receipt, truth, arrived, answered):
    message_id, pushed = receipt["message_id"], receipt["route"] != "mailbox"
    transport, delivery, effect = (receipt[f"{part}_status"] for part in ("transport", "delivery", "effect"))
    kinds = {item["kind"] for item in receipt["evidence"]}
    signed = message_id in truth.signed
    if message_id not in truth.tried or receipt["body"] != body_of(message_id):
        return "not what was sent"
    for status in transport, delivery, effect:
        if status in EVIDENCE and not EVIDENCE[status] & kinds:
            return f"{status} without its evidence"
    if any(window["outcome"] is None for window in receipt["windows"]):
        return "a window is still open"
    if transport in ("pending", "sending", "not_sent") and arrived:
        return "it arrived, and is said not to have left"
    if pushed and transport == "accepted" and not (arrived or signed):
        return "accepted, and it never arrived"
    if (receipt["verified"] and not (arrived or signed)) or (effect in TAKEN and not (answered or signed)):
        return "a proof of what did not happen"
    if effect not in TAKEN and (answered or message_id in truth.acked):
        return "an answer or an ack was lost"
    if message_id in truth.replied and effect != "replied":
        return "a reply was lost"
    if message_id in truth.cancelled and transport != "not_sent":
        return "a cancel was lost"
    if effect not in TAKEN and transport != "not_sent" and not receipt["attention"]:
        return "in doubt, and not in the audit"
    return None
