"""Follow OpenCode's database: a user row is only queued, until an assistant row takes it up."""

import sqlite3
from collections.abc import Collection, Mapping
from dataclasses import dataclass

import msgspec

from signfor_broker import clock
from signfor_broker.envelope import ids_in
from signfor_broker.message import Note
from signfor_broker.routes.base import Observation, Unreadable
from signfor_broker.routes.opencode import database as tables
from signfor_broker.routes.opencode.process import Process
from signfor_broker.routes.records import Mark, Records, interval_after_writes, snapshot, write_ahead_log
from signfor_broker.rules import Seen

# A row is stamped before it is stored, so rows appear out of order by up to this many milliseconds.
SLACK = 30_000
_STEP = 500
_MODEL_OUTPUT = {"text", "reasoning", "tool"}


@dataclass
class _Prompt:
    row_id: str
    created: int
    position: int
    reported: set[Seen]


class _Conversation:
    """Rows are updated in place and deleted by /undo, so each is read until it has settled."""

    def __init__(self, process: Process, session_id: str, since: int) -> None:
        self._process = process
        self._session_id = session_id
        self._since = since
        self._settled: set[str] = set()
        self._last_answer = 0
        self._positions: dict[str, int] = {}
        """The order in which rows were stored, which their times do not keep when the clock is set back."""
        self._found: list[Observation] = []
        self.prompts: dict[str, _Prompt] = {}
        self.behind = False
        self.not_understood = ""
        """A row of the last read."""

    def read(self, database: sqlite3.Connection, watched: Collection[str], found: list[Observation]) -> None:
        self._found = found
        self._drop_removed(database, watched)
        now = clock.now()
        self._since = min(self._since, now - SLACK)
        query = "SELECT time_created, id, rowid FROM message WHERE session_id = ? AND time_created >= ?"
        stored = sorted(database.execute(query, [self._session_id, self._since]))
        rows = [(created, row_id) for created, row_id, _ in stored]
        self._positions = {row_id: position for _, row_id, position in stored}
        unsettled = [(created, row_id) for created, row_id in rows if row_id not in self._settled]
        self.behind, self.not_understood, settled = False, "", 0
        for created, row_id in unsettled:
            if settled == _STEP:
                self.behind = True
                break
            # A crash leaves a row unfinished for ever.
            if self._take(database, row_id, created) or created < min(self._last_answer, now) - SLACK:
                self._settled.add(row_id)
                settled += 1
        if rows:
            open_rows = [created for created, row_id in unsettled if row_id not in self._settled]
            self._since = max(self._since, min([rows[-1][0] - SLACK, now - SLACK, *open_rows]))
            self._settled &= {row_id for created, row_id in rows if created >= self._since}

    def _drop_removed(self, database: sqlite3.Connection, watched: Collection[str]) -> None:
        """A later answer must not count for a message that was undone."""
        for message_id, prompt in list(self.prompts.items()):
            if Seen.ANSWERED in prompt.reported and message_id not in watched:
                del self.prompts[message_id]
            elif tables.created(database, prompt.row_id) is None:
                kind = Seen.RESET if Seen.IN_HISTORY in prompt.reported else Seen.DROPPED
                self._report(message_id, kind, prompt.row_id, "it was removed from the session, as by /undo")
                del self.prompts[message_id]

    def _take(self, database: sqlite3.Connection, row_id: str, created: int) -> bool:
        """Return whether the row has settled."""
        try:
            row = tables.row(database, row_id)
            if row.role == "user":
                return self._take_prompt(database, row_id, created)
            self._last_answer = max(self._last_answer, created)
            return self._take_answer(database, row_id, row)
        except (msgspec.DecodeError, RecursionError):
            self.not_understood = row_id
            return False

    def _take_prompt(self, database: sqlite3.Connection, row_id: str, created: int) -> bool:
        parts = tables.parts(database, row_id)
        text = tables.prompt_text(parts)
        if not text and tables.opens_with_envelope(database, row_id):
            self.not_understood = row_id
        for message_id in ids_in(text):
            self.prompts.setdefault(message_id, _Prompt(row_id, created, self._positions[row_id], set()))
            self._report(message_id, Seen.QUEUED, row_id)
        # Its parts are stored after it.
        return bool(text) or any(part.type == "compaction" for part in parts)

    def _take_answer(self, database: sqlite3.Connection, row_id: str, row: tables.Row) -> bool:
        waiting = {
            key: prompt
            for key, prompt in self.prompts.items()
            if Seen.ANSWERED not in prompt.reported and prompt.position < self._positions[row_id]
        }
        parent_created = tables.created(database, row.parent) if waiting else None
        if parent_created is not None:
            taken = [
                key for key, p in waiting.items() if (p.created, p.row_id) <= (parent_created, row.parent)
            ]
            if taken and not row.is_compaction:
                self._judge(database, row_id, row, taken)
            for message_id, prompt in waiting.items():
                if row.error and message_id not in taken and prompt.created <= (row.time.completed or 0):
                    self._report(
                        message_id, Seen.PAUSED, row_id, "the turn ahead of it was stopped or failed"
                    )
        return row.time.completed is not None and bool(row.finish or row.error)

    def _judge(self, database: sqlite3.Connection, row_id: str, row: tables.Row, taken: list[str]) -> None:
        # While a tool runs or waits for approval, the row is unfinished though the model has spoken.
        answered = bool(row.finish and row.time.completed and not row.error)
        if not answered:
            kinds = {part.type for part in tables.parts(database, row_id)}
            answered = "step-start" in kinds and bool(kinds & _MODEL_OUTPUT)
        # A person's `!` command makes such a pair of rows too, with no prompt and no request.
        if not answered and not tables.prompt_text(tables.parts(database, row.parent)):
            return
        for message_id in taken:
            self._report(message_id, Seen.IN_HISTORY, row_id)
            if answered:
                self._report(message_id, Seen.ANSWERED, row_id)
            elif row.error:
                stopped = row.error.name == "MessageAbortedError"
                why = (
                    "the turn was stopped before the model answered"
                    if stopped
                    else "the request to the model failed"
                )
                self._report(message_id, Seen.MODEL_FAILED, row_id, why)

    def _report(self, message_id: str, kind: Seen, row_id: str, detail: str = "") -> None:
        reported = self.prompts[message_id].reported
        if kind not in reported:
            reported.add(kind)
            locator, reader = (
                f"{self._process.database}:{row_id}",
                {"reader": self._process.key(self._session_id)},
            )
            note = Note(kind, detail=detail, source="opencode_database", locator=locator, data=reader)
            self._found.append(Observation(message_id, note))


