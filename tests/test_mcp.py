"""`signfor mcp`: its tools, and how it knows its caller."""

import json
import subprocess

import psutil
import pytest

from signfor import mcp_tools
from signfor.guidance import GUIDE
from tests.support import SIGNFOR, eventually, ids
from tests.support.fake_claude import FakeClaude
from tests.support.mcp_session import McpSession

THREAD = "01a00000-0000-7000-8000-000000000001"


@pytest.mark.parametrize("mode", ["auto", "legacy"])
def test_the_tools_are_listed_with_plain_schemas_even_with_no_broker(bare_rig, mode):
    session = McpSession(bare_rig, mode=mode)
    tools = session.tools()
    assert " ".join(tools) == "send ask reply inbox read ack status wait gather complete list whoami"
    for tool in tools.values():
        assert tool.description
        assert all("type" in field for field in tool.input_schema["properties"].values()), tool.name
        # Codex asks for approval of a tool that does not say both.
        assert (tool.annotations.destructive_hint, tool.annotations.open_world_hint) == (False, False)
    assert session.client.instructions == GUIDE


def test_exactly_the_tools_that_write_nothing_are_called_read_only(team):
    lead = McpSession(team, "--as", "lead")
    mail = team.send("lead", "for you", sender="qa")["message_id"]
    request = team.send("qa", "well?", sender="lead")["message_id"]
    team.inbox("qa")
    calls = {
        "send": {"to": "qa", "body": "hi"},
        "ask": {"to": "qa", "body": "hi", "wait": 0},
        "status": {"message_id": mail},
        "wait": {"message_id": mail, "wait": 0.1},
        "gather": {"message_ids": [request], "wait": 0.1},
        "inbox": {},
        "read": {"message_id": mail},
        "ack": {"message_ids": [mail]},
        "reply": {"message_id": mail, "body": "ok"},
        "complete": {"message_id": request, "evidence": "I ran it"},
        "list": {},
        "whoami": {},
    }
    log, wrote = team.signfor_home / "signfor.db-wal", {}
    for name, arguments in calls.items():
        before = log.read_bytes()
        lead.call(name, **arguments)
        wrote[name] = log.read_bytes() != before
    assert wrote == {name: not tool.annotations.read_only_hint for name, tool in lead.tools().items()}


def test_a_mailbox_peer_fetches_reads_and_acks(team):
    qa = McpSession(team, env={"SIGNFOR_PEER": "qa"})
    body = 'run `make` "$NOW"\r\n你好 \x1b[2J'
    first, second = (team.send("qa", body, sender="lead")["message_id"] for _ in range(2))
    page = qa.call("inbox", limit=1)
    assert (ids(page["items"]), page["total"], page["items"][0]["body"]) == ([first], 2, body)
    assert "no authority" in page["notice"]
    assert ids(qa.call("inbox", cursor=page["next_cursor"])["items"]) == [second]
    assert qa.call("read", message_id=first)["body"] == body
    assert team.status(first)["effect_status"] == "unchecked"
    assert qa.call("ack", message_ids=[first]) == {"acked": [first], "ignored": []}
    assert ids(team.inbox("qa")) == [second]
    assert [peer["name"] for peer in qa.call("list")["items"]] == ["docs", "lead", "qa"]


def test_a_long_body_comes_whole_or_in_the_parts_that_are_asked_for(team):
    qa = McpSession(team, "--as", "qa")
    body = "".join(f"{number}é\n" for number in range(30_000))
    message_id = team.send("qa", body)["message_id"]
    assert qa.call("read", message_id=message_id)["body"] == body
    parts, offset = [], 0
    while offset is not None:
        part = qa.call("read", message_id=message_id, offset=offset, length=50_000)
        parts.append(part["body"])
        offset = part["next_offset"]
    assert ("".join(parts), len(parts), part["body_length"]) == (body, 4, len(body))


def test_a_result_is_the_apis_receipt_with_the_outcome_of_the_goal(team):
    lead = McpSession(team, "--as", "lead")
    for mode, outcome in {"consume": "met", "refuse": "not_delivered"}.items():
        FakeClaude(team, mode, mode)
        result = lead.call("send", to=mode, body="hello", until="consumed", wait=30)
        assert result.pop("outcome") == outcome
        assert result | {"body": "hello"} == team.status(result["message_id"])


def test_a_wait_that_ends_is_pending_and_can_be_taken_up_again(team):
    lead = McpSession(team, "--as", "lead")
    asked = lead.call("ask", to="qa", body="is it green?", wait=0.1)
    request = asked["message_id"]
    team.ack("qa", request)
    waits = [
        asked,
        lead.call("wait", message_id=request, wait=0.1),
        lead.call("gather", message_ids=[request], wait=0.1),
        lead.call("inbox", wait=0.1),
    ]
    assert [result["outcome"] for result in waits] == ["pending"] * 4
    waiting = lead.start("wait", message_id=request, wait=10**9)
    assert lead.call("whoami")["name"] == "lead"  # A call that waits holds up no other.
    team.send(None, "green", sender="qa", in_reply_to=request)
    result = waiting.result(60).structured_content
    assert (result["outcome"], result["reply"]["body"]) == ("met", "green")


