"""The HTTP route to the real OpenCode, checked against what its model got."""

import pytest

from signfor_broker.envelope import header
from tests.support import SIGNFOR, eventually, ids
from tests.support.bodies import mixed_bodies
from tests.support.letter import QUEUED, RECORDED, Letter


def start(lab, name="opencode", *args, **options):
    """A session exists only after its first prompt."""
    agent = lab.opencode(name, *args, **options)
    agent.say(f"hello from {name}")
    eventually(lambda: agent.model.times(f"hello from {name}"))
    agent.address = f"opencode:{agent.model.requests[-1].session}"
    return agent


def busy_with(rig, agent, text="[[hold]]"):
    letter = Letter(rig, agent.address, text)
    eventually(lambda: agent.model.saw(letter.mark))
    return letter


@pytest.fixture(scope="module")
def opencode(shared_lab):
    return start(shared_lab)


@pytest.fixture
def shared(shared_lab):
    return shared_lab.rig


def test_an_idle_session_is_discovered_and_consumes_it(shared, opencode, truth):
    [listed] = [peer for peer in shared.get("/v1/peers").ok()["items"] if peer["route"] == "opencode"]
    assert (listed["address"], listed["state"], listed["version"]) == (opencode.address, "alive", "1.19.5")
    letter = Letter(shared, opencode.address)
    truth(opencode, "HTTP, idle", letter.consumed(), letter.mark)
    [finding] = [f for f in shared.cli("doctor", "--json").json["items"] if f["route"] == "opencode"]
    assert (finding["evidence_readable"], finding["fix"]) == (True, None)


def test_a_busy_session_has_it_only_queued(shared, opencode, truth):
    running = busy_with(shared, opencode)
    first, second = Letter(shared, opencode.address), Letter(shared, opencode.address)
    truth(opencode, "HTTP, busy", second.reaches(**QUEUED, attention=None), second.mark)
    assert running.reaches(**RECORDED)
    assert first.cancel().json["error"]["code"] == "too_late"
    opencode.model.release()
    truth(opencode, "HTTP, busy, first of two", first.consumed(), first.mark)
    truth(opencode, "HTTP, busy, second of two", second.consumed(), second.mark)


def test_an_unknown_session_is_refused(shared, opencode):
    error = shared.post("/v1/messages", {"to": "opencode:ses_nobody", "body": "M-misaddressed"}).json["error"]
    assert (error["code"], opencode.address in error["action"]) == ("unknown_address", True)
    assert not opencode.model.saw("M-misaddressed")


def test_a_persons_draft_is_left_alone(shared, opencode, truth):
    opencode.type("my own draft")
    letter = Letter(shared, opencode.address)
    truth(opencode, "HTTP, a draft in the composer", letter.consumed(), letter.mark)
    assert "my own draft" in opencode.screen()
    assert not opencode.model.saw("my own draft")
    opencode.press("C-c")


def test_a_message_id_used_before_posts_nothing(shared, opencode, truth):
    letter = Letter(shared, opencode.address)
    letter.consumed()
    again = {"to": opencode.address, "body": f"{letter.mark} run the suite", "message_id": letter.id}
    assert shared.post("/v1/messages", again).status == 200
    Letter(shared, opencode.address).consumed()
    truth(opencode, "HTTP, an id used before", letter.receipt, letter.mark)


def test_an_open_approval_is_left_alone_and_declining_it_pauses_the_queue(
    shared_lab, shared, opencode, truth
):
    busy_with(shared, opencode, "[[run touch approved]]").consumed()
    opencode.wait_for("Permission required")
    letter = Letter(shared, opencode.address)
    truth(opencode, "HTTP, approval open", letter.reaches(**QUEUED, attention=None), letter.mark)
    assert "Permission required" in opencode.screen()
    opencode.press("Escape")
    truth(opencode, "HTTP, approval declined", letter.reaches(**QUEUED, reason="queue_paused"), letter.mark)
    assert not opencode.model.saw(letter.mark)
    opencode.say("carry on")
    letter.consumed()
    assert not (shared_lab.project / "approved").exists()


