"""Codex attaches the skill that `$name` names, wherever that stands in a prompt. A peer's text must not."""

import re
from contextlib import suppress
from urllib.parse import quote

import anyio
import msgspec
from msgspec import Struct

from signfor_broker.routes.base import Unreadable
from signfor_broker.routes.codex.home import Home
from signfor_broker.routes.codex.server import BROKEN, NoServer, any_server

_LOOKUP_SECONDS = 10
# Codex itself passes over these variables.
_ANY_NAME = re.compile(r"\$(?!(?:HOME|PATH|USER|SHELL|PWD|TMPDIR)(?![\w:-]))[\w:-]+", re.ASCII)
_LINK = re.compile(r"\[[$@][\w:-]+\]\s*\(", re.ASCII)  # These name a skill, app or plugin by its path.
_SIGIL = re.compile(r"\$|(?<=\[)@")


class _Skill(Struct):
    name: str


class _Folder(Struct):
    skills: list[_Skill]


async def would_attach(home: Home, thread_id: str, text: str, pane_folder: str = "") -> bool:
    """Codex is asked for its skills, so that shell code with `$variables` still goes as it is.

    A pane may show any loaded thread or a new one, so the skills of all their folders count.
    """
    if _LINK.search(text):
        return True
    if not (words := _ANY_NAME.findall(text)):
        return False
    with suppress(NoServer, Unreadable, LookupError, *BROKEN), anyio.move_on_after(_LOOKUP_SECONDS):
        async with any_server(home, thread_id) as server:
            if pane_folder:
                folders = {pane_folder, *await anyio.to_thread.run_sync(_folders_in_use, home)}
            else:
                folders = {(await server.call("thread/read", threadId=thread_id))["thread"]["cwd"]}
            listed = await server.call("skills/list", cwds=sorted(folders), forceReload=True)
        names = [
            skill.name for folder in msgspec.convert(listed["data"], list[_Folder]) for skill in folder.skills
        ]
        return any(re.search(rf"\${re.escape(name)}(?![\w-])", " ".join(words), re.ASCII) for name in names)
    return any(not word[1:].isdecimal() for word in words)


def _folders_in_use(home: Home) -> list[str]:
    return [thread.cwd for thread in map(home.thread, home.lock_files()) if thread]


def without_mentions(text: str) -> str:
    """For an address, or a pointer, where only an address can hold one."""
    return _SIGIL.sub(lambda sigil: quote(sigil[0]), text)
