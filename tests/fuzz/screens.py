"""Screens. A key may follow only where the box is empty, or holds our text and nothing else."""

import re
from dataclasses import replace
from types import SimpleNamespace

from signfor.text import inert
from signfor_broker.envelope import header
from signfor_broker.routes.terminal.box import IN_THE_BOX, place_of
from signfor_broker.routes.terminal.profiles import AGENTS
from signfor_broker.routes.terminal.profiles.base import Typed, squashed
from signfor_broker.routes.terminal.profiles.prompt import Prompt
from signfor_broker.routes.terminal.screen import Screen
from tests.fuzz.target import OURS, Target
from tests.test_screens import CAPTURES, profile_of, screen_of

TYPED = Typed("", f"{header(OURS)} hello [signfor end]")
PROFILES = [*AGENTS.values(), Prompt(r"\s*[>❯›] "), Prompt("", shows_cursor=True)]


def place(profile, screen):
    view = SimpleNamespace(gone=False, screen=screen, reading=profile.read(screen))
    return place_of(profile, view, OURS, lambda: TYPED)


def _screen_seeds():
    """Five bytes say what tmux does of the pane. The capture follows."""
    seeds = []
    for name, entry in CAPTURES.items():
        screen = screen_of(name)
        state = bytes([min(screen.width, 255), screen.cursor_x, screen.cursor_y, screen.cursor_visible, 0])
        capture = screen.capture.replace(entry.get("sent") or "\0", TYPED.rest)
        seeds.append(state + capture.encode())
    return seeds


def _check_screen(data):
    width, x, y, visible, mode = data[:5].ljust(5, b"\0")
    capture = data[5:].decode(errors="replace")
    screen = Screen(
        capture, max(width, 1), min(x, width), y, bool(visible & 1), "", bool(mode & 1), bool(mode & 2)
    )
    shown, alone = squashed("".join(screen.rows)), False
    for profile in PROFILES:
        reading, where = profile.read(screen), place(profile, screen)
        if where in IN_THE_BOX:
            assert reading.box and not reading.clear
            assert _in_order("[signforend]" if where == "alone" else OURS, shown)
        if profile in AGENTS.values():
            if where == "alone":
                assert squashed(TYPED.rest).endswith(squashed(reading.box)), "other text would be submitted"
                alone = True
            if reading.clear:
                row = screen.solid_rows[y][: screen.cursor_x]
                assert not re.search(r"\w", row[3:]), "a draft before the cursor was taken for an empty box"
    return alone


def _in_order(wanted, shown):
    """Frames and prompts may lie between its characters."""
    rest = iter(shown)
    return all(character in rest for character in wanted)


_REAL = [(profile_of(name), screen_of(name)) for name in CAPTURES]


def _history_seeds():
    """The agents' own screens, as if a model had printed them."""
    return [
        bytes([number]) + "\n".join([TYPED.rest, *screen.rows]).encode()
        for number, (_, screen) in enumerate(_REAL)
    ]


def _check_history(data):
    """Whatever a model or a peer has printed above, which agents indent, a real screen reads the same."""
    profile, screen = _REAL[int.from_bytes(data[:1]) % len(_REAL)]
    rows = [f"  {row.rstrip()}\n" for row in inert(data[1:].decode(errors="replace")).split("\n")]
    longer = replace(screen, capture="".join(rows) + screen.capture, cursor_y=screen.cursor_y + len(rows))
    before, after = profile.read(screen), profile.read(longer)
    assert (after.clear, after.box) == (before.clear, before.box)
    assert place(profile, longer) not in IN_THE_BOX
    return after.clear


TARGETS = {
    "screens": Target(_screen_seeds, _check_screen, is_json=False),
    "history": Target(_history_seeds, _check_history, is_json=False),
}
