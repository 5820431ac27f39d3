"""Real agents delegate to each other through MCP, as `signfor setup` leaves them."""

import json
import re

import pytest

from tests.lab import Lab
from tests.support import SIGNFOR, eventually

TOOL_NAMES = {
    "claude": "mcp__signfor__{}",
    "codex": "mcp__signfor.{}",
    "gemini": "mcp_signfor_{}",
    "opencode": "signfor_{}",
}
# What a person would approve at the first call. Codex keeps its default sandbox and approvals.
APPROVALS = {"claude": ["--allowedTools", "mcp__signfor"], "gemini": ["--yolo"]}
# As if every agent had been started from inside the other kinds.
INHERITED = {"CLAUDE_CODE_MESSAGING_SOCKET": "/none", "CODEX_THREAD_ID": "none", "OPENCODE_PID": "none"}


class LabWithSetup(Lab):
    def _start(self, kind, name, model, command, ready, env, pane):
        variables = {key: str(value) for key, value in (self.env | env).items()}
        result = self.rig.cli("setup", command[0], env=variables)
        assert result.code == 0, result
        command = command + APPROVALS.get(command[0], [])
        return super()._start(kind, name, model, command, ready, INHERITED | env, pane)


@pytest.fixture
def lab(bare_rig):
    return LabWithSetup(bare_rig)


def marker(agent, tool, /, **arguments):
    return f"[[tool {TOOL_NAMES[agent.command[0]].format(tool)} {json.dumps(arguments)} ]]"


def start_call(agent, tool, /, **arguments):
    """Have the agent's model call a tool. Returns a function that waits for what the model gets back."""
    before = len(agent.model.requests)
    agent.say(f"go {marker(agent, tool, **arguments)} now")
    session = agent.model.requests[before].session

    def result():
        later = [r for r in agent.model.requests[before + 1 :] if r.session == session and r.answered]
        return next((text for request in later for text in request.tool_results), None)

    def wait():
        text = eventually(result, timeout=90, what=f"the result of {tool}")
        text = text.rpartition('"structuredContent":')[2]  # Gemini CLI quotes the whole frame of an error.
        assert "{" in text, text
        return json.JSONDecoder().raw_decode(text, text.index("{"))[0]

    return wait


def call(agent, tool, /, **arguments):
    return start_call(agent, tool, **arguments)()


def request_in(agent, mark):
    """The id in the envelope that the agent's model got with this mark."""
    eventually(lambda: agent.model.times(mark), timeout=60, what=f"{mark} at {agent.name}")
    [text] = [p for r in agent.model.requests for p in r.prompts if mark in p and "[signfor message" in p]
    return re.search(r"\[signfor message (\S+)\]", text)[1]


def address_of(lab, agent):
    kind = agent.command[0]
    if kind == "gemini":
        lab.rig.register(agent.name, f"tmux:{agent.id}")
        return agent.name
    return f"codex:{agent.thread_id}" if kind == "codex" else f"claude:{agent.name}"


@pytest.mark.parametrize(("asks", "works"), [("claude", "codex"), ("codex", "claude"), ("claude", "gemini")])
def test_one_vendors_agent_asks_anothers_and_consumes_the_answer(lab, rig, truth, asks, works):
    lead, worker = getattr(lab, asks)("lead"), getattr(lab, works)("worker")
    to = address_of(lab, worker)
    asking = start_call(lead, "ask", to=to, body="M-question", boundary="read only", wait=50)
    request = request_in(worker, "M-question")
    assert worker.model.saw("boundary: read only")
    reply = call(worker, "reply", message_id=request, body="M-answer", result="green", wait=0)
    assert (reply["sender"], reply["sender_identity"], reply["to"]) == (to, "observed", address_of(lab, lead))

    asked = asking()
    assert (asked["outcome"], asked["reply"]["body"]) == ("met", "M-answer")
    truth(
        worker, f"asked by {asks} through MCP", rig.wait_for(request, effect_status="replied"), "M-question"
    )
    rig.wait_for(reply["message_id"], effect_status="consumed", timeout=60)
    assert request_in(lead, "M-answer") == reply["message_id"]
    assert call(worker, "complete", message_id=request, evidence="trust me")["error"]["code"] == "forbidden"
    assert call(lead, "complete", message_id=request, evidence="I ran it")["effect_status"] == "completed"
    assert rig.audit()["total"] == 0


