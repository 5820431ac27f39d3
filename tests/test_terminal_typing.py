"""What reaches a program in a real tmux pane, and what the receipts say of it."""

import sys
import time
import uuid
from concurrent.futures import ThreadPoolExecutor

import pytest

from signfor_broker.envelope import ids_in
from tests.support import eventually
from tests.support.bodies import mixed_bodies
from tests.support.scripted_tui import ScriptedTui, TmuxServer

# Long enough for several more looks at the pane, in which a wrong key would leave.
A_WHILE = 1.5


def registered(rig, name="qa", **script):
    tui = ScriptedTui(rig, name, **script)
    tui.register()
    return tui


def send(rig, body="run the suite", to="qa", **fields):
    return rig.send(to, body, **fields)["message_id"]


def submitted_ids(tui):
    return [ids_in(text) for text in tui.submitted]


def counts(tui):
    return {"pastes": len(tui.pastes), "enters": tui.enters, "submitted": len(tui.submitted)}


@pytest.mark.broker(window=1)
def test_an_empty_box_proves_nothing_until_the_program_acks(rig):
    tui = registered(rig)
    message_id = send(rig)
    receipt = rig.wait_for(message_id, delivery_status="accepted_unverified")
    assert (receipt["effect_status"], receipt["verified"], receipt["remedy"]) == (
        "no_staged_residual",
        False,
        None,
    )
    assert counts(tui) == {"pastes": 1, "enters": 1, "submitted": 1}
    assert rig.cli("ack", message_id, env=tui.env).code == 0
    rig.wait_for(message_id, delivery_status="verified_acknowledged", effect_status="consumed")


def test_mixed_bodies_arrive_once_whole_and_in_order(rig):
    tui = registered(rig)
    bodies = [*mixed_bodies()[:10], "> a line like the prompt\n1. Yes\n2. No\n> ", "an 👨‍👩‍👧 emoji"]
    sent = [send(rig, body) for body in bodies]
    rig.wait_for(sent[-1], effect_status="no_staged_residual")
    assert submitted_ids(tui) == [[message_id] for message_id in sent]
    texts = [text.replace(" ⏎ ", "\n") for text in tui.submitted]
    pointed = [body for body, text in zip(bodies, texts, strict=True) if body not in text]
    assert not any("\n" in paste for paste in tui.pastes)
    assert pointed == [body for body in bodies if body.endswith("@x")]
    assert tui.enters == len(tui.pastes) == len(bodies)


@pytest.mark.parametrize(
    "body", ["see @README.md", "x" * 200_000, "a\tb", "a ⏎ b"], ids=["mention", "200 kB", "tab", "mark"]
)
def test_what_cannot_be_typed_goes_as_a_pointer_and_is_consumed_only_when_read(rig, body):
    tui = registered(rig)
    message_id = send(rig, body)
    assert rig.wait_for(message_id, effect_status="no_staged_residual")["pointer"]
    assert f"signfor read {message_id}" in tui.submitted[0]
    assert body not in tui.submitted[0]
    assert rig.cli("read", message_id, "--json", env=tui.env).json["body"] == body
    rig.wait_for(message_id, effect_status="consumed")


def test_control_codes_in_a_body_neither_end_the_paste_nor_act_as_keys(rig):
    tui = registered(rig)
    rig.wait_for(send(rig, "a\x1b[201~\rtouch x\r\x03\x04;"), effect_status="no_staged_residual")
    assert counts(tui) == {"pastes": 1, "enters": 1, "submitted": 1}
    assert tui.events("key") == []


def python_in_a_pane(rig, *arguments, prompt="> ", name="qa", tmux=None, cols=80):
    tmux = tmux or TmuxServer(rig)
    pane = tmux.new_pane(name, sys.executable, *arguments, cols=cols)
    eventually(lambda: ">" in tmux("capture-pane", "-p", "-t", pane))
    rig.register(name, f"tmux:{pane}", prompt=prompt)
    return lambda: tmux("capture-pane", "-p", "-t", pane)


def logs_its_input(path):
    path.write_text("")
    return f"while True: line = input('> '); open({str(path)!r}, 'a').write(line + '\\n')"


