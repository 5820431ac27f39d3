"""One look at a pane, and what a profile makes of it. No I/O."""

import re
import unicodedata
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

_ESCAPE = re.compile(r"\x1b\[([0-9;:]*)m|\x1b\][^\x07\x1b]*(?:\x07|\x1b\\)|[\x0e\x0f]")
# An extended colour's arguments are no attributes: the 2 of 38;2;R;G;B does not mean dim.
_ATTRIBUTE = re.compile(r"[345]8;(?:5;\d+|2;\d+;\d+;\d+)|[\d:]+")


@dataclass(frozen=True)
class Screen:
    capture: str
    """As `tmux capture-pane -p -e` prints it."""
    width: int
    cursor_x: int
    cursor_y: int
    cursor_visible: bool
    title: str = ""
    reads_lines: bool = False
    """The terminal is in line mode, where every line of a paste is submitted by itself."""
    just_pasted: bool = False
    """Our paste went into an empty box moments ago, and has had no key."""

    @cached_property
    def rows(self) -> list[str]:
        """The text, padded to the pane's width, since tmux trims the space after a prompt."""
        return self._split(_ESCAPE.sub("", self.capture))

    @cached_property
    def solid_rows(self) -> list[str]:
        """The same with dim text blanked, which is how most programs draw ghost text."""
        pieces, dim = [], False
        for index, piece in enumerate(_ESCAPE.split(self.capture)):
            if index % 2 == 0:
                pieces.append(re.sub(".", " ", piece) if dim else piece)
            elif piece is not None:
                for attribute in _ATTRIBUTE.findall(piece or "0"):
                    dim = attribute == "2" or (dim and attribute not in ("0", "22"))
        return self._split("".join(pieces))

    def _split(self, text: str) -> list[str]:
        rows = text.removesuffix("\n").split("\n")
        rows += [""] * (self.cursor_y + 1 - len(rows))
        return [row.ljust(self.width) for row in rows]

    def cursor_at(self, x: int, y: int) -> bool:
        return (self.cursor_x, self.cursor_y) == (x, y)

    def last_rows(self, count: int, above: int | None = None) -> str:
        """The last rows that are not blank, of the screen or of the part above a row."""
        return "\n".join([row.rstrip() for row in self.rows[:above] if row.strip()][-count:])

    def between_rules(self) -> range | None:
        """The rows between the horizontal rules above and below the cursor."""
        rules = [y for y, row in enumerate(self.rows) if is_rule(row)]
        above = [y for y in rules if y < self.cursor_y]
        below = [y for y in rules if y > self.cursor_y]
        if not above or not below or self.cursor_y in rules:
            return None
        return range(above[-1] + 1, below[0])


def is_rule(row: str) -> bool:
    """A rule may carry a label. The rows of an input box are indented, so text cannot pass for one."""
    return row.startswith("──") and row.rstrip().endswith("─")


def columns_of(character: str) -> int:
    if unicodedata.category(character) in ("Mn", "Me", "Cf"):
        return 0
    return 2 if unicodedata.east_asian_width(character) in "WF" else 1


def left_of(row: str, column: int) -> str:
    """The part of a row before a column, counting wide characters twice."""
    for index, character in enumerate(row):
        column -= columns_of(character)
        if column < 0:
            return row[:index]
    return row


Blocker = Literal["dialog", "copy_mode", "offline", "busy", "unknown_screen"]


class Reading(NamedTuple):
    blocker: Blocker | None = None
    """Why no key may be sent, whatever the box holds. Without one, the box has the focus."""
    box: str | None = None
    """The box's rows without prompt and ghost text: "" if it is empty, None if it is not in view."""
    scrolled: bool = False
    """The box may have more rows above those in view."""
    busy: bool = False
    """A turn is running. The agent still takes input."""

    @property
    def clear(self) -> bool:
        """Whether it is safe to paste."""
        return self.blocker is None and self.box == ""


DIALOG = Reading("dialog")
UNKNOWN = Reading("unknown_screen")