def test_gather_returns_at_its_deadline_with_two_answers_and_three_reasons(lab, rig):
    lead, coder, tester = lab.claude("lead"), lab.codex(), lab.claude("tester")
    killed, silent = lab.claude("killed"), lab.claude("silent")
    held = lab.claude("held", settings={"crossSessionInbound": "hold"})
    workers = {address_of(lab, worker): worker for worker in (coder, tester, killed, held, silent)}
    requests = {
        worker: call(lead, "ask", to=to, body=f"M-for-{worker.name}", wait=0)["message_id"]
        for to, worker in workers.items()
    }
    for worker in killed, silent:
        rig.wait_for(requests[worker], effect_status="consumed")
    killed.kill()
    for worker in coder, tester:
        request = request_in(worker, f"M-for-{worker.name}")
        reply = call(worker, "reply", message_id=request, body=f"M-from-{worker.name}")
        rig.wait_for(reply["message_id"], effect_status="consumed")

    gathered = call(lead, "gather", message_ids=list(requests.values()), wait=3)
    assert [answer["reply"]["body"] for answer in gathered["answers"]] == ["M-from-codex", "M-from-tester"]
    assert {silence["request"]["to"]: silence["why"] for silence in gathered["silent"]} == {
        "claude:killed": "gone",
        "claude:held": "held",
        "claude:silent": "consumed_unanswered",
    }
    assert (held.model.saw("M-for-held"), silent.model.times("M-for-silent")) == (False, 1)
    assert (gathered["outcome"], rig.cli("gather", *requests.values(), "--wait", "1").code) == ("pending", 5)


def test_codex_cannot_use_the_cli_and_each_thread_of_its_daemon_is_itself_through_mcp(lab, rig):
    first, second = lab.codex("first"), lab.codex("second")
    rig.register("pane-of-first", f"tmux:{first.id}")  # The daemon's environment names this pane.
    second.say(f"try [[run {SIGNFOR} whoami]] now")
    eventually(lambda: second.model.saw("blocked_by_sandbox"))
    assert call(second, "whoami")["name"] == f"codex:{second.thread_id}"
    rig.http("DELETE", "/v1/peers/pane-of-first").ok()
    assert call(first, "whoami")["name"] == f"codex:{first.thread_id}"


def test_claude_code_is_still_known_after_clear_and_its_open_request_is_audited(lab, rig):
    rig.register("lead")
    bob = lab.claude("bob")
    request = rig.send("claude:bob", "M-task", sender="lead", expects_reply=True)["message_id"]
    rig.wait_for(request, effect_status="consumed")
    bob.wait_until("idle")
    before = bob.entry["sessionId"]
    bob.enter("/clear")
    eventually(lambda: bob.entry["sessionId"] != before)
    rig.wait_for(request, reason="receiver_reset")
    receipt = call(bob, "send", to="lead", body="I was cleared")
    assert (receipt["sender"], receipt["sender_identity"]) == ("claude:bob", "observed")


def test_opencode_is_known_by_its_process_or_by_its_pane(lab, rig):
    listening, plain = lab.opencode("listening"), lab.opencode("plain", listen=False)
    assert call(listening, "whoami")["name"].startswith("opencode:ses_")
    rig.register("plain", f"tmux:{plain.id}")
    identity = call(plain, "whoami")
    assert (identity["name"], identity["identity"]) == ("plain", "observed")


def test_a_broadcast_takes_an_agent_and_its_pane_for_one(lab, rig):
    for name in "ann", "bob":
        rig.register(f"pane-of-{name}", f"tmux:{lab.claude(name).id}")
    with rig.client() as operator:
        assert operator.broadcast("hi", to=["pane-of-ann", "claude:ann"]).recipients == ["pane-of-ann"]
        for address in "pane-of-ann", "claude:ann":
            broadcast = operator.broadcast("M-hello", to=[address], confirm_count=1, wait=0)
            assert operator.gather(broadcast.broadcast_id, wait=0).scope.not_asked == ["pane-of-bob"]
