"""What becomes of the frames that Claude Code writes to our sockets."""

import os
import re
from typing import Any

import structlog

from signfor.errors import SignforError
from signfor.ids import ID_PATTERN, new_id
from signfor_broker.routes.base import Binding, Ledger, Observation
from signfor_broker.routes.claude import frames
from signfor_broker.routes.claude.pacing import RECALLED
from signfor_broker.routes.claude.registry import Session

log = structlog.get_logger()


async def record_receipt(ledger: Ledger, pid: int, frame: dict[str, Any]) -> None:
    """Only the process that a message went to can say what became of it."""
    ids, note = frames.read_receipt(frame)
    by_receiver: dict[str, list[Observation]] = {}
    for message in map(ledger.message, filter(_is_id, ids)):
        if message and Session.is_key_of(message.receiver, pid):
            by_receiver.setdefault(message.receiver, []).append(Observation(message.id, note))
    for receiver, observations in by_receiver.items():
        await ledger.record(receiver, observations)


async def relay_reply(
    ledger: Ledger, home: str, author: Binding, path: str, last_message: str, frame: dict[str, Any]
) -> None:
    """A native message goes to the sender whose socket it came to."""
    match frame:
        case {"message": {"content": str(content)}}:
            text = frames.unwrap(content).encode(errors="replace").decode()
        case _:
            log.warning("frame_not_understood", receiver=author.key)
            return
    answered = [
        message
        for message in ledger.handed_over(author.key, RECALLED)
        if os.path.basename(frames.source_path(path, home, message.sender)) == os.path.basename(path)
    ]
    # An agent may have the address from another agent.
    if not answered and (last := ledger.message(last_message)):
        answered = [last]
    message_id = frame.get("msg_id")
    try:
        await ledger.relay(author, answered, text, str(message_id) if _is_id(message_id) else new_id())
    except SignforError as error:
        log.warning("native_reply_refused", receiver=author.key, code=error.code)


def _is_id(value: object) -> bool:
    return isinstance(value, str) and bool(re.fullmatch(ID_PATTERN, value))
