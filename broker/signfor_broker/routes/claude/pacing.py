"""Keeps within the limits past which Claude Code drops peer messages.

All it knows is also in the ledger, so the pace holds across a restart.
"""

from typing import NamedTuple

from signfor_broker.message import Message
from signfor_broker.routes.base import Ledger, Wait
from signfor_broker.rules import Seen

# It allows each sender 30 at once, then one every 2 s. The margin covers a receiver that reads late.
BURST = 28
MILLIS_PER_MESSAGE = 2050
# It queues 50 and holds 100. But a release fills the queue at once, and drops whatever arrives just then.
MOST_WAITING = 50
TRANSCRIPT_LAG = 2000
UNSEEN_FOR = 60_000
"""How long a message that left no trace is assumed to be still on its way."""
RECALLED = 1000


class _Allowance(NamedTuple):
    left: float
    at: int


class Pacer:
    def __init__(self, ledger: Ledger, recent: list[Message]) -> None:
        self._ledger = ledger
        self._allowances: dict[str, _Allowance] = {}
        self._unseen: dict[str, tuple[str, int]] = {}
        self._unqueued: set[str] = set()
        self._held = 0
        for message in reversed(recent):
            self.count(message)

    def count(self, message: Message) -> None:
        """Note a hand-over."""
        intent = message.last(Seen.INTENT)
        assert intent
        self._allowances[message.sender] = _Allowance(message.mark.get("allowance", 0), intent.at)
        if not _has_arrived(message):
            self._unseen[message.id] = message.sender, intent.at
            self._unqueued.add(message.id)

    def allowance(self, sender: str, now: int) -> float:
        left, at = self._allowances.get(sender, (BURST, now))
        if at > now:  # The clock was set back.
            left, at = self._allowances[sender] = _Allowance(left, now)
        return min(BURST, left + (now - at) / MILLIS_PER_MESSAGE)

    def wait_for_rate(self, sender: str, now: int) -> Wait | None:
        if (short := 1 - self.allowance(sender, now)) <= 0:
            return None
        seconds = short * MILLIS_PER_MESSAGE / 1000
        return Wait("pacing", seconds, "Claude Code takes one message every 2 s after a burst", True)

    def catch_up(self, now: int) -> None:
        """Take in what the ledger has learnt, before the queue is measured, so nothing falls between."""
        self._unseen = {
            id_: (sender, min(at, now)) for id_, (sender, at) in self._unseen.items() if at > now - UNSEEN_FOR
        }
        self._held = 0
        for id_ in list(self._unqueued):
            message = self._ledger.message(id_)
            if message and _counts_as_held(message, now):
                self._held += 1
                self._unseen.pop(id_, None)
            elif not message or _has_arrived(message) or id_ not in self._unseen:
                self._unqueued.discard(id_)
                self._unseen.pop(id_, None)

    def wait_for_room(self, sender: str, queued: int, seen: set[str]) -> Wait | None:
        """`queued` is the length of its queue, by a transcript in which the ids `seen` have turned up."""
        self._unseen = {id_: sent for id_, sent in self._unseen.items() if id_ not in seen}
        if queued + self._held + len(self._unseen) >= MOST_WAITING:
            return Wait("pacing", 0.25, f"{MOST_WAITING} messages are already queued or held in Claude Code")
        # A stopped process reads them all at once when it wakes.
        if sum(sent[0] == sender for sent in self._unseen.values()) >= BURST:
            return Wait("pacing", 0.5, "Claude Code has not read the last burst yet", True)
        return None


def _has_arrived(message: Message) -> bool:
    return message.verdict.verified or message.verdict.final


def _counts_as_held(message: Message, now: int) -> bool:
    if message.verdict.delivery == "held":
        return not message.has(Seen.DISMISSED)
    # The receipt of a release comes before the transcript shows the message in the queue.
    released = message.has(Seen.HELD) and message.last(Seen.ENQUEUED)
    return bool(released and abs(now - released.at) < TRANSCRIPT_LAG and not message.verdict.final)
