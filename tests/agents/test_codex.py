"""The native route to the real Codex, checked against what its model got."""

import json
import time
from uuid import uuid4

import pytest

from signfor_broker.envelope import header
from tests.support import SIGNFOR, eventually, ids
from tests.support.bodies import mixed_bodies
from tests.support.letter import QUEUED, RECORDED, Letter

QUIET = 1.5  # Seconds in which a message that must stay put would have moved many times over.


def address(agent):
    return f"codex:{agent.thread_id}"


def state_of(rig, to):
    return next((peer["state"] for peer in rig.get("/v1/peers").ok()["items"] if peer["address"] == to), None)


def quit_to_shell(agent):
    agent.enter("/quit")
    eventually(lambda: not agent.shell.children(), what="Codex's exit")


def stop_turn(agent):
    agent.wait_for("esc to interrupt")
    agent.press("Escape")
    agent.wait_for("esc to interrupt", gone=True)


def busy_with(rig, agent, text="[[hold]]"):
    letter = Letter(rig, address(agent), text)
    eventually(lambda: agent.model.saw(letter.mark))
    return letter


@pytest.fixture(scope="module")
def abandoned(shared_lab):
    """A thread whose TUI has quit. The daemon unloads it a minute later, while other tests run."""
    agent = shared_lab.codex("abandoned")
    agent.address = address(agent)
    Letter(shared_lab.rig, agent.address).consumed()
    quit_to_shell(agent)
    agent.unwatched = Letter(shared_lab.rig, agent.address)
    agent.unwatched.consumed()
    return agent


@pytest.fixture(scope="module")
def codex(shared_lab):
    return shared_lab.codex()


@pytest.fixture
def shared(shared_lab):
    return shared_lab.rig


def test_a_thread_still_answers_just_after_its_tui_quit(abandoned, truth):
    truth(
        abandoned, "queue, TUI quit under 60 s ago", abandoned.unwatched.consumed(), abandoned.unwatched.mark
    )


def test_an_idle_thread_consumes_it_even_before_its_first_turn(shared_lab, shared, truth):
    agent = shared_lab.codex("fresh")
    for situation in "queue, idle before its first turn", "queue, idle":
        letter = Letter(shared, address(agent))
        receipt = letter.consumed()
        truth(agent, situation, receipt, letter.mark)
    path, _, offset = next(e["locator"] for e in receipt["evidence"] if e["kind"] == "in_history").rpartition(
        ":"
    )
    with open(path, "rb") as rollout:
        rollout.seek(int(offset))
        assert json.loads(rollout.readline())["payload"]["item"]["client_id"] == letter.id
    quit_to_shell(agent)


def test_a_busy_thread_queues_it_and_is_not_interrupted(shared, codex, truth):
    running = busy_with(shared, codex)
    first, second = Letter(shared, address(codex)), Letter(shared, address(codex))
    truth(codex, "queue, busy", second.reaches(**QUEUED, attention=None), second.mark)
    assert running.reaches(**RECORDED)
    codex.model.release()
    truth(codex, "queue, busy, after the turn", second.consumed(), second.mark)
    marks = [running.mark, first.mark, second.mark]
    assert codex.model.order(marks) == marks


def test_an_open_approval_is_left_alone_and_declining_it_pauses_the_queue(shared, codex, truth):
    busy_with(shared, codex, "[[ask touch ~/approved]]").consumed()
    codex.wait_for("Would you like to run")
    letter = Letter(shared, address(codex))
    truth(codex, "queue, approval open", letter.reaches(**QUEUED, attention=None), letter.mark)
    assert "Would you like to run" in codex.screen()
    codex.press("Escape")
    truth(codex, "queue, approval declined", letter.reaches(**QUEUED, reason="queue_paused"), letter.mark)
    assert not codex.model.saw(letter.mark)
    codex.say("carry on")
    letter.consumed()
    assert not (shared.home / "approved").exists()


def test_after_esc_the_queue_is_paused_until_the_person_goes_on(shared, codex, truth):
    stopped = busy_with(shared, codex)
    stop_turn(codex)
    truth(
        codex,
        "queue, Esc before the answer",
        stopped.reaches(**RECORDED, reason="not_consumed"),
        stopped.mark,
    )
    result = shared.cli("send", address(codex), "M-after-esc", "--wait", QUIET, "--json")
    assert result.code == 10
    receipt = shared.wait_for(result.json["message_id"], **QUEUED, reason="queue_paused")
    truth(codex, "queue, after Esc", receipt, "M-after-esc")
    assert not codex.model.saw("M-after-esc")
    codex.say("carry on")
    receipt = shared.wait_for(receipt["message_id"], effect_status="consumed", attention=None)
    truth(codex, "queue, after Esc and a typed turn", receipt, "M-after-esc")
    stopped.consumed()