@pytest.mark.parametrize(
    ("setup", "pointers"), [("", [False, False, True]), ("import readline", [False] * 3)]
)
def test_a_program_without_bracketed_paste_gets_one_line_that_is_never_cut(rig, setup, pointers):
    lines = rig.root / "lines"
    python_in_a_pane(rig, "-c", f"{setup}\n{logs_its_input(lines)}")
    bodies = ["one\ntwo", "two kB\n" * 290, "twenty kB " * 2000]
    sent = [send(rig, body) for body in bodies]
    receipts = [rig.wait_for(message_id, effect_status="no_staged_residual") for message_id in sent]
    assert [receipt.get("pointer", False) for receipt in receipts] == pointers
    eventually(lambda: sent[-1] in lines.read_text())
    got = lines.read_text().splitlines()
    assert [ids_in(line) for line in got] == [[message_id] for message_id in sent]
    assert [body.replace("\n", " ⏎ ") not in line for body, line in zip(bodies, got, strict=True)] == pointers


def test_a_line_that_ends_in_the_last_column_is_submitted_once(rig):
    tmux, lines = TmuxServer(rig), rig.root / "lines"
    program = f"import readline\n{logs_its_input(lines)}"
    python_in_a_pane(rig, "-c", program, tmux=tmux)
    rig.wait_for(send(rig, "x"), effect_status="no_staged_residual")
    used = len("> " + eventually(lines.read_text).rstrip("\n"))
    receipt = rig.wait_for(send(rig, "x" * (1 + -used % 80)), effect_status="no_staged_residual")
    eventually(lambda: receipt["message_id"] in lines.read_text())
    assert (len(lines.read_text().splitlines()), receipt["remedy"]) == (2, None)


def test_a_repl_does_not_run_a_line_of_the_body(rig):
    screen = python_in_a_pane(rig, "-q", prompt=">>> ")
    rig.wait_for(send(rig, f"\nopen({str(rig.root / 'ran')!r}, 'w')\n"), effect_status="no_staged_residual")
    eventually(lambda: "SyntaxError" in screen())
    assert not (rig.root / "ran").exists()


def test_a_program_that_works_silently_and_then_asks_gets_no_second_enter(rig):
    program = (
        "import readline, time, tty; input('> '); tty.setraw(0); time.sleep(3);"
        " input('Delete it? [Y/n] '); input('DELETED')"
    )
    screen = python_in_a_pane(rig, "-c", program)
    message_id = send(rig)
    eventually(lambda: "Delete it?" in screen())
    time.sleep(A_WHILE)
    assert "DELETED" not in screen()
    rig.wait_for(message_id, effect_status="no_staged_residual", remedy=None)


def test_submit_refuses_a_box_whose_start_is_out_of_view(rig):
    tui = registered(rig, swallow=1, on_enter={"suffix": "typed on"})
    message_id = send(rig, "long " * 600)
    eventually(lambda: tui.enters)
    rig.wait_for(message_id, transport_status="accepted")
    tui.set(suffix="", box=f"a person's words {tui.box}")
    rig.wait_for(message_id, effect_status="staged")
    refused = rig.cli("submit", message_id, "--json")
    assert (refused.code, refused.json["remedy"]) == (1, "submit_refused")
    assert (tui.enters, tui.submitted) == (1, [])


def test_a_swallowed_enter_gets_one_more(rig):
    """Field fault: the first Enter after a long paste is swallowed."""
    tui = registered(rig, swallow=1)
    receipt = rig.wait_for(send(rig, "long " * 400), remedy="submitted_cleared")
    assert receipt["effect_status"] == "no_staged_residual"
    assert "staged" in [evidence["kind"] for evidence in receipt["evidence"]]
    assert counts(tui) == {"pastes": 1, "enters": 2, "submitted": 1}


def test_text_that_never_leaves_the_box_is_staged_and_holds_up_later_mail(rig):
    """Field fault: text that is still staged after the one guarded Enter."""
    tui = registered(rig, swallow=99)
    done = rig.cli("send", "qa", "run the suite", "--wait", "30", "--json")
    staged, later = done.json["message_id"], send(rig)
    assert (done.code, done.json["remedy"], done.json["verified"]) == (1, "submitted_still_staged", False)
    assert rig.audit()["by_reason"] == {"staged": 1}
    assert "signfor submit" not in done.json["attention"]["next_action"]
    assert rig.cli("capture", "qa", "--json").json["state"] == "staged"
    rig.wait_for(later, transport_status="pending", waiting_for="staged")
    assert rig.post(f"/v1/messages/{staged}/submit").status == 409
    rig.restart()
    time.sleep(A_WHILE)
    assert counts(tui) == {"pastes": 1, "enters": 2, "submitted": 0}

    tui.set(box="", swallow=0)
    rig.wait_for(later, effect_status="no_staged_residual")
    rig.wait_for(staged, effect_status="no_staged_residual", verified=False)
    assert submitted_ids(tui) == [[later]]


