"""Who may call the broker, and what it keeps private."""

import socket
import stat

import psutil
import pytest

from tests.support import SIGNFOR, ids, need
from tests.support.fake_claude import FakeClaude

MESSAGE = {"to": "qa", "body": "run the suite"}
on_tcp = pytest.mark.broker(listen=True, log_level="debug")


def bearer(token):
    return {"Authorization": f"Bearer {token}"}


def test_no_tcp_port_is_open_by_default(rig):
    assert psutil.Process(rig.broker.pid).net_connections("inet") == []


@on_tcp
def test_the_token_opens_tcp(team):
    assert team.post("/v1/messages", MESSAGE, tcp=True, headers=bearer(team.token)).status == 201
    own_origin = bearer(team.token) | {"Origin": team.url}
    assert team.post("/v1/messages", MESSAGE, tcp=True, headers=own_origin).status == 201


@on_tcp
def test_without_the_token_only_health_answers(team):
    assert team.get("/healthz", tcp=True).ok()["status"] == "ok"
    for path in (
        "/v1/messages",
        "/v1/audit",
        "/v1/peers",
        "/v1/inbox/qa",
        "/v1/events",
        "/metrics",
        "/openapi.json",
    ):
        assert team.get(path, tcp=True).status == 401, path


@on_tcp
def test_strangers_are_refused_and_nothing_is_stored(team):
    """Field fault: calls with no token, a foreign Host, a foreign Origin and a form post."""
    token = bearer(team.token)
    for headers, status in [
        ({}, 401),
        (bearer(""), 401),
        (bearer(team.token[:-1]), 401),
        (bearer("é" * 10), 401),
        (token | {"Host": "example.com"}, 403),
        (token | {"Host": f"127.0.0.1.example.com:{team.port}"}, 403),
        (token | {"Origin": "https://example.com"}, 403),
        (token | {"Origin": "null"}, 403),
        (token | {"Origin": f"http://127.0.0.1:{team.port + 1}"}, 403),
        (token | {"Content-Type": "application/x-www-form-urlencoded"}, 415),
        (token | {"Content-Type": "text/plain"}, 415),
    ]:
        reply = team.post("/v1/messages", MESSAGE, tcp=True, headers=headers)
        assert reply.status == status, (headers, reply.text)
        reply.error(status)
    assert team.messages() == []


def test_the_home_is_private_whatever_the_umask(bare_rig):
    """Field fault: the token and the database must be private to their owner."""
    rig = bare_rig.start(command=("sh", "-c", 'umask 0 && exec "$0" "$@"', SIGNFOR), listen=True)
    rig.register("qa")
    paths = [rig.signfor_home, *rig.signfor_home.iterdir()]
    assert {path.name for path in paths} >= {"token", "signfor.db", "broker.sock"}
    assert [path.name for path in paths if stat.S_IMODE(path.stat().st_mode) & 0o077] == []


@on_tcp
def test_the_cli_reaches_a_remote_broker_with_url_and_token(team):
    remote = {"SIGNFOR_HOME": str(team.folder("elsewhere")), "SIGNFOR_URL": team.url}
    refused = team.cli("send", "qa", "hi", "--json", env=remote | {"SIGNFOR_TOKEN": "wrong"})
    assert (refused.code, refused.json["error"]["code"]) == (2, "unauthorized")
    sent = team.cli("send", "qa", "hi", "--json", env=remote | {"SIGNFOR_TOKEN": team.token})
    assert ids(team.inbox("qa")) == [sent.json["message_id"]]


@on_tcp
def test_logs_and_evidence_hold_no_body_and_no_token(team):
    secret = "the launch code is 0451"
    bob, held = FakeClaude(team, "bob"), FakeClaude(team, "held", mode="hold")
    team.wait_for(team.send("claude:bob", secret)["message_id"], effect_status="consumed")
    team.wait_for(team.send("claude:held", secret)["message_id"], delivery_status="held")
    for to in ("qa", "nobody"):
        team.post("/v1/messages", {"to": to, "body": secret}, tcp=True, headers=bearer(team.token))
    # A request that the HTTP parser itself rejects must not be quoted either.
    with socket.create_connection(("127.0.0.1", team.port)) as raw:
        raw.sendall(f"GET / HTTP/1.1\r\nAuthorization: Bearer {team.token}\0\r\n\r\n".encode())
        assert b" 400 " in raw.recv(100)
    shown = team.get("/v1/messages").text + team.get("/v1/audit").text
    team.stop()
    assert team.log
    for private in (secret, team.token, bob.token, held.token):
        assert private not in shown + team.log


def test_a_sandboxed_client_is_told_blocked_and_not_down(team):
    """Field fault: the client runs with socket connections denied while the broker is up."""
    sandbox = (need("strace"), "-f", "-o", "/dev/null", "-e", "inject=connect:error=EPERM", SIGNFOR)
    result = team.run(*sandbox, "send", "qa", "hi", "--json")
    assert (result.code, result.json["error"]["code"]) == (4, "blocked_by_sandbox")
    assert "MCP" in result.json["error"]["action"]
    up = team.run(*sandbox, "up")
    assert up.code == 4
    assert "blocked" in up.err
    assert team.broker_pid() == team.broker.pid
    assert team.messages() == []
