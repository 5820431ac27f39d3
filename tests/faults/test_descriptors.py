"""A broker with few file descriptors."""

import contextlib
import json
import socket
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from tests.faults.agents import Claude, Codex, OpenCode, Terminal
from tests.faults.invariants import Truth
from tests.soak.decay import Usage
from tests.support import eventually, ids
from tests.support.history import write_lock


def begin_wait(rig, path):
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(str(rig.socket))
    with contextlib.suppress(OSError):
        connection.sendall(f"GET {path}wait=300 HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
    return connection


def test_descriptors_tasks_and_memory_level_off(bare_rig):
    """Field fault: with a limit of 256 descriptors, 5,000 sends and 500 abandoned waits."""
    rig = bare_rig.start(descriptors=256)
    for name in "qa", "docs":
        rig.register(name)
    idle, after = Usage.of(rig), []

    def back_to_idle():
        usage = Usage.of(rig)
        assert usage.descriptors <= idle.descriptors + 1 and usage.tasks <= idle.tasks + 2, usage
        return usage

    for _ in range(10):
        with ThreadPoolExecutor(10) as senders:
            sent = ids(senders.map(rig.send, ["qa"] * 500, ["run the suite"] * 500))
        paths = [f"/v1/messages/{sent[0]}?until=replied&", "/v1/inbox/docs?"] * 25
        waits = [begin_wait(rig, path) for path in paths]
        eventually(lambda: Usage.of(rig).tasks >= idle.tasks + 50)
        for wait in waits:
            wait.close()
        rig.ack("qa", *sent)
        after.append(eventually(back_to_idle))
    assert after[-1].memory - after[4].memory < 6e6
    assert rig.get("/v1/messages", effect_status="consumed", limit=1).ok()["total"] == 5000
    rig.get("/healthz").ok()
    with write_lock(rig):
        rig.get("/healthz").error(503)


@pytest.mark.parametrize("kind", [Claude, Codex, OpenCode, Terminal])
def test_running_out_of_descriptors_proves_no_loss_and_loses_no_mail(team, kind):
    agent = kind(team, "bob")
    truth, broker = Truth([agent]), psutil.Process(team.broker.pid)
    agent.fake.mode = "enqueue" if kind is Claude else "queue"
    watched = truth.send(team, "bob", window=2)
    team.wait_for(watched, transport_status="accepted")
    limit = broker.rlimit(psutil.RLIMIT_NOFILE)
    with contextlib.closing(team.connection()) as connection:

        def send(to, query=""):
            connection.request(
                "POST", f"/v1/messages{query}", json.dumps({"to": to, "body": "run the suite"})
            )
            return json.load(connection.getresponse())["message_id"]

        send("qa")  # So that the broker has accepted the connection.
        broker.rlimit(psutil.RLIMIT_NOFILE, (3, limit[1]))
        try:
            waiting = send("bob")
            send("qa", "?until=consumed&wait=1.2")  # Long enough for a look.
        finally:
            broker.rlimit(psutil.RLIMIT_NOFILE, limit)
    team.wait_for(waiting, transport_status="accepted")
    for message_id in watched, waiting:
        assert not {"gone", "dropped", "vanished", "saved"} & {
            e["kind"] for e in team.status(message_id)["evidence"]
        }
    eventually(lambda: agent.arrived() == [watched, waiting])
