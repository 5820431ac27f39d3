"""OpenCode."""

import re

from signfor_broker.routes.terminal.profiles.base import Profile
from signfor_broker.routes.terminal.screen import DIALOG, UNKNOWN, Reading, Screen, left_of

_EDGE = re.compile(" *╹▀+")
_GHOST = "Ask anything…"
_VISIBLE_ROWS = 6


class OpenCode(Profile):
    name = "opencode"
    title = "OpenCode"

    def read(self, screen: Screen) -> Reading:
        if not screen.cursor_visible:
            return DIALOG
        edges = [(y, edge) for y, row in enumerate(screen.rows) if (edge := _EDGE.match(row))]
        if not edges:
            return UNKNOWN
        bottom, edge = edges[-1]
        # A wide pane has a sidebar to the right of the composer.
        rows = [left_of(row, edge.end()) for row in screen.rows]
        margin = " " * edge[0].index("╹") + "┃  "
        top = bottom
        while top > 0 and rows[top - 1].startswith(margin):
            top -= 1
        # The block is a blank row, the box, a blank row, and the agent with its model.
        box = range(top + 1, bottom - 2)
        # An edge that is half drawn would cut a draft out of view.
        if screen.cursor_y not in box or not len(margin) <= screen.cursor_x < edge.end():
            return DIALOG  # A picker lies over the screen, and the cursor is in its search field.
        text = "\n".join(rows[y][len(margin) :] for y in box)
        if rows[bottom - 1][len(margin) :].split()[:1] == ["Shell"]:
            text = "!" + text
        elif screen.cursor_at(len(margin), box.start) and (
            text.startswith(_GHOST) or (len(box) == 1 and not text.strip())
        ):
            text = ""
        return Reading(
            box=text,
            scrolled=len(box) >= _VISIBLE_ROWS,
            busy=any("interrupt" in row for row in rows[bottom:]),
        )

    def placeholder(self, paste: str) -> str:
        lines = paste.strip().count("\n") + 1
        return rf"\[Pasted~{lines}lines\]"
