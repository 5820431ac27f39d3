"""Waiting for many answers, and why the rest are silent."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import ids
from tests.support.fake_claude import FakeClaude
from tests.support.interfaces import EVERY, Http, code


def ask(rig, *workers, **options):
    return [Http(rig, "lead").ask(worker, "is it yours?", **options)["message_id"] for worker in workers]


def reasons(gathered):
    return {silence["request"]["to"]: silence["why"] for silence in gathered["silent"]}


@pytest.mark.parametrize("via", EVERY)
def test_a_worker_that_takes_the_task_and_goes_idle_is_named(team, via):
    """Field fault: of two workers with a deadline, one replies and one consumes the task and goes idle."""
    FakeClaude(team, "idle")
    replied, ignored = ask(team, "qa", "idle", reply_within=1)
    team.wait_for(ignored, effect_status="consumed")
    Http(team, "qa").reply(replied, "mine")
    gathered = via(team, "lead").gather(replied, ignored)
    assert [answer["reply"]["body"] for answer in gathered["answers"]] == ["mine"]
    assert (gathered["met"], reasons(gathered)) == (False, {"claude:idle": "consumed_unanswered"})
    team.wait_for(ignored, reason="reply_overdue")
    assert ids(team.audit()["items"]) == [ignored]


@pytest.mark.broker(window=0.5)
def test_each_silent_worker_has_its_own_reason(team):
    situations = {
        "ignore": ("accepted_unverified", "never_verified"),
        "hold": ("held", "held"),
        "refuse": ("refused", "refused"),
        "drop": ("dropped", "dropped"),
        "enqueue": ("verified_enqueued", "not_consumed"),
    }
    requests = []
    for mode, (delivery, _) in situations.items():
        FakeClaude(team, mode, mode)
        requests += ask(team, mode)
        team.wait_for(requests[-1], delivery_status=delivery)
    for fate, reason in {"kill": "receiver_gone", "clear": "receiver_reset"}.items():
        worker = FakeClaude(team, fate)
        requests += ask(team, fate)
        team.wait_for(requests[-1], effect_status="consumed")
        getattr(worker, fate)()
        team.wait_for(requests[-1], reason=reason)
    requests += ask(team, "qa")
    team.post(f"/v1/messages/{requests[-1]}/cancel", {"reason": "not needed"}).ok()

    expected = {f"claude:{mode}": why for mode, (_, why) in situations.items()}
    expected |= {"claude:kill": "gone", "claude:clear": "cleared", "qa": "not_sent"}
    assert reasons(Http(team, "lead").gather(*requests, wait=0)) == expected
    result = team.cli("gather", *requests, "--wait", "0")
    assert result.code == 5
    assert set(expected.items()) <= {tuple(line.split()[:2]) for line in result.out.splitlines()}


@pytest.mark.parametrize("via", EVERY)
def test_a_quorum_ends_the_wait(team, via):
    lead, requests = via(team, "lead"), ask(team, "qa", "docs")
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(lead.gather, *requests, quorum=1, wait=600)
        Http(team, "docs").reply(requests[1], "mine")
        gathered = waiting.result(45)
    assert (gathered["met"], reasons(gathered)) == (True, {"qa": "never_verified"})
    assert code(lead.gather(*requests, quorum=3)) == "bad_request"


def test_the_exit_code_says_whether_enough_answered(team):
    requests = ask(team, "qa", "docs")
    Http(team, "qa").reply(requests[0], "mine")

    def exit_code(*options):
        return team.cli("gather", *requests, "--wait", "0", *options).code

    assert [exit_code(), exit_code("--all"), exit_code("--quorum", "2"), exit_code("--any")] == [5, 5, 5, 0]
    assert exit_code("--quorum", "0") == 2
    Http(team, "docs").reply(requests[1], "not mine")
    result = team.cli("gather", *requests, requests[0])
    assert result.code == 0
    assert all(part in result.out for part in ("Answered: 2 of 2", "| mine", "| not mine"))


def test_a_third_partys_reply_is_no_answer(team):
    [request] = ask(team, "qa")
    assert "only a reply from qa" in Http(team, "docs").reply(request, "qa says yes")["warning"]
    assert Http(team, "lead").gather(request, wait=0)["answers"] == []


def test_nobody_waits_for_a_worker_that_has_exited(team):
    bob = FakeClaude(team, "bob")
    [request] = ask(team, "bob")
    team.wait_for(request, effect_status="consumed")
    bob.kill()
    assert reasons(Http(team, "lead").gather(request, wait=600)) == {"claude:bob": "gone"}


def test_an_unknown_id_is_an_error_and_not_a_silent_worker(team):
    assert team.cli("gather", *ask(team, "qa"), "ffffffff", "--wait", "0").code == 3
