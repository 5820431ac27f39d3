"""What the lines of a Claude Code transcript say about our messages. No I/O and no clock.

Evidence is a record of the right type with the id in the right place. Notices, tool calls,
tool results and request dumps quote ids too, and prove nothing.
"""

import json
import re
from collections.abc import Iterable
from datetime import datetime
from typing import Any

from signfor.ids import ID_PATTERN
from signfor_broker.envelope import ids_in
from signfor_broker.message import Note
from signfor_broker.routes.base import Observation
from signfor_broker.routes.claude.frames import HOLD_ADVICE, OPENING, OWN_SOURCE
from signfor_broker.rules import Seen

Record = dict[str, Any]
Sighting = tuple[Iterable[str], Seen, str]

_HEADER = rf"\[?signfor message ({ID_PATTERN})"  # A notice's preview loses its brackets.
_FROM_US = re.compile(rf'{OPENING} from="{OWN_SOURCE}"[^>]*>\n{_HEADER}')
_HELD = re.compile(rf"Held peer message — from {OWN_SOURCE}[^«]*«{_HEADER}")
_NOT_TYPED = re.compile(r"<(?!pasted_content)[a-z-]+[ >]")
_MAY_QUOTE = re.compile("api-request|last-prompt|summary|progress|file-history|content-replacement|.*-title")
_NONE: frozenset[str] = frozenset()


class UnknownFormat(ValueError):
    """A line that might be about a message, in a form that this reader does not know."""


def time_of(record: Record) -> int | None:
    """When a record was written, in milliseconds. An attachment bears the time it was queued instead."""
    stamp = record.get("timestamp")
    if not isinstance(stamp, str) or record.get("type") == "attachment":
        return None
    try:
        return round(datetime.fromisoformat(stamp).timestamp() * 1000)
    except ValueError:
        return None


def parse(line: bytes) -> Record:
    # Not msgspec: previews are cut in the middle of surrogate pairs, which it refuses.
    try:
        record = json.loads(line)
    except (ValueError, RecursionError):
        raise UnknownFormat("a line is not JSON") from None
    if not isinstance(record, dict) or not isinstance(record.get("type"), str):
        raise UnknownFormat("a record has no type")
    return record


