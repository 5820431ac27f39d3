"""Stop agents that keep waking each other, in pairs or rings, whether or not they link their replies.

A message that an agent sends soon after it was woken continues the chains that woke it, and only a chain
that comes back to its start adds up. So a bystander cannot hide a loop, a lead with many workers is not one,
and an agent in a loop can still write to others. Real work takes time, and a pause starts the count again.
Mailboxes wake nobody, so they never count. A restart forgets the counts.
Between hosts the chains travel with the message, and the receiver's host counts it.
"""

import heapq
from collections.abc import Sequence
from typing import NamedTuple

from signfor_broker.clock import millis
from signfor_broker.config import Config

_FOLLOWED = 16
"""How many chains a message carries on. The longest are the ones that matter."""


class Chain(NamedTuple):
    hops: int
    """Counting its earlier laps."""
    senders: tuple[str, ...]
    """Those of this lap, in order."""


class LoopBrake:
    def __init__(self, config: Config) -> None:
        self._bound = config.loop_hops
        self._gap = millis(config.loop_gap)
        self._woken: dict[str, dict[str, list[Chain]]] = {}
        """By receiver, then by sender: the chains of the latest message between them."""
        self._ages: dict[tuple[str, str], int] = {}
        """The same pairs, oldest first."""

    def causes(self, sender: str, now: int) -> list[Chain]:
        """The chains that a message from this binding continues."""
        self._forget_old(now)
        return [chain for chains in self._woken.get(sender, {}).values() for chain in chains]

    def holds(self, sender: str, receiver: str, now: int, elsewhere: Sequence[Chain] = ()) -> bool:
        """Count one message between these bindings, and say whether it must wait.

        `elsewhere` is the causes that the sender's own host knows of.
        """
        causes = [*self.causes(sender, now), *elsewhere]
        hops = 1 + max((chain.hops for chain in causes if chain.senders[0] == receiver), default=0)
        if hops > self._bound:
            return True
        onward = heapq.nlargest(_FOLLOWED, (chain for chain in causes if receiver not in chain.senders))
        chains = [Chain(chain.hops + 1, (*chain.senders, sender)) for chain in onward]
        self._woken.setdefault(receiver, {})[sender] = [Chain(hops, (sender,)), *chains]
        self._ages.pop((sender, receiver), None)
        self._ages[sender, receiver] = now
        return False

    def release(self, sender: str, receiver: str) -> None:
        self._woken.pop(sender, None)
        self._woken.pop(receiver, None)

    def _forget_old(self, now: int) -> None:
        # One that lies far ahead is from before the clock was set back.
        while self._ages and abs(now - next(iter(self._ages.values()))) > self._gap:
            sender, receiver = pair = next(iter(self._ages))
            del self._ages[pair]
            self._woken.get(receiver, {}).pop(sender, None)
            if not self._woken.get(receiver):
                self._woken.pop(receiver, None)
