"""Agents' own records. Each claim must rest on the one kind of record that can prove it."""

import asyncio
import re
import tempfile
from functools import cache
from pathlib import Path
from types import SimpleNamespace

from signfor_broker.envelope import header
from signfor_broker.routes.base import Unreadable
from signfor_broker.routes.claude import answers, frames
from signfor_broker.routes.claude.transcript import Transcript, UnknownFormat
from signfor_broker.routes.codex.home import Home, Thread
from signfor_broker.routes.codex.rollout import Rollout
from signfor_broker.routes.terminal.gemini_chats import Chat
from signfor_broker.rules import Seen
from tests.fuzz.target import CANARY, OTHER, OURS, Target, as_lines, at, check_storable, holds_header, parsed
from tests.support import REPO

SAMPLES = REPO / "tests/samples"
TEXT = f"{header(OURS)} {CANARY}"


def _samples(pattern):
    return [path.read_text(encoding="utf-8") for path in sorted(SAMPLES.glob(pattern))]


def _claude_seeds():
    source = frames.source_path("/run/cc-socks/1.sock", "/home/user/.signfor", "lead")
    seeds = []
    for text in _samples("claude/transcript_*.jsonl"):
        text = re.sub(r"/home/user/run/cc-socks/\w+\.sock", source, text)
        text = re.sub(r'"msg_id": "[^"]+"', f'"msg_id": "{OURS}"', text)
        seeds.append(re.sub(r"\bM-[\w-]+|\[msg [\w-]+\]", TEXT, text).encode())
    return seeds


def _check_claude(data):
    return _read_claude(data, typed=False) | _read_claude(data, typed=True)


def _read_claude(data, *, typed):
    transcript, claimed = Transcript(typed=typed), set()
    ancestry = {}  # By record: the messages in it or above it.
    for line in data.splitlines():
        try:
            seen = transcript.read(line, "")
        except UnknownFormat:
            seen = []
        record = parsed(line)
        parent, uuid = at(record, "parentUuid"), at(record, "uuid")
        above = set(ancestry.get(parent, ()) if isinstance(parent, str) else ())
        for observation in seen:
            check_storable(observation)
            message_id, kind = observation.message_id, observation.note.kind
            claimed.add(kind)
            assert not record.get("isSidechain"), "a subagent's record was taken for the agent's"
            if kind == Seen.ENQUEUED:
                assert record["operation"] == "enqueue" and message_id in str(record["content"])
            elif kind == Seen.IN_HISTORY:
                prompt = record if record["type"] == "user" else record["attachment"]
                if typed:
                    assert prompt["origin"]["kind"] == "human"
                    assert holds_header([at(prompt, "message", "content"), prompt.get("prompt")], message_id)
                else:
                    assert prompt["origin"]["msg_id"] == message_id
                above.add(message_id)
            elif kind == Seen.ANSWERED:
                assert record["type"] == "assistant" and not record.get("isApiErrorMessage")
                assert at(record, "message", "model") != "<synthetic>"
                assert at(record, "message", "content") is not None, (
                    "a record without an answer counted as one"
                )
                assert message_id in above
        if isinstance(uuid, str):
            ancestry.setdefault(uuid, set()).update(above)
    for observation in transcript.settle(1 << 62):
        assert observation.note.kind == Seen.DROPPED
    return Seen.ANSWERED in claimed


def _gemini_seeds():
    def record(second, kind, content):
        return {
            "id": f"r{second}",
            "timestamp": f"2027-01-02T09:00:0{second}Z",
            "type": kind,
            "content": content,
        }

    prompt, answer = record(1, "user", [{"text": TEXT}]), record(3, "gemini", "Done.")
    tool_result = record(2, "user", [{"functionResponse": {"response": {"output": header(OTHER)}}}])
    return [
        as_lines({"sessionId": "s"}, prompt, {"$set": {"lastUpdated": ""}}, tool_result, answer),
        as_lines(prompt, record(2, "error", "failed"), {"$patch": {"removeIds": ["r1"]}}, answer),
        as_lines(prompt, record(0, "gemini", "An older answer."), {"$rewindTo": "r1"}, answer),
    ]


