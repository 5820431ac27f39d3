"""Follows one Claude Code process through its transcripts, across /clear, /resume and its exit."""

import contextlib
import os
import time
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

from anyio import to_thread

from signfor_broker.clock import now
from signfor_broker.message import Message, Note
from signfor_broker.routes.base import Observation, Unreadable
from signfor_broker.routes.claude.reader import Reader, offset_before
from signfor_broker.routes.claude.registry import Registry, Session
from signfor_broker.routes.claude.transcript import Transcript
from signfor_broker.routes.tail import STEP, size_of
from signfor_broker.rules import Seen

QUIET = 1000  # Milliseconds. Lines are flushed 100 ms late, and the status blips to idle between turns.
SLOWEST_SEARCH = 30_000
IN_USE_FOR = 2  # Seconds.
LISTED_FOR = 0.5  # Seconds. Under QUIET, so that a listing is newer than the last sign of work.
COARSE_MTIME = 2000
DAY = 86_400_000
LOOK_BACK = 256 << 10
FURTHEST_CATCH_UP = 8 * STEP


class Mark(NamedTuple):
    """Where the transcript ended just before a hand-over, and how many prompts were queued there."""

    path: str
    offset: int
    queued: int
    at: int

    @classmethod
    def of(cls, message: Message) -> "Mark | None":
        stored = message.mark.get("transcript")
        if not stored:
            return None
        path, offset, queued, at = stored
        # If the clock was set back since, newer records bear earlier times.
        return cls(path, offset, queued, at if at <= now() else now() - DAY)


@dataclass
class _Trail:
    """The files read for the messages that began to be watched together, or were handed over since."""

    ids: set[str]
    since: int
    own: dict[str, Reader] = field(default_factory=dict)
    """The files that this process is known to have written."""
    nearby: dict[str, Reader] = field(default_factory=dict)
    """Others in the same folder, read while a message is missing."""
    searched_at: int = 0


