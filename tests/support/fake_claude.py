"""A Claude Code that misbehaves on request. It is for faults: tests/agents has the real one.

    bob = FakeClaude(rig, "bob", mode="enqueue")
    message_id = rig.send("claude:bob", "hello")["message_id"]
    rig.wait_for(message_id, delivery_status="verified_enqueued")
    bob.kill()

| `mode`, which can be set at any time | What becomes of a message |
|---|---|
| `consume` | enqueued, in history, answered |
| `ignore` | nothing: the bytes are read and leave no trace |
| `enqueue` | enqueued, until `finish_turn()` or `finish_tool()` |
| `think` | in history, until `answer()` |
| `api_error` | in history, then an API error |
| `hook_block` | enqueued, then blocked by a hook |
| `hold` | held, until `approve()`, `deny()` or `expire()` |
| `refuse`, `drop` | a receipt that says so |
"""

import asyncio
import functools
import hashlib
import json
import os
import re
import socket
import subprocess
import sys
import threading
import time
from dataclasses import dataclass
from pathlib import Path
from uuid import uuid4

from tests.support.claude_transcript import VERSION, Transcript
from tests.support.rig import PATIENCE, REPO, eventually

SAMPLES = REPO / "tests" / "samples" / "claude"
BURST, SECONDS_PER_MESSAGE, DUPLICATE_SECONDS = 30, 2, 30
MOST_QUEUED, MOST_HELD, LONGEST_FRAME = 50, 100, 1_048_576
ENVELOPE = re.compile(r"<cross-session-message([^>]*)>\n(.*)\n</cross-session-message>", re.DOTALL)

# The process behind the pid is a sleeping shell, so hundreds are cheap. When first asked to send a frame it
# becomes this relay, which keeps its pid: a listener then sees the right one in SO_PEERCRED.
SLEEPER = 'read _ && exec "$0" -IS -c "$1"'
RELAY = """
import socket, sys
for line in sys.stdin.buffer:
    path, _, frame = line.partition(b"\\t")
    with socket.socket(socket.AF_UNIX) as out:
        try:
            out.connect(path)
            out.sendall(frame)
        except OSError:
            pass
"""


@functools.cache
def shared_loop():
    """One thread serves every fake, so each sees its connections in order, as the real one does."""
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="fake-claude", daemon=True).start()
    return loop


def on_loop(method):
    @functools.wraps(method)
    def call(*args, **kwargs):
        if threading.current_thread().name == "fake-claude":
            return method(*args, **kwargs)

        async def run():
            return method(*args, **kwargs)

        return asyncio.run_coroutine_threadsafe(run(), shared_loop()).result(PATIENCE)

    return call


def proc_start(pid):
    return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[19]


@dataclass
class Received:
    """A `user` frame that reached the inbox."""

    frame: dict
    at: float  # time.monotonic()

    @property
    def id(self):
        return self.frame.get("msg_id")

    @property
    def source(self):
        return self.frame.get("from")

    @property
    def content(self):
        return self.frame["message"]["content"]

    @property
    def body(self):
        match = ENVELOPE.fullmatch(self.content)
        return match[2] if match else self.content

    @property
    def origin(self):
        return {"kind": "peer", "from": self.source, "msg_id": self.id, "body": self.body}