def _check_gemini(data):
    chat, asked, answered = Chat(), {}, False
    for line in data.splitlines():
        try:
            seen = chat.read(line, "")
        except (ValueError, RecursionError):
            continue
        record = parsed(line)
        for message_id, note in seen:
            check_storable((message_id, note))
            if note.kind == Seen.IN_HISTORY:
                texts = [text for part in record["content"] if isinstance(text := at(part, "text"), str)]
                assert record["type"] == "user" and holds_header(texts, message_id)
                asked.setdefault(message_id, []).append(record["timestamp"])
            elif note.kind == Seen.ANSWERED:
                assert record["type"] == "gemini" and record["timestamp"] >= min(asked[message_id])
                answered = True
    return answered


def _codex_seeds():
    seeds = [re.sub(r"\[msg \w+\]|post-rewind", TEXT, text).encode() for text in _samples("codex/rollout_*")]
    return [*seeds, b"".join(seeds)]


@cache
def _rollout_path():
    return Path(tempfile.mkdtemp(), "rollout.jsonl")


def _check_codex(data):
    """Through a file that grows by halves, as the agent writes it."""
    path, seen = _rollout_path(), []
    thread = Thread(OTHER, str(path), None, "", "", "paginated", 0, 0)
    rollout = Rollout(Home(str(path.parent)), thread.id, str(path))
    for end in len(data) // 2, len(data):
        path.write_bytes(data[:end])
        try:
            seen += rollout.read(thread, [OURS, OTHER])
        except Unreadable as error:
            assert CANARY not in str(error)
    recorded = set()
    for message_id, note in seen:
        check_storable((message_id, note))
        offset = int(note.locator.rpartition(":")[2])
        line, line_end, _ = data[offset:].partition(b"\n")
        assert line_end and data[:offset][-1:] in (b"", b"\n"), "a part of a line was taken for a record"
        record = parsed(line.decode(errors="replace"))
        if record is None:  # Nested deeper than this oracle's own parser goes.
            recorded.add(message_id)
        elif note.kind == Seen.IN_HISTORY:
            item = record["payload"]["item"]
            assert item["type"] == "UserMessage" and holds_header(item["content"], message_id)
            recorded.add(message_id)
        elif note.kind == Seen.ANSWERED:
            assert message_id in recorded and record["type"] == "response_item"
            assert record["payload"].get("role") != "user"
            sequences = [
                at(earlier, "metadata", "history_sequence")
                for earlier in map(parsed, data[:offset].decode(errors="replace").split("\n"))
                if holds_header(at(earlier, "payload", "content"), message_id)
            ]
            assert record["metadata"]["sampled_through_sequence"] >= min(
                n for n in sequences if type(n) is int
            )
    return any(note.kind == Seen.ANSWERED for _, note in seen)


def _receipt_seeds():
    lines = "".join(_samples("claude/receipts.jsonl") + _samples("claude/native_send_frames.jsonl"))
    return re.sub(r'"orig_msg_id": "[^"]+"', f'"orig_msg_id": "{OURS}"', lines).encode().splitlines()


class _Ledger:
    """OURS went to the process 1, and OTHER to another."""

    def __init__(self):
        self.seen = []

    def message(self, message_id):
        receiver = {OURS: "claude:1:7", OTHER: "claude:12:7"}.get(message_id)
        return receiver and SimpleNamespace(id=message_id, receiver=receiver)

    async def record(self, receiver, observations):
        self.seen += observations

    def handed_over(self, receiver, limit):
        return []

    async def relay(self, author, answered, body, message_id):
        body.encode(), message_id.encode()


async def _take_frame(ledger, frame):
    await answers.record_receipt(ledger, 1, frame)
    if isinstance(at(frame, "message", "content"), str):
        await answers.relay_reply(
            ledger, "/home", SimpleNamespace(key="claude:1:7"), "/run/sf.sock", "", frame
        )


def _check_receipt(data):
    frame, ledger = parsed(data), _Ledger()
    if not isinstance(frame, dict):
        return False
    asyncio.run(_take_frame(ledger, frame))
    for message_id, note in ledger.seen:
        check_storable((message_id, note))
        assert message_id == OURS, "a process spoke for another's message"
        assert note.kind in (Seen.HELD, Seen.REFUSED, Seen.DROPPED, Seen.UNREADABLE) or (
            (note.kind, frame["status"]) == (Seen.ENQUEUED, "delivered")
        )
    return ledger.seen


TARGETS = {
    "claude": Target(_claude_seeds, _check_claude),
    "gemini": Target(_gemini_seeds, _check_gemini),
    "codex": Target(_codex_seeds, _check_codex),
    "receipts": Target(_receipt_seeds, _check_receipt),
}