class Transcript:
    """Reads one file's lines in order, from any point on.

    It reports messages that came by the inbox socket or, with `typed`, through the terminal.
    `queued` is how many prompts waited in the agent's queue at that point, and `reader` is the agent's key.
    """

    def __init__(self, *, typed: bool = False, queued: int = 0, reader: str = "") -> None:
        self._data = {"reader": reader} if typed and reader else None
        self.typed = typed
        self.queued = queued
        self.last_enqueued_at = 0
        self._waiting: set[str] = set()
        self._taken: set[str] = set()  # Out of the queue, and not in the conversation so far.
        self._blocks = 0  # Prompts that a hook blocked since then.
        self._last_block = ""
        self._in_dialog: dict[str, tuple[int, str]] = {}  # Held for approval: since when, and the notice.
        self._unanswered: dict[str, frozenset[str]] = {}  # By record: our messages among its ancestors.
        self._typed_after: dict[str | None, frozenset[str]] = {}  # By the parent of their record.

    def read(self, line: bytes, locator: str) -> list[Observation]:
        """What this line shows. Raises `UnknownFormat`, after which reading can go on."""
        if not line.strip():
            return []
        record = parse(line)
        if record.get("isSidechain"):
            return []
        match record:
            case {"type": "queue-operation", "operation": str()}:
                sightings = self._queue_operation(record)
            case {
                "type": "user" | "assistant" | "attachment" | "system",
                "uuid": str(),
                "parentUuid": str() | None,
            }:
                sightings = self._conversation(record, locator)
            case {"type": "queue-operation" | "user" | "assistant" | "attachment" as kind}:
                raise UnknownFormat(f"a record of type {kind} lacks its usual fields")
            case _:
                # New kinds of bookkeeping are common, and matter only if they name a message.
                if not _MAY_QUOTE.match(record["type"]) and re.search(rb'\[signfor message |"msg_id"', line):
                    raise UnknownFormat("a record of an unknown type names a message")
                self._link(record, _NONE)
                return []
        found = [
            Observation(id_, self._note(kind, detail, locator))
            for ids, kind, detail in sightings
            for id_ in ids
        ]
        return found + (self._blocked() if _is_answer(record) else [])

    def settle(self, idle_since: int) -> list[Observation]:
        """The losses that show once the agent is idle, and all that it wrote before has been read."""
        # A denial leaves no record, and its receipt goes to no broker but the very process that sent it.
        detail = "its approval dialog closed without releasing it: it was denied, or its hold expired"
        closed = [id_ for id_, (since, _) in self._in_dialog.items() if since < idle_since]
        lost = [
            Observation(id_, self._note(Seen.DROPPED, detail, self._in_dialog.pop(id_)[1])) for id_ in closed
        ]
        return lost + self._blocked()

    def _blocked(self) -> list[Observation]:
        """The messages that a hook blocked.

        Its notice names no message. It is tied to ours only when the whole queue was taken, these never
        entered the conversation, and there is a notice for each of them.
        """
        if not self._taken or self._blocks < len(self._taken):
            return []
        detail = "it left the queue and a UserPromptSubmit hook blocked it"
        found = [
            Observation(id_, self._note(Seen.DROPPED, detail, self._last_block))
            for id_ in sorted(self._taken)
        ]
        self._account_for(set(self._taken))
        return found

    def _queue_operation(self, record: Record) -> list[Sighting]:
        ids = self._ids_queued(_text(record.get("content")))
        if record["operation"] == "enqueue":
            self.queued += 1
            self.last_enqueued_at = time_of(record) or self.last_enqueued_at
            self._account_for(ids)
            self._waiting |= ids
            return [(ids, Seen.ENQUEUED, "")]
        self.queued = max(0, self.queued - 1)
        self._account_for(ids)
        if not self.queued:
            self._taken |= self._waiting
            self._waiting.clear()
        if record["operation"] == "popAll" and self.typed:
            return [(ids, Seen.RETURNED, "a person took it from the queue back into the input box")]
        return []

    def _ids_queued(self, content: str) -> frozenset[str]:
        if self.typed:
            return _NONE if _NOT_TYPED.match(content) else frozenset(ids_in(content))
        ours = _FROM_US.match(content)
        return frozenset(ours.groups()) if ours else _NONE

    def _conversation(self, record: Record, locator: str) -> list[Sighting]:
        match record:
            case {"type": "assistant", "message": {"content": list() | str()}}:
                return self._assistant(record)
            case {"type": "user", "message": {"content": content}}:
                return self._prompt(record, record.get("origin"), _text(content), "as a new turn")
            case {"type": "attachment", "attachment": {"type": "queued_command"} as command}:
                return self._prompt(
                    record, command.get("origin"), _text(command.get("prompt")), "in mid-turn"
                )
            case {"type": "user" | "assistant" as kind}:
                raise UnknownFormat(f"a record of type {kind} has no content")
        self._link(record, _NONE)
        match record:
            case {"type": "system", "promptHookNotice": {"kind": "blocked"}} if self._taken:
                self._blocks += 1
                self._last_block = locator
            case {"type": "system", "content": str(notice)} if not self.typed and (
                held := _HELD.match(notice)
            ):
                self._in_dialog.pop(held[1], None)
                if "Review it below" in notice.rpartition("»")[2] and (since := time_of(record)):
                    self._in_dialog[held[1]] = since, locator
                return [(held.groups(), Seen.HELD, HOLD_ADVICE)]
        return []

    def _prompt(self, record: Record, origin: object, text: str, how: str) -> list[Sighting]:
        ids = _NONE
        match origin:
            case {"kind": "human"} if self.typed:
                ids = frozenset(ids_in(text))
            case {"msg_id": str(message_id)} if not self.typed and re.fullmatch(ID_PATTERN, message_id):
                ids = frozenset([message_id])
        self._link(record, ids)
        if not (self.typed or ids or record.get("isCompactSummary")) and _is_delivery(origin, text):
            raise UnknownFormat("a peer's message is recorded without its id")
        self._account_for(ids)
        sightings: list[Sighting] = []
        if self.typed and origin and record["type"] == "user":
            # Esc before the first output leaves the record childless: the next prompt takes its place.
            withdrawn = self._typed_after.pop(record["parentUuid"], _NONE) - ids
            sightings += [
                (withdrawn, Seen.RETURNED, "a person withdrew it before the model answered"),
                (withdrawn, Seen.CLEARED, "another prompt was submitted in its place"),
            ]
            if ids:
                self._typed_after[record["parentUuid"]] = ids
        return [*sightings, (sorted(ids), Seen.IN_HISTORY, how)]

    def _assistant(self, record: Record) -> list[Sighting]:
        if not _is_answer(record):
            ids = self._link(record, _NONE)
            return [(sorted(ids), Seen.MODEL_FAILED, "")] if record.get("isApiErrorMessage") else []
        ids = self._unanswered.get(record["parentUuid"], _NONE)
        if ids:
            self._unanswered = {key: left - ids for key, left in self._unanswered.items() if left - ids}
            self._typed_after = {key: left - ids for key, left in self._typed_after.items() if left - ids}
        return [(sorted(ids), Seen.ANSWERED, "")]

    def _link(self, record: Record, own: frozenset[str]) -> frozenset[str]:
        """Hand the unanswered messages down from the record's parent, and return them."""
        parent, uuid = record.get("parentUuid"), record.get("uuid")
        ids = own | (self._unanswered.get(parent, _NONE) if isinstance(parent, str) else _NONE)
        if ids and isinstance(uuid, str):
            self._unanswered[uuid] = ids
        return ids

    def _note(self, kind: Seen, detail: str, locator: str) -> Note:
        return Note(kind, detail=detail, source="transcript", locator=locator, data=self._data)

    def _account_for(self, ids: frozenset[str] | set[str]) -> None:
        for id_ in ids:
            self._in_dialog.pop(id_, None)
        self._waiting -= ids
        self._taken -= ids
        if not self._taken:
            self._blocks = 0


def _is_answer(record: Record) -> bool:
    """Claude Code writes assistant records of its own too: for an API error, and on resuming a cut turn."""
    match record:
        case {"isApiErrorMessage": True} | {"message": {"model": "<synthetic>"}}:
            return False
    return bool(record["type"] == "assistant")


def _is_delivery(origin: object, text: str) -> bool:
    typed = isinstance(origin, dict) and origin.get("kind") == "human"
    return not typed and bool(_FROM_US.search(text))


def _text(content: object) -> str:
    """The text of a prompt, without tool results."""
    if isinstance(content, list):
        return "\n".join(_text(block.get("text")) for block in content if isinstance(block, dict))
    return content if isinstance(content, str) else ""
