"""Follow one thread's rollout: what entered its context, and what the model answered."""

import os
import re
import time
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from typing import Literal

import msgspec
from msgspec import Raw, Struct

from signfor.ids import ID_PATTERN
from signfor_broker.envelope import ids_in
from signfor_broker.message import Note
from signfor_broker.routes.base import Observation, Unreadable
from signfor_broker.routes.codex.home import Content, Home, Thread, text_of, thread_key
from signfor_broker.routes.tail import Tail
from signfor_broker.rules import Seen

# Reading starts this far before a mark, to learn how the last turn ended.
_LOOK_BACK = 256 << 10
_FILE_GRACE = 2  # Seconds for which a thread's row may be ahead of its file.
_TEXT_OPENS_WITH_ENVELOPE = re.compile(rf'"\[signfor message ({ID_PATTERN})\]'.encode())
_SEGMENT = re.compile(rf"_({ID_PATTERN})\.jsonl$")


class _Sequences(Struct):
    history_sequence: int | None = None
    sampled_through_sequence: int | None = None


class _Line(Struct):
    type: str
    payload: Raw
    ordinal: int = 0
    metadata: _Sequences | None = None


class _Item(Struct):
    """The payload of a `response_item`, or the item of an `item_completed`."""

    type: str
    role: str = ""
    content: Raw = Raw(b"[]")

    @property
    def envelopes(self) -> list[str]:
        return ids_in(text_of(msgspec.json.decode(self.content, type=list[Content])))

    @property
    def by_the_model(self) -> bool:
        return self.role == "assistant" or self.type == "reasoning" or self.type.endswith("_call")


class _Event(Struct):
    type: str
    item: _Item | None = None
    reason: object = None
    error: object = None


class _Base(Struct):
    """The file that a rewind or fork continues, and how much of it is kept."""

    thread_id: str
    end_ordinal_exclusive: int
    end_byte_offset: int


class _Meta(Struct):
    history_base: _Base | None = None


@dataclass
class _Recorded:
    ordinal: int
    sequence: int | None
    failed: bool = False


def place(path: str) -> str:
    """Sorts a thread's files by age: a rewind's file carries a newer, ascending id."""
    segment = _SEGMENT.search(path)
    return segment[1] if segment else ""