def test_cancel_retracts_a_queued_message_but_not_one_in_the_turn(shared, codex, truth):
    running = busy_with(shared, codex)
    retracted, kept = Letter(shared, address(codex)), Letter(shared, address(codex))
    kept.reaches(**QUEUED)
    assert retracted.cancel().ok()["transport_status"] == "not_sent"
    assert running.cancel().json["error"]["code"] == "too_late"
    codex.model.release()
    kept.consumed()
    truth(
        codex,
        "queue, cancelled",
        retracted.reaches(transport_status="not_sent", attention=None),
        retracted.mark,
    )


def test_a_persons_draft_is_left_alone(shared, codex, truth):
    codex.type("my own draft")
    letter = Letter(shared, address(codex))
    truth(codex, "queue, a draft in the composer", letter.consumed(), letter.mark)
    assert "› my own draft" in codex.screen()
    assert not codex.model.saw("my own draft")
    codex.press("C-c")


def test_a_failed_request_is_not_consumed_until_the_next_turn(shared, codex, truth):
    codex.model.fail_with = 400
    try:
        letter = Letter(shared, address(codex))
        truth(
            codex,
            "queue, model request fails",
            letter.reaches(**RECORDED, reason="not_consumed"),
            letter.mark,
        )
    finally:
        codex.model.fail_with = None
    Letter(shared, address(codex)).consumed()
    truth(codex, "queue, the turn after the failure", letter.consumed(), letter.mark)


def test_a_rewound_message_is_not_consumed_and_the_next_one_is_found(shared, codex, truth):
    rewound = busy_with(shared, codex)
    stop_turn(codex)
    for key, screen in ("Escape", "(?i)esc again"), ("Escape", "rewind"), ("Enter", "reverted"):
        codex.press(key)
        codex.wait_for(screen)
    codex.press("C-c")
    letter = Letter(shared, address(codex))
    truth(codex, "queue, after a rewind", letter.consumed(), letter.mark)
    truth(codex, "queue, rewound before the answer", rewound.reaches(**RECORDED), rewound.mark)
    assert rewound.receipt["attention"]


def test_a_command_in_the_thread_is_known_as_that_thread(shared, codex):
    shared.register("lead")
    question = Letter(shared, address(codex), sender="lead", expects_reply=True)
    question.consumed()
    codex.say(f"[[ask {SIGNFOR} reply {question.id} done --wait 0]]")
    codex.wait_for("Would you like to run")
    codex.press("y")
    question.reaches(effect_status="replied")
    [reply] = shared.inbox("lead")
    assert (reply["sender"], reply["sender_identity"]) == (address(codex), "observed")


def test_fifty_mixed_bodies_arrive_once_whole_and_in_order(shared_lab, shared, codex):
    (shared_lab.project / "x").write_text("M-attached")
    bodies = mixed_bodies()
    sent = ids([shared.send(address(codex), body) for body in bodies])
    for message_id in sent:
        shared.wait_for(message_id, effect_status="consumed", timeout=120)
    headers = [header(message_id) for message_id in sent]
    assert codex.model.order(headers) == headers
    for first_line, body in zip(headers, bodies, strict=True):
        assert f"\n{body}\n" in next(r.text for r in codex.model.requests if first_line in r.text)
    assert not list(shared_lab.project.glob("executed-*"))
    assert not codex.model.saw("M-attached")


def test_a_body_that_names_a_skill_goes_as_a_pointer_and_attaches_nothing(shared_lab, shared, truth):
    skill = shared_lab.project / ".agents/skills/deploy/SKILL.md"
    skill.parent.mkdir(parents=True)
    skill.write_text("---\nname: deploy\ndescription: Deploys.\n---\nM-the-skills-text")
    agent = shared_lab.codex("skilled")
    for text in "a$deploy.", f"[$other]({skill})":
        letter = Letter(shared, address(agent), text, sender="$deploy")
        eventually(lambda letter=letter: "answered" in letter.kinds)
        truth(agent, "queue, the body names a skill", letter.reaches(**RECORDED, pointer=True), letter.mark)
    Letter(shared, address(agent), "echo $deployment $HOME").consumed()
    assert not agent.model.saw("M-the-skills-text")
    agent.say("use $deploy now")
    assert agent.model.saw("M-the-skills-text")
    quit_to_shell(agent)


def test_more_mail_than_the_queue_holds_waits_its_turn(shared, codex):
    busy_with(shared, codex)
    letters = [Letter(shared, address(codex)) for _ in range(101)]
    letters[-1].reaches(transport_status="pending", waiting_for="busy")
    for letter in letters[:-1]:
        assert letter.cancel().ok()["transport_status"] == "not_sent"
    codex.model.release()
    letters[-1].consumed()