async def test_a_long_wait_is_cut_to_what_an_agent_allows(team, monkeypatch):
    monkeypatch.setattr(mcp_tools, "LONGEST_WAIT", 0.1)
    async with team.async_client("lead") as client:
        result = await mcp_tools.Ask("qa", "is it green?", wait=3600).run(client)
    assert result["outcome"] == "pending"


def test_bad_calls_are_errors_that_store_nothing(team):
    lead = McpSession(team, "--as", "lead")
    assert lead.refusal("send", to="aq", body="hi") == "unknown_address"
    assert lead.refusal("send", to="qa", body=" ") == "empty_body"
    assert lead.refusal("send", to="qa", body="x" * (1 << 20) + "x") == "too_large"
    for arguments in {}, {"body": 7}, {"body": "hi", "wait": -1}, {"body": "hi", "until": "done"}:
        assert lead.refusal("send", to="qa", **arguments) == "bad_request"
    assert lead.refusal("status", message_id="../peers") in ("unknown_message", "bad_request")
    assert lead.refusal("observe", file="notes.txt") == "bad_request"
    assert team.messages() == []
    assert lead.call("send", to="qa", body="hi", in_reply_to=None, wait="1")["outcome"] == "met"


def test_the_server_outlives_the_broker_and_keeps_its_connection(bare_rig):
    lead = McpSession(bare_rig, "--as", "lead")
    assert lead.refusal("send", to="qa", body="too early") == "no_broker"
    bare_rig.start().register("qa")
    lead.call("send", to="qa", body="first")
    bare_rig.restart()
    lead.call("send", to="qa", body="second")
    [server] = [child for child in psutil.Process().children() if "mcp" in child.cmdline()]
    connections = server.net_connections("unix")
    lead.call("send", to="qa", body="third")
    assert server.net_connections("unix") == connections
    assert [item["body"] for item in bare_rig.inbox("qa")] == ["first", "second", "third"]


def test_the_server_ends_with_its_input_even_during_a_wait(team):
    server = team.spawn(
        SIGNFOR, "mcp", "--as", "qa", stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
    )
    greeting = {
        "protocolVersion": "2025-06-18",
        "capabilities": {},
        "clientInfo": {"name": "t", "version": "1"},
    }
    frames = [
        {"id": 1, "method": "initialize", "params": greeting},
        {"method": "notifications/initialized"},
        {
            "id": 2,
            "method": "tools/call",
            "params": {"name": "ask", "arguments": {"to": "docs", "body": "?"}},
        },
    ]
    for frame in frames:
        server.stdin.write(json.dumps({"jsonrpc": "2.0"} | frame).encode() + b"\n")
    eventually(team.messages)
    server.stdin.close()
    assert server.wait(25) == 0  # The ask would wait for 30 s.


def test_claude_code_is_known_by_its_socket_also_after_clear_and_a_new_name(team):
    bob = FakeClaude(team, "bob")
    session = McpSession(team, env=bob.env | {"SIGNFOR_PEER": "docs"}, program="claude-code")
    request = session.call("ask", to="qa", body="is it green?", wait=0)
    assert (request["sender"], request["sender_identity"]) == ("claude:bob", "observed")
    bob.clear()
    team.register("builder", "claude:bob")
    assert session.call("whoami") == {"name": "builder", "address": "claude:bob", "identity": "observed"}
    reply = team.send(None, "green", sender="qa", in_reply_to=request["message_id"])
    assert session.call("wait", message_id=request["message_id"])["reply"]["body"] == "green"
    team.wait_for(reply["message_id"], effect_status="consumed")


def test_an_agent_started_inside_claude_code_is_not_taken_for_it(team):
    bob = FakeClaude(team, "bob")
    session = McpSession(team, env=bob.env)
    assert session.call("whoami")["name"] == "claude:bob"
    assert session.call("whoami", meta={"threadId": THREAD})["name"] is None
    assert McpSession(team, env=bob.env, program="gemini-cli-mcp-client").call("whoami")["name"] is None


def test_claude_code_started_inside_codex_is_itself(team):
    env = FakeClaude(team, "bob").env | {"CODEX_THREAD_ID": THREAD}
    assert McpSession(team, env=env, program="claude-code").call("whoami")["name"] == "claude:bob"
    assert McpSession(team, env=env).refusal("whoami") == "ambiguous_identity"


def test_the_operators_name_outranks_the_agent(team):
    session = McpSession(team, "--as", "qa", env=FakeClaude(team, "bob").env)
    identity = session.call("whoami", meta={"threadId": THREAD})
    assert (identity["name"], identity["identity"]) == ("qa", "claimed")


def test_a_caller_with_no_identity_can_send_a_note_and_cannot_ask(team):
    FakeClaude(team, "bob")
    nobody = McpSession(team)
    note = nobody.call("send", to="bob", body="for your information", wait=30)
    assert (note["outcome"], note["sender"], note["reply_to"]) == ("met", None, None)
    assert nobody.refusal("ask", to="qa", body="well?") == "missing_reply_address"
    assert nobody.refusal("inbox") == "unknown_identity"
