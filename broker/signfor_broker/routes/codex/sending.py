"""Put a message into a thread's queue, or take it out again."""

import subprocess
from collections.abc import Awaitable, Callable
from contextlib import suppress

import anyio

from signfor_broker.message import Note
from signfor_broker.routes.base import NothingLeft, Wait
from signfor_broker.routes.codex.home import Home
from signfor_broker.routes.codex.mentions import would_attach
from signfor_broker.routes.codex.server import (
    NoServer,
    Refusal,
    any_server,
    daemon,
    environment,
    find_program,
)
from signfor_broker.rules import Seen

Pointer = Callable[[str], Awaitable[str]]
"""Gives the text that goes in place of the envelope, for this reason."""

LONGEST_QUEUE = 100
LONGEST_TEXT = 1 << 20  # Characters: the server's limit.
LONGEST_ARGUMENT = 120_000  # Bytes. Linux allows 131,071.
_NO_SUCH_METHOD, _OVERLOADED = -32601, -32001
_BAD_REQUEST = (-32600, -32602)
_TOO_LONG = "the body is too long for Codex's queue"

FIRST_TURN = Wait("turn", 1, "this Codex runs without the daemon, and takes no mail before its first turn")
ARCHIVED = Wait("offline", 5, "the thread is archived")
FULL = Wait("busy", 1, "Codex's queue is full")
NO_WAY_IN = Wait(
    "offline", 5, "Codex's daemon does not answer, and no `codex` program is on the broker's PATH"
)
_NOT_YET = {
    "no rollout found": FIRST_TURN,
    "is archived": ARCHIVED,
    "queue cannot contain more than": FULL,
}


async def add(home: Home, thread_id: str, message_id: str, text: str, pointer: Pointer) -> Note:
    if await would_attach(home, thread_id, text):
        text = await pointer("Codex would take a part of the text for a skill to attach")
    try:
        async with daemon(home) as server:
            content = [
                {"type": "text", "text": text if len(text) <= LONGEST_TEXT else await pointer(_TOO_LONG)}
            ]
            await server.call(
                "thread/queue/add", threadId=thread_id, clientUserMessageId=message_id, input=content
            )
        return Note(Seen.ACCEPTED, detail="Codex's daemon took it for the thread's queue")
    except NoServer:
        pass
    except Refusal as refusal:
        _raise_if_not_yet(refusal.text)
        if refusal.code == _OVERLOADED:
            raise NothingLeft(Wait("busy", 5, "Codex's daemon is overloaded")) from refusal
        has_no_queue = refusal.code == _NO_SUCH_METHOD or "unknown variant `thread/queue" in refusal.text
        if not has_no_queue:
            if refusal.code in _BAD_REQUEST:
                return Note(Seen.REJECTED, detail=str(refusal))
            raise  # An internal error may have come after the write.
    return await _add_by_command(home, thread_id, text, pointer)


async def _add_by_command(home: Home, thread_id: str, text: str, pointer: Pointer) -> Note:
    # An envelope holds no NUL, and after `=` its first character cannot make it an option.
    text = text if len(text.encode()) <= LONGEST_ARGUMENT else await pointer(_TOO_LONG)
    program = await anyio.to_thread.run_sync(find_program, home, thread_id)
    if program is None:
        raise NothingLeft(NO_WAY_IN)
    try:
        process = await anyio.open_process(
            [program, "queue", f"--thread={thread_id}", f"--message={text}"],
            env=environment(home),
            cwd=home.path,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
        )
    except OSError as error:
        raise NothingLeft(Wait("offline", 60, f"{program} cannot be run: {error.strerror}")) from error
    async with process:
        assert process.stderr
        complaint = b"".join([chunk async for chunk in process.stderr]).decode(errors="replace")
    if process.returncode == 0:
        return Note(Seen.ACCEPTED, detail="`codex queue` took it")
    if process.returncode == 2:
        return Note(Seen.REJECTED, detail="this Codex does not understand `codex queue`")
    if process.returncode == 1:
        _raise_if_not_yet(complaint.replace(text, ""))
        for code in _BAD_REQUEST:
            if complaint.rstrip().endswith(f"(code {code})"):
                return Note(Seen.REJECTED, detail=str(Refusal(code, "")))
    return Note(Seen.UNCONFIRMED, detail=f"`codex queue` ended with status {process.returncode}")


def _raise_if_not_yet(complaint: str) -> None:
    for phrase, wait in _NOT_YET.items():
        if phrase in complaint:
            raise NothingLeft(wait)


async def delete(home: Home, thread_id: str, row: str) -> bool:
    """True only if Codex says that it deleted the row, and so had not started a turn with it."""
    async with any_server(home, thread_id) as server:
        answer = await server.call("thread/queue/delete", threadId=thread_id, queuedSubmissionId=row)
    return answer.get("deleted") is True


async def can_reach(home: Home, thread_id: str) -> bool:
    if await anyio.to_thread.run_sync(find_program, home, thread_id):
        return True
    with suppress(NoServer):
        async with daemon(home):
            return True
    return False
