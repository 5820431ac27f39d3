"""Any other program, known by the prompt that `register --prompt` gives."""

import re

from signfor_broker.routes.terminal.profiles.base import AT_MENTION, ENVELOPE_END, Profile, Typed, squashed
from signfor_broker.routes.terminal.screen import DIALOG, UNKNOWN, Reading, Screen, columns_of

_MARK = "⏎"
_YES_OR_NO = r"[(\[]y(es)?/no?[)\]]"
_OPTION = r"[^\w\n]*[1-9][.)][ ]+"
_MENU = re.compile(rf"^{_OPTION}\S|{_YES_OR_NO}", re.IGNORECASE | re.MULTILINE)
_CHOOSE = r"\W*(choose|select|pick|enter|press)\b.*"
# A list alone is no menu: many an answer ends in one.
_OPEN_QUESTION = re.compile(
    rf"""( {_YES_OR_NO} [ :?]*
        | ^( (.*\?\W*|.*{_YES_OR_NO}.*|{_CHOOSE}) (\n.*){{0,2}} \n{_OPTION}.*
           | {_OPTION}(yes|allow|approve)\b.* )
          (?>\n({_OPTION}|[ ]).*)+ (\n({_CHOOSE}|.*[:?]))?
        | ^{_OPTION}.* \n{_CHOOSE}[:?]
        )\Z""",
    re.IGNORECASE | re.MULTILINE | re.VERBOSE,
)
_END = re.compile(r"\s*".join(map(re.escape, ENVELOPE_END)))  # A row may break anywhere in it.
_FRAME = dict.fromkeys(map(ord, "│┃║"), " ")
_TAIL_ROWS = 3
_MENU_ROWS = 6
_QUESTION_ROWS = 14
_FIRST_EMOJI = "\u2600"
_TAKEN = Reading("busy", "")
"""It has taken the line, and has not asked for the next."""


class Prompt(Profile):
    name = "prompt"
    title = "a program with a prompt"
    # A tab completes, and Node ends a line at the Unicode separators.
    hazard = re.compile(rf"{AT_MENTION}|[\t{_MARK}\u2028\u2029]")
    # Without bracketed paste each line would be an input, and tmux does not say whether it is on.
    line_break = f" {_MARK} "
    settle = 0.2

    def __init__(self, pattern: str, *, shows_cursor: bool = False) -> None:
        self.pattern = re.compile(pattern)
        self.shows_cursor = shows_cursor

    def read(self, screen: Screen) -> Reading:
        rows, y = screen.rows, screen.cursor_y
        if _MENU.search("\n".join(rows[y + 1 :])) or (self.shows_cursor and not screen.cursor_visible):
            return DIALOG
        if screen.reads_lines and not self.pattern.match(rows[y]) and not rows[y].strip():
            return _TAKEN
        text = next(iter(self._boxes(screen, screen.solid_rows)), None)
        if text is not None and not text.strip():
            if not self.pattern.match(rows[y]):
                return Reading(box=text)
            return Reading("dialog" if self._asks(screen) else None, "")
        if _ends_an_envelope(screen):
            return _not_at_its_end(screen) or Reading(box=text or _tail(screen))
        if text is None:
            return DIALOG if _MENU.search(screen.last_rows(_MENU_ROWS, above=y + 1)) else UNKNOWN
        *ours, after = _END.split(text)
        if ours and after.partition("\n")[0].strip():
            return Reading(box=text)  # A person has typed on.
        if _MENU.search(after):
            return DIALOG
        # Output has followed our text, and the next prompt has yet to come.
        return Reading("busy") if ours else Reading(box=text)

    def _asks(self, screen: Screen) -> bool:
        """Whether what it has printed since the last input ends in a question for the empty prompt."""
        printed: list[str] = []
        for row in screen.rows[: screen.cursor_y]:
            if self.pattern.match(row) and not re.match(_OPTION, row):
                printed.clear()
            elif shown := row.translate(_FRAME).rstrip():
                printed.append(shown)
        output = _END.split("\n".join(printed[-_QUESTION_ROWS:]))[-1]
        return bool(_OPEN_QUESTION.search(output) or _MENU.search(screen.solid_rows[screen.cursor_y]))

    def holds(self, screen: Screen, typed: Typed, *, all_in_view: bool = False) -> bool:
        if not self.read(screen).box:
            return False
        whole = _bare(typed.head + typed.rest)
        # A row of the body may itself look like the prompt, so each row that does is tried as the first.
        if whole in map(_bare, self._boxes(screen, screen.rows)):
            return True
        header = whole.partition("]")[0]
        scrolled = not all_in_view and header not in _bare("".join(screen.rows))
        return scrolled and _ends_an_envelope(screen) and whole.endswith(_bare(_tail(screen)))

    def _boxes(self, screen: Screen, rows: list[str]) -> list[str]:
        """The text from each row that has the prompt down to the cursor's row, the nearest first."""
        return [
            "\n".join([rows[y][prompt.end() :], *rows[y + 1 : screen.cursor_y + 1]]).translate(_FRAME)
            for y in range(screen.cursor_y, -1, -1)
            if (prompt := self.pattern.match(screen.rows[y]))
        ]


def _not_at_its_end(screen: Screen) -> Reading | None:
    """None if the cursor is right after the text, or on an indented row that continues it."""
    x, y = screen.cursor_x, screen.cursor_y
    row, above = (screen.rows[at].translate(_FRAME).rstrip() for at in (y, y - 1))
    if row:
        return None if _bare(row) and x >= _width(row, doubt=-2) else Reading("busy")
    if x and above:
        return None
    # Readline puts the cursor there too when the text fills its last row. Before any key, that is the cause.
    return None if screen.just_pasted and _width(above, doubt=2) >= screen.width else _TAKEN


def _width(row: str, *, doubt: int) -> int:
    """Terminals disagree on the width of emoji, so `doubt` is added for each."""
    return sum(columns_of(character) + doubt * (character >= _FIRST_EMOJI) for character in row)


def _bare(text: str) -> str:
    return squashed(text.translate(_FRAME))


def _tail(screen: Screen) -> str:
    return screen.last_rows(_TAIL_ROWS, above=screen.cursor_y + 1)


def _ends_an_envelope(screen: Screen) -> bool:
    return _bare(_tail(screen)).endswith(ENVELOPE_END)
