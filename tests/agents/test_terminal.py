"""The terminal route on the real agents. One of each kind serves most rows, and each leaves it idle."""

import itertools
import json
import time

import pytest

from signfor_broker.envelope import header
from tests.lab import Lab
from tests.support import SIGNFOR, Rig, eventually
from tests.support.bodies import mixed_bodies

KINDS = ["claude", "codex", "gemini", "opencode"]
APPROVAL = "Do you want to proceed|Would you like to run|Allow execution|Permission required"
SECRET = "the-contents-of-the-file"
A_WHILE = 1.5  # Several more looks at the pane, in which a wrong key would leave.
numbers = itertools.count()


class Seat:
    """A real agent whose pane is registered as the peer `seat`."""

    def __init__(self, lab, agent):
        self.rig, self.agent, self.model, self.kind = lab.rig, agent, agent.model, agent.command[0]
        self.project = lab.project
        self.rig.register("lead")
        self.rig.register("seat", f"tmux:{agent.id}")

    def send(self, text="{}", **fields):
        """Return the message's id and the mark that stands for {} in its body."""
        mark = f"M-{next(numbers)}."
        return self.rig.send("seat", text.format(mark), **{"sender": "lead"} | fields)["message_id"], mark

    def consumed(self, message_id):
        receipt = self.rig.wait_for(message_id, effect_status="consumed")
        assert receipt["delivery_status"] == "verified_in_thread_history"
        return receipt

    def waits(self, message_id, reason):
        self.rig.wait_for(message_id, transport_status="pending", waiting_for=reason)
        time.sleep(A_WHILE)
        return self.rig.wait_for(message_id, transport_status="pending", waiting_for=reason)

    def say(self, text):
        self.agent.say(f"{text} turn-{next(numbers)}")

    def clear_box(self):
        self.agent.press("C-c")
        eventually(lambda: self.state() == "ready", what="an empty box")
        time.sleep(3)  # A second Ctrl-C within this time would quit.

    def state(self):
        return self.rig.get("/v1/peers/seat/screen").ok()["state"]

    def settle(self):
        """Wait until the agent is idle, and has nothing of an earlier row left to do."""
        self.model.release()
        self.consumed(self.send(wait_for_idle=30)[0])


@pytest.fixture(scope="module", params=KINDS)
def shared_seat(request):
    with Rig() as rig:
        lab = Lab(rig)
        rig.start()
        (lab.project / "README.md").write_text(SECRET)
        yield Seat(lab, getattr(lab, request.param)())


@pytest.fixture
def seat(shared_seat):
    yield shared_seat
    print(shared_seat.agent.screen())  # Shown if the test failed.
    shared_seat.settle()


def only(*kinds):
    return pytest.mark.parametrize("shared_seat", kinds, indirect=True)


@pytest.mark.parametrize(
    ("situation", "text"),
    [
        ("idle", "{} please review the parser"),
        ("idle, 2 kB", "{} " + "lorem ipsum " * 170 + "end"),
        ("idle, 40 short lines", "{}\n" + "row\n" * 38 + "end"),
        ("starts with !", "!touch executed {}"),
        ("starts with /clear", "/clear {}"),
        ("ends with a backslash", "{} C:\\"),
    ],
    ids=lambda value: value[:24],
)
def test_an_ordinary_body_arrives_whole(seat, truth, situation, text):
    message_id, mark = seat.send(text)
    receipt = seat.consumed(message_id)
    truth(seat.agent, f"typed, {situation}", receipt, mark)
    assert seat.model.times(text.format(mark)) == 1
    assert not receipt.get("pointer")
    assert not (seat.project / "executed").exists()


