"""The text that an agent reads. A body cannot leave it, forge a header or carry a control code."""

import re

from signfor.guidance import NO_AUTHORITY
from signfor.ids import ID_PATTERN
from signfor.text import inert, sections
from signfor_broker.clock import rfc3339
from signfor_broker.message import Message

_HEADER = re.compile(rf"\[signfor message ({ID_PATTERN})\]")
# A screen is read without its spaces, zero-width characters and emoji, so these do not hide a marker.
_GAP = "[^!-~]*+"
_SIGNFOR, _MESSAGE, _BODY, _END = map(_GAP.join, ("signfor", "message", "body", "end"))
_OUR_MARKERS = re.compile(
    rf"\[(?={_GAP}{_SIGNFOR}{_GAP}(?:{_MESSAGE}(?!s)|(?:{_BODY}|{_END})(?![a-z])))", re.IGNORECASE | re.ASCII
)


def header(message_id: str) -> str:
    return f"[signfor message {message_id}]"


def ids_in(text: str) -> list[str]:
    """The messages whose envelopes are in this text. A header quoted in a body does not count."""
    return _HEADER.findall(text)


def envelope(message: Message, body: str) -> str:
    return _wrap(message, ["[signfor body]", _quoted(body)])


def pointer(message: Message) -> str:
    """Stands in for a body that its route cannot carry whole and inert."""
    return _wrap(
        message,
        [f"The text is not shown here. Read it with the signfor read tool or: signfor read {message.id}"],
        whole=False,
    )


def _quoted(text: str) -> str:
    return _OUR_MARKERS.sub("[quoted ", inert(text))


def _wrap(message: Message, content: list[str], *, whole: bool = True) -> str:
    details = message.details
    lines = []
    if message.in_reply_to:
        lines.append(f"in_reply_to: {message.in_reply_to}")
    if details.resend_of:
        lines.append(f"resend_of: {details.resend_of} (if you have that one, do not act twice)")
    if details.supersedes:
        lines.append(f"supersedes: {details.supersedes}")
    claim = "" if details.observed or not message.sender else " (claimed)"
    if details.origin and not message.sender:
        claim = f" on the host {details.origin}"
    lines += [
        f"from: {message.sender or 'an unidentified caller'}{claim}",
        f"sent: {rfc3339(message.created - details.delay)}",
    ]
    if details.reply_by:
        lines.append(f"A reply is expected by {rfc3339(details.reply_by)}.")
    if message.reply_to:
        lines.append(
            f"To reply to {message.reply_to}, use the signfor reply tool or:"
            f" signfor reply {message.id} --file FILE"
        )
    else:
        lines.append("This is a note: it has no reply address and cannot be answered.")
    lines.append(NO_AUTHORITY)
    if whole:
        lines += sections(details.delegation, details.report)
    # The fixed last line keeps a body's last word from opening a completion or escaping the Enter.
    return "\n".join([header(message.id), *map(_quoted, lines), *content, "[signfor end]"])
