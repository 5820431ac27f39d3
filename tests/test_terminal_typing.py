"""What reaches a program in a real tmux pane, and what the receipts say of it."""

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
    bodies = [*mixed_bodies()[:10], "> a line like the prompt\n1. Yes\n2. No\n> ", "tab\tand 👨‍👩‍👧 emoji"]
    sent = [send(rig, body) for body in bodies]
    rig.wait_for(sent[-1], effect_status="no_staged_residual")
    assert submitted_ids(tui) == [[message_id] for message_id in sent]
    pointed = [body for body, text in zip(bodies, tui.submitted, strict=True) if body not in text]
    assert pointed == [body for body in bodies if body.endswith("@x")]
    assert tui.enters == len(tui.pastes) == len(bodies)


@pytest.mark.parametrize("body", ["see @README.md", "x" * 200_000], ids=["mention", "200 kB"])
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


def test_a_program_that_reads_lines_gets_a_pointer_of_one_line(rig):
    lines = rig.root / "lines"
    script = f"while printf '> '; read -r line; do echo \"$line\" >> {lines}; done"
    tmux = TmuxServer(rig)
    pane = tmux.new_pane("qa", "sh", "-c", script)
    eventually(lambda: ">" in tmux("capture-pane", "-p", "-t", pane))
    rig.register("qa", f"tmux:{pane}", prompt="> ")
    message_id = send(rig, "one\ntwo")
    assert rig.wait_for(message_id, effect_status="no_staged_residual")["pointer"]
    assert [ids_in(line) for line in lines.read_text().splitlines()] == [[message_id]]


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
    rig.wait_for(message_id, effect_status="staged", remedy="submit_refused")
    refused = rig.cli("submit", message_id, "--json")
    assert (refused.code, refused.json["remedy"]) == (1, "submit_refused")

    tui.set(suffix="")
    time.sleep(A_WHILE)
    assert tui.enters == 1
    done = rig.cli("submit", message_id, "--json")
    assert (done.code, done.json["remedy"]) == (0, "submitted_cleared")
    assert rig.cli("submit", message_id).code == 2
    assert counts(tui) == {"pastes": 1, "enters": 2, "submitted": 1}


def test_text_that_returns_to_the_box_is_staged_and_gets_no_key(rig):
    tui = registered(rig)
    first = send(rig)
    rig.wait_for(first, effect_status="no_staged_residual")
    tui.set(box=tui.submitted[0], echo=False)
    rig.wait_for(first, effect_status="staged", remedy=None)
    rig.wait_for(send(rig), waiting_for="staged")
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
