"""Other people's text is only ever text, and secrets stay out of what the broker writes down."""

import contextlib
import csv
import io
import json
import re
import subprocess
from urllib.parse import quote

import pytest

from signfor import SignforError
from signfor.cli import COMMANDS
from tests.support import SIGNFOR, eventually
from tests.support.fake_claude import FakeClaude
from tests.support.learning import rule_file
from tests.support.scripted_tui import ScriptedTui

NAME = "=x'); DROP TABLE messages;--\"<b>{0}{id}%s%41$(id)`id`\\*[a]?#é"
TEXT = f"{NAME} canary\x1b]0;title\x07\x1b[2J\x9b2J\x08\x7f\u202e\rForged\nForged\u2028Forged\x85."
ACTS = re.compile("[\0-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202e]|^Forged", re.MULTILINE)


def test_no_command_prints_a_control_code_or_a_line_that_a_user_wrote(team):
    ran = set()

    def cli(command, *arguments, codes=(0,), shows="", **options):
        ran.add(command)
        result = team.cli(command, *arguments, **options)
        printed = (result.out + result.err).replace("\r\n", "\n" if "--csv" in arguments else "\r\n")
        assert result.code in codes and shows in printed and "Traceback" not in printed, result
        assert not ACTS.search(printed), result
        return result

    def newest():
        return team.messages(newest_first="true", limit=1)[0]["message_id"]

    FakeClaude(team, "bob").update_entry(name=TEXT, cwd=TEXT, version=TEXT, status=TEXT)
    pane = ScriptedTui(team, "pane", box=NAME)
    pane.register()
    cli("register", NAME, "--group", NAME, shows=NAME)
    cli("whoami", "--as", NAME, shows=NAME)
    cli("list", shows="canary")
    cli("doctor", codes=(0, 10), shows="canary")
    cli("token", "issue", NAME)
    cli("token", "list", shows=NAME)
    cli("capture", "pane", shows="DROP TABLE")

    me = "--as", NAME
    cli("ask", NAME, TEXT, *me, "--boundary", TEXT, "--window", "0.01", "--wait", "0", shows=NAME)
    asked = newest()
    team.wait_for(asked, reason="accepted_unverified")
    cli("audit", codes=(10,), shows=NAME)
    cli("audit", "--jsonl", codes=(10,))
    [row] = csv.DictReader(io.StringIO(cli("audit", "--csv", codes=(10,)).out))
    assert row["to"].startswith("'=x')") and NAME in row["next_action"].replace(";'", ";")
    cli("dismiss", asked, "--reason", TEXT, shows="canary")
    cli("verify", asked, "--wait", "0", codes=(10,))
    cli("reply", asked, TEXT, *me, "--result", TEXT)
    cli("complete", asked, "--evidence", TEXT, shows="canary")
    cli("outcome", asked, "failed", "--correction", TEXT, "--layer", "authorization", shows="canary")
    for command in ["inbox", *me], ["read", asked], ["thread", asked], ["status", asked], ["gather", asked]:
        cli(*command, shows="canary")
    cli("search", TEXT, shows="canary")
    cli("status", asked, "--json", shows="canary")
    cli("episodes", "--bodies", shows="canary")
    cli("rules", "propose", "-", *me, input=rule_file([asked], name=NAME, do=TEXT.replace("\x7f", "")))
    cli("rules", "retire", NAME, "--reason", TEXT)
    cli("rules", "show", NAME, shows="canary")
    cli("broadcast", "--group", NAME, "--confirm-count", "1", TEXT, shows=NAME)
    cli("resend", newest(), "--reason", TEXT, shows=NAME)
    cli("cancel", newest(), "--reason", TEXT, shows="canary")
    cli("send", NAME, TEXT, shows=NAME)
    cli("redact", newest(), "--reason", TEXT, shows="canary")
    cli("ack", asked, *me)
    cli("backup", team.tmp / TEXT, shows="canary")
    cli("observe", "--interval", "0", "--", "printf", "%s", TEXT, shows="canary")
    for command in "release", "submit", "unregister", "status", "send":
        cli(command, TEXT, *["hi"] * (command == "send"), codes=(2, 3), shows="DROP TABLE")
    cli("send", "qa", "--file", TEXT, codes=(2,), shows="canary")
    cli("send", "qa", "hi", TEXT, codes=(2,), shows="canary")
    cli("send", "nobody", "hi", codes=(3,))
    cli("up", codes=(2,), env={"SIGNFOR_HOME": f"/dev/null/{TEXT}"}, shows="canary")
    cli("setup", "opencode", "--dry-run", "--as", TEXT, shows="canary")

    watch = team.spawn(SIGNFOR, "watch", "--after", "0", stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    assert NAME in (event := watch.stdout.readline().decode()) and not ACTS.search(event)
    # `guide` prints rules as `rules` does, and the others print no user's text.
    assert set(COMMANDS) - ran == {"watch", "guide", "down", "serve", "ui", "mcp"}


def test_a_name_is_matched_as_it_is_in_every_query(team):
    for name in NAME, "%", "*", "q_":
        team.register(quote(name, safe=""))
        sent = team.send(name, TEXT, sender=name, window=0.001)["message_id"]
        team.wait_for(sent, reason="accepted_unverified")
        for path, query in [
            (f"/v1/inbox/{quote(name, safe='')}", {}),
            ("/v1/messages", {"to": name}),
            ("/v1/messages", {"sender": name}),
            ("/v1/audit", {"peer": name}),
            ("/v1/episodes", {"target": name}),
        ]:
            assert [item["message_id"] for item in team.get(path, **query).ok()["items"]] == [sent]
        assert team.status(sent)["body"] == TEXT


def test_a_name_cannot_add_a_header(team):
    with (
        team.client("lead\r\nContent-Length: 0\r\n\r\nGET /healthz") as client,
        pytest.raises(SignforError) as error,
    ):
        client.send("qa", "hi")
    assert "control character" in error.value.fact and team.messages() == []


@pytest.mark.broker(listen=True, log_level="debug")
def test_no_token_or_body_is_logged_and_no_token_is_in_a_receipt_event_or_export(team):
    bob = FakeClaude(team, "bob")
    issued = team.post("/v1/tokens", {"peer": "qa"}).ok()["token"]
    key, code = re.fullmatch(r"/page/(.+)/index.html#(.+)", team.post("/v1/page").ok()["path"]).groups()
    visitor = team.post(f"/page/{key}/enter", {"code": code}, tcp=True).ok()["token"]
    secrets = [team.token, issued, key, code, visitor]

    for token in team.token, issued:
        headers = {"Authorization": f"Bearer {token}"}
        for to in "docs", "claude:bob", "nobody":
            team.post("/v1/messages", {"to": to, "body": TEXT, "window": 0.001}, headers=headers, tcp=True)
        for broken in b'{"body": "canary', json.dumps({"canary": TEXT}).encode(), b"canary\xff":
            team.post("/v1/messages", broken, headers=headers, tcp=True).error(400)
        for mistake in f"Authorization Bearer {token}", f"Authorization: Bearer {token}\0", token * 300:
            with contextlib.closing(team.connection(tcp=True)) as connection:
                connection.send(f"GET /page/{key}/x HTTP/1.1\r\n{mistake}\r\n\r\ncanary".encode())
                answer = connection.sock.makefile("rb").read().decode()
            assert '"error"' in answer and token not in answer
    bob.wait_received(2)
    eventually(lambda: team.audit()["by_peer"].get("docs") == 2)

    team.post("/v1/backup", {"path": str(team.tmp / "copy")}).ok()
    watch = team.spawn(
        SIGNFOR, "watch", "--after", "0", "--json", stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    )
    without_bodies = [
        b"".join(watch.stdout.readline() for _ in range(6)).decode(),
        *(
            team.get(path).text
            for path in ("/v1/messages", "/v1/tokens", "/v1/doctor", "/v1/broker", "/metrics")
        ),
        *(
            team.cli(*words).out
            for words in (["audit", "--csv"], ["audit", "--jsonl"], ["episodes", "--json"])
        ),
    ]
    team.stop()
    assert all(json.loads(line)["event"] for line in team.log.splitlines())
    for text in *without_bodies, team.log:
        assert text and "canary" not in text
    for text in *without_bodies, team.log, (team.tmp / "copy").read_text("latin-1"):
        assert not [secret for secret in secrets if secret in text]
