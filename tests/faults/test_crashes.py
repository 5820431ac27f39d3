"""The broker is killed at each of its steps in turn, and at random. invariants.py says what must hold."""

import contextlib
import itertools
import signal

import pytest

from tests.faults import invariants
from tests.faults.agents import Claude, Codex, OpenCode, Terminal
from tests.faults.invariants import Truth
from tests.faults.rig import BROKEN_OFF
from tests.soak import kills
from tests.support import eventually

COMMITS = {"before commit", "after commit"}
HAND_OVER = {*COMMITS, "before hand-over", "after hand-over"}


def crash_at_every_step(rig, truth, scenario, first=None, **settings):
    """Each run dies one step later, and its caller then retries it all. Returns the steps that it died at.

    `scenario(ids)` makes the same calls whenever it is given the same ids.
    """
    died_at = set()
    for step in itertools.count(1):
        ids = [truth.new_id() for _ in range(3)]
        rig.stop()
        with contextlib.suppress(ChildProcessError, *BROKEN_OFF):
            rig.start(crash_at=(step, first), **settings)
            scenario(ids)
            invariants.wait_until_settled(rig)
        if (code := rig.stop()) == 0:
            break
        assert code == -signal.SIGKILL
        died_at.add(rig.steps[-1])
        rig.start(**settings)
        assert truth.stored <= {receipt["message_id"] for receipt in rig.messages()}, rig.steps
        scenario(ids)
        eventually(lambda: invariants.check(rig, truth), interval=0.02)
    rig.start(**settings)
    eventually(lambda: invariants.check(rig, truth))
    return died_at


def test_a_conversation_by_mailbox_outlives_a_crash_at_every_step(team):
    truth = Truth()

    def converse(ids):
        asked, answer, withdrawn = ids
        truth.send(team, "qa", asked, sender="lead", expects_reply=True)
        team.inbox("qa")
        truth.signed.add(asked)
        truth.send(team, None, answer, sender="qa", in_reply_to=asked)
        truth.replied.add(asked)
        truth.ack(team, "lead", answer)
        truth.send(team, "docs", withdrawn, sender="lead")
        team.post(f"/v1/messages/{withdrawn}/cancel", {"reason": "not needed"}).ok()
        truth.cancelled.add(withdrawn)

    assert crash_at_every_step(team, truth, converse) == COMMITS


@pytest.mark.parametrize("kind", [Claude, Codex, OpenCode])
def test_an_agent_gets_a_message_at_most_once_whatever_step_the_broker_dies_at(rig, kind):
    agent = kind(rig, "bob")
    truth = Truth([agent])

    def send(ids):
        truth.send(rig, "bob", ids[0], sender=f"lead-{ids[0]}")  # Each sender has a pace of its own.

    assert crash_at_every_step(rig, truth, send, window=0.5) == HAND_OVER
    for receipt in rig.messages():
        arrived = receipt["message_id"] in agent.arrived()
        assert arrived or receipt["attention"]["reason"] == "unconfirmed"


@pytest.mark.parametrize("swallowed", [0, 1])
def test_a_pane_gets_one_paste_and_one_extra_enter_at_most_whatever_step_the_broker_dies_at(rig, swallowed):
    agent = Terminal(rig, "qa")
    truth, tui, enters = Truth([agent]), agent.fake, {}

    def send(ids):
        if ids[0] not in enters:
            enters[ids[0]] = tui.enters
            tui.set(swallow=swallowed)
        truth.send(rig, "qa", ids[0])
        eventually(lambda: rig.status(ids[0])["transport_status"] not in ("pending", "sending"))
        eventually(lambda: rig.status(ids[0])["effect_status"] != "staged" or rig.status(ids[0])["remedy"])
        invariants.wait_until_settled(rig)
        assert tui.enters - enters[ids[0]] <= 2
        if ids[0] in tui.box:
            rig.wait_for(ids[0], reason="staged")
            tui.set(box="")  # As a person would, so that the next run takes the same steps.
            rig.post(f"/v1/messages/{ids[0]}/verify").ok()
            rig.wait_for(ids[0], effect_status="no_staged_residual")

    first = "after key" if swallowed else None  # Until then the steps are the same.
    died_at = crash_at_every_step(rig, truth, send, first, window=0.1, follow_up_window=0.1)
    assert died_at >= {*COMMITS, "before key", "after key", "after hand-over"}
    assert swallowed or died_at >= {*HAND_OVER, "before paste", "after paste"}
    assert tui.submitted and all(text.count("[signfor message") == 1 for text in tui.submitted)


def test_random_kills_under_load_lose_and_double_nothing():
    states = kills.run(25, seed=1)
    assert states["mailbox", "accepted", "replied"] and states["mailbox", "accepted", "consumed"]