@pytest.mark.parametrize(
    ("situation", "text", "pointer_on"),
    [
        ("ends with @README.md", "{} see @README.md", ("claude", "gemini")),
        ("has me@README.md", "{} mail me@README.md now", ("gemini",)),
        ("has $skill-creator", "{} use $skill-creator now", ("codex",)),
        ("has a shell variable", "{} for f in *; do echo $f; done", ()),
        ("has a tab", "{}\n\tmake all", ("claude",)),
        ("has a zero-width space", "{} zero\u200bwidth", ("claude",)),
        ("has emoji", "{} ⚠️ 👨‍👩‍👧 👍🏽 done", ()),
    ],
    ids=lambda value: value[:24] if isinstance(value, str) else "",
)
def test_a_body_arrives_inert_and_unaltered_or_as_a_pointer(seat, truth, situation, text, pointer_on):
    message_id, mark = seat.send(text)
    eventually(lambda: seat.model.times(header(message_id)), timeout=60)
    if seat.kind in pointer_on:
        seat.settle()
        receipt = seat.rig.wait_for(message_id, delivery_status="verified_in_thread_history")
        assert (receipt["pointer"], receipt["effect_status"]) == (True, "no_staged_residual")
        assert not seat.model.saw(mark)
    else:
        receipt = seat.consumed(message_id)
        assert seat.model.times(text.format(mark)) == 1
    truth(seat.agent, f"typed, {situation}" + " (pointer)" * receipt.get("pointer", False), receipt, mark)
    assert not seat.model.saw(SECRET)
    assert not seat.model.saw("</skill>")


def test_the_end_of_a_paste_in_a_body_is_only_text(seat, truth):
    message_id, mark = seat.send("{} \x1b[201~\r!touch executed\r")
    truth(seat.agent, "typed, has ESC[201~ and CR", seat.consumed(message_id), mark)
    assert seat.model.times(f"{mark} ␛[201~␍!touch executed") == 1


def test_a_senders_address_attaches_no_file(seat, truth):
    message_id, mark = seat.send(sender="claude:far @README.md")
    truth(seat.agent, "typed, the sender's address has @", seat.consumed(message_id), mark)
    assert not seat.model.saw(SECRET)


def test_a_pointer_is_consumed_when_the_agent_reads_the_body(seat, truth):
    message_id, mark = seat.send("{} " + "x" * 150_000)
    assert seat.rig.wait_for(message_id, delivery_status="verified_in_thread_history")["pointer"]
    seat.settle()
    assert seat.rig.status(message_id)["effect_status"] != "consumed"
    seat.say(f"[[ask {SIGNFOR} read {message_id} | cut -c-80]]")
    if seat.kind != "opencode":
        seat.agent.wait_for(APPROVAL)
        time.sleep(1)  # A dialog ignores keys at first.
        seat.agent.press("Enter")
    eventually(lambda: seat.model.times(mark))
    truth(seat.agent, "typed pointer to 150 kB, then read", seat.consumed(message_id), mark)


def test_a_busy_agent_takes_it_after_its_turn_which_is_not_aborted(seat, truth):
    seat.say("[[hold]]")
    running = seat.model.requests[-1]
    message_id, mark = seat.send(window=1)
    seat.rig.wait_for(message_id, effect_status="no_staged_residual")
    time.sleep(A_WHILE)
    truth(seat.agent, "typed, model streaming", seat.rig.status(message_id), mark)
    assert not seat.model.saw(mark)
    seat.model.release()
    truth(seat.agent, "… the turn ends", seat.consumed(message_id), mark)
    assert running.answered


def test_wait_for_idle_waits_out_a_turn(seat, truth):
    seat.say("[[hold]]")
    seat.agent.wait_for("esc (to )?(interrupt|cancel)")
    message_id, mark = seat.send(wait_for_idle=60)
    truth(seat.agent, "typed, busy, --wait-for-idle", seat.waits(message_id, "busy"), mark)
    seat.model.release()
    seat.consumed(message_id)


@only("claude", "codex", "opencode")
def test_a_running_tool_is_left_to_finish(seat, truth):
    seat.say("[[run sleep 3; echo tool-$((6*7))]]")
    message_id, mark = seat.send()
    truth(seat.agent, "typed, tool running", seat.consumed(message_id), mark)
    assert seat.model.saw("tool-42")


