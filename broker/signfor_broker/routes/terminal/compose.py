"""What is typed for a message: its envelope where that arrives whole and inert, else a pointer."""

from msgspec.structs import replace

from signfor_broker.envelope import envelope, header, pointer
from signfor_broker.message import Message
from signfor_broker.routes.terminal.profiles.base import Profile, Typed

# Codex takes seconds to read a paste of several times this size, and a dialog may open meanwhile.
LONGEST_PASTE = 100_000
# In line mode the kernel drops what follows the first 4,095 bytes.
LONGEST_LINE = 4000


def needs_pointer(profile: Profile, message: Message, body: str, *, reads_lines: bool) -> str:
    """Why the body cannot be typed, or "" if it can."""
    if len(body.encode()) > LONGEST_PASTE:
        return f"the body has over {LONGEST_PASTE:,} bytes"
    if profile.hazard.search(envelope(_with_inert_addresses(profile, message), body)):
        return f"{profile.title} would act on a part of the text or alter it"
    if reads_lines and len("".join(compose(profile, message, body)).encode()) > LONGEST_LINE:
        return f"the program reads lines, and this one would have over {LONGEST_LINE:,} bytes"
    return ""


def compose(profile: Profile, message: Message, body: str | None) -> Typed:
    """Without a body, the pointer to it."""
    message = _with_inert_addresses(profile, message)
    text = (pointer(message) if body is None else envelope(message, body)).replace("\n", profile.line_break)
    head = header(message.id) if profile.placeholder(text) else ""
    return Typed(head, text.removeprefix(head))


def _with_inert_addresses(profile: Profile, message: Message) -> Message:
    return replace(
        message,
        sender=profile.inert_address(message.sender),
        reply_to=profile.inert_address(message.reply_to),
    )
