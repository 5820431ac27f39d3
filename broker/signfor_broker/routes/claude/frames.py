"""The frames of Claude Code's peer protocol: the one we write, and those that come back."""

import hashlib
import json
import os
import re
from typing import Any

from signfor_broker.message import Note
from signfor_broker.rules import Seen

OPENING = "<cross-session-message"
OWN_SOURCE = r"uds:[^\n\"]*?/sf-[0-9a-f]{12}\.sock"
HOLD_ADVICE = (
    "its owner can approve it in that session, or set crossSessionInbound to accept "
    """(claude --settings '{"crossSessionInbound":"accept"}')"""
)
# Its limit is 1,048,576 UTF-16 units. The rest is room for the auth line.
LONGEST_FRAME = 1_048_576 - 512

_WRAPPER_TAG = re.compile(r"<(?=\s*/?\s*cross-session-message)", re.IGNORECASE)
_WRAPPED = re.compile(rf"{OPENING}[^>]*>\n(.*)\n</cross-session-message>\s*", re.DOTALL)
_DROP_REASONS = {
    "duplicate": "it took it for a duplicate",
    "rate-limited": "the sender was over its rate limit",
    "queue-full": "its queue was full",
}


def source_path(inbox: str, home: str, sender: str) -> str:
    """Where this sender's receipts and native replies come to. It must lie beside the receiver's inbox."""
    digest = hashlib.sha256(os.fsencode(f"{home}\n{sender}")).hexdigest()
    return os.path.join(os.path.dirname(inbox), f"sf-{digest[:12]}.sock")


def user_frame(message_id: str, source: str, sender: str, text: str) -> str:
    """No `from-mode`, which attests a permission mode, and no `session_id`, so it follows /clear."""
    name = re.sub(r"[^\w:@. -]", "_", sender)[:64] or "signfor"
    inert = _WRAPPER_TAG.sub(r"<\\", text)
    content = f'{OPENING} from="uds:{source}" from-name="{name}">\n{inert}\n</cross-session-message>'
    return _line(
        msgV=1,
        msg_id=message_id,
        type="user",
        priority="next",
        message={"role": "user", "content": content},
        **{"from": f"uds:{source}"},
    )


def auth_frame(token: str) -> str:
    return _line(type="auth", token=token)


def fits(frame: str) -> bool:
    return len(frame.encode("utf-16-le")) // 2 <= LONGEST_FRAME


def unwrap(content: str) -> str:
    """The text of a native message."""
    wrapped = _WRAPPED.fullmatch(content)
    return wrapped[1] if wrapped else content


def read_receipt(frame: dict[str, Any]) -> tuple[list[str], Note]:
    """The messages that a `peer_message_status` frame names, and what it says of them."""
    others = frame.get("dropped_msg_ids")
    named = [frame.get("orig_msg_id"), *(others if isinstance(others, list) else [])]
    data = None
    match frame:
        case {"status": "held"}:
            kind, detail = Seen.HELD, HOLD_ADVICE
        case {"status": "delivered"}:
            kind, detail, data = Seen.ENQUEUED, "it was released from its hold", {"fresh_window": True}
        case {"status": "denied"}:
            kind, detail = Seen.REFUSED, "its owner denied it"
        case {"status": "expired", "status_detail": "refused"}:
            kind, detail = Seen.REFUSED, "that session refuses peer messages (crossSessionInbound)"
        case {"status": "expired"}:
            kind, detail = Seen.DROPPED, "its hold ended without approval"
        case {"status": "dropped"}:
            other = "the session ended before reading it, or turned it away"
            kind, detail = Seen.DROPPED, _DROP_REASONS.get(str(frame.get("drop_reason")), other)
        case _:
            kind, detail = Seen.UNREADABLE, "a receipt came with a status that signfor does not know"
    checked = "receipt frames on the sender's socket, by message id"
    note = Note(
        kind, detail=detail, source="receipt", checked=checked, locator="peer_message_status", data=data
    )
    return list(dict.fromkeys(id_ for id_ in named if isinstance(id_, str))), note


def _line(**frame: object) -> str:
    return json.dumps(frame, ensure_ascii=False, separators=(",", ":")) + "\n"
