"""Writes transcript records in the shape of those in tests/samples/claude."""

import json
import re
from datetime import UTC, datetime
from uuid import uuid4

VERSION = "2.1.358"
PEER_WARNING = "This came from another Claude session, not from your user."


class Transcript:
    """One conversation. Its file appears with the first record."""

    def __init__(self, config, cwd):
        self.session_id = str(uuid4())
        self.cwd = str(cwd)
        self.path = config / "projects" / re.sub(r"[^A-Za-z0-9]", "-", self.cwd) / f"{self.session_id}.jsonl"
        self.last_uuid = None

    def write(self, data):
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with self.path.open("ab") as file:
            file.write(data)

    def line(self, record):
        now = datetime.now(UTC).isoformat(timespec="milliseconds").replace("+00:00", "Z")
        record = record | {"timestamp": now, "sessionId": self.session_id}
        return json.dumps(record, ensure_ascii=False, separators=(",", ":")).encode() + b"\n"

    def queue_operation(self, operation, **fields):
        self.write(self.line({"type": "queue-operation", "operation": operation} | fields))

    def chained(self, kind, **fields):
        """Append a record that descends from the last one, unless `parentUuid` says otherwise."""
        head = {"parentUuid": self.last_uuid, "isSidechain": False, "type": kind}
        self.last_uuid = str(uuid4())
        self.write(self.line(head | fields | {"uuid": self.last_uuid, "cwd": self.cwd, "version": VERSION}))

    def typed(self, text):
        self.chained("user", message={"role": "user", "content": text}, origin={"kind": "human"})

    def peer_message(self, content, origin):
        text = f"Another Claude session sent a message:\n{content}\n\n{PEER_WARNING}"
        self.chained("user", message={"role": "user", "content": text}, isMeta=True, origin=origin)

    def peer_message_mid_turn(self, content, origin):
        attachment = {"type": "queued_command", "prompt": content, "commandMode": "prompt", "origin": origin}
        self.chained("attachment", attachment=attachment | {"isMeta": True})

    def assistant(self, block, stop_reason="end_turn", **fields):
        message = {"role": "assistant", "model": "fake", "content": [block], "stop_reason": stop_reason}
        self.chained("assistant", message=message, **fields)

    def answer(self, text="ok", **fields):
        self.assistant({"type": "text", "text": text}, **fields)

    def api_error(self):
        self.answer("API Error: 400", stop_reason="stop_sequence", isApiErrorMessage=True, apiErrorStatus=400)

    def tool_use(self, command):
        block = {"type": "tool_use", "id": "toolu_1", "name": "Bash", "input": {"command": command}}
        self.assistant(block, "tool_use")

    def tool_result(self, output):
        block = {"tool_use_id": "toolu_1", "type": "tool_result", "content": output, "is_error": False}
        self.chained("user", message={"role": "user", "content": [block]})

    def notice(self, text, level="warning", **fields):
        self.chained("system", subtype="informational", content=text, isMeta=False, level=level, **fields)

    def hook_block(self):
        self.notice(
            "UserPromptSubmit operation blocked by hook:\n[python3 hook.py]: blocked by policy\n",
            level="notice",
            preventContinuation=True,
            promptSubmitEnding={
                "ending": {"kind": "blocked_by_hook", "reason": "blocked by policy"},
                "promptKept": False,
            },
            promptHookNotice={"kind": "blocked", "event": "UserPromptSubmit"},
        )
