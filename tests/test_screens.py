"""The screen reader, on captures of the real agents."""

import json
from pathlib import Path

import pytest

from signfor_broker.routes.terminal.box import place_of
from signfor_broker.routes.terminal.pane import View
from signfor_broker.routes.terminal.profiles import AGENTS
from signfor_broker.routes.terminal.profiles.base import Typed
from signfor_broker.routes.terminal.profiles.prompt import Prompt
from signfor_broker.routes.terminal.screen import Screen

PANES = Path(__file__).parent / "samples/panes"
CAPTURES = {
    f"{agent}/{entry['name']}": entry
    for agent in AGENTS
    for entry in json.loads((PANES / agent / "index.json").read_text())
}
# Their truth is `staged`, but the box holds more than what was sent, or something else.
NOT_EXACT = {
    "claude/staged_enter_swallowed_long",
    "claude/staged_two_placeholders",
    "codex/staged_after_enter_at_popup",
    "codex/staged_big_paste_twice",
}
ENVELOPE = "[signfor message 1]\nfrom: lead\n[signfor body]\n> quoted\n1. first\n[signfor end]"


def captures(*truths):
    return [name for name, entry in CAPTURES.items() if entry["truth"] in truths]


def screen_of(name):
    entry, capture = CAPTURES[name], (PANES / f"{name}.ansi").read_text()
    return Screen(capture, entry["cols"], *entry["cursor"], entry["cursor_visible"], entry.get("title", ""))


def profile_of(name):
    return AGENTS[name.partition("/")[0]]


def read(name):
    return profile_of(name).read(screen_of(name))


def holds(name, text, head=""):
    return profile_of(name).holds(screen_of(name), Typed(head, text.removeprefix(head)))


def drawn(text, *, visible=True, **more):
    """A screen whose cursor is at the ‸."""
    before = text.partition("‸")[0].split("\n")
    return Screen(text.replace("‸", ""), 40, len(before[-1]), len(before) - 1, visible, **more)


def test_every_capture_has_a_truth_that_is_tested():
    tested = [
        "idle",
        "submitted",
        "busy",
        "busy_queued",
        "staged",
        "foreign_draft",
        "dialog",
        "exited",
        "disconnected",
    ]
    assert sorted(captures(*tested)) == sorted(f"{p.parent.name}/{p.stem}" for p in PANES.glob("*/*.ansi"))


@pytest.mark.parametrize("name", captures("idle", "submitted", "busy", "busy_queued"))
def test_an_empty_box_is_clear_whatever_the_history_or_ghost_text_says(name):
    reading = read(name)
    assert (reading.clear, reading.busy) == (True, CAPTURES[name]["truth"].startswith("busy"))
    assert not holds(name, CAPTURES[name]["sent"] or "ok")


@pytest.mark.parametrize("name", captures("staged"))
def test_staged_text_is_ours_only_when_the_box_holds_exactly_that(name):
    reading, sent = read(name), CAPTURES[name]["sent"]
    assert reading.blocker is None
    assert reading.box.strip()
    head = "[msg m-0006] " if name == "claude/staged_tag_and_placeholder" else ""
    assert holds(name, sent, head) == (name not in NOT_EXACT)
    assert not holds(name, sent + "\nand\nmore", head)


@pytest.mark.parametrize("name", [name for name in captures("staged") if "[Pasted" in read(name).box])
def test_a_placeholder_of_the_right_size_is_not_ours_without_our_header(name):
    assert not holds(name, CAPTURES[name]["sent"], head="[signfor message 1]\n")


@pytest.mark.parametrize("name", captures("foreign_draft"))
def test_a_draft_is_neither_clear_nor_ours(name):
    assert (read(name).blocker, read(name).clear) == (None, False)
    assert not holds(name, CAPTURES[name]["sent"] or "status?")


@pytest.mark.parametrize("name", captures("dialog"))
def test_a_dialog_is_a_dialog(name):
    assert read(name).blocker == "dialog"


@pytest.mark.parametrize("name", captures("exited", "disconnected"))
def test_the_screen_of_an_agent_that_is_gone_is_not_safe(name):
    assert read(name).blocker in ("unknown_screen", "offline", "dialog")


@pytest.mark.parametrize("agent", AGENTS)
def test_another_agents_dialog_is_never_clear(agent):
    assert not [name for name in captures("dialog", "exited") if AGENTS[agent].read(screen_of(name)).clear]


@pytest.mark.parametrize(
    "name", ["claude/staged_short", "codex/staged_short", "gemini/staged_short", "opencode/staged_short"]
)
def test_a_draft_with_the_cursor_at_its_start_is_not_taken_for_ghost_text(name):
    screen = screen_of(name)
    column = screen.rows[screen.cursor_y].index("[msg")
    at_start = Screen(screen.capture, screen.width, column, screen.cursor_y, screen.cursor_visible)
    assert "[msg" in profile_of(name).read(at_start).box