class FakeClaude:
    """`received`, `answered` and `dropped` are the ground truth: what arrived, and what became of it.

    `limits=False` lifts the rate, duplicate and queue limits. `on_answer(fake, received)` runs on the
    fakes' thread. `resume` is the `transcript` of an earlier fake.
    """

    def __init__(
        self, rig, name, mode="consume", *, cwd=None, config=None, limits=True, on_answer=None, resume=None
    ):
        self.name, self.mode, self.limits, self.on_answer = name, mode, limits, on_answer
        self.config = config or rig.claude_config
        self.cwd = cwd or rig.home / "project"
        self.transcript = resume or Transcript(self.config, self.cwd)
        self.received, self.answered, self.dropped = [], [], []
        self.queued, self.held, self._in_context = [], [], []
        self._allowance, self._previous, self._connections = {}, {}, {}
        self._relaying = False

        self._listener = socket.socket(socket.AF_UNIX)
        self._listener.setblocking(False)
        # The socket's name holds the pid, and SO_PEERCRED names whoever called listen(): so the child does.
        sockets = rig.folder("run/cc-socks")
        self.process = rig.spawn(
            *("sh", "-c", SLEEPER, sys.executable, RELAY),
            stdin=subprocess.PIPE,
            bufsize=0,
            preexec_fn=lambda: (
                self._listener.bind(f"{sockets}/{os.getpid()}.sock"),
                self._listener.listen(),
            ),
        )
        self.pid = self.process.pid
        self.socket = sockets / f"{self.pid}.sock"
        self.socket.chmod(0o600)
        rig.cleanup.callback(self.kill)

        self.token = uuid4().hex
        self.entry_path = self.config / "sessions" / f"{self.pid}.json"
        self.key_path = self.entry_path.with_suffix(f".{hashlib.sha256(bytes(self.socket)).hexdigest()}.key")
        self.entry_path.parent.mkdir(parents=True, exist_ok=True)
        process = {
            "procStart": proc_start(self.pid),
            "pidDomain": f"linux:{'0' * 32}:{os.readlink('/proc/self/ns/pid')}",
        }
        self.key_path.write_text(json.dumps({"peerToken": self.token} | process))
        self.entry = json.loads((SAMPLES / "registry_entry.json").read_text()) | process
        del self.entry["tmux"]
        self.update_entry(
            pid=self.pid,
            name=name,
            cwd=str(self.cwd),
            sessionId=self.session_id,
            startedAt=int(time.time() * 1000),
            messagingSocketPath=str(self.socket),
            version=VERSION,
        )
        self.thaw()

    @property
    def session_id(self):
        return self.transcript.session_id

    @property
    def env(self):
        """What a command run by this agent's Bash tool finds in its environment."""
        return {
            "CLAUDECODE": "1",
            "CLAUDE_PID": str(self.pid),
            "CLAUDE_CODE_SESSION_ID": self.session_id,
            "CLAUDE_CODE_MESSAGING_SOCKET": str(self.socket),
            "CLAUDE_CODE_MESSAGING_TOKEN": self.token,
        }

    def wait_received(self, count=1, timeout=PATIENCE):
        eventually(
            lambda: len(self.received) >= count, timeout=timeout, what=f"{count} frames at {self.name}"
        )
        return self._snapshot()

    @on_loop
    def _snapshot(self):
        return list(self.received)  # On the loop, so the last of them has been dealt with.

    # What its owner, its model or fate can do

    @on_loop
    def update_entry(self, **fields):
        self.entry |= fields | {"updatedAt": int(time.time() * 1000)}
        self.entry_path.write_text(json.dumps(self.entry))  # In place, like the real one.

    @on_loop
    def finish_turn(self):
        """Start a new turn with everything queued, and answer it."""
        self._dequeue()
        self.answer()

    @on_loop
    def finish_tool(self, *, blocked_by_hook=False):
        """A tool call ends, and everything queued joins the running turn."""
        self.transcript.tool_use("sleep 3")
        self.transcript.tool_result("(Bash completed with no output)")
        for message in self._take(self.queued):
            if blocked_by_hook:
                self.transcript.queue_operation("remove", reason="dropped_by_hook", commandUuid=str(uuid4()))
                self.transcript.hook_block()
                self.dropped.append(message)
            else:
                self.transcript.queue_operation("remove", content=message.content, reason="absorbed_mid_turn")
                self.transcript.peer_message_mid_turn(message.content, message.origin)
                self._in_context.append(message)
        self.answer()

    @on_loop
    def answer(self):
        """The model answers, with everything in its context."""
        self.transcript.answer()
        for message in self._take(self._in_context):
            self.answered.append(message)
            if self.on_answer:
                self.on_answer(self, message)

    @on_loop
    def approve(self):
        """Release what is held into the queue, where it stays until `finish_turn()`."""
        for message in self._take(self.held):
            self.receipt(message, "delivered")
            self._enqueue(message)
            self.transcript.notice(
                "Released 1 held cross-session message to Claude's queue (you approved it)."
            )

    @on_loop
    def deny(self):
        for message in self._take(self.held):
            self._lose(message, "denied")

    @on_loop
    def expire(self):
        for message in self._take(self.held):
            self._lose(message, "expired")
            self.transcript.notice("A held message was dropped because nobody answered in time.")

    @on_loop
    def clear(self, *, resume=None, update_registry=True):
        """/clear, or /resume of an earlier transcript. The queue carries over."""
        self.transcript = resume or Transcript(self.config, self.cwd)
        self._in_context.clear()
        if update_registry:
            self.update_entry(sessionId=self.session_id)

    @on_loop
    def freeze(self):
        """As after SIGSTOP: the kernel still takes connections and some bytes, and nobody reads them."""
        for sock in (self._listener, *self._connections):
            shared_loop().remove_reader(sock)

    @on_loop
    def thaw(self):
        shared_loop().add_reader(self._listener, self._accept)
        for connection in self._connections:
            shared_loop().add_reader(connection, self._read, connection)

    @on_loop
    def kill(self):
        """kill -9: the registry entry, the key and the socket file stay behind."""
        if self.process.returncode is None:
            self.process.kill()
            self.process.wait()
        if self._listener.fileno() != -1:
            self.freeze()
            for sock in (self._listener, *self._connections):
                sock.close()

    @on_loop
    def exit(self):
        """SIGTERM or /exit: it says what it loses, and tidies up."""
        for message in self._take(self.queued):
            self._lose(message, "dropped")
        self.expire()
        self.process.stdin.close()
        self.process.wait(PATIENCE)
        self.kill()
        for path in (self.entry_path, self.key_path, self.socket):
            path.unlink()

    # Frames that it sends

    @on_loop
    def send_frame(self, address, frame):
        if not self._relaying:
            self._relaying = True
            self.process.stdin.write(b"\n")
        frame = frame if isinstance(frame, bytes) else json.dumps(frame).encode()
        self.process.stdin.write(address.removeprefix("uds:").encode() + b"\t" + frame + b"\n")

    def send_message(self, address, text):
        """The native SendMessage tool. Returns the frame's id."""
        me, message_id = f"uds:{self.socket}", str(uuid4())
        opening = f'<cross-session-message from="{me}" from-name="{self.name}" from-mode="prompting">'
        message = {"role": "user", "content": f"{opening}\n{text}\n</cross-session-message>"}
        frame = {"msgV": 1, "msg_id": message_id, "type": "user", "message": message, "priority": "next"}
        self.send_frame(address, frame | {"from": me})
        return message_id

    def receipt(self, message, status, **fields):
        # The real one answers only a socket that lies beside its own.
        if Path((message.source or "").removeprefix("uds:")).parent == self.socket.parent:
            frame = {"type": "control", "action": "peer_message_status", "status": status, "reason": status}
            ids = {"orig_msg_id": message.id, "msgV": 1, "msg_id": str(uuid4())}
            self.send_frame(message.source, frame | {"from": f"uds:{self.socket}"} | ids | fields)

    # The inbox

    def _accept(self):
        connection, _ = self._listener.accept()
        self._connections[connection] = b""
        shared_loop().add_reader(connection, self._read, connection)

    def _read(self, connection):
        data = connection.recv(1 << 22)
        *lines, rest = (self._connections[connection] + data).split(b"\n")
        too_long = any(len(line.decode(errors="ignore")) > LONGEST_FRAME for line in (*lines, rest))
        self._connections[connection] = rest
        if too_long or not data:
            shared_loop().remove_reader(connection)
            del self._connections[connection]
            connection.close()
            return
        for frame in map(json.loads, filter(None, lines)):
            if frame["type"] == "user":
                self._receive(Received(frame, time.monotonic()))

    def _receive(self, message):
        self.received.append(message)
        if self.mode == "ignore" or message.frame.get("session_id", self.session_id) != self.session_id:
            return
        if self.mode == "refuse":
            self._lose(message, "expired", status_detail="refused")
        elif reason := "rate-limited" if self.mode == "drop" else self.limits and self._over_limit(message):
            self._lose(message, "dropped", drop_reason=reason, dropped_msg_ids=[])
        elif self.mode == "hold":
            self._hold(message)
        else:
            self._enqueue(message)
            self._take_up()

    def _take_up(self):
        match self.mode:
            case "consume":
                self.finish_turn()
            case "think":
                self._dequeue()
            case "api_error":
                self._dequeue()
                self.transcript.api_error()
            case "hook_block":
                self.transcript.queue_operation("dequeue")
                self.transcript.hook_block()
                self.dropped.append(self.queued.pop(0))
            case _:
                assert self.mode == "enqueue", f"no such mode: {self.mode}"

    def _over_limit(self, message):
        previous = self._previous.get(message.source)
        if previous and previous.body == message.body and message.at - previous.at < DUPLICATE_SECONDS:
            return "duplicate"
        tokens, at = self._allowance.get(message.source, (BURST, message.at))
        tokens = min(BURST, tokens + (message.at - at) / SECONDS_PER_MESSAGE)
        if tokens < 1:
            return "rate-limited"
        self._allowance[message.source] = (tokens - 1, message.at)
        self._previous[message.source] = message
        return "queue-full" if len(self.queued) >= MOST_QUEUED else None

    def _hold(self, message):
        self.held.append(message)
        self.receipt(message, "held")
        self.transcript.notice(
            f"Held peer message — from {message.source}; preview: «{message.body[:120]}» — "
            f"not delivered to Claude ({len(self.held)} held)."
        )
        if len(self.held) > MOST_HELD:
            self._lose(self.held.pop(0), "expired")

    def _enqueue(self, message):
        self.queued.append(message)
        self.transcript.queue_operation("enqueue", content=message.content)

    def _dequeue(self):
        for message in self._take(self.queued):
            self.transcript.queue_operation("dequeue")
            self.transcript.peer_message(message.content, message.origin)
            self._in_context.append(message)

    def _lose(self, message, status, **fields):
        self.dropped.append(message)
        self.receipt(message, status, **fields)

    @staticmethod
    def _take(messages):
        taken, messages[:] = list(messages), []
        return taken
