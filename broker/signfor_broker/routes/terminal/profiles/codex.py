"""The Codex CLI."""

import re

from signfor_broker.routes.codex.mentions import without_mentions
from signfor_broker.routes.terminal.profiles.base import Profile
from signfor_broker.routes.terminal.screen import DIALOG, UNKNOWN, Reading, Screen, left_of

_PROMPT, _SHELL_MODE = "› ", "! "
_ASKS = re.compile(r"\[ . \] Action Required")
_SPINNER = re.compile("[\u2801-\u28ff]")
_WORKING = re.compile(r"^\S .*\(.*esc to interrupt\)", re.MULTILINE)
_DISCONNECTED = re.compile(r"^\S Reconnecting to server", re.MULTILINE)


class Codex(Profile):
    name = "codex"
    title = "Codex"
    # Enter would abort a running request, and would answer an approval.
    submit_key = "\t"

    def read(self, screen: Screen) -> Reading:
        # Some overlays leave a composer that looks idle, but all of them hide the cursor.
        if not screen.cursor_visible or _ASKS.match(screen.title):
            return DIALOG
        box = screen.between_rules()
        if not box or not screen.rows[box.start].startswith((_PROMPT, _SHELL_MODE)):
            return UNKNOWN
        # An arrow in the last column, which text never reaches, says that there are rows above.
        rows = [left_of(screen.rows[y], screen.width - 1) for y in box]
        scrolled = screen.rows[box.start][len(rows[0]) :].startswith("↑")
        text = "\n".join(row[2:] for row in rows)
        if screen.rows[box.start].startswith(_SHELL_MODE):
            text = "!" + text
        elif len(box) == 1 and screen.cursor_x == 2 and not screen.solid_rows[box.start][2:].strip():
            text = ""
        above = screen.last_rows(2, above=box.start - 1)
        return Reading(
            "offline" if _DISCONNECTED.search(above) else None,
            text,
            scrolled,
            busy=bool(_SPINNER.match(screen.title) or _WORKING.search(above)),
        )

    def inert_address(self, address: str) -> str:
        return without_mentions(address)

    def placeholder(self, paste: str) -> str:
        return rf"\[PastedContent{len(paste)}chars\]"