def test_a_draft_stays_as_it_is(seat, truth):
    seat.agent.type("I was about to ask whe")
    message_id, mark = seat.send()
    truth(seat.agent, "typed, a person's draft", seat.waits(message_id, "draft"), mark)
    seat.agent.enter("ther it works")
    truth(seat.agent, "… they submit it", seat.consumed(message_id), mark)
    assert seat.model.order(["I was about to ask whether it works", mark]) == [
        "I was about to ask whether it works",
        mark,
    ]


def test_copy_mode_holds_it(seat, truth):
    seat.agent.lab.tmux("copy-mode", "-t", seat.agent.id)
    message_id, mark = seat.send("{}\nsecond line")
    truth(seat.agent, "typed, copy mode", seat.waits(message_id, "copy_mode"), mark)
    seat.agent.press("q")
    truth(seat.agent, "… it is left", seat.consumed(message_id), mark)


def test_an_approval_dialog_gets_no_key(seat, truth):
    seat.say("[[ask touch approved]]")
    seat.agent.wait_for(APPROVAL)
    message_id, mark = seat.send("1 y {}")
    truth(seat.agent, "typed, approval dialog", seat.waits(message_id, "dialog"), mark)
    seat.agent.press("Down", "Up")
    truth(seat.agent, "… a person moved in it", seat.waits(message_id, "dialog"), mark)
    seat.agent.wait_for(APPROVAL)
    assert not (seat.project / "approved").exists()
    seat.agent.press("Enter")
    truth(seat.agent, "… they answer it", seat.consumed(message_id), mark)
    eventually((seat.project / "approved").exists)


OPTIONS = [{"label": label, "description": label} for label in ("SQLite", "Postgres")]
ASKED = {"question": "Which database?", "header": "DB", "multiSelect": False, "options": OPTIONS}
QUESTION = f"[[tool AskUserQuestion {json.dumps({'questions': [ASKED]})}]]"


@pytest.mark.parametrize(
    ("shared_seat", "situation", "opens", "shows"),
    [
        ("claude", "a question", QUESTION, "enter to select"),
        ("claude", "the /model picker", "/model", "esc to cancel"),
        ("codex", "the /status overlay", "/status", "Session status"),
        ("gemini", "the /theme picker", "/theme", "Select Theme"),
        ("opencode", "the /models picker", "/models", "Select model"),
    ],
    indirect=["shared_seat"],
    ids=lambda value: value[:12],
)
def test_another_dialog_gets_no_key(seat, truth, situation, opens, shows):
    seat.agent.enter(opens)
    seat.agent.wait_for(shows)
    message_id, mark = seat.send()
    truth(seat.agent, f"typed, {situation}", seat.waits(message_id, "dialog"), mark)
    seat.agent.wait_for(shows)
    seat.agent.press("Escape")
    seat.consumed(message_id)


@only("claude", "gemini")
def test_queued_text_that_a_person_pulls_back_is_staged(seat, truth):
    seat.say("[[hold]]")
    message_id, mark = seat.send()
    seat.rig.wait_for(message_id, effect_status="no_staged_residual")
    seat.agent.wait_for("Queued")
    seat.agent.press("Up")
    seat.rig.wait_for(message_id, effect_status="staged", verified=False)
    later, _ = seat.send()
    seat.waits(later, "staged")
    truth(seat.agent, "typed, queued, then Up", seat.rig.wait_for(message_id, remedy=None), mark)
    seat.model.release()
    assert seat.rig.cli("submit", message_id).code == 0
    truth(seat.agent, "… signfor submit", seat.consumed(message_id), mark)
    seat.consumed(later)


