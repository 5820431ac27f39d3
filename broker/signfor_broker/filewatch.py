"""Notice changes to receivers' files. One task checks them all, and sleeps while there are none.

Polling needs no kernel watch limit, works for files that do not exist yet, and costs one stat a file.
"""

import asyncio
import os
import time
from collections import deque
from collections.abc import Collection, Iterator
from contextlib import contextmanager

from signfor_broker.wakeup import Wakeup

INTERVAL = 0.008
_ACTIVE_FOR = 2
"""Seconds after a change or new mail in which a watch is checked at every interval."""
_QUIET_FILES_AT_ONCE = 20
"""The quiet watches take turns, which bounds their cost at a few percent of a core."""

Signature = tuple[int, int, int] | None


def _signature(path: str) -> Signature:
    try:
        stat = os.stat(path)
    except OSError:
        return None
    return stat.st_mtime_ns, stat.st_size, stat.st_ino


class Watch:
    def __init__(self, wakeup: Wakeup, poller: Wakeup) -> None:
        self.wakeup = wakeup
        self.seen: dict[str, Signature] = {}
        self._poller = poller
        self._echoes = 0
        self.active_until = 0.0

    def expect_changes(self) -> None:
        self.active_until = time.monotonic() + _ACTIVE_FOR

    def follow(self, paths: Collection[str], *, look_again: bool = True) -> None:
        if self.seen.keys() != set(paths):
            self.seen = {path: self.seen[path] if path in self.seen else _signature(path) for path in paths}
            # A new file may have changed between the look that named it and now.
            self._echoes = int(look_again)
            self.expect_changes()
            self._poller.set()

    def check(self) -> None:
        for path, before in self.seen.items():
            if (signature := _signature(path)) != before:
                self.seen[path] = signature
                self.expect_changes()
                # A database's log changes before its commit shows, and a second write may share a timestamp.
                self._echoes = 3 if path.endswith("-wal") else max(self._echoes, 1)
        if self._echoes:
            self._echoes -= 1
            self.wakeup.set()


class FileWatch:
    def __init__(self) -> None:
        self._watches: set[Watch] = set()
        self._wakeup = Wakeup()

    @contextmanager
    def watch(self, wakeup: Wakeup) -> Iterator[Watch]:
        watch = Watch(wakeup, self._wakeup)
        self._watches.add(watch)
        try:
            yield watch
        finally:
            self._watches.remove(watch)

    async def run(self) -> None:
        turns: deque[Watch] = deque()
        while True:
            now, files = time.monotonic(), 0
            for watch in self._watches:
                if watch.active_until > now:
                    watch.check()
            if not turns:
                turns.extend(watch for watch in self._watches if watch.seen)
            if not turns:
                await self._wakeup.wait()
                continue
            while turns and files < _QUIET_FILES_AT_ONCE:
                if (watch := turns.popleft()).active_until <= now:
                    watch.check()
                    files += len(watch.seen)
            await asyncio.sleep(INTERVAL)
