"""Change one member of a JSON file that may hold comments and trailing commas, and leave every other byte."""

import json
import re
from collections.abc import Sequence
from typing import Any, NamedTuple

_STRING = r'"(?:[^"\\]|\\.)*"'
_STRING_OR_COMMENT = re.compile(rf"({_STRING})|//[^\r\n]*|/\*.*?\*/", re.DOTALL)
_STRING_OR_LAST_COMMA = re.compile(rf"({_STRING})|,(?=\s*[]}}])", re.DOTALL)
_KEY = re.compile(rf"[\s,]*({_STRING})\s*:\s*", re.DOTALL)
_COMMA = re.compile(r"\s*,")


class _Member(NamedTuple):
    key: str
    start: int
    value_start: int
    end: int


def _blank(pattern: re.Pattern[str], text: str) -> str:
    """Overwrite with spaces, so that positions stay those of the file."""
    return pattern.sub(lambda match: match[1] or re.sub(r"[^\r\n]", " ", match[0]), text)


def _plain(text: str) -> str:
    return _blank(_STRING_OR_LAST_COMMA, _blank(_STRING_OR_COMMENT, text))


def loads(text: str) -> Any:
    return json.loads(_plain(text))


def _members(plain: str, brace: int) -> list[_Member]:
    members: list[_Member] = []
    at = brace + 1
    while match := _KEY.match(plain, at):
        _, at = json.JSONDecoder().raw_decode(plain, match.end())
        members.append(_Member(json.loads(match[1]), match.start(1), match.end(), at))
    return members


def _descend(text: str, path: Sequence[str]) -> tuple[int, list[_Member], int]:
    """The deepest object on the way to the path's last key: its brace, its members, and its depth."""
    plain = _plain(text)
    brace, depth = plain.index("{"), 0
    while True:
        members = _members(plain, brace)
        inner = {member.key: member for member in members}.get(path[depth])
        if not inner or depth == len(path) - 1:
            return brace, members, depth
        brace, depth = inner.value_start, depth + 1


def added(text: str, path: Sequence[str], value: object) -> str:
    """The path must be new, and what exists of it must be objects. Going first needs no comma elsewhere."""
    brace, members, depth = _descend(text, path)
    for key in reversed(path[depth + 1 :]):
        value = {key: value}
    newline = ("\r\n" if "\r\n" in text else "\n") + "  " * depth
    member = f"\n{json.dumps(path[depth])}: {json.dumps(value, indent=2, ensure_ascii=False)}"
    tail = "," if members else newline if text[brace + 1] == "}" else ""
    return text[: brace + 1] + member.replace("\n", f"{newline}  ") + tail + text[brace + 1 :]


def removed(text: str, path: Sequence[str]) -> str:
    """The path must exist."""
    _, members, _ = _descend(text, path)
    index = max(index for index, member in enumerate(members) if member.key == path[-1])
    member, uncommented = members[index], _blank(_STRING_OR_COMMENT, text)
    start = len(text[: member.start].rstrip())
    if uncommented[start - 1] == " ":
        start = member.start  # That line break ends a comment.
    cuts = [(start, member.end)]
    comma = _COMMA.match(uncommented, member.end) or (
        index and _COMMA.match(uncommented, members[index - 1].end)
    )
    if comma:
        cuts.append((comma.end() - 1, comma.end()))
    for cut_start, cut_end in sorted(cuts, reverse=True):
        text = text[:cut_start] + text[cut_end:]
    return text
