"""Wait, within a bound, until stored messages reach some state."""

import time
from collections.abc import Callable, Sequence

from signfor.goals import NOT_KNOWN, STAGED
from signfor_broker.message import Message
from signfor_broker.receipts import exit_code
from signfor_broker.rules import Seen
from signfor_broker.store.database import Store
from signfor_broker.store.transaction import Commit
from signfor_broker.wakeup import Waiters


class Waiting:
    def __init__(self, store: Store) -> None:
        self._store = store
        self._waiters = Waiters[int]()
        store.listeners.append(self._notify)

    def _notify(self, commit: Commit) -> None:
        if self._waiters:
            self._waiters.notify(message.seq for message, _ in commit.changed)

    async def until(
        self, messages: Sequence[Message], done: Callable[[Sequence[Message]], bool], seconds: float
    ) -> Sequence[Message]:
        """Return the messages as they stand once `done` holds or the time is up."""
        if not seconds or done(messages):
            return messages
        give_up = time.monotonic() + seconds
        with self._waiters.on(message.seq for message in messages) as news:
            while True:
                current = self._store.get_many([message.id for message in messages])
                messages = [current.get(message.id, message) for message in messages]
                if done(messages) or time.monotonic() >= give_up:
                    return messages
                await news.wait(give_up - time.monotonic())

    async def for_goal(
        self, messages: Sequence[Message], goal: str | None, seconds: float
    ) -> Sequence[Message]:
        return await self.until(messages, lambda now: all(decided(message, goal) for message in now), seconds)


def decided(message: Message, goal: str | None) -> bool:
    """The goal is met, or waiting longer is of no use."""
    code, state = exit_code(message, goal), message.verdict
    if code == STAGED:
        return state.remedy is not None
    if goal == "replied" and message.has(Seen.RESET):
        return True
    # An exited receiver's last look may still be under way.
    return code != NOT_KNOWN or (message.has(Seen.GONE) and not message.deadline)