def test_esc_leaves_what_was_queued_for_the_next_prompt(shared, opencode, truth):
    stopped = busy_with(shared, opencode)
    letter = Letter(shared, opencode.address)
    letter.reaches(**QUEUED)
    opencode.press("Escape", "Escape")
    truth(
        opencode,
        "HTTP, Esc before the answer",
        stopped.reaches(**RECORDED, reason="not_consumed"),
        stopped.mark,
    )
    truth(opencode, "HTTP, queued, then Esc", letter.reaches(**QUEUED, reason="queue_paused"), letter.mark)
    opencode.say("carry on")
    truth(opencode, "HTTP, Esc and a typed turn", letter.consumed(), letter.mark)


def test_a_failed_request_is_not_consumed_until_the_next_turn(shared, opencode, truth):
    opencode.model.fail_with = 400
    try:
        letter = Letter(shared, opencode.address)
        truth(
            opencode,
            "HTTP, model request fails",
            letter.reaches(**RECORDED, reason="not_consumed"),
            letter.mark,
        )
    finally:
        opencode.model.fail_with = None
    Letter(shared, opencode.address).consumed()
    truth(opencode, "HTTP, the turn after the failure", letter.consumed(), letter.mark)


def test_mail_waits_while_an_undo_can_still_be_redone(shared, opencode, truth):
    Letter(shared, opencode.address).consumed()
    opencode.enter("/undo")
    opencode.wait_for("reverted")
    letter = Letter(shared, opencode.address)
    truth(
        opencode,
        "HTTP, after /undo",
        letter.reaches(transport_status="pending", waiting_for="draft"),
        letter.mark,
    )
    opencode.press("C-c")
    opencode.enter("/redo")
    truth(opencode, "HTTP, after /redo", letter.consumed(), letter.mark)


def test_a_command_in_the_session_is_known_as_that_session(shared, opencode):
    shared.register("lead")
    question = Letter(shared, opencode.address, sender="lead", expects_reply=True)
    question.consumed()
    opencode.say(f"[[run {SIGNFOR} reply {question.id} done --wait 0]]")
    question.reaches(effect_status="replied")
    [reply] = shared.inbox("lead")
    assert (reply["sender"], reply["sender_identity"]) == (opencode.address, "observed")


def test_fifty_mixed_bodies_arrive_once_whole_and_in_order(shared_lab, shared, opencode):
    (shared_lab.project / "x").write_text("M-attached")
    bodies = mixed_bodies()
    sent = ids([shared.send(opencode.address, body) for body in bodies])
    for message_id in sent:
        shared.wait_for(message_id, effect_status="consumed", timeout=120)
    headers = [header(message_id) for message_id in sent]
    assert opencode.model.order(headers) == headers
    for first_line, body in zip(headers, bodies, strict=True):
        assert (
            f"\n{body}\n"
            in opencode.model.answered_text().partition(first_line)[2].partition("[signfor end]")[0]
        )
    assert not list(shared_lab.project.glob("executed-*"))
    assert not opencode.model.saw("M-attached")


def test_a_message_does_not_take_the_session_out_of_plan_mode(shared, opencode):
    opencode.press("Tab")
    opencode.say("only plan")
    letter = Letter(shared, opencode.address)
    letter.consumed()
    opencode.wait_for(r"\[signfor end\][^▣]*▣  Plan")


def test_two_processes_in_one_folder_need_a_port_and_one_that_has_exited_gets_nothing(lab, rig, truth):
    first, second = start(lab, "first"), start(lab, "second")
    error = rig.post("/v1/messages", {"to": first.address, "body": "which one?"}).json["error"]
    assert (error["code"], f"{first.address}:{first.port}" in error["fact"]) == ("ambiguous_address", True)
    rig.register("qa", f"{first.address}:{first.port}")
    letter = Letter(rig, "qa")
    truth(first, "HTTP, one of two processes", letter.consumed(), letter.mark)
    first.wait_for(letter.mark)
    assert letter.mark not in second.screen()

    first.kill()
    late = Letter(rig, "qa")
    truth(first, "HTTP, exited", late.reaches(transport_status="pending", waiting_for="offline"), late.mark)