class Records:
    """The evidence side of a receiver, for the inbox or, with `typed`, for the terminal.

    Merge `mark()` into what `Receiver.ready` returns, and pass `look`, `files` and `behind` through.
    """

    def __init__(self, session: Session, *, typed: bool = False, last: Mark | None = None) -> None:
        self.session = session
        self.typed = typed
        self.behind = False
        self._last = last
        self._gauge: Reader | None = None
        self._trails: list[_Trail] = []
        self._current = ""
        self._looked_at = 0
        self._was_current: set[str] = set()

    async def mark(self) -> dict[str, Any]:
        return {"transcript": (await self.measure())[0]}

    async def measure(self) -> tuple[Mark, set[str]]:
        """A mark for now, and the messages that were enqueued since the last one."""
        return await to_thread.run_sync(self._measure)

    async def look(self, watched: Sequence[Message]) -> list[Observation]:
        return await to_thread.run_sync(self._look, watched)

    def files(self) -> list[str]:
        entry = os.path.join(self.session.config, "sessions", f"{self.session.pid}.json")
        return [entry, *{path for trail in self._trails for path in list(trail.own)}]

    def _measure(self) -> tuple[Mark, set[str]]:
        session, at = self.session.refreshed(), now()
        path, seen = session.transcript(), set()
        try:
            gauge = self._gauge = self._gauge_for(path, size_of(path))
            while True:
                seen |= _ids_with(gauge.read(), Seen.ENQUEUED)
                if not gauge.tail.behind:
                    break
        except OSError:
            self._gauge = None  # The look that follows says why.
            return Mark(path, -1, 0, at), seen
        # Prompts that a killed process or a /clear left in the file were never recorded as leaving.
        if session.idle_before(at - QUIET) and gauge.transcript.last_enqueued_at < session.status_updated_at:
            gauge.transcript.queued = 0
        return Mark(path, gauge.tail.offset, gauge.transcript.queued, at), seen

    def _gauge_for(self, path: str, size: int) -> Reader:
        gauge, last, self._last = self._gauge, self._last, None
        if gauge and gauge.path == path and 0 <= size - gauge.tail.offset < FURTHEST_CATCH_UP:
            return gauge
        if last and last.path == path and last.offset >= 0 and 0 <= size - last.offset < FURTHEST_CATCH_UP:
            gauge = Reader(path, last.offset, self._transcript(last.queued))
            gauge.transcript.last_enqueued_at = last.at if last.queued else 0
            return gauge
        return Reader(path, max(0, size - LOOK_BACK), self._transcript())

    def _look(self, watched: Sequence[Message]) -> list[Observation]:
        # Liveness first: what a dead process wrote is then all there.
        gone = self.session.state() == "gone"
        self._looked_at = now()
        self.session = self.session.refreshed()
        self._current = self.session.transcript()
        self._was_current.add(self._current)
        self.behind = False
        # One from a restored backup has no mark, and is looked for from the time it was stored.
        marks = {
            m.id: Mark.of(m) or Mark(self._current, -1, 0, m.created)
            for m in watched
            if not m.has(Seen.ANSWERED)
        }
        found: list[Observation] = []
        try:
            self._assign(marks)
            for trail in self._trails:
                self._follow(trail, [m for m in watched if m.id in trail.ids], marks, found, gone)
        except OSError as error:
            why = f"Claude Code's transcript cannot be read: {error.strerror}"
            raise Unreadable(why, str(error.filename or self._current), found) from error
        if self.behind:
            return found
        self._require_understood(marks, found)
        return found + (self._losses(watched, found) if gone else self._resets(watched))

    def _assign(self, marks: dict[str, Mark]) -> None:
        """Give each message a trail that has yet to read its records. An old one never delays a new one."""
        for trail in self._trails:
            trail.ids &= marks.keys()
        self._trails = [trail for trail in self._trails if trail.ids]
        assigned = {id_ for trail in self._trails for id_ in trail.ids}
        for id_, mark in marks.items():
            if id_ in assigned:
                continue
            if joined := next((trail for trail in self._trails if _can_join(trail, mark)), None):
                joined.ids.add(id_)
                continue
            offset = mark.offset if mark.offset >= 0 else offset_before(mark.path, mark.at)
            reader = Reader(mark.path, offset, self._transcript(mark.queued))
            self._trails.append(_Trail({id_}, mark.at, {mark.path: reader}))

    def _follow(
        self,
        trail: _Trail,
        messages: list[Message],
        marks: dict[str, Mark],
        found: list[Observation],
        gone: bool,
    ) -> None:
        if self._current not in trail.own:
            trail.since = min(marks[id_].at for id_ in trail.ids)
            known = trail.nearby.pop(self._current, None)
            trail.own[self._current] = known or self._open(self._current, trail)
        for reader in trail.own.values():
            found += reader.read()
        if self._note_behind(trail.own.values()):
            return
        placed = _ids_with(found, Seen.IN_HISTORY, Seen.DROPPED)
        missing = [m for m in messages if not m.has(Seen.IN_HISTORY) and m.id not in placed]
        if missing and (gone or _time_to_search(trail, self.session)):
            trail.since = min(marks[m.id].at for m in missing)
            self._search(trail, found, gone)
            if self.session.idle_before(self._looked_at - QUIET) and not self.behind:
                for reader in trail.own.values():
                    found += reader.transcript.settle(self.session.status_updated_at)

    def _in_use_by_others(self) -> set[str]:
        in_use = _transcripts_in_use(self.session.config, time.monotonic() // IN_USE_FOR)
        return {name for name, key in in_use.items() if key != self.session.key}

    def _search(self, trail: _Trail, found: list[Observation], gone: bool) -> None:
        """The registry can lag behind a /clear, and forgets an agent that exits: try the files nearby."""
        skipped = set() if gone else self._in_use_by_others()
        for folder in {os.path.dirname(path) for path in trail.own}:
            for path in _written_since(folder, trail.since, fresh=gone):
                if (
                    path not in trail.own
                    and path not in trail.nearby
                    and os.path.basename(path) not in skipped
                ):
                    trail.nearby[path] = self._open(path, trail)
        for path, reader in list(trail.nearby.items()):
            if not os.path.exists(path):
                del trail.nearby[path]
                continue
            found += (seen := reader.read())
            if any(observation.message_id in trail.ids for observation in seen):
                trail.own[path] = trail.nearby.pop(path)
        if not self._note_behind([*trail.own.values(), *trail.nearby.values()]):
            trail.searched_at = now()

    def _open(self, path: str, trail: _Trail) -> Reader:
        return Reader(path, offset_before(path, trail.since), self._transcript())

    def _transcript(self, queued: int = 0) -> Transcript:
        return Transcript(typed=self.typed, queued=queued, reader=self.session.key)

    def _note_behind(self, readers: Iterable[Reader]) -> bool:
        behind = any(reader.tail.behind for reader in readers)
        self.behind |= behind
        return behind

    def _require_understood(self, marks: dict[str, Mark], found: list[Observation]) -> None:
        """A line that was not understood may be the record of any message that left before it."""
        answered = _ids_with(found, Seen.ANSWERED)
        for trail in self._trails:
            for path, reader in trail.own.items():
                if not reader.flaw:
                    continue
                offset, why = reader.flaw
                if any(
                    marks[id_].path != path or marks[id_].offset <= offset for id_ in trail.ids - answered
                ):
                    why = f"Claude Code's transcript is in a format that signfor does not know: {why}"
                    raise Unreadable(why, f"{path}:{offset}", found)

    def _losses(self, watched: Sequence[Message], found: list[Observation]) -> list[Observation]:
        enqueued = _ids_with(found, Seen.ENQUEUED) | {m.id for m in watched if m.has(Seen.ENQUEUED)}
        placed = _ids_with(found, Seen.IN_HISTORY, Seen.RETURNED)
        placed |= {m.id for m in watched if m.has(Seen.IN_HISTORY) or m.has(Seen.ANSWERED)}
        lost = Note(
            Seen.DROPPED,
            detail="the process ended with it in its queue, and its transcript ends without it",
            source="transcript",
            locator=self._current,
        )
        exited = Note(Seen.GONE, detail=f"process {self.session.pid} has ended")
        return [Observation(id_, lost) for id_ in sorted(enqueued - placed)] + [
            Observation(m.id, exited) for m in watched
        ]

    def _resets(self, watched: Sequence[Message]) -> list[Observation]:
        left = Note(Seen.RESET, detail="the session has moved to another conversation (/clear or /resume)")
        return [Observation(m.id, left) for m in watched if not m.has(Seen.RESET) and self._has_left(m)]

    def _has_left(self, message: Message) -> bool:
        record, mark = message.last(Seen.IN_HISTORY), Mark.of(message)
        if not record or not mark:
            return False
        path = record.locator.rpartition(":")[0]
        if _same_conversation(path, self._current):
            return False
        # A registry that still names the conversation of the hand-over may only be late.
        return path in self._was_current or not _same_conversation(mark.path, self._current)


@lru_cache(maxsize=8)
def _transcripts_in_use(config: str, period: float) -> dict[str, str]:
    """By which process. One scan serves every receiver for a period."""
    sessions = Registry([config]).sessions()
    return {f"{session.session_id}.jsonl": session.key for session in sessions if session.state() == "alive"}


def _time_to_search(trail: _Trail, session: Session) -> bool:
    """Once the agent and its files have been quiet for a moment, and then ever more rarely."""
    grew_at = max(session.status_updated_at, *(reader.grew_at for reader in trail.own.values()))
    pause = min(max(QUIET, (trail.searched_at - grew_at) // 4), SLOWEST_SEARCH)
    # A wait of more than the pause can only come of a clock that was set back.
    return not 0 <= max(grew_at + QUIET, trail.searched_at + pause) - now() <= pause + QUIET


def _can_join(trail: _Trail, mark: Mark) -> bool:
    """Whether the trail reads on from the mark, and a new message would not have to wait for it."""
    reader = trail.own.get(mark.path)
    if not reader or mark.offset < reader.start or mark.offset <= reader.tail.offset - STEP:
        return False
    return mark.offset < reader.tail.offset + STEP or mark.offset < size_of(mark.path) - STEP


def _same_conversation(one: str, other: str) -> bool:
    return os.path.basename(one) == os.path.basename(other)


def _ids_with(found: Iterable[Observation], *kinds: Seen) -> set[str]:
    return {observation.message_id for observation in found if observation.note.kind in kinds}


@lru_cache(maxsize=16)
def _modified_times(folder: str, period: float) -> dict[str, float]:
    """One listing serves every receiver in the folder for a period."""
    times = {}
    with contextlib.suppress(FileNotFoundError), os.scandir(folder) as entries:
        for entry in entries:
            with contextlib.suppress(FileNotFoundError):
                if entry.name.endswith(".jsonl"):
                    times[entry.path] = entry.stat().st_mtime * 1000
    return times


def _written_since(folder: str, since: int, *, fresh: bool) -> list[str]:
    times = _modified_times(folder, time.monotonic() if fresh else time.monotonic() // LISTED_FOR)
    return [path for path, modified in times.items() if modified > since - COARSE_MTIME]
