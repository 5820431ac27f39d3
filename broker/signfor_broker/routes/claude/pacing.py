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
MOST_QUEUED = 50
MOST_HELD = 100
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
        if not (message.verdict.verified or message.verdict.final):
            self._unseen[message.id] = message.sender, intent.at
            self._unqueued.add(message.id)

    def allowance(self, sender: str, now: int) -> float:
        left, at = self._allowances.get(sender, (BURST, now))
        return min(BURST, left + max(0, now - at) / MILLIS_PER_MESSAGE)

    def wait_for_rate(self, sender: str, now: int) -> Wait | None:
        if (short := 1 - self.allowance(sender, now)) <= 0:
            return None
        seconds = short * MILLIS_PER_MESSAGE / 1000
        return Wait("pacing", seconds, "Claude Code takes one message every 2 s after a burst", True)

    def catch_up(self, now: int) -> None:
        """Take in what the ledger has learnt, before the queue is measured, so nothing falls between."""
        self._unseen = {id_: sent for id_, sent in self._unseen.items() if sent[1] > now - UNSEEN_FOR}
        self._held = 0
        for id_ in list(self._unqueued):
            message = self._ledger.message(id_)
            state = message.verdict if message else None
            if message and state and state.delivery == "held" and not message.has(Seen.DISMISSED):
                self._held += 1
                self._unseen.pop(id_, None)
            elif not state or state.verified or state.final or id_ not in self._unseen:
                self._unqueued.discard(id_)
                self._unseen.pop(id_, None)

    def wait_for_room(self, sender: str, queued: int, seen: set[str]) -> Wait | None:
        """`queued` is the length of its queue, by a transcript in which the ids `seen` have turned up."""
        self._unseen = {id_: sent for id_, sent in self._unseen.items() if id_ not in seen}
        # Once released, held messages take each place in the queue as it comes free.
        if queued + len(self._unseen) + (self._held if queued else 0) >= MOST_QUEUED:
            return Wait("pacing", 0.25, f"Claude Code's queue takes {MOST_QUEUED} messages")
        if self._held + len(self._unseen) >= MOST_HELD:
            return Wait("pacing", 0.5, f"Claude Code holds at most {MOST_HELD} messages for approval")
        # A stopped process reads them all at once when it wakes.
        if sum(sent[0] == sender for sent in self._unseen.values()) >= BURST:
            return Wait("pacing", 0.5, "Claude Code has not read the last burst yet", True)
        return None
