"""The forms of two common faults in which the broker, and not the agent, holds the message."""

import pytest

from signfor_broker.envelope import ids_in
from tests.support.scripted_tui import ScriptedTui


def test_mail_that_the_broker_holds_goes_once_if_its_agent_became_free_while_it_was_down(rig):
    """Field fault: queue for a busy agent, stop the broker, let the agent go idle, start the broker."""
    tui = ScriptedTui(rig, "qa", dialog=True)
    tui.register()
    held = rig.send("qa", "when you are free")["message_id"]
    rig.wait_for(held, transport_status="pending", waiting_for="dialog")
    rig.stop()
    tui.set(dialog=False)
    rig.restart()
    rig.wait_for(held, effect_status="no_staged_residual")
    assert (list(map(ids_in, tui.submitted)), len(tui.pastes), tui.enters) == ([[held]], 1, 1)


@pytest.mark.broker(window=0.2, stuck_after=1)
def test_a_draft_that_outlasts_every_timeout_is_still_left_alone(rig):
    """Field fault: a two-line draft stays in the input for long."""
    draft = "I was thinking\nthat we should"
    tui = ScriptedTui(rig, "qa", box=draft)
    tui.register()
    held = rig.send("qa", "run the suite", wait_for_idle=0.2, expires_in=3)["message_id"]
    assert "draft" in rig.wait_for(held, reason="stuck_pending")["attention"]["next_action"]
    rig.wait_for(held, transport_status="not_sent")
    assert (tui.box, tui.pastes, tui.enters) == (draft, [], 0)
