"""Claude Code, with its fullscreen or its classic renderer."""

import re

from signfor_broker.routes.terminal.profiles.base import AT_MENTION, Profile
from signfor_broker.routes.terminal.screen import DIALOG, UNKNOWN, Reading, Screen

# History, menus and shells put a plain space after the same glyph.
_PROMPT, _SHELL_MODE = "❯\xa0", "!\xa0"
_DIALOG_KEYS = re.compile(r"esc to (cancel|decline|close|go back)|Showing detailed transcript", re.IGNORECASE)
_DIALOG_ABOVE_BOX = re.compile(r"^ +(Send or clear your message|You can answer in a moment)", re.MULTILINE)
# It removes these, and swallows the Enter to say so. Joiners and selectors survive inside an emoji.
_INVISIBLE = (
    r"[\xad\u034f\u061c\u115f\u1160\u17b4\u17b5\u180b-\u180f\u200b\u200c\u200e\u200f\u202a-\u202e\u2060-\u206f"
    r"\u3164\ufe00-\ufe0d\ufeff\uffa0\ufff0-\ufffb\U000e0000-\U000e0fff]|(?<=[\w\s!-~])[\u200d\ufe0e\ufe0f]"
)


class Claude(Profile):
    name = "claude"
    title = "Claude Code"
    # A tab becomes four spaces, and the tag that it wraps a paste in is escaped.
    hazard = re.compile(rf"{AT_MENTION}|\t|<(?=\s*/?\s*pasted_content)|{_INVISIBLE}", re.IGNORECASE)

    def read(self, screen: Screen) -> Reading:
        box = screen.between_rules()
        scrolled = bool(box and re.search(r"↑ \d+ more", screen.rows[box.start - 1]))
        if not box or not (scrolled or screen.rows[box.start].startswith((_PROMPT, _SHELL_MODE))):
            return DIALOG if _DIALOG_KEYS.search(screen.last_rows(4)) else UNKNOWN
        text = "\n".join(screen.rows[y][2:] for y in box)
        solid = "\n".join(screen.solid_rows[y][2:] for y in box)
        if screen.rows[box.start].startswith(_SHELL_MODE):
            text = "!" + text
        elif screen.cursor_at(2, box.start) and not scrolled:
            # The cursor is drawn over the ghost's first character, which is then not dim.
            ghost = solid != text and not solid[1:].strip()
            if ghost or (len(box) == 1 and not text.strip()):
                text = ""
        return Reading(
            "dialog" if _DIALOG_ABOVE_BOX.search(screen.last_rows(4, above=box.start - 1)) else None,
            text,
            scrolled,
            busy=any("esc to interrupt" in row for row in screen.rows[box.stop :]),
        )

    def placeholder(self, paste: str) -> str:
        newlines = paste.count("\n")
        return r"\[Pastedtext#\d+" + (rf"\+{newlines}lines?\]" if newlines else r"\]")
