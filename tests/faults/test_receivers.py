"""Records that are cut, replaced or half-written, and receivers that go bad side by side."""

import os
import signal

import pytest

from tests.faults.agents import Claude, Codex, Terminal
from tests.faults.invariants import Truth
from tests.soak.decay import MEMORY_LIMIT, peak_memory
from tests.support import eventually


def cut(path):
    os.truncate(path, 0)


def cut_in_mid_line(path):
    os.truncate(path, path.stat().st_size // 2)
    with path.open("ab") as file:
        file.write(b"\n")


def replace_with_a_copy(path):
    path.with_name("copy").write_bytes(path.read_bytes())
    path.with_name("copy").replace(path)


def replace_with_a_longer_one(path):
    first = path.read_bytes().partition(b"\n")[0] + b"\n"
    path.with_name("copy").write_bytes(first * (2 + path.stat().st_size // len(first)))
    path.with_name("copy").replace(path)


def leave_half_a_line(path):
    with path.open("ab") as file:
        file.write(b'{"type": "assistant", "mess\n')


@pytest.mark.parametrize("broker", ["running", "down"])
@pytest.mark.parametrize(
    "spoil", [cut, cut_in_mid_line, replace_with_a_copy, replace_with_a_longer_one, leave_half_a_line]
)
@pytest.mark.parametrize("kind", [Claude, Codex])
def test_a_record_that_is_written_after_its_file_was_spoilt_is_found(rig, kind, spoil, broker):
    agent = kind(rig, "bob")
    truth, fake = Truth([agent]), agent.fake
    for _ in range(3):
        rig.wait_for(truth.send(rig, "bob"), effect_status="consumed")
    fake.mode = "enqueue" if kind is Claude else "queue"
    sent = truth.send(rig, "bob")
    rig.wait_for(sent, verified=True)
    if broker == "down":
        rig.kill()
    spoil(fake.transcript.path if kind is Claude else fake.rollout)
    fake.finish_turn() if kind is Claude else fake.drain()
    if broker == "down":
        rig.restart()
    rig.wait_for(sent, effect_status="consumed", attention=None)
    assert agent.arrived().count(sent) == 1


def test_a_rollout_that_grows_by_500_megabytes_is_read_in_bounded_memory_while_other_mail_flows(rig):
    cody, truth = Codex(rig, "cody"), Truth()
    Claude(rig, "bob")

    def grow():
        os.truncate(cody.fake.rollout, cody.fake.rollout.stat().st_size + (500 << 20))
        with cody.fake.rollout.open("ab") as file:
            file.write(b"\n")

    cody.fake.mode = "queue"
    sent = truth.send(rig, "cody")
    rig.wait_for(sent, delivery_status="verified_queued")
    grow()
    rig.wait_for(truth.send(rig, "bob"), effect_status="consumed")
    cody.fake.drain()
    rig.wait_for(sent, effect_status="consumed")
    assert peak_memory(rig) < MEMORY_LIMIT


def test_mail_flows_while_every_other_kind_of_receiver_hangs(bare_rig):
    bare_rig.constants["threads._STOP_PATIENCE"] = 0.5
    team = bare_rig.start()
    good, frozen, pane = Claude(team, "good"), Claude(team, "frozen"), Terminal(team, "pane")
    piped = [Claude(team, f"piped-{number}") for number in range(45)]  # More than there are worker threads.
    truth, server = Truth(), pane.fake.tmux.process
    frozen.fake.freeze()
    server.send_signal(signal.SIGSTOP)
    team.cleanup.callback(server.send_signal, signal.SIGCONT)
    for agent in piped:
        # Opening it blocks, as on a network disk that has gone away.
        agent.fake.mode, path = "ignore", agent.fake.transcript.path
        path.parent.mkdir(parents=True, exist_ok=True)
        os.mkfifo(path)
    team.send("frozen", "x" * 900_000)
    stuck = [truth.send(team, agent.name) for agent in (pane, *piped)]
    for _ in range(3):
        team.wait_for(truth.send(team, "good"), effect_status="consumed")
    assert not any(team.status(message_id)["verified"] for message_id in stuck)
    assert len(good.answered()) == 3
    assert team.stop() == 0


def test_a_window_ends_as_unreadable_while_its_look_hangs(bare_rig):
    bare_rig.constants["watcher._LOOK_TIMEOUT"] = 0.5
    rig = bare_rig.start()
    bob = Claude(rig, "bob")
    bob.fake.mode, path = "enqueue", bob.fake.transcript.path
    sent = Truth().send(rig, "bob")
    rig.wait_for(sent, delivery_status="verified_enqueued")
    pipe, real = path.with_name("pipe"), path.with_name("real")
    os.mkfifo(pipe)
    real.hardlink_to(path)
    path.with_name("link").symlink_to(pipe)
    path.with_name("link").replace(path)
    rig.wait_for(sent, reason="evidence_unreadable")
    rig.clock.sleep(3600)
    eventually(lambda: rig.status(sent)["windows"][-1]["outcome"] == "unreadable")
    real.replace(path)
    os.close(os.open(pipe, os.O_WRONLY))  # Lets the look go on.
    bob.fake.finish_turn()
    rig.post(f"/v1/messages/{sent}/verify").ok()
    rig.wait_for(sent, effect_status="consumed", attention=None)
