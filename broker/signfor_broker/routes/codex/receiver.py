"""One Codex thread: queue a message, then follow it from the queue into the rollout."""

import os
from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

import anyio

from signfor_broker import clock
from signfor_broker.envelope import envelope, pointer
from signfor_broker.message import Message, Note
from signfor_broker.routes.base import Binding, Ledger, NothingLeft, Observation, Receiver, Unreadable, Wait
from signfor_broker.routes.codex import sending
from signfor_broker.routes.codex.home import Home
from signfor_broker.routes.codex.mentions import without_mentions
from signfor_broker.routes.codex.records import CodexRecords
from signfor_broker.routes.codex.server import BROKEN, NoServer
from signfor_broker.routes.records import Marks, interval_after_writes, write_ahead_log
from signfor_broker.rules import Seen

# Milliseconds. The row is deleted shortly before the record is written, and a daemon may restart.
VANISHED_AFTER = GONE_AFTER = 2000
_NEVER_SAVED = Wait("offline", 5, "the thread is neither running nor saved")


class CodexReceiver(Receiver):
    hand_over_timeout = 30

    def __init__(self, binding: Binding, ledger: Ledger) -> None:
        super().__init__(binding, ledger)
        self._home = Home(binding.data["home"])
        self._thread_id: str = binding.data["thread"]
        self._records = CodexRecords([self._home], self._thread_id)
        self._marks = Marks()
        self._queue_log = ""
        self._rows: dict[str, list[str]] = {}
        self._missing_since: dict[str, int] = {}
        self._unloaded_since = 0
        self._needs_first_turn = False

    async def ready(self, message: Message) -> Wait | dict[str, Any]:
        if wait := await anyio.to_thread.run_sync(self._obstacle):
            return wait
        if not await sending.can_reach(self._home, self._thread_id):
            return sending.NO_WAY_IN
        return await anyio.to_thread.run_sync(self._records.mark, message.id)

    def _obstacle(self) -> Wait | None:
        # Records that we cannot read do not stop Codex from taking the message.
        with suppress(Unreadable):
            thread = self._home.thread(self._thread_id)
            if thread is None:
                if not self._home.holder(self._thread_id):
                    return _NEVER_SAVED
                return sending.FIRST_TURN if self._needs_first_turn else None
            if thread.archived:
                return sending.ARCHIVED
            if len(self._home.queue(self._thread_id, self._rows)) >= sending.LONGEST_QUEUE:
                return sending.FULL
        return None

    async def hand_over(self, message: Message, body: str) -> Sequence[Note]:
        async def point(why: str) -> str:
            # Recorded first: an answer to a pointer must never pass for an answer to the body.
            note = Note(Seen.POINTER, detail=why)
            await self.ledger.record(self.binding.key, [Observation(message.id, note)])
            return without_mentions(pointer(message))

        try:
            return [
                await sending.add(self._home, self._thread_id, message.id, envelope(message, body), point)
            ]
        except NothingLeft as nothing:
            if nothing.wait is sending.FIRST_TURN:
                if self._needs_first_turn:
                    return [Note(Seen.REJECTED, detail="Codex finds no rollout for the thread")]
                self._needs_first_turn = True
            raise

    async def retract(self, message: Message) -> bool:
        with suppress(Unreadable, NoServer, *BROKEN):
            rows = await anyio.to_thread.run_sync(self._home.queue, self._thread_id, self._rows)
            for row, message_ids in rows.items():
                if message_ids == [message.id]:
                    return await sending.delete(self._home, self._thread_id, row)
        return False

    def files(self) -> Collection[str]:
        queue = [self._queue_log] if self._queue_log else []
        return [*self._records.files(), *queue, self._home.lock(self._thread_id)]

    async def look(self, watched: Sequence[Message]) -> list[Observation]:
        return await anyio.to_thread.run_sync(self._look, watched)

    def _look(self, watched: Sequence[Message]) -> list[Observation]:
        found: list[Observation] = []
        problems: list[Unreadable] = []
        unrecorded = [m for m in watched if not m.has(Seen.IN_HISTORY) and not m.verdict.final]
        # The queue is read first: a message that leaves it meanwhile is then met in the rollout.
        try:
            queued = self._read_queue(unrecorded)
        except Unreadable as problem:
            queued = {}
            problems.append(problem)
        try:
            found += self._records.read(self._marks.of(watched))
        except Unreadable as problem:
            found += problem.found
            problems.append(problem)
        self.behind = self._records.behind
        self.look_interval = min(self._records.interval, interval_after_writes([self._queue_log]))
        if self.behind and not problems:
            return found
        recorded = {message_id for message_id, note in found if note.kind == Seen.IN_HISTORY}
        unrecorded = [message for message in unrecorded if message.id not in recorded]
        try:
            found += self._still_queued([m for m in unrecorded if m.id in queued], queued)
            if problems:
                raise problems[0]
            if rollout := self._records.rollouts.get(self._thread_id):
                rollout.check_understood([message.id for message in watched if message.id not in queued])
            found += self._vanished([message for message in unrecorded if message.id not in queued])
            found += self._left_behind([message for message in watched if message.has(Seen.IN_HISTORY)])
        except Unreadable as problem:
            problem.found = found
            raise
        return found

    def _read_queue(self, unrecorded: Sequence[Message]) -> dict[str, str]:
        """The row of each queued message."""
        if not unrecorded:
            self._queue_log = ""
            return {}
        self._queue_log = write_ahead_log(self._home.store("queue"))
        self._rows = self._home.queue(self._thread_id, self._rows)
        return {message_id: row for row, message_ids in self._rows.items() for message_id in message_ids}

    def _still_queued(self, messages: Sequence[Message], rows: dict[str, str]) -> list[Observation]:
        if not messages:
            return []
        loaded = self._home.holder(self._thread_id)
        rollout = self._records.rollouts.get(self._thread_id)
        turn = rollout.turn if rollout else "unknown"
        store, found = self._home.store("queue"), []
        for message in messages:
            # Why it will not move is recorded with the row, so that no wait ends on the row alone.
            notes = []
            if not loaded:
                notes.append(
                    Note(Seen.SAVED, checked="the thread's lock", locator=self._home.lock(self._thread_id))
                )
            elif turn == "interrupted":
                notes.append(
                    Note(Seen.PAUSED, detail="a person stopped the last turn", checked="the rollout")
                )
            # A rewind alone does not set a paused queue going.
            elif message.has(Seen.SAVED) or (message.has(Seen.PAUSED) and turn != "unknown"):
                notes.append(Note(Seen.RESUMED))
            notes.append(Note(Seen.QUEUED, source="codex_queue", locator=f"{store}:{rows[message.id]}"))
            found += [Observation(message.id, note) for note in notes if not message.has(note.kind)]
        return found

    def _vanished(self, missing: Sequence[Message]) -> list[Observation]:
        """Codex accepts a message once its row is stored, so one that we never saw there can vanish too."""
        missing = [
            m for m in missing if (m.has(Seen.ACCEPTED) or m.has(Seen.QUEUED)) and not m.has(Seen.VANISHED)
        ]
        now, found, since = clock.now(), [], {}
        for message in missing:
            missing_since = self._missing_since.get(message.id) or self._missing_at_least_since(message)
            since[message.id] = min(missing_since, now)  # The clock may have been set back.
            if (left := since[message.id] + VANISHED_AFTER - now) > 0:
                self.look_interval = min(self.look_interval, left / 1000)
            else:
                note = Note(Seen.VANISHED, source="codex_queue", checked="the queue and the rollout")
                found.append(Observation(message.id, note))
        self._missing_since = since
        return found

    def _missing_at_least_since(self, message: Message) -> int:
        """The queue's last write, so that one look long after the fact is enough."""
        try:
            written = os.stat(self._queue_log).st_mtime_ns // 1_000_000
        except OSError:
            return clock.now()
        accepted = message.last(Seen.ACCEPTED)
        return min(clock.now(), max(written, accepted.at if accepted else 0))

    def _left_behind(self, recorded: Sequence[Message]) -> list[Observation]:
        """A thread that is no longer loaded will not finish with these, unless someone resumes it."""
        if not recorded or self._home.holder(self._thread_id):
            self._unloaded_since = 0
            return []
        self._unloaded_since = min(self._unloaded_since or clock.now(), clock.now())
        if clock.now() - self._unloaded_since < GONE_AFTER:
            return []
        gone = Note(Seen.GONE, detail="the thread is only saved now", checked="the thread's lock")
        cut_short = Note(
            Seen.MODEL_FAILED, detail="Codex exited before the model answered", checked=gone.checked
        )
        return [Observation(m.id, gone if m.has(Seen.ANSWERED) else cut_short) for m in recorded]
