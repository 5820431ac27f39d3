"""Registering a pane, what its binding pins, and the operator's view of it."""

import json
import sys
import uuid

import psutil
import pytest

from signfor_broker.routes.terminal import tmux as tmux_calls
from signfor_broker.routes.terminal.process import is_interactive_shell, program_of
from signfor_broker.routes.terminal.profiles.base import Typed
from signfor_broker.routes.terminal.tmux import Tmux, TmuxError
from tests.support import eventually
from tests.support.scripted_tui import ScriptedTui, TmuxServer
from tests.test_terminal_typing import registered, send


def state_of(rig, name):
    return next(peer["state"] for peer in rig.get("/v1/peers").ok()["items"] if peer.get("name") == name)


def test_a_pane_takes_mail_only_under_a_registered_name(rig):
    tui = registered(rig)
    done = rig.cli("send", f"tmux:{tui.id}", "hello")
    assert done.code == 3
    assert "signfor register" in done.err
    assert rig.messages() == []


@pytest.mark.parametrize("target", ["{id}", "builder", "=builder:", "builder:0", "builder:0.0"])
def test_a_pane_is_registered_by_any_exact_target(rig, target):
    tui = ScriptedTui(rig, "builder")
    done = rig.cli("register", "qa", f"tmux:{target.format(id=tui.id)}", "--prompt", "> ", "--json")
    assert (done.json["address"], done.json["state"]) == (f"tmux:{tui.id}", "alive")


@pytest.mark.parametrize(
    ("request_", "code", "says"),
    [
        ({"address": "tmux:build"}, "unknown_address", "tmux:builder:0.0"),
        ({"address": "tmux:"}, "unknown_address", "tmux:builder:0.0"),
        ({"address": "tmux:%99"}, "unknown_address", "tmux list-panes"),
        ({"address": "tmux:shells"}, "ambiguous_address", "tmux:shells:0.1"),
        ({"address": "tmux:shells:0.0"}, "bad_request", "a shell would run"),
        ({"prompt": None}, "bad_request", "--prompt"),
        ({"prompt": "("}, "bad_request", "not a regular expression"),
        ({"prompt": ">?"}, "bad_request", "blank row"),
        ({"tmux_socket": "relative"}, "bad_request", "absolute"),
        ({"tmux_socket": "{root}/none"}, "unknown_address", "--tmux-socket"),
    ],
)
def test_a_registration_that_is_not_exact_or_not_safe_is_refused(rig, request_, code, says):
    tui = ScriptedTui(rig, "builder")
    tui.tmux.new_pane("shells", "bash", "--norc")
    tui.tmux("split-window", "-t", "shells:", "bash", "--norc")
    fields = {name: value and value.format(root=rig.root) for name, value in request_.items()}
    error = rig.put("/v1/peers/qa", {"address": "tmux:builder", "prompt": "> "} | fields).json["error"]
    assert error["code"] == code
    assert says in f"{error['fact']} {error['action']}"


@pytest.mark.parametrize(
    ("command", "program", "interactive"),
    [
        ("/opt/claude.exe --name bob", "claude", False),
        ("node --max-old-space-size=1 /bin/gemini.js", "gemini", False),
        ("vim claude", "vim", False),
        ("-zsh", "zsh", True),
        ("bash --rcfile rc", "bash", True),
        ("bash tui.sh", "bash", False),
    ],
)
def test_a_program_is_known_by_its_own_name_or_its_scripts(command, program, interactive):
    assert (program_of(command.split()), is_interactive_shell(command.split())) == (program, interactive)


def test_a_corrected_prompt_frees_the_mail_that_waits(rig):
    tui = ScriptedTui(rig, "qa")
    assert "matches no" in rig.cli("register", "qa", f"tmux:{tui.id}", "--prompt", ">>> ").err
    message_id = send(rig)
    rig.wait_for(message_id, waiting_for="unknown_screen")
    assert all(said in rig.cli("doctor").out for said in ("--prompt", f"qa (tmux:{tui.id})"))
    tui.register()
    rig.wait_for(message_id, effect_status="no_staged_residual")


def test_the_shell_that_an_agent_leaves_behind_gets_nothing(rig):
    """Field fault: the agent has exited to a shell, and the body would create a file."""
    tui = registered(rig, in_shell=True)
    tui.kill()
    eventually(lambda: "Killed" in tui.screen())
    tui.tmux("send-keys", "-t", tui.id, "-l", "stty sane; PS1='> '; clear\n")
    message_id = send(rig, f"touch {rig.root}/executed")
    rig.wait_for(message_id, transport_status="pending", waiting_for="offline")
    assert state_of(rig, "qa") == "gone"
    assert "signfor" not in tui.screen()
    assert not (rig.root / "executed").exists()


def test_a_program_that_turns_into_a_shell_gets_nothing(rig):
    tmux = TmuxServer(rig)
    program = "import os; input('> '); os.execlpe('sh', 'sh', {'PS1': '> '})"
    pane = tmux.new_pane("qa", sys.executable, "-c", program)
    eventually(lambda: ">" in tmux("capture-pane", "-p", "-t", pane))
    rig.register("qa", f"tmux:{pane}", prompt="> ")
    tmux("send-keys", "-t", pane, "Enter")
    eventually(lambda: state_of(rig, "qa") == "gone")
    rig.wait_for(send(rig), transport_status="pending", waiting_for="offline")