class Rollout:
    def __init__(self, home: Home, thread_id: str, path: str = "", offset: int = 0) -> None:
        self.home = home
        self.thread_id = thread_id
        self.turn: Literal["unknown", "running", "ended", "interrupted"] = "unknown"
        self.behind = False
        self._tail = Tail(path, max(0, offset - _LOOK_BACK))
        self._mark = offset
        self._later: list[str] = []
        self._prompts: dict[str, tuple[int | None, str]] = {}
        """The model's input items that still await their record: sequence and locator."""
        self._unanswered: dict[str, _Recorded] = {}
        self._answered: dict[str, int] = {}
        """The ordinals of watched messages, which a rewind may yet remove."""
        self._doubts: dict[str, str] = {}
        self._watched: Collection[str] = ()
        self._found: list[Observation] = []

    @classmethod
    def check_readable(cls, home: Home, thread: Thread) -> None:
        """Raise unless the first records of the thread's newest file are understood."""
        rollout, anyone = cls(home, thread.id, thread.rollout_path), [""]
        rollout.read(thread, anyone)
        rollout.check_understood(anyone)

    @property
    def path(self) -> str:
        return self._tail.path

    def has_recorded(self, message_id: str) -> bool:
        return message_id in self._unanswered or message_id in self._answered

    def check_understood(self, message_ids: Collection[str]) -> None:
        """Raise if a line that was not understood could hold more about one of these messages."""
        for message_id in self._doubts.keys() & message_ids:
            raise Unreadable("the rollout has a record in an unknown format", self._doubts[message_id])

    def read(self, thread: Thread, watched: Collection[str]) -> list[Observation]:
        """Read one step further."""
        if thread.history_mode != "paginated":
            raise Unreadable(
                "the thread keeps its history in a format that is not known", thread.rollout_path
            )
        self._watched, self._found = watched, []
        self._answered = {key: at for key, at in self._answered.items() if key in watched}
        self._doubts = {key: where for key, where in self._doubts.items() if key in watched}
        self._follow(thread.rollout_path)
        overlong = self._tail.overlong
        try:
            if time.time() - thread.updated_at > _FILE_GRACE:
                os.stat(thread.rollout_path)
            lines = self._tail.read()
        except OSError as error:
            raise Unreadable(f"the rollout cannot be read: {error.strerror}", self.path) from error
        if self._tail.overlong > overlong:
            self._doubt_all(self.path)
        for offset, line in lines:
            try:
                self._take(line, f"{self.path}:{offset}")
            except (ValueError, OSError, RecursionError):
                if offset >= self._mark and line.strip():
                    self._doubt_all(f"{self.path}:{offset}")
        self.behind = self._tail.behind or bool(self._later)
        if self._later and not self._tail.behind:
            self._tail, self._mark = Tail(self._later.pop(0)), 0
        return self._found

    def _follow(self, newest: str) -> None:
        """Line up the files that rewinds have added. Archiving moves a file and keeps its name."""
        if newest == (self._later or [self.path])[-1]:
            return
        paths = {place(path): path for path in self.home.rollouts(self.thread_id)} | {place(newest): newest}
        here = place(self.path)
        self._tail.path = paths.get(here, self.path)
        self._later = [paths[key] for key in sorted(paths) if here < key < place(newest)]
        if self.path != newest:
            self._later.append(newest)

    def _take(self, raw: bytes, locator: str) -> None:
        line = msgspec.json.decode(raw, type=_Line)
        if line.type == "response_item":
            item = msgspec.json.decode(line.payload, type=_Item)
            self._take_item(item, line.metadata or _Sequences(), locator)
        elif line.type == "event_msg":
            self._take_event(msgspec.json.decode(line.payload, type=_Event), line.ordinal, locator)
        elif line.type == "session_meta" and (
            base := msgspec.json.decode(line.payload, type=_Meta).history_base
        ):
            self._rewind(base.end_ordinal_exclusive, locator)
            self.turn = "interrupted" if self._ends_interrupted(base) else "unknown"
        for match in _TEXT_OPENS_WITH_ENVELOPE.findall(raw):
            if not self.has_recorded(message_id := match.decode()) and message_id not in self._prompts:
                self._doubts.setdefault(message_id, locator)

    def _take_item(self, item: _Item, sequences: _Sequences, locator: str) -> None:
        if item.role == "user":
            # The output of a person's `!` command is a user item too, so this alone proves nothing.
            for message_id in item.envelopes:
                if recorded := self._unanswered.get(message_id):
                    recorded.sequence = recorded.sequence or sequences.history_sequence
                else:
                    self._prompts[message_id] = (sequences.history_sequence, locator)
        elif item.by_the_model:
            self._give_up_on_prompts()
            for message_id, recorded in list(self._unanswered.items()):
                if recorded.sequence is None or sequences.sampled_through_sequence is None:
                    self._doubts.setdefault(message_id, locator)
                elif sequences.sampled_through_sequence >= recorded.sequence:
                    self._answered[message_id] = self._unanswered.pop(message_id).ordinal
                    self._doubts.pop(message_id, None)
                    self._report(message_id, Seen.ANSWERED, locator)

    def _take_event(self, event: _Event, ordinal: int, locator: str) -> None:
        if event.type == "item_completed" and event.item and event.item.type == "UserMessage":
            for message_id in event.item.envelopes:
                sequence, _ = self._prompts.pop(message_id, (None, ""))
                self._unanswered[message_id] = _Recorded(ordinal, sequence)
                self._doubts.pop(message_id, None)
                self._report(message_id, Seen.IN_HISTORY, locator)
        elif event.type == "task_started":
            self.turn = "running"
        elif event.type == "turn_aborted":
            self.turn = "interrupted" if event.reason == "interrupted" else "ended"
            self._fail_unanswered("the turn was stopped before the model answered", locator)
        elif event.type == "task_complete":
            self.turn = "ended"
            self._give_up_on_prompts()
            if event.error:
                self._fail_unanswered("the request to the model failed", locator)

    def _fail_unanswered(self, why: str, locator: str) -> None:
        for message_id, recorded in self._unanswered.items():
            if not recorded.failed:
                recorded.failed = True
                self._report(message_id, Seen.MODEL_FAILED, locator, why)

    def _rewind(self, kept_below: int, locator: str) -> None:
        """Sequence numbers are used again, so a later answer must not count for what was removed."""
        ordinals = self._answered | {key: recorded.ordinal for key, recorded in self._unanswered.items()}
        for message_id, ordinal in ordinals.items():
            if ordinal >= kept_below:
                self._unanswered.pop(message_id, None)
                self._answered.pop(message_id, None)
                if message_id in self._watched:
                    self._report(message_id, Seen.RESET, locator, "the thread was rewound to before it")

    def _ends_interrupted(self, base: _Base) -> bool:
        """The queue stays paused if the last turn that a rewind keeps was stopped too."""
        for path in self.home.rollouts(base.thread_id):
            if path.endswith(f"{base.thread_id}.jsonl") and path != self.path:
                kept = Rollout(self.home, self.thread_id, path, base.end_byte_offset)
                for offset, line in kept._tail.read():
                    with suppress(ValueError, RecursionError):
                        if offset < base.end_byte_offset:
                            kept._take(line, "")
                return kept.turn == "interrupted"
        return False

    def _give_up_on_prompts(self) -> None:
        self._doubts |= {
            key: where for key, (_, where) in self._prompts.items() if not self.has_recorded(key)
        }
        self._prompts.clear()

    def _doubt_all(self, locator: str) -> None:
        self._doubts |= {key: locator for key in self._watched if key not in self._answered}

    def _report(self, message_id: str, kind: Seen, locator: str, detail: str = "") -> None:
        reader = {"reader": thread_key(self.thread_id)}
        note = Note(kind, detail=detail, source="codex_rollout", locator=locator, data=reader)
        self._found.append(Observation(message_id, note))
