"""Hand one receiver its pending messages: in order for each sender, and each at most once."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

import anyio
import structlog

from signfor.errors import SignforError
from signfor_broker import observations
from signfor_broker.deadlines import expire_if_due
from signfor_broker.message import Message, Note, Stage
from signfor_broker.routes.base import NothingLeft, Observation, Receiver, Wait
from signfor_broker.rules import Seen
from signfor_broker.store.database import Store
from signfor_broker.store.rows import UNSETTLED, json_list
from signfor_broker.store.transaction import Tx
from signfor_broker.wakeup import Wakeup

log = structlog.get_logger()

_LOOK_TIMEOUT = 15
_STOP_GRACE = 3
_STEP = 500
_QUEUED = f"{UNSETTLED} AND stage = {Stage.QUEUED:d} AND receiver = ?"
_BRAKE = Wait("loop_brake", retry=None, this_sender_only=True)


@asynccontextmanager
async def _finishing(grace: float) -> AsyncIterator[None]:
    """A stop waits this long for the block: a hand-over that is cut after its intent is never repeated."""
    scope = anyio.CancelScope(shield=True)

    async def start_the_clock_on_stop() -> None:
        try:
            await anyio.sleep_forever()
        finally:
            scope.deadline = anyio.current_time() + grace

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(start_the_clock_on_stop)
        try:
            with scope:
                yield
        finally:
            tasks.cancel_scope.cancel()


class Courier:
    def __init__(self, store: Store, receiver: Receiver) -> None:
        self._store = store
        self._receiver = receiver
        self._key = receiver.binding.key
        self._explained: dict[str | None, tuple[str, int]] = {}
        """For each blocked sender, or None for all: the reason, and the last message that says it."""
        self.wakeup = Wakeup()
        self.idle = False

    async def run(self) -> None:
        while True:
            self.idle = False
            retry = await self._deliver_what_can_go()
            self.idle = retry is None
            await self.wakeup.wait(retry)

    async def _deliver_what_can_go(self) -> float | None:
        """Return in how many seconds to try again."""
        blocked: dict[str, Wait] = {}
        while message := self._next(list(blocked)):
            await anyio.lowlevel.checkpoint_if_cancelled()
            wait = _BRAKE if message.has(Seen.BRAKED) else await self._deliver(message)
            if not wait:
                self._explained.clear()
                # Start over, so that a busy sender cannot keep a paced one waiting.
                blocked.clear()
                continue
            await self._explain(message, wait)
            blocked[message.sender] = wait
            if not wait.this_sender_only:
                break
        return min((wait.retry for wait in blocked.values() if wait.retry is not None), default=None)

    def _next(self, skipped_senders: list[str]) -> Message | None:
        found = self._store.select(
            f"{_QUEUED} AND sender NOT IN (SELECT value FROM json_each(?)) ORDER BY seq LIMIT 1",
            self._key,
            json_list(skipped_senders),
        )
        return found[0] if found else None

    async def _deliver(self, message: Message) -> Wait | None:
        try:
            with anyio.fail_after(_LOOK_TIMEOUT):
                mark = await self._receiver.ready(message)
        except TimeoutError:
            return Wait("busy", 2, "the receiver does not answer")
        except OSError as error:
            return Wait("busy", 2, f"it could not be checked: {error.strerror}")
        if isinstance(mark, Wait):
            return mark
        wait = None
        async with _finishing(_STOP_GRACE):
            wait = await self._hand_over(message, mark)
        return wait

    async def _hand_over(self, message: Message, mark: dict[str, Any]) -> Wait | None:
        def intend(tx: Tx) -> tuple[Message, str] | None:
            current = tx.get(message.id)
            if not current:
                return None
            expire_if_due(tx, current)
            # A cancel, an ack or a new binding may have got there first.
            if current.verdict.transport != "pending" or current.receiver != self._key:
                return None
            tx.note(current, Note(Seen.INTENT, data=mark))
            return current, tx.body(current) or ""

        try:
            intended = await self._store.write(intend)
        except SignforError:
            # By the time that the store is back, the look at the receiver would be stale.
            return Wait("busy", 0.5, "the broker's store could not be written")
        if not intended:
            return None
        wait = None
        try:
            with anyio.fail_after(self._receiver.hand_over_timeout):
                notes = await self._receiver.hand_over(*intended)
        except NothingLeft as nothing:
            wait = nothing.wait
            notes = [Note(Seen.WITHHELD, detail=wait.detail or wait.reason)]
        except Exception as error:
            # The error's own text may quote what was being sent.
            cause = (isinstance(error, OSError) and error.strerror) or type(error).__name__
            notes = [Note(Seen.UNCONFIRMED, detail=f"the hand-over ended in {cause}")]
        seen = [Observation(message.id, note) for note in notes]

        def conclude(tx: Tx) -> None:
            observations.record(tx, self._key, seen)
            if (current := tx.get(message.id)) and current.verdict.transport == "sending":
                tx.mark(current, Seen.UNCONFIRMED)

        await self._store.write_patiently(conclude)
        log.info(
            "handed_over",
            message_id=message.id,
            receiver=self._key,
            seen=[n.kind.name.lower() for n in notes],
        )
        return wait

    async def _explain(self, first: Message, wait: Wait) -> None:
        """Name the blocker on every message behind it, touching each once."""
        sender = first.sender if wait.this_sender_only else None
        reason, after = self._explained.get(sender, ("", 0))
        if reason != wait.reason:
            after = 0
        clause = f"{_QUEUED} AND seq > ? AND coalesce(sender = ?, 1) ORDER BY seq LIMIT {_STEP}"
        detail = f"{wait.reason} ({wait.detail})" if wait.detail else wait.reason

        def label(tx: Tx) -> None:
            for message in tx.get_many([message.id for message in outdated]).values():
                if message.verdict.transport != "pending" or message.receiver != self._key:
                    continue
                tx.edit(message)
                if not message.has(Seen.BRAKED):
                    message.waiting_for = wait.reason
                if message.seq == first.seq and unexplained:
                    tx.mark(message, Seen.WAITING, detail)

        # Once for each reason, so that a blocker that comes and goes cannot grow the evidence.
        unexplained = not any(
            note.kind == Seen.WAITING and note.detail.startswith(wait.reason) for note in first.notes
        )
        while behind := self._store.select(clause, self._key, after, sender):
            outdated = [
                m for m in behind if m.waiting_for != wait.reason or (unexplained and m.seq == first.seq)
            ]
            if outdated:
                await self._store.write_patiently(label)
            after = behind[-1].seq
        self._explained[sender] = wait.reason, after
