"""The record reader, on transcripts of the real Claude Code."""

import json
import re
from uuid import NAMESPACE_OID, uuid5

import pytest

from signfor_broker.envelope import header
from signfor_broker.routes.claude import frames
from signfor_broker.routes.claude.reader import offset_before
from signfor_broker.routes.claude.transcript import Transcript, UnknownFormat
from tests.support import REPO

SAMPLES = REPO / "tests/samples/claude"
SOURCE = frames.source_path("/run/cc-socks/1.sock", "/home/user/.signfor", "lead")


def id_of(mark):
    return str(uuid5(NAMESPACE_OID, mark))


def sample(name, *marks):
    """A sample's records, as if signfor had sent the messages that begin with these marks."""
    text = (SAMPLES / f"transcript_{name}.jsonl").read_text(encoding="utf-8")
    text = re.sub(r"/home/user/run/cc-socks/\w+\.sock", SOURCE, text)
    for mark in marks:
        origin = rf'"msg_id": "[^"]+"(?=, "name": "broker", "body": "{re.escape(mark)})'
        text = re.sub(origin, f'"msg_id": "{id_of(mark)}"', text)
        text = text.replace(mark, f"{header(id_of(mark))} {mark}")
    return [json.loads(line) for line in text.splitlines()]


def read(transcript, records):
    lines = [json.dumps(record).encode() for record in records]
    return [seen for number, line in enumerate(lines) for seen in transcript.read(line, f"file:{number}")]


def story(seen, mark):
    return " ".join(o.note.kind.name.lower() for o in seen if o.message_id == id_of(mark))


def operation(name, mark=None):
    record = {"type": "queue-operation", "operation": name}
    if mark:
        frame = frames.user_frame(id_of(mark), SOURCE, "lead", header(id_of(mark)))
        record["content"] = json.loads(frame)["message"]["content"]
    return record


def delivery(mark, parent=None):
    origin = {"kind": "peer", "msg_id": id_of(mark)}
    message = {"content": operation("enqueue", mark)["content"]}
    return {"type": "user", "uuid": mark, "parentUuid": parent, "origin": origin, "message": message}


def answer(parent, **fields):
    message = {"content": []} | fields.pop("message", {})
    return {"type": "assistant", "uuid": f"after {parent}", "parentUuid": parent, "message": message} | fields


BLOCKED = sample("inbox_blocked_by_hook")[-1]
HELD = sample("inbox_held_then_expired", "M-by3")[0]
AFTERWARDS = 1 << 50
FOREIGN = {"type": "queue-operation", "operation": "enqueue", "content": "a person's prompt"}


@pytest.mark.parametrize(
    ("name", "mark", "expected"),
    [
        ("inbox_idle", "M-idle2", "enqueued in_history answered"),
        ("inbox_after_turn", "M-busy1", "enqueued in_history answered"),
        ("inbox_mid_turn", "M-busy2", "enqueued in_history answered"),
        ("inbox_duplicate", "M-dup", "enqueued in_history answered"),
        ("inbox_api_error", "M-err", "enqueued in_history model_failed"),
        ("inbox_blocked_by_hook", "M-block", "enqueued dropped"),
        ("inbox_blocked_by_hook_mid_turn", "M-block2", "enqueued dropped"),
        ("inbox_blocked_by_hook_mid_turn", "M-h4", "enqueued in_history answered"),
        ("inbox_enqueued_then_killed", "M-k3", "enqueued in_history"),
        ("inbox_enqueued_then_killed", "M-k4", "enqueued"),
        ("inbox_held_then_expired", "M-by3", "held"),
        # The sample leaves out the record that links the answer to the message.
        ("inbox_held_then_approved", "M-by2", "held enqueued in_history"),
        ("typed_mid_turn", "M-q3", "enqueued in_history answered"),
        ("typed_queued", "M-q2", "enqueued in_history answered"),
        ("typed_queued", "[msg m-0009]", "enqueued in_history answered"),
        ("typed_pasted", "[msg m-0005]", "in_history answered"),
        ("typed_pulled_back", "M-q5", "enqueued returned"),
        ("typed_withdrawn_by_esc", "[msg m-0010]", "in_history returned cleared"),
        ("typed_into_question", "M-ask", ""),
    ],
)
def test_each_sample_tells_what_became_of_its_message(name, mark, expected):
    transcript = Transcript(typed=name.startswith("typed"))
    assert story(read(transcript, sample(name, mark)) + transcript.settle(0), mark) == expected


@pytest.mark.parametrize(("name", "mark"), [("inbox_mid_turn", "M-busy2"), ("typed_mid_turn", "M-q3")])
def test_an_envelope_that_came_the_other_way_is_no_evidence(name, mark):
    assert read(Transcript(typed=name.startswith("inbox")), sample(name, mark)) == []


def test_an_envelope_that_another_agent_passes_on_is_no_evidence():
    forwarded = operation("enqueue", "a")
    forwarded["content"] = forwarded["content"].replace(SOURCE, "/run/cc-socks/77.sock")
    assert read(Transcript(), [forwarded]) == []


@pytest.mark.parametrize("fields", [{"isSidechain": True}, {"message": {"model": "<synthetic>"}}])
def test_a_subagents_or_claude_codes_own_words_are_no_answer(fields):
    assert story(read(Transcript(), [delivery("a"), answer("a", **fields)]), "a") == "in_history"