def test_a_name_must_be_unique_and_a_thread_known(shared_lab, shared, codex, truth):
    def refusal(to):
        return shared.post("/v1/messages", {"to": to, "body": "M-misaddressed"}).json["error"]

    other = shared_lab.codex("other")
    for agent in codex, other:  # The first turn gives each the mock's one title.
        Letter(shared, address(agent)).consumed()
    eventually(lambda: sum(p["name"] == "Mock title" for p in shared.get("/v1/peers").ok()["items"]) > 1)
    assert refusal("codex:Mock title")["code"] == "ambiguous_address"
    other.enter("/rename reviewer")
    eventually(lambda: any(peer["name"] == "reviewer" for peer in shared.get("/v1/peers").ok()["items"]))
    letter = Letter(shared, "codex:reviewer")
    truth(other, "queue, by a unique name", letter.consumed(), letter.mark)
    assert next(r.session for r in other.model.requests if letter.mark in r.text) == other.thread_id
    to = address(other)
    quit_to_shell(other)
    assert shared_lab.run("codex", "archive", to.removeprefix("codex:")).code == 0
    assert "archived" in refusal(to)["fact"]
    assert [refusal(to)["code"] for to in (to, f"codex:{uuid4()}", "codex:nobody")] == ["unknown_address"] * 3
    assert not codex.model.saw("M-misaddressed")


def test_doctor_shows_the_version_and_readable_evidence(shared, codex):
    Letter(shared, address(codex)).consumed()
    [finding] = [f for f in shared.cli("doctor", "--json").json["items"] if f["address"] == address(codex)]
    assert (finding["version"], finding["evidence_readable"], finding["fix"]) == ("0.177.4", True, None)


def test_an_embedded_tui_is_reached_with_no_daemon_and_after_it_has_quit(lab, rig, truth):
    agent = lab.codex(daemon=False)
    to = address(agent)
    early = Letter(rig, to)
    early.reaches(transport_status="pending", waiting_for="turn")
    eventually(lambda: "waiting" in early.kinds)
    truth(agent, "queue, embedded before its first turn", early.receipt, early.mark)
    agent.say("hello")
    truth(agent, "queue, embedded", early.consumed(), early.mark)

    quit_to_shell(agent)
    saved, retracted = Letter(rig, to, "echo $name"), Letter(rig, to)
    truth(agent, "queue, no daemon", saved.reaches(**QUEUED, reason="thread_saved"), saved.mark)
    retracted.reaches(**QUEUED)
    assert retracted.cancel().ok()["transport_status"] == "not_sent"
    assert state_of(rig, to) == "saved"
    assert not [process for process in lab.processes() if process.name() == "codex"]
    assert not (rig.codex_home / "app-server-control/app-server-control.sock").exists()
    assert not agent.model.saw(saved.mark)

    agent.launch("resume", to.removeprefix("codex:"))
    truth(agent, "queue, no daemon, then resumed", saved.consumed(), saved.mark)
    agent.say("anything else?")
    truth(agent, "queue, no daemon, cancelled", retracted.receipt, retracted.mark)


def test_a_message_that_a_hook_blocks_has_vanished(lab, rig, truth):
    command = "if grep -q forbidden; then echo no >&2; exit 2; fi"
    hooks = {"UserPromptSubmit": [{"hooks": [{"type": "command", "command": command}]}]}
    (rig.codex_home / "hooks.json").write_text(json.dumps({"hooks": hooks}))
    agent = lab.codex("hooked", trusted=False)
    agent.press("Enter")
    agent.wait_for("Hooks need review")
    agent.press("Down", "Enter")
    agent.wait_for("mock-model.* · ")
    letter = Letter(rig, address(agent), "forbidden")
    letter.reaches(delivery_status="accepted_unverified", reason="vanished")
    Letter(rig, address(agent)).consumed()
    truth(agent, "queue, a hook blocks it", letter.reaches(reason="vanished", verified=False), letter.mark)
    assert not agent.model.saw(letter.mark)


def test_a_thread_is_never_kept_alive_and_its_mail_waits_for_a_resume(shared_lab, shared, abandoned, truth):
    eventually(lambda: state_of(shared, abandoned.address) == "saved", timeout=150, interval=0.5)
    letter = Letter(shared, abandoned.address)
    letter.reaches(**QUEUED, reason="thread_saved")
    time.sleep(QUIET)
    truth(abandoned, "queue, thread unloaded", letter.reaches(reason="thread_saved"), letter.mark)
    assert (state_of(shared, abandoned.address), abandoned.model.saw(letter.mark)) == ("saved", False)
    thread = abandoned.address.removeprefix("codex:")
    assert shared_lab.run("codex", "queue", "--thread", thread, "--message=wake up", "--resume").code == 0
    truth(abandoned, "queue, a person's --resume", letter.consumed(), letter.mark)
