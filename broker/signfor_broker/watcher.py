"""Serve one receiver's open windows: look when its records change, and close each after a last look."""

import random

import anyio
import structlog

from signfor_broker import clock, lifecycle, observations
from signfor_broker.filewatch import FileWatch
from signfor_broker.message import Message, Note, Stage
from signfor_broker.routes.base import Observation, Receiver, Unreadable
from signfor_broker.rules import Seen
from signfor_broker.store.database import Store
from signfor_broker.store.transaction import Tx
from signfor_broker.wakeup import Wakeup

log = structlog.get_logger()

_LOOK_TIMEOUT = 30
_LOOKS_TO_SLACKEN, _MOST_SLACK = 2, 4


def _unreadable(watched: list[Message], error: Unreadable) -> list[Observation]:
    note = Note(Seen.UNREADABLE, detail=str(error), locator=error.locator)
    return [*error.found, *(Observation(m.id, note) for m in watched if not m.has(Seen.UNREADABLE))]


class Watcher:
    def __init__(self, store: Store, receiver: Receiver, files: FileWatch) -> None:
        self._store = store
        self._receiver = receiver
        self._key = receiver.binding.key
        self._files = files
        self._wakeup = Wakeup()
        self._looking_since: float | None = None
        self.watched = {message.seq: message for message in store.at_stage(self._key, Stage.WATCHED)}

    def update(self, message: Message) -> None:
        if message.stage != Stage.WATCHED:
            self.watched.pop(message.seq, None)
            return
        before = self.watched.get(message.seq)
        self.watched[message.seq] = message
        if not before or not before.deadline:
            self._wakeup.set()

    async def run(self) -> None:
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(self._stand_in)
            await self._watch()

    async def _watch(self) -> None:
        quiet_looks = 0
        with self._files.watch(self._wakeup) as watch:
            while True:
                if not quiet_looks:
                    watch.expect_changes()
                if self.watched:
                    await self._look()
                if not self.watched:
                    watch.follow(())
                    await self._wakeup.wait()
                    quiet_looks = 0
                elif self._receiver.behind:
                    await anyio.sleep(0)
                else:
                    watch.follow(self._receiver.files())
                    first_end = min(
                        (m.deadline for m in self.watched.values() if m.deadline), default=1 << 62
                    )
                    pause = self._receiver.look_interval
                    if pause >= Receiver.look_interval:
                        # Records wake it at once. What only a look shows, such as an exit, can wait a little.
                        pause *= min(1 + quiet_looks / _LOOKS_TO_SLACKEN, _MOST_SLACK)
                        pause *= random.uniform(0.7, 1.3)  # Or all receivers' threads would contend at once.
                    pause = min(pause, (first_end - clock.now()) / 1000)
                    quiet_looks = 0 if await self._wakeup.wait(pause) else quiet_looks + 1

    async def _look(self) -> None:
        watched = [self.watched[seq] for seq in sorted(self.watched)]
        started = clock.now()
        self._looking_since = anyio.current_time()
        try:
            with anyio.fail_after(_LOOK_TIMEOUT):
                seen = await self._receiver.look(watched)
            if not self._receiver.behind:
                seen = [
                    *seen,
                    *(Observation(m.id, Note(Seen.READABLE)) for m in watched if m.has(Seen.UNREADABLE)),
                ]
        except Exception as error:
            self._receiver.behind = False
            if not isinstance(error, Unreadable):
                if not isinstance(error, OSError):
                    log.exception("look_failed", receiver=self._key)
                error = Unreadable(f"the look ended in {type(error).__name__}")
            seen = _unreadable(watched, error)
        self._looking_since = None
        await self._conclude(watched, seen, started, whole=not self._receiver.behind)

    async def _stand_in(self) -> None:
        """A look that hangs in a thread cannot be cut short, so its windows are ended without it."""
        while True:
            await anyio.sleep(_LOOK_TIMEOUT / 3)
            if self._looking_since and anyio.current_time() - self._looking_since > _LOOK_TIMEOUT:
                watched = list(self.watched.values())
                seen = _unreadable(watched, Unreadable(f"the look has not ended in {_LOOK_TIMEOUT} s"))
                await self._conclude(watched, seen, clock.now(), whole=True)

    async def _conclude(
        self, watched: list[Message], seen: list[Observation], started: int, *, whole: bool
    ) -> None:
        # A window that `verify` opens on a lost message ends with this one look.
        ended = [m for m in watched if m.deadline and (m.deadline <= started or m.verdict.final)]
        if not whole:
            ended = []
        held = {message.id: message for message in watched} if seen else {}
        seen = [o for o in seen if o.message_id not in held or not held[o.message_id].has(o.note.kind)]

        def commit(tx: Tx) -> None:
            observations.record(tx, self._key, seen)
            for looked_at in ended:
                message = tx.get(looked_at.id)
                if message and message.deadline == looked_at.deadline:
                    tx.edit(message)
                    lifecycle.close_window(message, tx.now, lapsed=True)

        if seen or ended:
            await self._store.write_patiently(commit)
        for message in ended:
            log.info("window_closed", message_id=message.id, receiver=self._key)
