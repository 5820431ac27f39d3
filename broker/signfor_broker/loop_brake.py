"""Stop agents that keep waking each other, in pairs or rings, whether or not they link their replies.

A message that an agent sends soon after it was woken continues a chain. Real work takes time, and a pause
starts the count again. Mailboxes wake nobody, so they never count. A restart forgets the counts.
"""

from signfor_broker.clock import millis
from signfor_broker.config import Config


class LoopBrake:
    def __init__(self, config: Config) -> None:
        self._bound = config.loop_hops
        self._gap = millis(config.loop_gap)
        self._woken: dict[str, tuple[int, int]] = {}
        """By receiver, oldest first: the length of the chain that last woke it, and when."""

    def holds(self, sender: str, receiver: str, now: int) -> bool:
        """Count one message between these bindings, and say whether it must wait."""
        while self._woken and next(iter(self._woken.values()))[1] < now - self._gap:
            del self._woken[next(iter(self._woken))]
        hops = self._woken.get(sender, (0, 0))[0] + 1
        if hops > self._bound:
            return True
        self._woken.pop(receiver, None)
        self._woken[receiver] = hops, now
        return False

    def release(self, sender: str, receiver: str) -> None:
        self._woken.pop(sender, None)
        self._woken.pop(receiver, None)
