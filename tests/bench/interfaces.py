"""Each feature through each interface, with a small and a large body."""

import asyncio
import contextlib
import json
import statistics
import sys
import time
from urllib.parse import urlencode

from tests.bench.measure import against, heading, ms, row, text
from tests.bench.stdio import McpPipe
from tests.support import SIGNFOR, Rig

SIZES = 512, 200_000
WORKERS = [f"worker{n}" for n in range(20)]


class Http:
    def __init__(self, rig, stack):
        self.connection = stack.enter_context(contextlib.closing(rig.connection()))

    def call(self, name, path, body=None, **query):
        headers = {"Signfor-Caller": json.dumps({"name": name})}
        data = None if body is None else json.dumps(body).encode()
        self.connection.request(
            "GET" if body is None else "POST", f"/v1/{path}?{urlencode(query)}", data, headers
        )
        response = self.connection.getresponse()
        assert response.status < 300
        return json.load(response)

    def steps(self, body):
        id = (yield "send", lambda: self.call("lead", "messages", {"to": "qa", "body": body}))["message_id"]
        yield "status", lambda: self.call("lead", f"messages/{id}")
        yield "inbox", lambda: self.call("qa", "inbox/qa", limit=1)
        yield "ack", lambda: self.call("qa", "inbox/qa/ack", {"message_ids": [id]})
        yield "reply", lambda: self.call("qa", "messages", {"in_reply_to": id, "body": body})
        yield "gather", lambda: self.call("lead", "gather", {"ids": [id]})
        yield "thread", lambda: self.call("lead", "messages", thread_id=id, bodies="true")
        yield "complete", lambda: self.call("lead", f"messages/{id}/complete", {"evidence": "checked"})
        yield "list", lambda: self.call("lead", "peers")
        yield "audit", lambda: self.call("lead", "audit")
        everyone = {"message": {"body": body}, "groups": ["all"], "confirm_count": len(WORKERS)}
        yield "broadcast to 20", lambda: self.call("lead", "broadcasts", everyone)
        copy = (yield "resend", lambda: self.call("lead", f"messages/{id}/resend", {"to": "spare"}))[
            "message_id"
        ]
        yield "verify", lambda: self.call("lead", f"messages/{copy}/verify", {})
        yield "cancel", lambda: self.call("lead", f"messages/{copy}/cancel", {"reason": "stale"})
        yield "search", lambda: self.call("lead", "search", q=body[:30], limit=1)
        yield "episodes", lambda: self.call("lead", "episodes")
        yield "redact", lambda: self.call("lead", f"messages/{copy}/redact", {})


class Blocking:
    def __init__(self, rig, stack):
        self.lead, self.qa = (stack.enter_context(rig.client(name)) for name in ("lead", "qa"))

    def steps(self, body):
        lead, qa = self.lead, self.qa
        id = (yield "send", lambda: lead.send("qa", body)).message_id
        yield "status", lambda: lead.status(id)
        yield "inbox", lambda: qa.inbox(limit=1)
        yield "ack", lambda: qa.ack(id)
        yield "reply", lambda: qa.reply(id, body)
        yield "gather", lambda: lead.gather(id)
        yield "thread", lambda: lead.thread(id)
        yield "complete", lambda: lead.complete(id, "checked")
        yield "list", lead.peers
        yield "audit", lead.audit
        yield "broadcast to 20", lambda: lead.broadcast(body, groups=["all"], confirm_count=len(WORKERS))
        copy = (yield "resend", lambda: lead.resend(id, to="spare")).message_id
        yield "verify", lambda: lead.verify(copy)
        yield "cancel", lambda: lead.cancel(copy, "stale")


class Async(Blocking):
    def __init__(self, rig, stack):
        self.loop = stack.enter_context(asyncio.Runner()).get_loop()
        self.lead, self.qa = rig.async_client("lead"), rig.async_client("qa")
        for client in self.lead, self.qa:
            stack.callback(lambda client=client: self.loop.run_until_complete(client.aclose()))