def test_an_enter_is_not_taken_for_part_of_the_paste(rig):
    """Field fault: Enter within 120 ms of a burst is a newline."""
    tui = registered(rig, burst=0.12)
    sent = [send(rig, f"message {number}") for number in range(20)]
    rig.wait_for(sent[-1], effect_status="no_staged_residual")
    assert submitted_ids(tui) == [[message_id] for message_id in sent]
    assert tui.enters == 20


def test_copy_mode_holds_a_message_until_it_is_left(rig):
    """Field fault: the pane is in copy mode."""
    tui = registered(rig)
    tui.tmux("copy-mode", "-t", tui.id)
    message_id = send(rig)
    rig.wait_for(message_id, transport_status="pending", waiting_for="copy_mode")
    assert tui.pastes == []
    tui.tmux("send-keys", "-X", "-t", tui.id, "cancel")
    rig.wait_for(message_id, effect_status="no_staged_residual")
    assert counts(tui) == {"pastes": 1, "enters": 1, "submitted": 1}


def test_a_dialog_holds_a_message_until_it_closes(rig):
    """Field fault: an approval menu is open before the send."""
    tui = registered(rig, dialog=True)
    message_id = send(rig)
    rig.wait_for(message_id, transport_status="pending", waiting_for="dialog")
    tui.set(dialog=False)
    rig.wait_for(message_id, effect_status="no_staged_residual")
    assert counts(tui) == {"pastes": 1, "enters": 1, "submitted": 1}
    assert tui.reached_dialog == []


@pytest.mark.parametrize("window", [30, 1, 0])
def test_a_dialog_between_paste_and_enter_gets_no_key(rig, window):
    """Field fault: an approval menu opens between the paste and the Enter."""
    tui = registered(rig, on_paste={"dialog": True})
    first, second = send(rig, window=window), send(rig)
    receipt = rig.wait_for(first, transport_status="accepted")
    assert "no key was pressed: dialog" in str(receipt["evidence"])
    rig.wait_for(second, waiting_for="dialog")
    time.sleep(A_WHILE)
    assert counts(tui) == {"pastes": 1, "enters": 0, "submitted": 0}

    tui.set(dialog=False)
    rig.wait_for(second, effect_status="no_staged_residual")
    rig.wait_for(first, effect_status="no_staged_residual", remedy=None)
    assert submitted_ids(tui) == [[first], [second]]
    assert (tui.enters, tui.reached_dialog) == (2, [])


def test_a_dialog_that_outlasts_the_window_does_not_strand_the_text(rig):
    tui = registered(rig, on_paste={"dialog": True})
    message_id = send(rig, window=1)
    eventually(lambda: len(rig.status(message_id)["windows"]) == 2)
    tui.set(dialog=False)
    rig.wait_for(message_id, effect_status="no_staged_residual")
    assert counts(tui) == {"pastes": 1, "enters": 1, "submitted": 1}


def test_a_dialog_that_the_message_itself_opens_gets_no_extra_enter(rig):
    tui = registered(rig, on_enter={"dialog": True})
    receipt = rig.wait_for(send(rig), transport_status="accepted")
    time.sleep(A_WHILE)
    assert (receipt["effect_status"], receipt["remedy"]) == ("unchecked", None)
    assert (tui.enters, tui.reached_dialog) == (1, [])


def test_a_draft_is_left_alone(rig):
    """Field fault: a two-line draft is in the input."""
    tui = registered(rig, box="I was thinking\nthat we should")
    message_id = send(rig)
    rig.wait_for(message_id, transport_status="pending", waiting_for="draft")
    time.sleep(A_WHILE)
    assert "waiting for: draft" in rig.cli("status", message_id).out
    assert (tui.box, tui.pastes, tui.enters) == ("I was thinking\nthat we should", [], 0)
    tui.set(box="")
    rig.wait_for(message_id, effect_status="no_staged_residual")


