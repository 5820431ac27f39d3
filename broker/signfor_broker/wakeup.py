"""Ways for one task to wake another, each with a bound."""

import asyncio
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from typing import Generic, TypeVar

Key = TypeVar("Key", bound=Hashable)


class Wakeup:
    """A flag for one waiter. Setting it before the wait is not lost, and the wait resets it."""

    def __init__(self) -> None:
        self._set = False
        self._waiter: asyncio.Future[None] | None = None

    def set(self) -> None:
        self._set = True
        self._release()

    def _release(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(None)

    async def wait(self, timeout: float | None = None) -> bool:
        """Return whether it was set."""
        if not self._set:
            loop = asyncio.get_running_loop()
            self._waiter = loop.create_future()
            timer = None if timeout is None else loop.call_later(max(timeout, 0.001), self._release)
            try:
                await self._waiter
            finally:
                if timer:
                    timer.cancel()
        was_set, self._set = self._set, False
        return was_set


class Waiters(Generic[Key]):
    """Who waits for news of which keys."""

    def __init__(self) -> None:
        self._waiting: dict[Key, set[Wakeup]] = {}

    def __bool__(self) -> bool:
        return bool(self._waiting)

    @contextmanager
    def on(self, keys: Iterable[Key]) -> Iterator[Wakeup]:
        wakeup = Wakeup()
        distinct = set(keys)
        for key in distinct:
            self._waiting.setdefault(key, set()).add(wakeup)
        try:
            yield wakeup
        finally:
            for key in distinct:
                self._waiting[key].remove(wakeup)
                if not self._waiting[key]:
                    del self._waiting[key]

    def notify(self, keys: Iterable[Key]) -> None:
        for key in keys:
            for wakeup in self._waiting.get(key, ()):
                wakeup.set()