class OpenCodeRecords(Records):
    """Without `session_id`, it reads every session that has changed since a mark."""

    def __init__(self, process: Process, session_id: str = "") -> None:
        super().__init__()
        self._process = process
        self._session_id = session_id
        self._conversations: dict[str, _Conversation] = {}

    def files(self) -> Collection[str]:
        return [write_ahead_log(self._process.database)]

    def holds(self, message_id: str) -> bool:
        """Whether the last read found a row for this message, which must be unanswered or watched."""
        return any(message_id in conversation.prompts for conversation in self._conversations.values())

    def _end(self) -> Mark:
        return {"since": clock.now() - SLACK}

    def _forget(self) -> None:
        self._conversations = {}

    def _read(self, watched: Mapping[str, Mark]) -> list[Observation]:
        since = min(mark.get("since", 0) for mark in watched.values())
        found: list[Observation] = []
        self.interval = interval_after_writes(self.files())
        try:
            with snapshot(self._process.database) as database:
                session_ids = [self._session_id]
                if not self._session_id:
                    session_ids = [
                        session.id for session in tables.sessions_in(database, "time_updated >= ?", since)
                    ]
                self._conversations = {
                    key: self._conversations.get(key) or _Conversation(self._process, key, since)
                    for key in session_ids
                }
                for conversation in self._conversations.values():
                    conversation.read(database, watched, found)
                    self.behind |= conversation.behind
            for conversation in self._conversations.values():
                if conversation.not_understood and not self.behind:
                    locator = f"{self._process.database}:{conversation.not_understood}"
                    raise Unreadable("OpenCode's database has a row in an unknown format", locator)
        except Unreadable as problem:
            problem.found = found
            raise
        return found
