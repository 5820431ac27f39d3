"""OpenCode's sessions, messages and parts. The same file holds credentials, whose tables are never read."""

import sqlite3
from typing import Literal

import msgspec
from msgspec import Struct

from signfor_broker.routes.records import snapshot


class Session(Struct, frozen=True, array_like=True):
    id: str
    parent_id: str | None
    directory: str
    title: str
    version: str
    revert: str | None
    """Set from /undo until /redo or the next prompt."""
    time_updated: int
    time_archived: int | None


class Model(Struct, rename={"provider": "providerID", "model": "modelID"}):
    provider: str
    model: str
    variant: str | None = None


class Times(Struct):
    completed: int | None = None


class Failure(Struct):
    name: str = ""


class Row(Struct, rename={"parent": "parentID"}):
    """The data of a `message` row."""

    role: Literal["user", "assistant"]
    time: Times = msgspec.field(default_factory=Times)
    agent: str | None = None
    model: Model | None = None
    parent: str = ""
    finish: str | None = None
    error: Failure | None = None
    summary: msgspec.Raw = msgspec.Raw(b"null")

    def __post_init__(self) -> None:
        if self.role == "assistant" and not self.parent:
            raise ValueError("an assistant row names the prompt that it answers")

    @property
    def is_compaction(self) -> bool:
        return bytes(self.summary) == b"true"


class Part(Struct):
    type: str
    text: str = ""
    synthetic: bool = False
    """Written by OpenCode, as when it attaches a file."""
    ignored: bool = False
    """Kept from the model."""


def sessions_in(database: sqlite3.Connection, where: str, *values: str | int) -> list[Session]:
    query = f"SELECT {', '.join(Session.__struct_fields__)} FROM session WHERE {where}"
    return msgspec.convert(database.execute(query, values).fetchall(), list[Session])


def sessions(path: str, where: str, *values: str | int) -> list[Session]:
    with snapshot(path) as database:
        return sessions_in(database, where, *values)


def row(database: sqlite3.Connection, row_id: str) -> Row:
    [[data]] = database.execute("SELECT data FROM message WHERE id = ?", [row_id])
    return msgspec.json.decode(data, type=Row)


def created(database: sqlite3.Connection, row_id: str) -> int | None:
    found = database.execute("SELECT time_created FROM message WHERE id = ?", [row_id]).fetchone()
    return int(found[0]) if found else None


def parts(database: sqlite3.Connection, row_id: str) -> list[Part]:
    found = database.execute("SELECT data FROM part WHERE message_id = ?", [row_id])
    return [msgspec.json.decode(data, type=Part) for [data] in found]


def opens_with_envelope(database: sqlite3.Connection, row_id: str) -> bool:
    """Whether any string in the row's parts does, whatever their format."""
    query = """SELECT 1 FROM part WHERE message_id = ? AND instr(data, '"[signfor message ')"""
    return database.execute(query, [row_id]).fetchone() is not None


def prompt_text(row_parts: list[Part]) -> str:
    return "\n".join(p.text for p in row_parts if p.type == "text" and not p.synthetic and not p.ignored)


def last_prompt(database: sqlite3.Connection, session_id: str) -> Row | None:
    """The newest user row, which says what agent and model the session is using."""
    query = "SELECT data FROM message WHERE session_id = ? ORDER BY time_created DESC, id DESC"
    rows = (msgspec.json.decode(data, type=Row) for [data] in database.execute(query, [session_id]))
    return next((found for found in rows if found.role == "user"), None)


def holds_prompt(path: str, session_id: str, since: int, text: str) -> bool:
    query = """SELECT 1 FROM message JOIN part ON part.message_id = message.id
               WHERE message.session_id = ? AND message.time_created >= ? AND instr(part.data, ?)"""
    with snapshot(path) as database:
        return database.execute(query, [session_id, since, text]).fetchone() is not None
