"""A mock model server for all four agents. Its log says what the model really got.

Markers in a prompt steer the answer, which is otherwise "ok":

    [[hold]]            keep the response open until the test calls `release()`
    [[busy N]]          keep it open for N seconds
    [[run COMMAND]]     call the agent's shell tool
    [[ask COMMAND]]     the same; Codex also asks to leave its sandbox
    [[tool NAME JSON]]  call any tool; NAME may be NAMESPACE.TOOL on Codex

`hold` and `busy` combine with the others. Markers act once: not again when an interrupted or
failed prompt comes back in a later request, and never in a tool result.
"""

import contextlib
import json
import re
import select
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.lab.dialects import Call, dialect_for

MARKER = re.compile(r"\[\[(hold|busy|run|ask|tool)(?: (.+?))?\]\](?!\])", re.DOTALL)


class Model:
    def __init__(self):
        self.requests = []  # Of the agent loop only: a request for a title is no delivery.
        self.fail_with = None  # An HTTP status for every request, until it is None again.
        self._releases = 0
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.model = self
        self.url = f"http://127.0.0.1:{self._server.server_port}"
        threading.Thread(target=self._server.serve_forever, args=(0.05,), daemon=True).start()

    def close(self):
        self.release()
        self._server.shutdown()
        self._server.server_close()

    def release(self):
        """Finish every response that `[[hold]]` keeps open now."""
        self._releases += 1

    def saw(self, text):
        """Whether any request held the text, answered or not."""
        return any(text in request.text for request in self.requests)

    def answered_text(self):
        """All input that the model answered, in order."""
        return "\n".join(request.text for request in self.requests if request.answered)

    def times(self, text):
        """How often the model answered with the text as new input."""
        return self.answered_text().count(text)

    def order(self, texts):
        """Every answered occurrence of the texts, in the order of arrival."""
        longest_first = sorted(set(texts), key=len, reverse=True)
        return re.findall("|".join(map(re.escape, longest_first)), self.answered_text())

    def _fresh_markers(self, request):
        previous = next((r for r in reversed(self.requests) if r.session == request.session), None)
        repeated = previous.prompts if previous and not previous.answered else []
        fresh = "\n".join(request.prompts)
        for text in repeated:
            fresh = fresh.replace(text.strip(), "", 1)
        return dict(MARKER.findall(fresh))


def requested_call(markers, dialect):
    if "tool" in markers:
        name, _, arguments = markers["tool"].partition(" ")
        return Call(name, json.loads(arguments or "{}"))
    if command := markers.get("run") or markers.get("ask"):
        return dialect.shell(command, escalate="ask" in markers)
    return None


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        with contextlib.suppress(ConnectionError):  # The agent interrupted its turn.
            if dialect := dialect_for(self.path, self.headers, body):
                self.answer(dialect)
            else:
                self.send_json(200, {"input_tokens": 1, "totalTokens": 1})

    def answer(self, dialect):
        model, request = self.server.model, dialect.read()
        markers, releases, failure = {}, model._releases, model.fail_with
        if not request.side:
            markers = model._fresh_markers(request)
            model.requests.append(request)
        if failure:
            error = {"type": "api_error", "message": "mock error"}
            return self.send_json(failure, {"type": "error", "error": error})
        call = requested_call(markers, dialect)
        if not dialect.streaming:
            request.answered = True
            return self.send_json(200, dialect.whole(call))
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream")
        self.end_headers()
        self.send_events(dialect.opening())
        busy_until = time.monotonic() + float(markers.get("busy", 0))
        while time.monotonic() < busy_until or ("hold" in markers and model._releases == releases):
            if select.select([self.connection], [], [], 0.05)[0]:
                return None  # The agent hung up.
        # Set first: the agent can record the answer before this thread runs again.
        request.answered = True
        return self.send_events(dialect.closing(call))

    def send_events(self, events):
        for event in events:
            name = f"event: {event['type']}\n" if isinstance(event, dict) and "type" in event else ""
            data = event if isinstance(event, str) else json.dumps(event)
            self.wfile.write(f"{name}data: {data}\n\n".encode())

    def send_json(self, status, payload):
        data = json.dumps(payload).encode()
        self.send_response(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)
