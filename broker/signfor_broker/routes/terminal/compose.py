"""What is typed for a message: its envelope where that arrives whole and inert, else a pointer."""

import re
from urllib.parse import quote

from msgspec.structs import replace

from signfor_broker.envelope import envelope, pointer
from signfor_broker.message import Message
from signfor_broker.routes.terminal.profiles.base import Profile, Typed

# Codex takes seconds to read a paste of several times this size, and a dialog may open meanwhile.
LONGEST_PASTE = 100_000


def needs_pointer(profile: Profile, message: Message, body: str, *, reads_lines: bool) -> str:
    """Why the body cannot be typed, or "" if it can."""
    if reads_lines:
        return "the program reads one line at a time"
    if len(body.encode()) > LONGEST_PASTE:
        return f"the body has over {LONGEST_PASTE:,} bytes"
    if profile.hazard.search(envelope(_with_inert_addresses(profile, message), body)):
        return f"{profile.title} would act on a part of the text or alter it"
    return ""


def compose(profile: Profile, message: Message, body: str | None, reads_lines: bool = False) -> Typed:
    """Without a body, the pointer to it."""
    message = _with_inert_addresses(profile, message)
    text = pointer(message) if body is None else envelope(message, body)
    if reads_lines:
        return Typed("", text.replace("\n", " "))
    if not profile.placeholder(text):
        return Typed("", text)
    head, _, rest = text.partition("\n")
    return Typed(head + "\n", rest)


def _with_inert_addresses(profile: Profile, message: Message) -> Message:
    """A pointer names the sender too, so an address such as qa@build-2 must be escaped instead."""

    def escaped(found: re.Match[str]) -> str:
        return r"\@" if found[0] == "@" else quote(found[0], safe="")

    def harmless(address: str) -> str:
        # The envelope puts a comma after it, which would make a mention of a final @.
        text = f"{address},"
        # An escape can make a hazard of its neighbour, such as a joiner that now follows a letter.
        for _ in address:
            text, count = profile.hazard.subn(escaped, text)
            if not count:
                break
        return text[:-1]

    return replace(message, sender=harmless(message.sender), reply_to=harmless(message.reply_to))