def test_a_failed_message_goes_with_the_next_turn():
    records = [delivery("a"), answer("a", isApiErrorMessage=True), delivery("b", "after a"), answer("b")]
    assert story(read(Transcript(), records), "a") == "in_history model_failed answered"


def test_a_withdrawn_prompt_that_is_submitted_again_is_answered():
    records = sample("typed_withdrawn_by_esc", "[msg m-0010]")
    records[1]["message"] = records[0]["message"]
    assert story(read(Transcript(typed=True), records), "[msg m-0010]") == "in_history in_history answered"


@pytest.mark.parametrize(
    ("later", "idle_since", "expected"),
    [
        ([], AFTERWARDS, "held dropped"),
        ([], 0, "held"),
        ([operation("enqueue", "M-by3")], AFTERWARDS, "held enqueued"),
        ([HELD | {"content": HELD["content"].partition("The sender")[0]}], AFTERWARDS, "held held"),
    ],
    ids=["closed", "not yet shown", "released", "now held by the setting, with no dialog"],
)
def test_a_hold_is_lost_only_when_its_dialog_closed_without_a_release(later, idle_since, expected):
    transcript = Transcript()
    assert story(read(transcript, [HELD, *later]) + transcript.settle(idle_since), "M-by3") == expected


def test_of_several_queued_messages_only_those_that_a_hook_blocked_are_dropped():
    transcript = Transcript()
    records = [operation("enqueue", mark) for mark in "abc"] + [operation("dequeue")] * 3
    seen = read(transcript, [*records, answer("the turn before"), BLOCKED, delivery("b"), BLOCKED])
    seen += transcript.settle(0)
    assert [story(seen, mark) for mark in "abc"] == [
        "enqueued dropped",
        "enqueued in_history",
        "enqueued dropped",
    ]


@pytest.mark.parametrize(
    ("queued", "records"),
    [
        (0, [operation("enqueue", "a"), BLOCKED]),
        (0, [FOREIGN, operation("enqueue", "a"), operation("dequeue"), BLOCKED]),
        (1, [operation("enqueue", "a"), operation("dequeue"), BLOCKED]),
        (0, [FOREIGN, operation("dequeue"), BLOCKED, operation("enqueue", "a"), operation("dequeue")]),
        (0, [operation("enqueue", "a"), operation("enqueue", "b"), *[operation("dequeue")] * 2, BLOCKED]),
    ],
    ids=["still queued", "behind another", "behind one before the mark", "an older notice", "one of two"],
)
def test_a_block_that_may_be_another_prompts_drops_nothing(queued, records):
    transcript = Transcript(queued=queued)
    assert story(read(transcript, [*records, answer("x")]) + transcript.settle(0), "a") == "enqueued"


@pytest.mark.parametrize(
    "line",
    [
        b"\xff\xfe not text",
        b"[]",
        b'{"kind": "user"}',
        b'{"type": "user", "id": "1", "message": {"content": "hi"}}',
        b'{"type": "queue-operation", "op": "enqueue"}',
        json.dumps(delivery("a") | {"type": "peer-message"}).encode(),
        json.dumps(delivery("a") | {"origin": {"kind": "peer", "id": id_of("a")}}).encode(),
    ],
)
def test_an_unknown_format_is_said_aloud(line):
    with pytest.raises(UnknownFormat):
        Transcript().read(line, "file:0")


@pytest.mark.parametrize(
    "line",
    [
        b"\r\n",
        b'{"type": "bookkeeping-of-a-later-version"}',
        rb'{"type": "system", "uuid": "1", "parentUuid": null, "content": "cut in an emoji \ud83d"}',
        json.dumps({"type": "api-request-blob", "body": delivery("a")}).encode(),
    ],
)
def test_records_that_say_nothing_of_a_message_are_passed_over(line):
    assert Transcript().read(line, "file:0") == []


def test_a_native_message_is_unwrapped():
    lines = (SAMPLES / "native_send_frames.jsonl").read_text(encoding="utf-8").splitlines()
    texts = [frames.unwrap(json.loads(line)["message"]["content"]) for line in lines]
    assert texts == ["M-native 你好\nline 2", "M-reply"]


def test_the_real_receipts_are_told_apart():
    lines = (SAMPLES / "receipts.jsonl").read_text().splitlines()
    receipts = [frames.read_receipt(json.loads(line)) for line in lines]
    kinds = [note.kind.name.lower() for _, note in receipts]
    assert kinds == ["held", "enqueued", "refused", "dropped", "refused", *["dropped"] * 5]
    assert [len(ids) for ids, _ in receipts] == [1, 1, 1, 1, 1, 1, 1, 1, 7, 1]


def test_finding_a_time_skips_the_old_records_and_none_of_the_new(tmp_path):
    def lines(kind, year, count):
        return f'{{"type": "{kind}", "timestamp": "{year}-01-01T00:00:00Z"}}\n'.encode() * count

    # An attachment bears the time at which it was queued, not written.
    old, new = lines("user", 2020, 100_000), lines("user", 2030, 10) + lines("attachment", 2020, 1000)
    path = tmp_path / "transcript.jsonl"
    path.write_bytes(old + new)
    assert len(old) - len(new) <= offset_before(str(path), 1_700_000_000_000) <= len(old)