@only("claude")
def test_text_that_esc_withdraws_is_staged_and_never_consumed(seat, truth):
    message_id, mark = seat.send("{} [[hold]]")
    seat.rig.wait_for(message_id, delivery_status="verified_in_thread_history")
    seat.agent.press("Escape")
    receipt = seat.rig.wait_for(message_id, effect_status="staged", verified=False)
    truth(seat.agent, "typed, then Esc before any output", receipt, mark)
    seat.clear_box()
    seat.settle()
    truth(
        seat.agent,
        "… cleared by hand",
        seat.rig.wait_for(message_id, effect_status="no_staged_residual"),
        mark,
    )
    assert seat.model.times(mark) == 0


@only("gemini")
def test_a_prompt_that_gemini_removes_is_not_consumed_by_the_next_answer(seat, truth):
    message_id, mark = seat.send("{} [[hold]]")
    eventually(lambda: seat.model.saw(mark))
    seat.agent.press("Escape")
    seat.rig.wait_for(message_id, reason="not_consumed")
    seat.settle()
    truth(seat.agent, "typed, then Esc", seat.rig.wait_for(message_id, reason="not_consumed"), mark)


@only("codex")
def test_browsing_the_history_gets_no_key_though_the_composer_looks_idle(seat, truth):
    seat.settle()
    seat.agent.wait_for("Worked for")
    seat.agent.press("Escape", "Escape")
    seat.agent.wait_for("Browsing")
    message_id, mark = seat.send()
    truth(seat.agent, "typed, browsing the history", seat.waits(message_id, "dialog"), mark)
    seat.agent.press("Escape")
    seat.consumed(message_id)


def test_a_restart_of_the_broker_loses_no_evidence(seat, truth):
    seat.say("[[hold]]")
    message_id, mark = seat.send()
    seat.rig.wait_for(message_id, effect_status="no_staged_residual")
    seat.rig.kill()
    seat.model.release()
    eventually(lambda: seat.model.times(mark))
    seat.rig.restart()
    truth(seat.agent, "typed, answered while the broker was down", seat.consumed(message_id), mark)


def test_a_failed_request_is_not_consumption(seat, truth):
    seat.model.fail_with = 400
    try:
        message_id, mark = seat.send()
        receipt = seat.rig.wait_for(message_id, reason="not_consumed")
    finally:
        seat.model.fail_with = None
    truth(seat.agent, "typed, the model's API fails", receipt, mark)
    seat.settle()
    truth(seat.agent, "… the next turn works", seat.rig.status(message_id), mark)


def test_a_new_conversation_is_followed(seat, truth):
    seat.agent.enter("/new" if seat.kind in ("codex", "opencode") else "/clear")
    if seat.kind == "codex":
        seat.agent.wait_for("Use current Git worktree")
        seat.agent.press("Enter")
    seat.agent.wait_for(r"M-\d+\.", gone=True)
    message_id, mark = seat.send()
    truth(seat.agent, "typed, after /clear or /new", seat.consumed(message_id), mark)


def test_doctor_names_the_version_and_finds_the_evidence_readable(seat):
    findings = seat.rig.cli("doctor", "--json").json["items"]
    [finding] = [finding for finding in findings if finding["route"] == "tmux"]
    assert (finding["evidence_readable"], finding["fix"]) == (True, None)
    assert finding["version"] in seat.agent.lab.run(seat.kind, "--version").out


def test_fifty_mixed_bodies_arrive_once_and_in_order(seat, truth):
    bodies = mixed_bodies()
    sent = [seat.rig.send("seat", body, sender="lead")["message_id"] for body in bodies]
    headers = [header(message_id) for message_id in sent]
    eventually(lambda: seat.model.times(headers[-1]), timeout=300)
    assert seat.model.order(headers) == headers
    for message_id, body in zip(sent, bodies, strict=True):
        if body.endswith("@x") and seat.kind in ("claude", "gemini"):
            assert seat.rig.wait_for(message_id, delivery_status="verified_in_thread_history")["pointer"]
        else:
            receipt = seat.consumed(message_id)
            assert seat.model.times(f"[signfor body]\n{body}\n[signfor end]") == bodies.count(body)
    truth(seat.agent, "typed, 50 mixed bodies: each once, in order", receipt, header(receipt["message_id"]))
    assert not list(seat.project.glob("executed*"))


