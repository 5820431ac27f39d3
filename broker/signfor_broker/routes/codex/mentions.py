"""Codex attaches the skill that `$name` names, wherever that stands in a prompt. A peer's text must not."""

import re
from contextlib import suppress
from urllib.parse import quote

import anyio
import msgspec
from msgspec import Struct

from signfor_broker.routes.codex.home import Home
from signfor_broker.routes.codex.server import BROKEN, NoServer, any_server

_LOOKUP_SECONDS = 10
_ANY_NAME = re.compile(r"\$[\w:-]", re.ASCII)
_LIKELY_NAME = re.compile(r"\$[\w:-]*[a-z]", re.ASCII)
_LINK = re.compile(r"\[[$@][\w:-]+\]\s*\(", re.ASCII)  # These name a skill, app or plugin by its path.
_SIGIL = re.compile(r"\$|(?<=\[)@")


class _Skill(Struct):
    name: str


class _Folder(Struct):
    skills: list[_Skill]


async def would_attach(home: Home, thread_id: str, text: str) -> bool:
    """Codex is asked for its skills, so that shell code with `$variables` still goes as it is."""
    if _LINK.search(text):
        return True
    if not _ANY_NAME.search(text):
        return False
    with suppress(NoServer, LookupError, *BROKEN), anyio.move_on_after(_LOOKUP_SECONDS):
        async with any_server(home, thread_id) as server:
            thread = (await server.call("thread/read", threadId=thread_id))["thread"]
            listed = await server.call("skills/list", cwds=[thread["cwd"]], forceReload=True)
        names = [
            skill.name for folder in msgspec.convert(listed["data"], list[_Folder]) for skill in folder.skills
        ]
        return any(re.search(rf"\${re.escape(name)}(?![\w-])", text, re.ASCII) for name in names)
    return bool(_LIKELY_NAME.search(text))


def without_mentions(text: str) -> str:
    """For a pointer, where only the sender's name can hold one."""
    return _SIGIL.sub(lambda sigil: quote(sigil[0]), text)