class Mcp:
    def __init__(self, rig, stack):
        self.lead, self.qa = McpPipe(rig, "lead"), McpPipe(rig, "qa")

    def steps(self, body):
        lead, qa = self.lead.call, self.qa.call
        id = (yield "send", lambda: lead("send", to="qa", body=body))["message_id"]
        yield "status", lambda: lead("status", message_id=id)
        yield "inbox", lambda: qa("inbox", limit=1)
        yield "ack", lambda: qa("ack", message_ids=[id])
        yield "reply", lambda: qa("reply", message_id=id, body=body)
        yield "gather", lambda: lead("gather", message_ids=[id])
        yield "complete", lambda: lead("complete", message_id=id, evidence="checked")
        yield "list", lambda: lead("list")


class Cli:
    def __init__(self, rig, stack):
        self.rig = rig

    def call(self, name, *args, body=""):
        result = self.rig.cli(*args, "--as", name, input=body)
        assert result.code == 0, result
        return result.out

    def steps(self, body):
        id = (yield "send", lambda: self.call("lead", "send", "qa", "-", body=body)).split()[1]
        yield "status", lambda: self.call("lead", "status", id)
        yield "inbox", lambda: self.call("qa", "inbox", "--limit", 1)
        yield "ack", lambda: self.call("qa", "ack", id)
        yield "reply", lambda: self.call("qa", "reply", id, "-", body=body)
        yield "gather", lambda: self.call("lead", "gather", id)
        yield "thread", lambda: self.call("lead", "thread", id)
        yield "complete", lambda: self.call("lead", "complete", id, "--evidence", "checked")
        yield "list", lambda: self.call("lead", "list")
        yield "audit", lambda: self.call("lead", "audit")
        everyone = "broadcast", "--group", "all", "--confirm-count", len(WORKERS), "-"
        yield "broadcast to 20", lambda: self.call("lead", *everyone, body=body)
        copy = (yield "resend", lambda: self.call("lead", "resend", id, "--to", "spare")).split()[1]
        yield "cancel", lambda: self.call("lead", "cancel", copy, "--reason", "stale")
        yield "verify", lambda: self.call("lead", "verify", id)
        yield "search", lambda: self.call("lead", "search", body[:30], "--limit", 1)
        yield "episodes", lambda: self.call("lead", "episodes")
        yield "redact", lambda: self.call("lead", "redact", copy)


@contextlib.contextmanager
def team():
    with Rig() as rig:
        rig.start()
        for name in "lead", "qa", "spare":
            rig.register(name)
        for name in WORKERS:
            rig.register(name, groups=["all"])
        yield rig


def time_steps(kind, size, rounds=15):
    times = {}
    with team() as rig, contextlib.ExitStack() as stack:
        interface = kind(rig, stack)
        for seed in range(rounds):
            steps, result = interface.steps(text(size, seed)), None
            with contextlib.suppress(StopIteration):
                while True:
                    name, call = steps.send(result)
                    started = time.perf_counter()
                    result = interface.loop.run_until_complete(call()) if kind is Async else call()
                    times.setdefault(name, []).append(time.perf_counter() - started)
    return {name: statistics.median(taken) * 1000 for name, taken in times.items()}


def start_up():
    with team() as rig:
        commands = {
            "Python with argparse, json and http.client": (
                sys.executable,
                "-c",
                "import argparse, json, http.client",
            ),
            "`signfor status ID`": (SIGNFOR, "status", rig.send("qa", "hello")["message_id"]),
            "`signfor send --wait 0`": (SIGNFOR, "send", "qa", text(512), "--as", "lead", "--wait", 0),
        }
        times = {name: [] for name in commands}
        for _ in range(60):
            for name, command in commands.items():
                started = time.perf_counter()
                assert rig.run(*command).code == 0
                times[name].append(time.perf_counter() - started)
    heading("The CLI, as a whole process", "Command", "Time", "Ratio")
    (floor_name, floor), *ours = ((name, statistics.median(taken) * 1000) for name, taken in times.items())
    row(floor_name, ms(floor), "")
    for name, taken in ours:
        row(name, ms(taken), against(taken / floor, 1.25))


def run():
    start_up()
    kinds = {"HTTP": Http, "AsyncClient": Async, "Client": Blocking, "MCP": Mcp, "CLI": Cli}
    results = [[time_steps(kind, size) for size in SIZES] for kind in kinds.values()]
    heading("Features by interface: milliseconds with a 512-byte / 200 kB body", "Feature", *kinds)
    for name in results[0][0]:
        row(
            name, *(" / ".join(f"{times[name]:.3g}" for times in sizes if name in times) for sizes in results)
        )
