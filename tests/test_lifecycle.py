"""serve, up and down, and what outlives a broker."""

import contextlib
import os
import re
import subprocess
from datetime import UTC, datetime

import psutil
import pytest

from tests.support import SIGNFOR, Rig, eventually, ids
from tests.support.fake_claude import FakeClaude


def test_up_starts_one_broker_and_down_ends_it(bare_rig):
    rig = bare_rig
    assert rig.cli("up").code == 0
    pid = rig.broker_pid()
    rig.register("qa")
    assert (rig.cli("up").code, rig.broker_pid()) == (0, pid)
    assert (rig.cli("down").code, rig.broker_pid()) == (0, None)
    assert rig.cli("down").code == 0
    assert rig.cli("up").code == 0
    assert rig.inbox("qa") == []


def test_several_ups_at_once_all_succeed(bare_rig):
    ups = [bare_rig.spawn(SIGNFOR, "up", stdout=subprocess.DEVNULL) for _ in range(3)]
    assert [up.wait(60) for up in ups] == [0, 0, 0]
    assert bare_rig.get("/healthz").ok()["status"] == "ok"


def test_a_broker_started_inside_an_agent_is_not_its_child_and_has_none_of_its_variables(bare_rig):
    rig = bare_rig
    variables = FakeClaude(rig, "bob").env | {"CODEX_THREAD_ID": "1", "TMUX_PANE": "%1"}
    config = {"CLAUDE_CONFIG_DIR": str(rig.claude_config)}
    shell = rig.spawn(
        *("sh", "-c", "signfor up >/dev/null; echo $?; read _"),
        env=variables | config,
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    )
    assert shell.stdout.readline() == b"0\n"
    broker = psutil.Process(rig.broker_pid())
    assert shell.pid not in [parent.pid for parent in broker.parents()]
    assert broker.environ().keys() & variables.keys() == set()
    assert broker.environ().items() >= config.items()


def test_serve_inside_an_agent_runs_a_broker_that_is_not_its_child_and_ends_with_it(bare_rig):
    rig = bare_rig.start(env=FakeClaude(bare_rig, "bob").env)
    assert os.getpid() not in [parent.pid for parent in psutil.Process(rig.broker_pid()).parents()]
    assert (rig.stop(), rig.broker_pid()) == (0, None)


def test_a_broker_outlives_the_folder_that_it_was_started_in(bare_rig):
    rig, worktree = bare_rig, bare_rig.folder("worktree")
    assert rig.cli("up", cwd=worktree, env={"SIGNFOR_HOME": "../signfor"}).code == 0
    worktree.rmdir()
    FakeClaude(rig, "bob")
    assert rig.cli("send", "bob", "hi", "--verify", "--wait", "30").code == 0
    assert rig.cli("doctor").code == rig.cli("down").code == 0


@pytest.mark.parametrize("command", [["serve"], ["up"], ["send", "qa", "hi"]], ids=" ".join)
def test_a_home_too_deep_for_a_socket_is_named_as_the_cause(bare_rig, command):
    result = bare_rig.cli(*command, env={"SIGNFOR_HOME": str(bare_rig.root / ("x" * 110))})
    assert result.code in (2, 4)
    assert "long" in result.err
    assert "Traceback" not in result.err


def test_a_shared_folder_is_refused_as_a_home_and_not_locked_against_its_other_users(bare_rig):
    bare_rig.folder("signfor").chmod(0o1777)  # As SIGNFOR_HOME=/tmp would find it.
    assert bare_rig.cli("up").code == 2
    assert bare_rig.signfor_home.stat().st_mode & 0o7777 == 0o1777


def test_a_second_broker_on_the_same_home_is_refused_and_the_first_goes_on(team):
    second = team.cli("serve")
    assert second.code == 2
    assert "already" in second.err
    assert team.broker_pid() == team.broker.pid
    assert team.send("qa", "still here")["transport_status"] == "accepted"


def test_a_pid_that_a_dead_broker_left_behind_is_never_signalled(bare_rig):
    """Field fault: kill the broker hard, point its recorded pid at a sleeper, run status, stop and start."""
    rig = bare_rig.start()
    dead = rig.broker.pid
    rig.kill()
    sleeper = rig.spawn("sleep", "600")
    for path in rig.signfor_home.iterdir():
        if path.is_file() and not path.name.startswith("signfor.db"):
            path.write_bytes(re.sub(rb"\b%d\b" % dead, b"%d" % sleeper.pid, path.read_bytes()))
    status = rig.cli("audit", "--json")
    assert (status.code, status.json["error"]["code"]) == (4, "no_broker")
    assert rig.cli("down").code == rig.cli("up").code == 0
    assert rig.get("/healthz").status == 200
    assert sleeper.poll() is None


@pytest.mark.parametrize("command", ["serve", "up"])
def test_a_bad_config_is_named_and_no_broker_starts(bare_rig, command):
    (bare_rig.folder("signfor") / "config.toml").write_text("windw = 5\n")
    result = bare_rig.cli(command)
    assert result.code == 2
    assert "windw" in result.err
    assert bare_rig.broker_pid() is None


