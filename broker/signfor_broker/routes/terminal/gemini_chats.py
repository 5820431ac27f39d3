"""The Gemini CLI's transcripts: one JSONL file for each conversation, in a folder for each project."""

import glob
import json
import os
import time
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from signfor_broker.envelope import ids_in
from signfor_broker.message import Note
from signfor_broker.routes.base import Observation, Unreadable
from signfor_broker.routes.records import Mark, Records
from signfor_broker.routes.tail import Tail
from signfor_broker.rules import Seen

_COARSE_MTIME = 2
_MARKED_FILES = 8


class Chat:
    """Reads one transcript's lines in order, from any point on. No I/O."""

    def __init__(self) -> None:
        self._unanswered: dict[str, tuple[str, list[str]]] = {}
        """By the id of a prompt's record: its time, and our messages in it."""

    def read(self, line: bytes, locator: str) -> list[Observation]:
        """Raises ValueError for a line that could be about a message and is not understood."""
        return [
            Observation(message_id, Note(kind, detail=detail, source="gemini_transcript", locator=locator))
            for message_ids, kind, detail in (self._sightings(json.loads(line), line) if line.strip() else ())
            for message_id in message_ids
        ]

    def _sightings(self, record: object, line: bytes) -> Iterator[tuple[list[str], Seen, str]]:
        match record:
            case {"type": "user", "id": str(key), "timestamp": str(at), "content": list(parts)}:
                # Our header opens a line. A tool's result is a part of another kind.
                lines = [
                    row
                    for part in parts
                    if isinstance(part, dict) and isinstance(part.get("text"), str)
                    for row in part["text"].split("\n")
                ]
                if ids := [found for row in lines if row.startswith("[") for found in ids_in(row)]:
                    self._unanswered[key] = at, ids
                    yield ids, Seen.IN_HISTORY, ""
            case {"type": "gemini", "timestamp": str(at)}:
                # An older answer is written again when its tool calls end, with its first time.
                for key in [key for key, (asked, _) in self._unanswered.items() if asked <= at]:
                    yield self._unanswered.pop(key)[1], Seen.ANSWERED, ""
            case {"type": "error"}:
                yield self._waiting(), Seen.MODEL_FAILED, ""
            case {"$patch": {"removeIds": list(keys)}}:
                yield (
                    self._forget(keys),
                    Seen.MODEL_FAILED,
                    "Gemini removed it from the conversation unanswered",
                )
            case {"$rewindTo": _}:
                yield self._forget(list(self._unanswered)), Seen.MODEL_FAILED, "the conversation was rewound"
            case {"$set": _} | {"$patch": _} | {"sessionId": _} | {"type": "info" | "warning"}:
                pass
            case _ if b"[signfor message " in line:
                raise ValueError("a record of an unknown kind names a message")

    def _waiting(self) -> list[str]:
        return [message_id for _, ids in self._unanswered.values() for message_id in ids]

    def _forget(self, keys: Sequence[object]) -> list[str]:
        return [
            found for key in list(self._unanswered) if key in keys for found in self._unanswered.pop(key)[1]
        ]


class GeminiRecords(Records):
    """Nothing names a pane's conversation, so it reads all of the project's that grew since a mark."""

    def __init__(self, homes: Sequence[str], project: str) -> None:
        super().__init__()
        self._homes = homes
        self._project = project
        self._folders: list[str] = []
        self._open: dict[str, tuple[Tail, Chat]] = {}
        self._flaw: tuple[str, set[str]] = "", set()
        """The last line that was not understood, and the messages that it could be about."""

    def files(self) -> Collection[str]:
        return [*self._folders, *self._open]

    def transcripts(self) -> dict[str, os.stat_result]:
        if not self._folders:
            self._folders = list(self._find_folders())
        if not self._folders:
            raise Unreadable(
                "Gemini has no transcript folder for the pane's project; see gemini_dirs", self._homes[0]
            )
        found: dict[str, os.stat_result] = {}
        for folder in self._folders:
            with suppress(FileNotFoundError), os.scandir(folder) as entries:
                found |= {entry.path: entry.stat() for entry in entries if entry.name.endswith(".jsonl")}
        return found

    def _find_folders(self) -> Iterator[str]:
        for home in self._homes:
            for marker in glob.iglob(os.path.join(glob.escape(home), "tmp/*/.project_root")):
                if os.path.realpath(os.fsdecode(Path(marker).read_bytes()).strip()) == self._project:
                    yield os.path.join(os.path.dirname(marker), "chats")

    def _end(self) -> Mark:
        transcripts = {}
        with suppress(Unreadable, OSError):  # The read that follows says why.
            transcripts = self.transcripts()
        newest = sorted(transcripts, key=lambda path: transcripts[path].st_mtime)[-_MARKED_FILES:]
        ends = {os.path.basename(path): transcripts[path].st_size for path in newest}
        return {"since": time.time() - _COARSE_MTIME, "ends": ends}

    def _forget(self) -> None:
        self._open, self._flaw = {}, ("", set())

    def _read(self, watched: Mapping[str, Mark]) -> list[Observation]:
        found: list[Observation] = []
        try:
            since = min(mark.get("since", 0) for mark in watched.values())
            for path, stat in self.transcripts().items():
                if path not in self._open and stat.st_mtime >= since:
                    offset = min(
                        mark.get("ends", {}).get(os.path.basename(path), 0) for mark in watched.values()
                    )
                    self._open = self._open | {path: (Tail(path, offset), Chat())}
            for tail, chat in self._open.values():
                for offset, line in tail.read():
                    try:
                        found += chat.read(line, f"{tail.path}:{offset}")
                    except (ValueError, RecursionError):
                        self._flaw = f"{tail.path}:{offset}", set(watched)
                if tail.overlong:
                    self._flaw, tail.overlong = (tail.path, set(watched)), 0
                self.behind |= tail.behind
        except OSError as error:
            why = f"Gemini's transcript cannot be read: {error.strerror}"
            raise Unreadable(why, str(error.filename or ""), found) from error
        locator, in_doubt = self._flaw
        if in_doubt & watched.keys():
            raise Unreadable("Gemini's transcript has a record in an unknown format", locator, found)
        return found
