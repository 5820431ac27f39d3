"""Traffic and rule files for the tests of episodes and rules."""

import json

PARTS = {
    "when": "A Claude Code holds a message.",
    "do": "Tell the user.",
    "expected_evidence": "It reaches the history.",
    "if_missing": "Ask another peer.",
    "do_not_infer": "That it was read.",
    "stop": "After one notice.",
}


def rule_file(cites, *, name="holds", condition=None, **parts):
    """A part that is None is left out."""
    fields = {"name": name, **PARTS, **parts, "cites": cites}
    equalities = {"reason": "held"} if condition is None else condition

    def lines(values):
        return [
            f"{key} = {json.dumps(v, ensure_ascii=False)}\n" for key, v in values.items() if v is not None
        ]

    return "".join([*lines(fields), "[condition]\n", *lines(equalities)])


def held(rig, count=1, to="claude:bob"):
    sent = [rig.send(to, "review this", sender="lead")["message_id"] for _ in range(count)]
    for message_id in sent:
        rig.wait_for(message_id, delivery_status="held")
    return sent


def acked(rig, to="qa"):
    message_id = rig.send(to, "run the suite", sender="lead")["message_id"]
    rig.ack(to, message_id)
    return message_id


def episodes(rig, **query):
    return {episode["message_id"]: episode for episode in rig.get("/v1/episodes", **query).ok()["items"]}
