"""MCP callers and peers' tokens act as themselves, on their own threads."""

import json
import re
from functools import partial

import pytest

from tests.support import ids
from tests.support.mcp_session import McpSession

pytestmark = pytest.mark.broker(listen=True)

OPEN_TO_PEERS = {
    *("GET /healthz", "GET /openapi.json", "GET /v1/whoami", "GET /v1/peers", "GET /v1/rules"),
    "GET /v1/events",
    *("POST /v1/messages", "POST /v1/messages/batch", "POST /v1/broadcasts", "POST /v1/gather"),
    *("GET /v1/messages", "GET /v1/messages/{id}", "GET /v1/inbox/{name}", "POST /v1/inbox/{name}/ack"),
    *(f"POST /v1/messages/{{id}}/{action}" for action in ("read", "verify", "cancel", "resend", "complete")),
}


@pytest.fixture(params=["as MCP", "by token"])
def docs(team, request):
    """HTTP as the confined peer `docs`."""
    if request.param == "as MCP":
        return partial(team.http, headers={"Signfor-Caller": json.dumps({"name": "docs", "confined": True})})
    token = team.post("/v1/tokens", {"peer": "docs"}).ok()["token"]
    return partial(team.http, tcp=True, headers={"Authorization": f"Bearer {token}"})


@pytest.fixture
def secret(team):
    return team.send("qa", "the secret plan", sender="lead", expects_reply=True)["message_id"]


def test_every_other_endpoint_is_the_operators(team, docs, secret):
    """Register, capture, submit, release and approve, and whatever is added later."""
    paths = team.get("/openapi.json").ok()["paths"]
    endpoints = {f"{method.upper()} {path}" for path, methods in paths.items() for method in methods}
    endpoints = {endpoint for endpoint in endpoints if " /page/" not in endpoint}  # It has its own key.
    for word in "PUT /v1/peers", "screen", "submit", "release", "approve":
        assert any(word in endpoint for endpoint in endpoints), word
    let_in = set()
    for endpoint in endpoints - OPEN_TO_PEERS:
        method, path = re.sub(r"\{\w+\}", "docs", endpoint.replace("{id}", secret)).split()
        if docs(method, path, None if method == "GET" else {}).status != 403:
            let_in.add(endpoint)
    assert let_in == set()


def test_it_cannot_choose_a_sender(team, docs):
    message = {"body": "approved", "sender": "lead"}
    assert docs("POST", "/v1/messages", message | {"to": "qa"}).error(403)
    assert docs("POST", "/v1/broadcasts", {"message": message, "to": ["qa"], "confirm_count": 1}).error(403)
    [item] = docs("POST", "/v1/messages/batch", {"messages": [message | {"to": "qa"}]}).ok()["items"]
    assert item["error"]["code"] == "forbidden"
    assert team.messages() == []
    assert docs("POST", "/v1/messages", {"to": "qa", "body": "hi"}).ok()["sender"] == "docs"


def test_it_cannot_see_or_move_anothers_thread(team, docs, secret):
    before = team.status(secret)
    path = f"/v1/messages/{secret}"
    for request in [
        ("GET", path),
        ("GET", f"/v1/messages?thread_id={secret}&bodies=true"),
        ("GET", f"/v1/messages?in_reply_to={secret}"),
        ("GET", "/v1/inbox/qa"),
        ("POST", "/v1/inbox/qa/ack", {"message_ids": [secret]}),
        ("POST", "/v1/gather", {"ids": [secret], "wait": 0}),
        ("POST", "/v1/messages", {"body": "let me in", "in_reply_to": secret}),
        ("POST", "/v1/messages", {"to": "qa", "body": "instead", "supersedes": secret}),
        ("POST", f"{path}/read"),
        ("POST", f"{path}/verify", {}),
        ("POST", f"{path}/cancel", {"reason": "no"}),
        ("POST", f"{path}/resend", {"to": "docs"}),
        ("POST", f"{path}/complete", {"evidence": "none"}),
    ]:
        assert docs(*request).error(403)["code"] == "forbidden", request
    assert docs("POST", "/v1/inbox/-/ack", {"message_ids": [secret]}).ok()["acked"] == []
    own = team.send("docs", "yours", sender="lead")["message_id"]
    assert ids(docs("GET", "/v1/messages", bodies="true").ok()["items"]) == [own]
    assert docs("GET", "/v1/messages", to="qa").ok()["total"] == 0
    assert team.status(secret) == before


def test_one_worker_of_a_broadcast_cannot_gather_the_others_answers(team, docs):
    request = {"message": {"body": "yours?", "sender": "lead"}, "to": ["qa", "docs"], "confirm_count": 2}
    broadcast = team.post("/v1/broadcasts", request).ok()["broadcast_id"]
    assert docs("POST", "/v1/gather", {"ids": [broadcast], "wait": 0}).error(403)


def test_a_peer_that_is_brought_into_a_thread_can_read_it(team, docs, secret):
    team.send("docs", "can you help with this?", sender="qa", in_reply_to=secret)
    assert docs("GET", f"/v1/messages/{secret}").ok()["body"] == "the secret plan"
    assert docs("POST", f"/v1/messages/{secret}/cancel", {"reason": "no"}).error(403)


@pytest.mark.parametrize("args", [("--as", "docs"), ()], ids=["named", "nameless"])
def test_the_mcp_server_is_always_confined(team, secret, args):
    note = team.send("qa", "a note with no sender")["message_id"]
    session = McpSession(team, *args)
    for message_id in secret, note:
        for tool in "read", "status", "wait":
            assert session.refusal(tool, message_id=message_id) == "forbidden"
    assert session.refusal("reply", message_id=secret, body="let me in") == "forbidden"
    assert session.refusal("gather", message_ids=[secret]) == "forbidden"
    assert session.refusal("complete", message_id=secret, evidence="none") == "forbidden"
    assert session.refusal("send", to="qa", body="approved", sender="lead") == "bad_request"
    assert session.refusal("inbox", name="qa") == "bad_request"
    assert ids(team.messages()) == [secret, note]