def test_a_colour_with_a_2_in_it_is_not_dim():
    screen = Screen("\x1b[38;2;2;2;2ma\x1b[38;5;2mb\x1b[0;2mc\nd\x1b[22me", 3, 0, 0, True)
    assert screen.solid_rows == ["ab ", " e "]


@pytest.mark.parametrize(
    ("screen", "blocker", "clear"),
    [
        (drawn("> earlier\nok\n> ‸"), None, True),
        (drawn("1. a list\n2. in the answer\n> ‸"), None, True),
        (drawn("> ‸\x1b[2mghost\x1b[0m"), None, True),
        (drawn("> draft‸"), None, False),
        (drawn("> ‸draft"), None, False),
        (drawn("> \n‸"), None, False),
        (drawn("Allow?\n> 1. Yes\n  2. No‸"), "dialog", False),
        (drawn("> ‸\nAllow?\n  1. Yes\n  2. No"), "dialog", False),
        (drawn("> earlier\nDelete it? [y/N] ‸"), "dialog", False),
        (drawn("> ‸", visible=False), "dialog", False),
        (drawn("Allow?\n1. Yes\n2. No\n\nEnter confirms\nEsc cancels‸"), "dialog", False),
        (drawn("1. a list\n2. in the answer\n> draft‸"), None, False),
        (drawn("Drop the database? [y/N]\n1. Yes\n2. No\n> ‸"), "dialog", False),
        (drawn("Drop the database? [y/N]\n\n> ‸"), "dialog", False),
        (drawn("Which one?\n  1) red\n  2) green\nYour choice:\n> ‸"), "dialog", False),
        (drawn("It will be dropped.\n> 1. Yes\n  2. No\n> ‸"), "dialog", False),
        (drawn("1. red\n2. green\nSelect a colour:\n> ‸"), "dialog", False),
        (drawn("Drop the database? [y/N]\n1. Yes\n2. No\n> 2\n> ‸"), None, True),
        (drawn("Drop the database? [y/N]\n1. Yes\n2. No\nKept.\n> ‸"), None, True),
        (drawn("Drop the database? [y/N] n\n> ‸"), None, True),
        (drawn("> [signfor body] Drop it?\n1. Yes\n2. No ⏎ [signf\nor end]\n> ‸"), None, True),
        (drawn("$ ‸"), "unknown_screen", False),
        (drawn(f"> {ENVELOPE}\nworking‸"), "busy", False),
        (drawn("> earlier\n‸", reads_lines=True), "busy", False),
    ],
)
def test_a_program_with_a_prompt_is_clear_only_at_an_empty_one(screen, blocker, clear):
    reading = Prompt("> ", shows_cursor=True).read(screen)
    assert (reading.blocker, reading.clear) == (blocker, clear)


@pytest.mark.parametrize(
    ("text", "ours"),
    [
        (f"> {ENVELOPE}‸", True),
        (f"> {ENVELOPE}\n  ‸", True),
        (f"> {ENVELOPE}\n‸", False),
        (f"> {ENVELOPE}\n\n  ‸", False),
        (f"> {ENVELOPE}\n🤔 ‸", False),
        (f"> {ENVELOPE[:-3]}‸nd]", False),
        (ENVELOPE.partition("\n")[2] + "‸", True),
        (f"> draft{ENVELOPE}‸", False),
        (f"> {ENVELOPE}draft‸", False),
        (f"> {ENVELOPE}\n> ‸", False),
        (f"> {ENVELOPE}\nworking‸", False),
    ],
)
def test_a_prompt_holds_our_text_even_if_a_line_of_it_looks_like_the_prompt(text, ours):
    assert Prompt("> ").holds(drawn(text), Typed("", ENVELOPE)) == ours


@pytest.mark.parametrize("name", ["claude/staged_scrolled", "codex/staged_tall"])
def test_a_box_that_has_scrolled_is_not_all_in_view(name):
    typed = Typed("", CAPTURES[name]["sent"])
    assert profile_of(name).holds(screen_of(name), typed)
    assert not profile_of(name).holds(screen_of(name), typed, all_in_view=True)


@pytest.mark.parametrize("name", ["claude/staged_two_placeholders", "codex/staged_big_paste"])
def test_a_placeholder_without_a_header_may_hide_our_text(name):
    view = View(read(name), screen_of(name))
    assert place_of(profile_of(name), view, "1", lambda: Typed("", ENVELOPE)) == "out_of_view"


@pytest.mark.parametrize("just_pasted", [True, False])
def test_a_cursor_that_wrapped_with_a_full_row_is_in_the_box_only_before_any_key(just_pasted):
    line = "[signfor message 1] ⏎ hi [signfor end]"
    screen = drawn(f"> {line}\n‸", just_pasted=just_pasted)
    assert len(f"> {line}") == screen.width
    assert Prompt("> ").holds(screen, Typed("", line)) == just_pasted
