"""Clients without a broker of their own: a peer's token, and TLS for the listener."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import eventually, free_port, ids
from tests.support.certificates import self_signed

pytestmark = pytest.mark.broker(listen=True)


class Holder:
    """Calls the TCP listener with a new token of this peer."""

    def __init__(self, rig, peer):
        self.rig = rig
        self.token = rig.cli("token", "issue", peer).out.strip()

    def call(self, method, path, body=None, **query):
        headers = {"Authorization": f"Bearer {self.token}"}
        return self.rig.http(method, path, body, headers=headers, tcp=True, **query)

    def cli(self, *args):
        return self.rig.cli(*args, env={"SIGNFOR_URL": self.rig.url, "SIGNFOR_TOKEN": self.token})


def test_a_token_sends_reads_and_replies_as_its_peer(team):
    qa = Holder(team, "qa")
    message_id = team.send("qa", "run the suite", sender="lead")["message_id"]
    assert ids(qa.cli("inbox", "--json").json["items"]) == [message_id]
    assert qa.cli("reply", message_id, "green", "--json").json["sender"] == "qa"
    assert team.status(message_id)["effect_status"] == "replied"


def test_a_token_cannot_act_as_another_peer_or_touch_its_mail(team):
    qa = Holder(team, "qa")
    other = team.send("docs", "private", sender="lead")["message_id"]
    refused = [
        qa.call("POST", "/v1/messages", {"to": "docs", "body": "x", "sender": "lead"}),
        qa.call("POST", "/v1/messages", {"body": "x", "in_reply_to": other}),
        qa.call("POST", "/v1/messages", {"to": "docs", "body": "x", "supersedes": other}),
        qa.call("GET", "/v1/inbox/docs"),
        qa.call("POST", "/v1/inbox/docs/ack", {"message_ids": [other]}),
        qa.call("GET", f"/v1/messages/{other}"),
        qa.call("GET", "/v1/messages", thread_id=other),
        qa.call("POST", "/v1/gather", {"ids": [other], "wait": 0}),
        qa.call("POST", f"/v1/messages/{other}/cancel", {"reason": "x"}),
        qa.call("POST", f"/v1/messages/{other}/complete", {"evidence": "x"}),
        *(qa.call("POST", f"/v1/messages/{other}/{action}", {}) for action in ("read", "verify", "resend")),
    ]
    assert [reply.status for reply in refused] == [403] * len(refused)
    assert qa.call("POST", "/v1/inbox/qa/ack", {"message_ids": [other]}).ok()["ignored"] == [other]
    assert qa.call("GET", "/v1/messages").ok()["total"] == 0
    assert qa.cli("send", "docs", "x", "--as", "lead").code == 2
    assert [(r["message_id"], r["effect_status"]) for r in team.messages()] == [(other, "unchecked")]


def test_a_token_has_no_operator_powers(team):
    qa = Holder(team, "qa")
    own = team.send("docs", "mine", sender="qa")["message_id"]
    calls = [
        *(("GET", f"/v1/{path}") for path in ("audit", "tokens", "search", "doctor", "peers/qa/screen")),
        *(("POST", f"/v1/{path}") for path in ("tokens", "backup", "broker/stop", "page", "audit")),
        *(("POST", f"/v1/messages/{own}/{action}") for action in ("submit", "release", "dismiss", "redact")),
        ("PUT", "/v1/peers/qa"),
        ("DELETE", "/v1/peers/docs"),
        ("DELETE", "/v1/tokens/lead"),
    ]
    assert {call: qa.call(*call).status for call in calls} == dict.fromkeys(calls, 403)


def test_a_token_is_stored_hashed_and_shown_once(team):
    qa = Holder(team, "qa")
    assert qa.cli("whoami", "--json").json["name"] == "qa"
    listed = team.cli("token", "list", "--json")
    assert [token["peer"] for token in listed.json["items"]] == ["qa"]
    files = b"".join(path.read_bytes() for path in team.signfor_home.iterdir() if path.is_file())
    assert len(qa.token) >= 40
    assert qa.token.encode() not in files + (listed.out + team.log).encode()


def test_revoking_ends_one_token_or_all_of_a_peer(team):
    holders = [Holder(team, peer) for peer in ("qa", "qa", "docs", "lead")]

    def admitted():
        return [holder.call("GET", "/v1/whoami").status == 200 for holder in holders]

    first = team.cli("token", "list", "--json").json["items"][0]["token_id"]
    assert team.cli("token", "revoke", first).code == 0
    assert admitted() == [False, True, True, True]
    team.cli("token", "revoke", "qa")
    team.cli("unregister", "docs")
    team.register("docs")
    team.restart()
    assert admitted() == [False, False, False, True]
    assert team.cli("token", "revoke", "qa").code == 3
    assert team.cli("token", "issue", "nobody").code == 3


def test_a_wait_that_began_before_the_revocation_reads_nothing(team):
    qa = Holder(team, "qa")
    with ThreadPoolExecutor() as pool:
        reading = pool.submit(qa.call, "GET", "/v1/inbox/qa", wait=30)
        asking = pool.submit(
            qa.call, "POST", "/v1/messages", {"to": "lead", "body": "?"}, wait=30, until="replied"
        )
        (request,) = eventually(lambda: team.inbox("lead"))
        team.cli("token", "revoke", "qa")
        team.send(None, "M-secret", sender="lead", in_reply_to=request["message_id"])
        assert (reading.result().status, asking.result().status) == (401, 201)
        assert "M-secret" not in reading.result().text + asking.result().text


def test_the_listener_speaks_tls_and_clients_check_its_certificate(bare_rig):
    cert, key = self_signed(bare_rig)
    address = f"127.0.0.1:{free_port()}"
    bare_rig.start("--listen", address, "--tls-cert", cert, "--tls-key", key)
    bare_rig.register("qa")
    env = {"SIGNFOR_URL": f"https://{address}", "SIGNFOR_TOKEN": bare_rig.cli("token", "issue", "qa").out}

    assert bare_rig.cli("send", "qa", "unchecked", env=env).code == 4
    assert bare_rig.cli("send", "qa", "plain", env=env | {"SIGNFOR_URL": f"http://{address}"}).code != 0
    assert bare_rig.cli("send", "qa", "checked", env=env | {"SIGNFOR_CA": str(cert)}).code == 0
    assert [mail["body"] for mail in bare_rig.inbox("qa")] == ["checked"]


def test_a_public_address_needs_tls_or_a_proxy(bare_rig):
    # No interface has this address, which is reserved for documentation. So nothing can come to listen.
    def refusal(*options):
        result = bare_rig.cli("serve", "--listen", "192.0.2.1:8443", "--json", *options)
        assert result.code == 2
        return json.dumps(result.json)

    assert "without TLS" in refusal()
    assert "Cannot listen on" in refusal("--behind-tls-proxy")
    assert "tls_cert" in refusal("--tls-cert", "missing.crt")