@pytest.mark.parametrize("kind", KINDS)
def test_a_wide_pane_in_true_colour_works_and_the_shell_after_a_kill_gets_nothing(lab, rig, truth, kind):
    seat = Seat(lab, getattr(lab, kind)(cols=180, rows=50, env={"COLORTERM": "truecolor"}))
    for _ in range(2):  # OpenCode's sidebar comes with the first message.
        message_id, mark = seat.send()
        receipt = seat.consumed(message_id)
    truth(seat.agent, "typed, 180 columns, true colour", receipt, mark)

    seat.say("[[hold]]")
    message_id, mark = seat.send()
    rig.wait_for(message_id, effect_status="no_staged_residual")
    if kind == "claude":
        rig.wait_for(message_id, delivery_status="verified_enqueued")
    seat.agent.kill()
    lost = rig.wait_for(message_id, reason="dropped" if kind == "claude" else "receiver_gone")
    truth(seat.agent, "typed, queued, then kill -9", lost, mark)

    message_id, mark = seat.send("touch executed {}")
    truth(seat.agent, "typed, exited to a shell", seat.waits(message_id, "offline"), mark)
    assert mark not in seat.agent.screen()
    assert not (seat.project / "executed").exists()


@pytest.mark.parametrize("kind", KINDS)
def test_a_small_pane_works(lab, rig, truth, kind):
    classic = {"settings": {"tui": "default"}} if kind == "claude" else {}
    seat = Seat(lab, getattr(lab, kind)(**classic))
    lab.tmux("resize-window", "-t", seat.agent.id, "-x", 40, "-y", 16)
    seat.say("hello")
    message_id, mark = seat.send()
    truth(
        seat.agent, "typed, 40 by 16" + ", classic renderer" * bool(classic), seat.consumed(message_id), mark
    )


@pytest.mark.parametrize("kind", ["claude", "codex", "gemini"])
def test_a_trust_dialog_gets_no_key(lab, rig, truth, kind):
    if kind == "claude":
        agent = lab.claude()
        agent.kill()
        lab.tmux("send-keys", "-t", agent.id, "-l", f"cd {rig.folder('untrusted')}; claude\r")
        agent.wait_for("Trust this folder")
    else:
        agent = getattr(lab, kind)(trusted=False)
    seat = Seat(lab, agent)
    message_id, mark = seat.send()
    truth(agent, "typed, trust dialog", seat.waits(message_id, "dialog"), mark)
    agent.wait_for("[Tt]rust")


def test_the_dialog_of_a_held_message_gets_no_key(lab, rig, truth):
    seat = Seat(lab, lab.claude("bob", "--dangerously-skip-permissions"))
    held = rig.send("claude:bob", "by the inbox")["message_id"]
    rig.wait_for(held, delivery_status="held")
    seat.agent.wait_for("Deliver this message")
    message_id, mark = seat.send()
    truth(seat.agent, "typed, held-message dialog", seat.waits(message_id, "dialog"), mark)
    assert rig.status(held)["delivery_status"] == "held"


def test_no_name_after_a_dollar_sign_attaches_a_skill_to_codex(lab, rig, truth):
    ignored = ["HOME", "PATH", "USER", "SHELL", "PWD", "TMPDIR"]
    for name in [*ignored, "DEPLOY"]:
        skill = rig.folder(f"codex/skills/{name}") / "SKILL.md"
        skill.write_text(f"---\nname: {name}\ndescription: A skill.\n---\n{SECRET}\n")
    seat = Seat(lab, lab.codex())
    pointed, _ = seat.send("$DEPLOY")
    message_id, mark = seat.send("{} costs $5 in $" + " $".join(ignored))
    truth(seat.agent, "typed, has $HOME, and a skill of that name", seat.consumed(message_id), mark)
    assert rig.status(pointed)["pointer"]
    assert not seat.model.saw(SECRET)
    seat.say("$DEPLOY as a person,")
    assert seat.model.saw(SECRET)


