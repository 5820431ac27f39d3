"""What the route must know of a program in order to type into it."""

import re
import unicodedata
from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple
from urllib.parse import quote

from signfor_broker.routes.terminal.screen import Reading, Screen

# A word that starts with @ names a file to attach. CJK punctuation starts a word too.
AT_MENTION = r"(?<![^\s。、？！])@(?=\S)"
ENVELOPE_END = "[signforend]"  # Squashed.


class Typed(NamedTuple):
    """Our text, as the pastes that carry it."""

    head: str
    """Pasted by itself, so that the message's id stays in view when the rest collapses to a placeholder.
    It has no line break, with which a small pane would collapse it too."""
    rest: str


class _Comparable(dict[int, int | None]):
    """A table for `str.translate` that fills itself."""

    def __missing__(self, code: int) -> int | None:
        ignored = unicodedata.category(chr(code))[0] in "ZCM" or 0x1F000 <= code <= 0x1FAFF
        return self.setdefault(code, None if ignored else code)


_COMPARABLE = _Comparable()


def squashed(text: str) -> str:
    """What survives any wrapping and any tmux: no white space, zero-width characters or emoji."""
    return unicodedata.normalize("NFC", text).translate(_COMPARABLE)


class Profile(ABC):
    name: ClassVar[str]
    """Also the name of the agent's program."""
    title: ClassVar[str]
    hazard: ClassVar[re.Pattern[str]] = re.compile("(?!)")
    """Matches each character that the program would act on or alter."""
    line_break: ClassVar[str] = "\n"
    """What is typed for each of the envelope's line breaks."""
    submit_key: ClassVar[str] = "\r"
    settle: ClassVar[float] = 0
    """For how many seconds after a paste the key would be taken for a newline."""

    @abstractmethod
    def read(self, screen: Screen) -> Reading:
        """Read the current input box, never the history. When in doubt, return UNKNOWN."""

    def inert_address(self, address: str) -> str:
        """A pointer names the sender too, so an address such as qa@build-2 must be escaped instead."""

        def escaped(found: re.Match[str]) -> str:
            return r"\@" if found[0] == "@" else quote(found[0], safe="")

        # As it stands in the envelope: the comma would make a mention of a final @.
        text, count = f" {address},", 1
        while count:  # An escape can make a hazard of the character after it.
            text, count = self.hazard.subn(escaped, text)
        return text[1:-1]

    def placeholder(self, paste: str) -> str | None:
        """A pattern for what this paste collapses to, without its spaces."""
        return None

    def holds(self, screen: Screen, typed: Typed, *, all_in_view: bool = False) -> bool:
        """Whether the box holds exactly this text, by default as far as it is in view."""
        reading = self.read(screen)
        if not (shown := squashed(reading.box or "")) or (all_in_view and reading.scrolled):
            return False
        whole = squashed(typed.head + typed.rest)
        if shown == whole or (reading.scrolled and whole.endswith(shown)):
            return True
        collapsed = self.placeholder(typed.rest)
        return bool(collapsed and re.fullmatch(re.escape(squashed(typed.head)) + collapsed, shown))
