"""The four model APIs that the agents speak: how to read a request and how to word an answer."""

import json
import uuid
from dataclasses import dataclass, field
from typing import NamedTuple

REPLY = "ok"


class Call(NamedTuple):
    name: str
    arguments: dict


@dataclass
class Request:
    """What one request adds to the conversation since the model last spoke."""

    session: str | None
    side: bool  # Housekeeping, such as making a title.
    prompts: list[str] = field(default_factory=list)
    tool_results: list[str] = field(default_factory=list)
    answered: bool = False

    @property
    def text(self):
        return "\n".join(self.tool_results + self.prompts)

    def model_spoke(self):
        self.prompts, self.tool_results = [], []


def text_of(content):
    if isinstance(content, str):
        return content
    return "\n".join(part.get("text", "") for part in content or [])


class Dialect:
    streaming = True

    def __init__(self, path, headers, body):
        self.path, self.headers, self.body = path, headers, body
        self.id = uuid.uuid4().hex

    def opening(self):
        return []


class Anthropic(Dialect):
    """Claude Code."""

    @property
    def streaming(self):
        return bool(self.body.get("stream"))

    def read(self):
        request = Request(self.headers.get("X-Claude-Code-Session-Id"), side=not self.body.get("tools"))
        for message in self.body["messages"]:
            content = message["content"]
            if message["role"] == "assistant":
                request.model_spoke()
                continue
            for block in [{"type": "text", "text": content}] if isinstance(content, str) else content:
                if block["type"] == "text":
                    request.prompts.append(block["text"])
                elif block["type"] == "tool_result":
                    request.tool_results.append(text_of(block.get("content")))
        return request

    def shell(self, command, escalate):
        return Call("Bash", {"command": command})

    def whole(self, call):
        block = {"type": "text", "text": REPLY}
        if call:
            block = {"type": "tool_use", "id": f"toolu_{self.id}", "name": call.name, "input": call.arguments}
        return {
            "id": f"msg_{self.id}",
            "type": "message",
            "role": "assistant",
            "model": self.body["model"],
            "usage": {"input_tokens": 10, "output_tokens": 1},
            "stop_reason": "tool_use" if call else "end_turn",
            "stop_sequence": None,
            "content": [block],
        }

    def opening(self):
        return [{"type": "message_start", "message": self.whole(None) | {"content": [], "stop_reason": None}}]

    def closing(self, call):
        message = self.whole(call)
        [block] = message["content"]
        start, delta = block | {"text": ""}, {"type": "text_delta", "text": REPLY}
        if call:
            start = block | {"input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(call.arguments)}
        stop = {"stop_reason": message["stop_reason"], "stop_sequence": None}
        return [
            {"type": "content_block_start", "index": 0, "content_block": start},
            {"type": "content_block_delta", "index": 0, "delta": delta},
            {"type": "content_block_stop", "index": 0},
            {"type": "message_delta", "delta": stop, "usage": message["usage"]},
            {"type": "message_stop"},
        ]


class Responses(Dialect):
    """Codex."""

    @property
    def wants_title(self):
        return bool((self.body.get("text") or {}).get("format"))

    def read(self):
        session = self.headers.get("thread-id") or self.body.get("prompt_cache_key")
        request = Request(session, side=self.wants_title)
        for item in self.body["input"]:
            if item.get("role") == "user":
                request.prompts.append(text_of(item["content"]))
            elif item.get("type") == "function_call_output":
                request.tool_results.append(text_of(item["output"]))
            elif item.get("role") == "assistant" or item.get("type") == "function_call":
                request.model_spoke()
        return request

    def shell(self, command, escalate):
        escalation = {"sandbox_permissions": "require_escalated", "justification": "May I?"}
        return Call("exec_command", {"cmd": command} | (escalation if escalate else {}))

    def opening(self):
        return [{"type": "response.created", "response": {"id": f"resp_{self.id}"}}]

    def closing(self, call):
        if call:
            namespace, _, name = call.name.rpartition(".")
            item = {"type": "function_call", "call_id": f"call_{self.id}", "name": name}
            item |= {"arguments": json.dumps(call.arguments), "namespace": namespace or None}
        else:
            text = json.dumps({"title": "Mock title"}) if self.wants_title else REPLY
            item = {"type": "message", "id": f"msg_{self.id}", "role": "assistant"}
            item["content"] = [{"type": "output_text", "text": text}]
        usage = {"input_tokens": 1, "output_tokens": 1, "total_tokens": 2}
        return [
            {"type": "response.output_item.done", "item": item},
            {"type": "response.completed", "response": {"id": f"resp_{self.id}", "usage": usage}},
        ]


class ChatCompletions(Dialect):
    """OpenCode."""

    def read(self):
        request = Request(self.headers.get("x-session-affinity"), side=not self.body.get("tools"))
        for message in self.body["messages"]:
            if message["role"] == "user":
                request.prompts.append(text_of(message["content"]))
            elif message["role"] == "tool":
                request.tool_results.append(text_of(message["content"]))
            elif message["role"] == "assistant":
                request.model_spoke()
        return request

    def shell(self, command, escalate):
        return Call("bash", {"command": command, "description": "Mock command"})

    def closing(self, call):
        delta = {"role": "assistant", "content": None if call else REPLY}
        if call:
            function = {"name": call.name, "arguments": json.dumps(call.arguments)}
            delta["tool_calls"] = [{"index": 0, "id": self.id, "type": "function", "function": function}]
        steps = (delta, None), ({}, "tool_calls" if call else "stop")
        choices = [{"index": 0, "delta": part, "finish_reason": finish} for part, finish in steps]
        return [*({"id": self.id, "choices": [choice]} for choice in choices), "[DONE]"]


class Gemini(Dialect):
    """Gemini CLI."""

    @property
    def streaming(self):
        return ":streamGenerateContent" in self.path

    def read(self):
        request = Request(None, side=not self.streaming)
        for content in self.body["contents"]:
            if content.get("role") == "model":
                request.model_spoke()
                continue
            for part in content["parts"]:
                if "text" in part:
                    request.prompts.append(part["text"])
                elif "functionResponse" in part:
                    request.tool_results += map(str, part["functionResponse"]["response"].values())
        return request

    def shell(self, command, escalate):
        return Call("run_shell_command", {"command": command})

    def whole(self, call):
        part = {"text": REPLY if self.streaming else "{}"}
        if call:
            part = {"functionCall": {"name": call.name, "args": call.arguments}}
        return {
            "candidates": [{"content": {"role": "model", "parts": [part]}, "finishReason": "STOP"}],
            "usageMetadata": {"promptTokenCount": 1, "candidatesTokenCount": 1},
        }

    def closing(self, call):
        return [self.whole(call)]


ENDPOINTS = {
    "/v1/messages": Anthropic,
    "/responses": Responses,
    "/chat/completions": ChatCompletions,
    ":generateContent": Gemini,
    ":streamGenerateContent": Gemini,
}


def dialect_for(path, headers, body):
    """The dialect of a request for an answer; None for the rest, which count tokens."""
    endpoint = path.partition("?")[0]
    return next(
        (kind(path, headers, body) for end, kind in ENDPOINTS.items() if endpoint.endswith(end)), None
    )
