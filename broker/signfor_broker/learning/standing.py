"""Whether an episode failed, where, and what shows it. No I/O."""

from functools import lru_cache
from typing import NamedTuple, get_args

from signfor.wire import Delivery, Effect, Layer, Transport
from signfor.wire_learning import Basis, Condition, Health, Outcome
from signfor_broker.rules import Seen, bits, verdict
from signfor_broker.wording import ATTENTION

# A finding is what is known of a message beyond its facts. A layer's name is the user's "it failed there".
SUCCEEDED, FAILED, FALSE_PREMISE = "succeeded", "failed", "false_premise"
_LAYERS: dict[str, Layer] = {layer: layer for layer in get_args(Layer)}
FINDINGS = ("", SUCCEEDED, FAILED, FALSE_PREMISE, *_LAYERS)

CORRECTED = "corrected"
REASONS = (*ATTENTION, CORRECTED, FALSE_PREMISE)

_RECEIVER_SHOWED = {
    "held", "refused", "dropped", "vanished", "staged",
    "queue_paused", "thread_saved", "receiver_gone", "receiver_reset",
}  # fmt: skip
SENDER_ERRORS = {"not_sent", "unconfirmed", "stuck_pending", "evidence_unreadable", "loop_brake"}
# A sender sees its own address book and its own socket, and nothing past them.
_SENDER_CAN_SEE = ("addressing", "transport")
_GOT_PAST_A_HOLD = bits(Seen.ENQUEUED, Seen.QUEUED, Seen.IN_HISTORY, Seen.ANSWERED, Seen.ACKED)

FIX_BELONGS: dict[Layer, str] = {
    "addressing": "in the peer's registration: bind the name to an agent that is running",
    "transport": "in the route: the socket, server or pane that takes the message",
    "receiver_evidence": "in the receiver's records or its acks: start with `signfor doctor`",
    "inbound_policy": "in the receiver's settings and hooks, which only its owner may change",
    "task_semantics": "in the request: its premise, its boundary and what to send back",
    "authorization": "with the user, who alone grants authority; no message can",
}


class Standing(NamedTuple):
    transport_status: Transport
    delivery_status: Delivery
    effect_status: Effect
    health: Health
    layer: Layer | None
    reason: str | None
    basis: Basis | None

    def meets(self, condition: Condition) -> bool:
        """The part of a condition that is not about who sent it where."""
        wanted = ((getattr(condition, name, None), value) for name, value in self._asdict().items())
        return all(want in (None, value) for want, value in wanted)


def ruling(outcome: Outcome) -> str:
    """The finding that an outcome amounts to."""
    if not outcome.by_operator:
        return ""
    if outcome.correction or outcome.result == "failed":
        return outcome.layer or FAILED
    return SUCCEEDED if outcome.result == "succeeded" else ""


@lru_cache(maxsize=16384)
def standing(facts: int, finding: str) -> Standing:
    state = verdict(facts)
    reason = state.reason or None
    # Holds run out within minutes. Counting each as a new kind of loss would hide the mistake that repeats.
    if reason in ("dropped", "receiver_gone") and facts & bits(Seen.HELD) and not facts & _GOT_PAST_A_HOLD:
        reason = "held"
    # A hold that its owner approved still cost a person's time, and would the next time too.
    if not reason and facts & bits(Seen.HELD) and finding != SUCCEEDED:
        reason = "held"
    layer = ATTENTION[reason][0] if reason else None

    def stands(health: Health, basis: Basis | None) -> Standing:
        return Standing(state.transport, state.delivery, state.effect, health, layer, reason, basis)

    if finding == FAILED or finding in _LAYERS:
        blamed = _LAYERS.get(finding) or layer or "task_semantics"
        if blamed != layer:
            layer, reason = blamed, CORRECTED
        return stands("failed", "user_correction")
    if finding == FALSE_PREMISE:
        layer, reason = "task_semantics", FALSE_PREMISE
        return stands("failed", "reply")
    if reason in _RECEIVER_SHOWED or (reason == "not_consumed" and facts & bits(Seen.MODEL_FAILED)):
        return stands("failed", "receiver_record")
    if reason in SENDER_ERRORS and layer in _SENDER_CAN_SEE:
        return stands("failed", "sender_error")
    if finding == SUCCEEDED or state.effect == "completed":
        return stands("healthy", "accepted_result")
    if state.verified and not reason:
        return stands("healthy", "reply" if state.effect == "replied" else "receiver_record")
    # Silence, such as `accepted_unverified` or an overdue reply, is neither a failure nor a delivery.
    return stands("unknown", None)
