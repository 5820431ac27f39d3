"""The mock's log is the ground truth of the other tests, so it is checked first."""

import pytest

from tests.lab import Lab
from tests.support import eventually

AGENTS = {
    "claude": lambda lab: lab.claude("bob", "--dangerously-skip-permissions"),
    "codex": lambda lab: lab.codex(),
    "codex-embedded": lambda lab: lab.codex(daemon=False),
    "gemini": lambda lab: lab.gemini("gemini", "--yolo"),
    "opencode": lambda lab: lab.opencode(),
}


@pytest.mark.parametrize("kind", AGENTS)
def test_the_log_shows_what_a_person_typed_and_whether_it_was_answered(lab, kind):
    agent = AGENTS[kind](lab)
    agent.say("M-first [[hold]] [[run echo M-$((6*7))]]")
    assert (agent.model.saw("M-first"), agent.model.times("M-first")) == (True, 0)
    agent.model.release()
    eventually(lambda: agent.model.times("M-42"))
    agent.say("M-second")
    eventually(lambda: agent.model.order(["M-second", "M-first"]) == ["M-first", "M-second"])
    if kind.startswith("codex"):
        assert agent.thread_id == agent.model.requests[0].session


def test_no_agent_starts_outside_the_namespace(bare_rig, monkeypatch):
    monkeypatch.delenv("LAB_NETWORK")
    with pytest.raises(RuntimeError, match="tests/agents/run"):
        Lab(bare_rig)
