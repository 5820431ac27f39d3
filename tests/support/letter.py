"""One sent message, with a mark by which a model's log shows it."""

from uuid import uuid4

from signfor_broker.envelope import header

CONSUMED = {"delivery_status": "verified_in_thread_history", "effect_status": "consumed", "attention": None}
QUEUED = {"delivery_status": "verified_queued", "effect_status": "unchecked"}
RECORDED = {"delivery_status": "verified_in_thread_history", "effect_status": "unchecked"}


class Letter:
    def __init__(self, rig, to, text="run the suite", **fields):
        self.rig, self.mark = rig, f"M-{uuid4().hex[:12]}"
        self.id = rig.send(to, f"{self.mark} {text}", **fields)["message_id"]
        self.header = header(self.id)

    @property
    def receipt(self):
        return self.rig.status(self.id)

    @property
    def kinds(self):
        return [evidence["kind"] for evidence in self.receipt["evidence"]]

    def reaches(self, **expected):
        return self.rig.wait_for(self.id, **expected)

    def consumed(self):
        return self.reaches(**CONSUMED)

    def cancel(self):
        return self.rig.post(f"/v1/messages/{self.id}/cancel", {"reason": "not needed"})
