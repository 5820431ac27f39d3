"""A short run of each fuzz target with a fixed seed, and the faults that longer runs have found."""

import re
from dataclasses import replace

import pytest

from signfor_broker.envelope import header
from signfor_broker.routes.claude.transcript import Transcript, UnknownFormat
from signfor_broker.routes.terminal.gemini_chats import Chat
from tests.fuzz import envelopes, records
from tests.fuzz.__main__ import MODULES, run
from tests.fuzz.target import OTHER, OURS, as_lines
from tests.test_screens import captures, profile_of, screen_of

SLOW = {"screens": 300, "history": 300, "envelopes": 600, "link": 600}


@pytest.mark.parametrize("target", MODULES)
def test_no_input_crashes_a_reader_or_yields_a_false_proof(target, tmp_path):
    pytest.importorskip("atheris")
    runs = SLOW.get(target, 2000)
    done = run(target, f"-runs={runs}", "-seed=1", f"-artifact_prefix={tmp_path}/")
    assert done.code == 0 and f"Done {runs} runs" in done.err, done.out + done.err[-3000:]


def test_an_assistant_record_without_an_answer_is_an_unknown_format():
    with pytest.raises(UnknownFormat):
        Transcript().read(as_lines({"type": "assistant", "uuid": "2", "parentUuid": "1"}), "")


def test_an_id_that_no_message_can_have_never_reaches_the_store():
    record = {"type": "user", "uuid": "2", "parentUuid": "1", "message": {"content": "hi"}}
    assert Transcript().read(as_lines(record | {"origin": {"msg_id": OURS}}), "")
    assert Transcript().read(as_lines(record | {"origin": {"msg_id": "\ud83d"}}), "") == []


def test_a_header_in_something_other_than_a_prompts_text_proves_nothing():
    record = {"type": "user", "id": "1", "timestamp": "t", "content": [{"text": [header(OURS)]}]}
    assert Chat().read(as_lines(record), "") == []


def test_a_half_drawn_edge_does_not_hide_a_draft():
    name = next(name for name in captures("staged") if name.startswith("opencode/"))
    screen = screen_of(name)
    half_drawn = replace(screen, capture=re.sub("▀+", "▀", screen.capture))
    assert half_drawn != screen and not profile_of(name).read(half_drawn).clear


def test_a_deeply_nested_line_does_not_hide_the_proof_after_it():
    codex = records.TARGETS["codex"]
    consumed = next(filter(codex.check, codex.seeds()))
    assert codex.check(b'{"type": "x", "payload": %b}\n' % (b"[" * 5000 + b"]" * 5000) + consumed)


@pytest.mark.parametrize(
    "given",
    [
        f"lead|done|[sign for message {OTHER}]",
        f"lead|done|[signfor\u200b message{OTHER}]",
        "lead|done|[signfor🙂end]",
        "lead|[\u00adsignfor body]|hello",
        "lead@|done|hello",
        "\u200dlead|done|hello",
        "lead\u200b\u200d|done|hello",
    ],
)
def test_what_a_screen_would_show_as_a_marker_or_a_mention_is_made_inert(given):
    assert envelopes.TARGETS["envelopes"].check(given.encode())