def test_a_suspended_program_gets_its_mail_when_it_is_back_in_the_foreground(rig):
    tui = registered(rig, in_shell=True)
    psutil.Process(tui.pid).suspend()
    eventually(lambda: "Stopped" in tui.screen())
    message_id = send(rig)
    rig.wait_for(message_id, transport_status="pending", waiting_for="offline")
    assert "signfor" not in tui.screen()
    tui.tmux("send-keys", "-t", tui.id, "-l", "fg\n")
    rig.wait_for(message_id, effect_status="no_staged_residual")


def test_an_exit_with_our_text_in_the_box_is_reported(rig):
    tui = registered(rig, swallow=99)
    message_id = send(rig)
    rig.wait_for(message_id, effect_status="staged")
    tui.kill()
    rig.wait_for(message_id, reason="receiver_gone", verified=False)


def test_a_reused_pane_id_gets_nothing_until_it_is_registered(rig):
    """Field fault: the tmux server restarts, and another program gets the same pane id."""
    old = registered(rig)
    old.tmux.kill()
    new = ScriptedTui(rig, "new", tmux=old.tmux)
    assert new.id == old.id
    message_id = send(rig)
    rig.wait_for(message_id, transport_status="pending", waiting_for="offline")
    assert (state_of(rig, "qa"), new.pastes) == ("gone", [])
    new.register("qa")
    rig.wait_for(message_id, effect_status="no_staged_residual")


def test_a_frozen_tmux_server_delays_no_other_receiver(rig):
    frozen = registered(rig, "frozen", tmux=TmuxServer(rig, "frozen"))
    registered(rig)
    server = frozen.tmux.process
    server.suspend()
    try:
        held = send(rig, to="frozen")
        rig.wait_for(send(rig), effect_status="no_staged_residual")
        receipt = rig.wait_for(held, transport_status="pending", waiting_for="unknown_screen")
        assert "tmux did not answer" in str(receipt["evidence"])
    finally:
        server.resume()
    rig.wait_for(held, effect_status="no_staged_residual")
    assert (len(frozen.pastes), frozen.enters) == (1, 1)


@pytest.mark.parametrize("typed", [Typed("", "\r"), Typed("[head]", "rest")])
async def test_a_server_that_thaws_late_types_nothing(bare_rig, monkeypatch, typed):
    monkeypatch.setattr(tmux_calls, "TIMEOUT", 0.5)
    tui = ScriptedTui(bare_rig)
    server = tui.tmux.process
    server.suspend()
    try:
        with pytest.raises(TmuxError):
            await Tmux(str(tui.tmux.socket)).paste("own", typed, {"pane_id": tui.id}, bracketed=True)
    finally:
        server.resume()
    tui.tmux("send-keys", "-t", tui.id, "x")
    eventually(lambda: tui.box)
    assert (tui.pastes, tui.tmux("list-buffers")) == ([], "")


@pytest.mark.parametrize(
    "change", [{"pane_in_mode": "1"}, {"cursor_y": "9"}, {"pid": "1"}, {"pane_id": "%9"}]
)
async def test_tmux_itself_refuses_a_paste_when_the_pane_has_changed_since_the_look(bare_rig, change):
    tui = ScriptedTui(bare_rig)
    tmux = Tmux(str(tui.tmux.socket))
    state, _ = await tmux.look(tui.id)
    assert not await tmux.paste("own", Typed("[head]", "refused"), state | change, bracketed=True)
    assert await tmux.paste("own", Typed("[head]", "\ntaken"), state, bracketed=True)
    eventually(lambda: tui.pastes == ["[head]", "\ntaken"])
    assert tui.tmux("list-buffers") == ""


def test_a_caller_in_a_registered_pane_is_that_peer(rig):
    tui = registered(rig)
    elsewhere = ScriptedTui(rig, "elsewhere", tmux=TmuxServer(rig, "other"))
    assert elsewhere.id == tui.id
    identity = rig.cli("whoami", "--json", env=tui.env).json
    assert (identity["name"], identity["identity"]) == ("qa", "observed")
    for env in elsewhere.env, tui.env | {"CODEX_THREAD_ID": str(uuid.uuid4())}:
        assert rig.cli("whoami", "--json", env=env).json.get("name") is None


def test_capture_shows_the_screen_and_how_it_is_read(rig):
    tui = registered(rig, box="half a thought")
    assert rig.cli("capture", "qa", "--json").json == {
        "to": "qa",
        "address": f"tmux:{tui.id}",
        "state": "draft",
        "screen": "scripted\n> half a thought",
    }
    assert "> half a thought" in rig.cli("capture", "qa").out
    assert "half a thought" not in rig.log


def test_capture_and_submit_are_for_panes_only(rig):
    rig.register("inbox")
    assert [rig.cli("capture", name).code for name in ("inbox", "nobody")] == [2, 3]
    assert rig.cli("submit", send(rig, to="inbox")).code == 2


def test_capture_and_submit_are_for_the_operator_only(rig):
    registered(rig, dialog=True)
    confined = {"Signfor-Caller": json.dumps({"name": "qa", "confined": True})}
    assert rig.get("/v1/peers/qa/screen", headers=confined).status == 403
    assert rig.post(f"/v1/messages/{send(rig)}/submit", headers=confined).status == 403
