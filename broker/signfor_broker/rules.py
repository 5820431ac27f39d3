"""What the evidence means. No I/O and no clock: routes report what they saw, and this decides."""

from enum import IntEnum
from functools import lru_cache
from typing import NamedTuple

from signfor.wire import Delivery, Effect, Remedy, Transport


class Seen(IntEnum):
    """A kind of evidence. The numbers are stored, so they never change; each is one bit of `facts`."""

    # Transport
    INTENT = 0
    WITHHELD = 1  # The intent was taken back: provably nothing left.
    ACCEPTED = 2
    UNCONFIRMED = 3
    REJECTED = 4
    CANCELLED = 5
    SUPERSEDED = 6
    EXPIRED = 7
    POINTER = 8
    # The receiver's records
    HELD = 9
    REFUSED = 10
    DROPPED = 11
    ENQUEUED = 12
    QUEUED = 13
    PAUSED = 14
    SAVED = 15
    RESUMED = 16
    VANISHED = 17
    IN_HISTORY = 18
    MODEL_FAILED = 19
    ANSWERED = 20
    GONE = 21
    RESET = 22
    UNREADABLE = 23
    READABLE = 24
    # The input box
    STAGED = 25
    CLEARED = 26
    RETURNED = 27
    REMEDY_INTENDED = 28
    REMEDY_CLEARED = 29
    REMEDY_STILL_STAGED = 30
    REMEDY_REFUSED = 31
    # Peers and people
    READ = 32
    ACKED = 33
    REPLIED = 34
    COMPLETED = 35
    DISMISSED = 36
    REOPENED = 37
    RESENT = 38
    REDACTED = 39
    # The broker's own clock and brake
    WINDOW_OPENED = 40
    FOLLOW_UP_OPENED = 41
    WINDOW_CLOSED = 42
    LAPSED = 43
    WAITING = 44
    STUCK = 45
    OVERDUE = 46
    BRAKED = 47
    RELEASED = 48
    # Other hosts
    RELAYED = 56  # What another broker noted for itself. It moves no status here.
    RECALLED = 57
    RECALL_FAILED = 58
    WAITS_THERE = 59
    LEFT_THERE = 60


def bits(*kinds: Seen) -> int:
    return sum(1 << kind for kind in kinds)


_WINDOW = bits(Seen.WINDOW_OPENED, Seen.FOLLOW_UP_OPENED)

# Most facts hold for ever, so their order is irrelevant. These describe a state that can change back:
# of two that contradict each other, the later observation stands.
ENDS = {
    Seen.INTENT: bits(Seen.WITHHELD),
    Seen.WITHHELD: bits(Seen.INTENT, Seen.POINTER),
    Seen.PAUSED: bits(Seen.RESUMED, Seen.SAVED),
    Seen.SAVED: bits(Seen.RESUMED, Seen.PAUSED),
    Seen.RESUMED: bits(Seen.PAUSED, Seen.SAVED),
    Seen.UNREADABLE: bits(Seen.READABLE),
    Seen.READABLE: bits(Seen.UNREADABLE),
    Seen.STAGED: bits(Seen.CLEARED),
    Seen.CLEARED: bits(Seen.STAGED, Seen.RETURNED),
    # Esc or Up takes the text out of the queue or context again, though its record stays in the transcript.
    Seen.RETURNED: bits(Seen.CLEARED, Seen.ENQUEUED, Seen.QUEUED, Seen.IN_HISTORY),
    Seen.DISMISSED: bits(Seen.REOPENED),
    Seen.REOPENED: bits(Seen.DISMISSED),
    Seen.WINDOW_OPENED: _WINDOW,
    Seen.FOLLOW_UP_OPENED: _WINDOW,
    Seen.WINDOW_CLOSED: _WINDOW,
    Seen.BRAKED: bits(Seen.RELEASED),
    Seen.RELEASED: bits(Seen.BRAKED),
    Seen.WAITS_THERE: bits(Seen.LEFT_THERE),
    Seen.LEFT_THERE: bits(Seen.WAITS_THERE),
    Seen.RECALLED: bits(Seen.RECALL_FAILED),
    Seen.RECALL_FAILED: bits(Seen.RECALLED),
}


def with_fact(facts: int, kind: Seen) -> int:
    return facts & ~ENDS.get(kind, 0) | 1 << kind


_TAKEN = ("consumed", "replied", "completed")


class Verdict(NamedTuple):
    transport: Transport
    delivery: Delivery
    effect: Effect
    verified: bool
    remedy: Remedy | None
    reason: str
    """Why someone should look, or ""."""
    final: bool
    """No further look at the receiver could add anything."""

    @property
    def taken(self) -> bool:
        """It was consumed, or got further still."""
        return self.effect in _TAKEN


_NEVER_LEFT = bits(Seen.REJECTED, Seen.CANCELLED, Seen.SUPERSEDED, Seen.EXPIRED)
_IN_THE_BOX = bits(Seen.STAGED, Seen.RETURNED)
_ANSWERED_BY_PEER = bits(Seen.REPLIED, Seen.COMPLETED)