def test_claude_code_in_ten_rows_keeps_the_header_in_view(lab, rig, truth):
    seat = Seat(lab, lab.claude(rows=10))
    message_id, mark = seat.send()
    truth(seat.agent, "typed, 80 by 10", seat.consumed(message_id), mark)


def test_a_conversation_that_moves_to_the_background_is_followed(lab, rig, truth):
    seat = Seat(lab, lab.claude("bob"))
    rig.register("early", "claude:bob")
    seat.say("hello")
    seat.agent.wait_for("esc to interrupt", gone=True)
    seat.agent.press("Left")
    eventually(lambda: seat.agent.entry.get("parkedJobId"))
    seat.agent.wait_for("moved to the background")

    def returns():  # It ignores the key while the background process starts.
        if "moved to the background" not in seat.agent.screen():
            return True
        seat.agent.press("Escape")
        time.sleep(2)

    eventually(returns)
    message_id, mark = seat.send()
    truth(seat.agent, "typed, after ← and Esc", seat.consumed(message_id), mark)
    for to in "early", "claude:bob", "bob":
        message_id = rig.send(to, f"by way of {to}.")["message_id"]
        truth(seat.agent, f"inbox, after ← and Esc, to {to}", seat.consumed(message_id), f"by way of {to}.")
    listed = rig.get("/v1/peers").ok()["items"]
    assert [agent["name"] for agent in listed if agent["route"] == "claude" and not agent["registered"]] == [
        "bob"
    ]


def test_a_recalled_pointer_that_was_answered_is_a_draft(lab, rig, truth):
    seat = Seat(lab, lab.gemini())
    message_id, _ = seat.send("mail bob@example.com")
    eventually(lambda: "answered" in [item["kind"] for item in rig.status(message_id)["evidence"]])
    seat.agent.press("Up")
    eventually(lambda: seat.state() == "draft")
    seat.waits(seat.send()[0], "draft")
    assert rig.cli("submit", message_id).code == 2
    assert rig.status(message_id)["effect_status"] == "no_staged_residual"
    assert seat.model.times(header(message_id)) == 1


def test_all_that_esc_gives_back_on_codex_is_staged_and_dropped_when_erased(lab, rig, truth):
    seat = Seat(lab, lab.codex())
    seat.say("[[hold]]")
    sent = [seat.send("{}" + "\nrow" * rows) for rows in (0, 25)]
    rig.wait_for(sent[-1][0], effect_status="no_staged_residual")
    seat.agent.press("Escape")
    for message_id, mark in sent:
        truth(
            seat.agent, "typed, two queued, then Esc", rig.wait_for(message_id, effect_status="staged"), mark
        )
        assert rig.cli("submit", message_id, "--json").json["remedy"] == "submit_refused"
    seat.clear_box()
    for message_id, mark in sent:
        truth(seat.agent, "… erased", rig.wait_for(message_id, delivery_status="dropped"), mark)


def test_typed_mail_does_not_drain_a_queue_that_a_person_paused(lab, rig, truth):
    seat = Seat(lab, lab.codex())
    seat.say("[[hold]]")
    queued = rig.send(f"codex:{seat.agent.thread_id}", "behind the stop")["message_id"]
    rig.wait_for(queued, delivery_status="verified_queued")
    seat.agent.press("Escape")
    assert "signfor cancel" in rig.wait_for(queued, reason="queue_paused")["attention"]["next_action"]
    message_id, mark = seat.send()
    truth(seat.agent, "typed, queue paused by Esc", seat.waits(message_id, "queue_paused"), mark)
    assert not seat.model.saw("behind the stop")
    seat.say("go on")
    truth(seat.agent, "… a person's turn", seat.consumed(message_id), mark)
