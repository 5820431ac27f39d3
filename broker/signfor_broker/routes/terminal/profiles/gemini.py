"""The Gemini CLI."""

import re

from signfor_broker.routes.terminal.profiles.base import Profile
from signfor_broker.routes.terminal.screen import DIALOG, UNKNOWN, Reading, Screen, is_rule

_PROMPT = re.compile(r" [>*!] ")  # * when it approves everything, ! in shell mode.
_INDENT = "   "
_GHOST = "  Type your message"
_VISIBLE_ROWS = 10


class Gemini(Profile):
    name = "gemini"
    title = "Gemini CLI"
    # Even inside a word, @ names a file; where there is none, a space is put before it.
    hazard = re.compile(r"(?<!\\)@(?=\S)")
    settle = 0.1

    def read(self, screen: Screen) -> Reading:
        rows = screen.rows
        if screen.title.startswith("✋") or screen.last_rows(1).lstrip().startswith("╰"):
            return DIALOG
        first = last = screen.cursor_y
        while first > 0 and rows[first].startswith(_INDENT):
            first -= 1
        # History has the same prompt, but only the composer comes right after the last rule.
        rule = max((y for y, row in enumerate(rows) if is_rule(row)), default=None)
        if rule is None or not 0 < first - rule <= 5 or not _PROMPT.match(rows[first]):
            return UNKNOWN
        while last + 1 < len(rows) and rows[last + 1].startswith(_INDENT):
            last += 1
        text = "\n".join(row[len(_INDENT) :] for row in rows[first : last + 1])
        if rows[first][1] == "!":
            text = "!" + text
        elif screen.cursor_at(len(_INDENT), first) and text.startswith(_GHOST):
            text = ""
        return Reading(
            box=text,
            scrolled=screen.cursor_y - first + 1 >= _VISIBLE_ROWS,
            busy=screen.title.startswith("✦") or "(esc to cancel" in screen.last_rows(1, above=rule),
        )

    def placeholder(self, paste: str) -> str:
        lines = paste.count("\n") + 1
        size = f"{lines}lines" if lines > 5 else f"{len(paste.encode('utf-16-le')) // 2}chars"
        return rf"\[PastedText:{size}(#\d+)?\]"