# The first row that matches wins. A loss outranks the queue it was lost from, and history outranks a loss.
DELIVERY: tuple[tuple[int, Delivery], ...] = (
    (bits(Seen.IN_HISTORY, Seen.ANSWERED), "verified_in_thread_history"),
    (bits(Seen.ACKED, Seen.REPLIED), "verified_acknowledged"),
    (bits(Seen.REFUSED), "refused"),
    (bits(Seen.DROPPED), "dropped"),
    (bits(Seen.VANISHED), "accepted_unverified"),
    (bits(Seen.QUEUED), "verified_queued"),
    (bits(Seen.ENQUEUED), "verified_enqueued"),
    (bits(Seen.HELD), "held"),
)
REMEDY: tuple[tuple[int, Remedy], ...] = (
    (bits(Seen.REMEDY_CLEARED), "submitted_cleared"),
    (bits(Seen.REMEDY_STILL_STAGED), "submitted_still_staged"),
    (bits(Seen.REMEDY_REFUSED), "submit_refused"),
)


@lru_cache(maxsize=4096)
def verdict(facts: int) -> Verdict:
    def has(*kinds: Seen) -> bool:
        return bool(facts & bits(*kinds))

    if has(Seen.POINTER) and has(Seen.READ):
        facts |= bits(Seen.ACKED)
    found = next((status for mask, status in DELIVERY if facts & mask), None)

    transport: Transport
    # Codex confirms a retraction only while the row is in its queue, so that row does not contradict it.
    if facts & _NEVER_LEFT and found not in ("verified_in_thread_history", "verified_acknowledged"):
        return Verdict(
            "not_sent",
            "not_checked",
            "unchecked",
            False,
            None,
            "" if has(Seen.CANCELLED, Seen.SUPERSEDED) else "not_sent",
            True,
        )
    if found or has(Seen.ACCEPTED) or facts & _IN_THE_BOX:
        transport = "accepted"
    elif has(Seen.UNCONFIRMED):
        transport = "unconfirmed"
    else:
        transport = "sending" if has(Seen.INTENT) else "pending"

    delivery: Delivery
    if found:
        delivery = found
    elif has(Seen.WINDOW_CLOSED):
        delivery = "accepted_unverified" if transport == "accepted" else "unverified"
    else:
        delivery = "verifying" if facts & _WINDOW else "not_checked"

    effect: Effect
    # A model that answered a pointer has not seen the body.
    body_taken = has(Seen.READ) if has(Seen.POINTER) else has(Seen.ANSWERED, Seen.ACKED)
    if has(Seen.COMPLETED):
        effect = "completed"
    elif has(Seen.REPLIED):
        effect = "replied"
    elif body_taken:
        effect = "consumed"
    elif facts & _IN_THE_BOX:
        effect = "staged"
    else:
        # A redraw also empties the box, so an empty box is no proof of consumption.
        effect = "no_staged_residual" if has(Seen.CLEARED) else "unchecked"

    taken = effect in _TAKEN
    return Verdict(
        transport,
        delivery,
        effect,
        delivery.startswith("verified_") and effect != "staged",
        next((remedy for mask, remedy in REMEDY if facts & mask), None),
        _reason(facts, transport, delivery, effect, taken),
        taken or delivery in ("refused", "dropped") or has(Seen.GONE),
    )


def _reason(facts: int, transport: Transport, delivery: Delivery, effect: Effect, taken: bool) -> str:
    """The most specific cause for attention comes first."""

    def has(*kinds: Seen) -> bool:
        return bool(facts & bits(*kinds))

    if facts & _ANSWERED_BY_PEER:
        return ""
    unanswered = ((has(Seen.GONE), "receiver_gone"), (has(Seen.RESET), "receiver_reset"))
    overdue = (has(Seen.OVERDUE), "reply_overdue")
    waits = transport == "pending"
    queued = delivery == "verified_queued"
    causes = (
        (*unanswered, overdue)
        if taken
        else (
            (effect == "staged", "staged"),
            (delivery in ("refused", "dropped"), delivery),
            (delivery == "held" and not has(Seen.GONE), "held"),
            (waits and has(Seen.BRAKED), "loop_brake"),
            (waits and has(Seen.STUCK), "stuck_pending"),
            (delivery == "accepted_unverified" and has(Seen.VANISHED), "vanished"),
            (queued and has(Seen.SAVED), "thread_saved"),
            (queued and has(Seen.PAUSED), "queue_paused"),
            (has(Seen.UNREADABLE), "evidence_unreadable"),
            (transport == "unconfirmed", "unconfirmed"),
            *unanswered,
            (has(Seen.MODEL_FAILED), "not_consumed"),
            overdue,
            (delivery == "accepted_unverified" and has(Seen.WAITS_THERE), "stuck_pending"),
            (delivery == "accepted_unverified", "accepted_unverified"),
            (has(Seen.LAPSED), "not_consumed"),
        )
    )
    return next((reason for holds, reason in causes if holds), "")
