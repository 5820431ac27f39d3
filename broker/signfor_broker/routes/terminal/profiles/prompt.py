"""Any other program, known by the prompt that `register --prompt` gives."""

import re

from signfor_broker.routes.terminal.profiles.base import AT_MENTION, ENVELOPE_END, Profile, Typed, squashed
from signfor_broker.routes.terminal.screen import DIALOG, UNKNOWN, Reading, Screen

_MENU = re.compile(r"^\W*[1-9][.)] +\S|[(\[]y(es)?/no?[)\]]", re.IGNORECASE | re.MULTILINE)
_END = "[signfor end]"
_END_OF_OUR_ROWS = re.compile(rf"{re.escape(_END)} *\n")
_FRAME = dict.fromkeys(map(ord, "│┃║"), " ")
_TAIL_ROWS = 3
_MENU_ROWS = 6


class Prompt(Profile):
    name = "prompt"
    title = "a program with a prompt"
    hazard = re.compile(AT_MENTION)
    settle = 0.2

    def __init__(self, pattern: str, *, shows_cursor: bool = False) -> None:
        self.pattern = re.compile(pattern)
        self.shows_cursor = shows_cursor

    def read(self, screen: Screen) -> Reading:
        rows, y = screen.rows, screen.cursor_y
        if _MENU.search("\n".join(rows[y + 1 :])) or (self.shows_cursor and not screen.cursor_visible):
            return DIALOG
        if screen.reads_lines and not self.pattern.match(rows[y]) and not rows[y].strip():
            return Reading("busy", "")  # It has taken the line, and has not asked for the next.
        text = next(iter(self._boxes(screen, screen.solid_rows)), None)
        if text is not None and not text.strip():
            return Reading(box="" if self.pattern.match(rows[y]) else text)
        if _ends_an_envelope(screen):
            return Reading(box=text or _tail(screen))
        if text is None:
            return DIALOG if _MENU.search(screen.last_rows(_MENU_ROWS, above=y + 1)) else UNKNOWN
        *ours, after = _END_OF_OUR_ROWS.split(text)
        if _END in after:
            return Reading(box=text)  # A person has typed on.
        if _MENU.search(after):
            return DIALOG
        # Output has followed our text, and the next prompt has yet to come.
        return Reading("busy") if ours else Reading(box=text)

    def holds(self, screen: Screen, typed: Typed) -> bool:
        if not self.read(screen).box:
            return False
        whole = _bare(typed.head + typed.rest)
        # A line of the body may itself look like the prompt, so each row that does is tried as the first.
        if whole in map(_bare, self._boxes(screen, screen.rows)):
            return True
        first_line = _bare((typed.head + typed.rest).partition("\n")[0])
        scrolled = first_line not in _bare("".join(screen.rows))
        return scrolled and _ends_an_envelope(screen) and whole.endswith(_bare(_tail(screen)))

    def _boxes(self, screen: Screen, rows: list[str]) -> list[str]:
        """The text from each row that has the prompt down to the cursor's row, the nearest first."""
        return [
            "\n".join([rows[y][prompt.end() :], *rows[y + 1 : screen.cursor_y + 1]]).translate(_FRAME)
            for y in range(screen.cursor_y, -1, -1)
            if (prompt := self.pattern.match(screen.rows[y]))
        ]


def _bare(text: str) -> str:
    return squashed(text.translate(_FRAME))


def _tail(screen: Screen) -> str:
    return screen.last_rows(_TAIL_ROWS, above=screen.cursor_y + 1)


def _ends_an_envelope(screen: Screen) -> bool:
    return _bare(_tail(screen)).endswith(ENVELOPE_END)