def test_a_refused_enter_is_left_for_a_person_to_spend(rig):
    tui = registered(rig, swallow=1, on_enter={"suffix": "a person's words"})
    message_id = send(rig)
    receipt = rig.wait_for(message_id, effect_status="staged", remedy="submit_refused")
    assert "signfor submit" in receipt["attention"]["next_action"]
    refused = rig.cli("submit", message_id, "--json")
    assert (refused.code, refused.json["remedy"]) == (1, "submit_refused")

    tui.set(suffix="")
    time.sleep(A_WHILE)
    assert tui.enters == 1
    done = rig.cli("submit", message_id, "--wait", "1", "--json")
    assert (done.code, done.json["remedy"]) == (10, "submitted_cleared")
    assert rig.cli("submit", message_id).code == 2
    assert counts(tui) == {"pastes": 1, "enters": 2, "submitted": 1}


def test_text_that_returns_to_the_box_is_staged_and_gets_no_key(rig):
    tui = registered(rig)
    first = send(rig)
    rig.wait_for(first, effect_status="no_staged_residual")
    tui.set(box=tui.submitted[0], echo=False)
    rig.wait_for(first, effect_status="staged", remedy=None)
    later = send(rig)
    rig.wait_for(later, waiting_for="staged")
    assert rig.cli("submit", first, "--json").json["remedy"] == "submit_refused"
    rig.ack("qa", first)
    rig.wait_for(later, waiting_for="draft")
    rig.restart()
    time.sleep(A_WHILE)
    assert counts(tui) == {"pastes": 1, "enters": 1, "submitted": 1}


def test_input_that_is_discarded_is_never_called_verified(rig):
    """Field fault: the agent is compacting and discards input."""
    tui = registered(rig, compacting=True)
    lost = send(rig, window=1)
    receipt = rig.wait_for(lost, delivery_status="accepted_unverified", reason="accepted_unverified")
    assert "the text has not appeared" in str(receipt["evidence"])
    tui.set(compacting=False)
    later = send(rig)
    rig.wait_for(later, effect_status="no_staged_residual")
    assert (submitted_ids(tui), len(tui.pastes), tui.enters) == ([[later]], 2, 1)


def test_a_crash_after_the_paste_leaves_one_copy(rig):
    """Field fault: the broker is killed just after the paste, and the send is retried with the same id."""
    tui = registered(rig, on_paste={"dialog": True})
    message_id = send(rig, message_id=str(uuid.uuid4()))
    eventually(lambda: tui.pastes)
    rig.kill()
    rig.restart()
    again = rig.send("qa", "run the suite", message_id=message_id)
    assert (again["message_id"], again["verified"]) == (message_id, False)
    assert again["transport_status"] in ("unconfirmed", "accepted")

    tui.set(dialog=False)
    rig.wait_for(message_id, transport_status="accepted", remedy="submitted_cleared")
    assert counts(tui) == {"pastes": 1, "enters": 1, "submitted": 1}


def test_senders_at_once_get_separate_submissions_in_the_order_of_acceptance(rig):
    """Field fault: ten processes send to one pane at once."""
    tui = registered(rig)
    with ThreadPoolExecutor(10) as pool:
        done = list(pool.map(lambda n: rig.cli("send", "qa", f"from {n}", "--wait", "0"), range(10)))
    assert [result.code for result in done] == [0] * 10
    accepted = [receipt["message_id"] for receipt in rig.messages(to="qa")]
    rig.wait_for(accepted[-1], effect_status="no_staged_residual")
    assert submitted_ids(tui) == [[message_id] for message_id in accepted]


def test_each_pane_gets_only_its_own_text_and_no_buffer_is_left(rig):
    """Field fault: 20 different bodies go to 20 panes at once."""
    tmux = TmuxServer(rig)
    tuis = [registered(rig, f"qa{number}", tmux=tmux) for number in range(20)]
    batch = [{"to": tui.name, "body": f"for {tui.name}."} for tui in tuis]
    receipts = rig.post("/v1/messages/batch", {"messages": batch}).ok()["items"]
    for tui, receipt in zip(tuis, receipts, strict=True):
        rig.wait_for(receipt["message_id"], effect_status="no_staged_residual")
        assert submitted_ids(tui) == [[receipt["message_id"]]]
        assert f"for {tui.name}." in tui.submitted[0]
    assert tmux("list-buffers") == ""


def test_the_enter_does_not_reach_a_synchronized_pane(rig):
    tui, other = registered(rig), ScriptedTui(rig, "other", dialog=True)
    tui.tmux("join-pane", "-h", "-s", other.id, "-t", tui.id)
    tui.tmux("set-option", "-w", "-t", tui.id, "synchronize-panes", "on")
    tui.set()
    rig.wait_for(send(rig), effect_status="no_staged_residual")
    assert (len(tui.submitted), other.reached_dialog) == (1, [])
