"""The real agents, against the mock model. They run only inside the namespaces of tests/agents/run."""

import json
import os
import socket
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

from tests.bench.measure import against, heading, ms, row, text
from tests.bench.stdio import McpPipe
from tests.lab import Lab
from tests.support import REPO, Rig, eventually

RUNS = 21


class Arrivals(list):
    """The model's log, with the time at which its last request came."""

    at = 0

    def append(self, request):
        self.at = time.perf_counter()
        super().append(request)


def when_written(path, offset, wanted):
    """Watch the file from outside the broker, and return when the record was there."""
    give_up = time.perf_counter() + 30
    with open(path, "rb") as file:
        file.seek(offset)
        seen = b""
        while wanted not in (seen := seen + file.read()):
            assert time.perf_counter() < give_up
            time.sleep(0.0005)
    return time.perf_counter()


def proof_times(rig, address, path, answer_record):
    """From the send until the model's answer is on disk, and from then until the sender has the proof."""
    writing, proving = [], []
    with rig.client("lead") as client, ThreadPoolExecutor(1) as watcher:
        for n in range(RUNS):
            time.sleep(0.5)
            written = watcher.submit(when_written, path, os.path.getsize(path), answer_record)
            started = time.perf_counter()
            assert client.send(address, text(512, n), until="consumed", wait=30).effect_status == "consumed"
            proved = time.perf_counter()
            writing.append(written.result() - started)
            proving.append(proved - written.result())
    return statistics.median(writing) * 1000, statistics.median(proving) * 1000


def times_to_model(rig, claude):
    arrivals = claude.model.requests = Arrivals(claude.model.requests)
    inbox = claude.entry["messagingSocketPath"]

    def direct(body):
        frame = {"msgV": 1, "msg_id": str(uuid4()), "type": "user", "priority": "next"}
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(inbox)
            connection.sendall(
                json.dumps(frame | {"message": {"role": "user", "content": body}}).encode() + b"\n"
            )

    with rig.client("python") as client:
        mcp = McpPipe(rig, "mcp")
        ways = {
            "a direct write to its socket": direct,
            "`Client`": lambda body: client.send("claude:bob", body, wait=0),
            "MCP": lambda body: mcp.call("send", to="claude:bob", body=body, wait=0),
        }
        times = {way: [] for way in ways}
        for n in range(RUNS):
            for way, send in ways.items():
                time.sleep(0.5)
                started = time.perf_counter()
                send(f"{way} {text(512, n)}")
                eventually(lambda started=started: arrivals.at > started)
                times[way].append(arrivals.at - started)
    return {way: statistics.median(taken) * 1000 for way, taken in times.items()}


def test_real_agents():
    with Rig() as rig:
        lab = Lab(rig)
        rig.start()
        claude, codex = lab.claude("bob"), lab.codex("cody")
        for agent in claude, codex:
            agent.say("hello")
        transcript = eventually(lambda: next(rig.claude_config.glob("projects/*/*.jsonl"), None))
        rollout = eventually(lambda: next(rig.codex_home.glob(f"sessions/**/*{codex.thread_id}.jsonl"), None))
        heading("Real agents, idle", "Work", "Time", "Target")
        for name, address, path in (
            ("Claude Code", "claude:bob", transcript),
            ("Codex", f"codex:{codex.thread_id}", rollout),
        ):
            writing, proving = proof_times(rig, address, path, b'"role":"assistant"')
            label = f"Proof after {name} has written its answer (which takes it {ms(writing)})"
            row(label, ms(proving), against(proving, 20, unit=" ms"))
        (way, direct), *others = times_to_model(rig, claude).items()
        row(f"Until Claude Code's model has it: {way}", ms(direct), "")
        for way, taken in others:
            row(f"The same through {way}", ms(taken), against(taken - direct, 15, unit=" ms more"))


def run():
    command = REPO / "tests/agents/run", "-q", "-s", __file__
    subprocess.run(command, check=True, env=os.environ | {"PYTHON": sys.executable})