def test_a_port_that_is_taken_is_a_clear_error(bare_rig):
    with Rig() as other:
        other.start(listen=True)
        result = bare_rig.cli("serve", "--listen", f"127.0.0.1:{other.port}")
    assert result.code == 2
    assert str(other.port) in result.err
    assert "Traceback" not in result.err


def test_a_broker_stops_cleanly_while_a_client_waits(team):
    with contextlib.closing(team.connection()) as waiting:
        waiting.request("GET", "/v1/inbox/qa?wait=600")
        team.get("/healthz")
        assert team.stop() == 0


def test_whatever_was_acknowledged_outlives_kill_9(team):
    acked, unread = ids(team.send("qa", body, sender="lead") for body in ("one", "two"))
    team.ack("qa", acked)
    before = team.messages()
    team.kill()
    team.restart()
    assert team.messages() == before
    assert ids(team.inbox("qa")) == [unread]


def test_a_window_resumes_after_kill_9_and_nothing_is_sent_twice(team):
    """Field fault: the broker is killed just after the hand-over, and the sender retries with the same id."""
    bob = FakeClaude(team, "bob")
    bob.freeze()
    sent = team.send("claude:bob", "once", window=600)["message_id"]
    [window] = team.wait_for(sent, transport_status="accepted", delivery_status="verifying")["windows"]
    team.kill()
    team.restart()
    assert team.send("claude:bob", "once", window=600, message_id=sent)["windows"] == [window]
    bob.thaw()
    team.wait_for(sent, effect_status="consumed")
    later = team.send("claude:bob", "later")["message_id"]
    team.wait_for(later, effect_status="consumed")
    assert [message.id for message in bob.received] == [sent, later]


def test_kill_9_in_mid_hand_over_is_unconfirmed_and_never_resent(team):
    bob = FakeClaude(team, "bob")
    bob.freeze()
    cut = team.send("claude:bob", "more than a socket holds " * 36_000, window=0.3)["message_id"]
    team.wait_for(cut, transport_status="sending")
    team.kill()
    bob.thaw()
    team.restart()
    team.wait_for(cut, transport_status="unconfirmed", delivery_status="unverified", reason="unconfirmed")
    later = team.send("claude:bob", "later")["message_id"]
    assert [message.id for message in bob.wait_received()] == [later]


def test_a_window_that_ended_while_the_broker_was_down_takes_one_last_look(team):
    bob, _ = FakeClaude(team, "bob"), FakeClaude(team, "deaf", mode="ignore")
    bob.freeze()
    heard, unheard, unread = (team.send(to, "hi", window=3)["message_id"] for to in ("bob", "deaf", "qa"))
    windows = [team.wait_for(sent, delivery_status="verifying")["windows"][0] for sent in (heard, unheard)]
    team.kill()
    bob.thaw()
    eventually(lambda: all(datetime.fromisoformat(w["deadline"]) < datetime.now(UTC) for w in windows))
    team.restart()
    team.wait_for(heard, effect_status="consumed", attention=None)
    for silent in (unheard, unread):
        team.wait_for(silent, delivery_status="accepted_unverified")


def test_a_busy_agent_that_goes_idle_while_the_broker_is_down_gets_it_once(team):
    """Field fault: queue for a busy agent, stop the broker, let the agent go idle, start the broker."""
    bob = FakeClaude(team, "bob", mode="enqueue")
    sent = team.send("claude:bob", "when you are free")["message_id"]
    team.wait_for(sent, delivery_status="verified_enqueued")
    team.stop()
    bob.finish_turn()
    team.restart()
    team.wait_for(sent, effect_status="consumed")
    assert len(bob.received) == 1


def test_an_agent_that_dies_while_the_broker_is_down_is_seen_to_have_lost_its_queue(team):
    bob = FakeClaude(team, "bob", mode="enqueue")
    taken = team.send("claude:bob", "first")["message_id"]
    team.wait_for(taken, delivery_status="verified_enqueued")
    bob.finish_turn()
    lost = team.send("claude:bob", "second")["message_id"]
    team.wait_for(lost, delivery_status="verified_enqueued")
    team.kill()
    bob.kill()
    team.restart()
    team.wait_for(lost, delivery_status="dropped")
    team.wait_for(taken, effect_status="consumed")


def test_an_agent_that_answers_and_exits_while_the_broker_is_down_did_not_drop_it(team):
    bob = FakeClaude(team, "bob", mode="enqueue")
    sent = team.send("claude:bob", "hi")["message_id"]
    team.wait_for(sent, delivery_status="verified_enqueued")
    team.stop()
    bob.finish_turn()
    bob.exit()
    team.restart()
    team.wait_for(sent, effect_status="consumed")


def test_a_receipt_still_arrives_after_a_restart(team):
    bob = FakeClaude(team, "bob", mode="hold")
    sent = team.send("claude:bob", "hi", sender="lead")["message_id"]
    team.wait_for(sent, delivery_status="held")
    team.kill()
    team.restart()
    bob.deny()
    team.wait_for(sent, delivery_status="refused")
