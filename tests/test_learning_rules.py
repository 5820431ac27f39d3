"""Rules: admission, replay, approval, the budget, and advice."""

import contextlib
import json
import sqlite3
import unicodedata

import pytest

from tests.support import ids
from tests.support.fake_claude import FakeClaude
from tests.support.learning import PARTS, acked, held, rule_file
from tests.support.scripted_tui import ScriptedTui


@pytest.fixture
def bob(team):
    return FakeClaude(team, "bob", mode="hold")


@pytest.fixture
def holds(team, bob):
    """Two held messages, in a history that also has a success."""
    acked(team)
    return held(team, 2)


def propose(rig, cites, author="lead", **fields):
    return rig.post("/v1/rules", {"toml": rule_file(cites, **fields), "acting_as": author})


def act(rig, action, name="holds", **body):
    return rig.post(f"/v1/rules/{name}/{action}", body)


def checked(rig, cites, name="holds", **fields):
    propose(rig, cites, name=name, **fields).ok()
    assert act(rig, "check", name).ok()["refusal"] is None


def approved(rig, cites, **fields):
    checked(rig, cites, **fields)
    return act(rig, "approve").ok()


def advice(rig, message_id):
    return rig.status(message_id)["attention"].get("advice", [])


def report(rig):
    return rig.get("/v1/rules/holds").ok()


def edit_store(rig, script):
    rig.stop()
    with contextlib.closing(sqlite3.connect(rig.signfor_home / "signfor.db")) as db:
        db.executescript(script)
    rig.restart()


# The file


def test_each_missing_or_blank_part_is_named(team, holds):
    for part in PARTS:
        for value in None, " \n":
            error = propose(team, holds, **{part: value}).error(400)
            assert error["code"] == "missing_part"
            assert error["fact"] == f"The rule lacks {part.replace('_', ' ').capitalize()} (`{part}`)."
    assert "`condition`" in propose(team, holds, condition={}).error(400)["fact"]
    assert "`cites`" in propose(team, []).error(400)["fact"]
    assert team.get("/v1/rules").ok()["total"] == 0


def test_a_mistake_in_the_file_is_named(team, holds):
    for fields, cause in (
        ({"condition": {"body": "x"}}, "body"),
        ({"condition": {"reason": "helt"}}, "helt"),
        ({"condition": {"layer": "policy"}}, "policy"),
        ({"set_status": "verified"}, "set_status"),
        ({"do": ["one", "two"]}, "do"),
        ({"do": "x" * 2001}, "2000"),
        ({"name": "a\nb"}, "control character"),
    ):
        assert cause in propose(team, holds, **fields).error(400)["fact"]
    assert "line 1" in team.post("/v1/rules", {"toml": "name = holds"}).error(400)["fact"]


def test_a_file_reads_the_same_however_it_was_saved(team, holds):
    name = "retenu-é-保留"
    clean = rule_file(holds, name=name, do="Сделай 👋").replace('"After one notice."', '"""\nOne\nnotice"""')
    path = team.home / "rule.toml"
    path.write_text(clean, encoding="utf-8")
    rule = team.cli("rules", "propose", path, "--as", "lead", "--json").json
    assert (rule["name"], rule["do"], rule["stop"]) == (name, "Сделай 👋", "One\nnotice")

    for saved in (
        "\ufeff" + clean.replace("\n", "\r\n"),
        unicodedata.normalize("NFD", clean),
        clean.replace("do_not_infer", '"Do not infer"'),
    ):
        path.write_bytes(saved.encode())
        assert team.cli("rules", "propose", path, "--as", "lead", "--json").json == rule
        assert team.post("/v1/rules", {"toml": saved, "acting_as": "lead"}).ok() == rule
    for data in clean.encode("utf-16"), rule_file(holds).encode("utf-16-le"), "do = 'é'".encode("cp1252"):
        path.write_bytes(data)
        assert "is not UTF-8 text" in team.cli("rules", "propose", path).err
    assert team.cli("rules", "check", name).code == 0


def test_a_rules_text_stays_text(team, holds):
    text = "{id} \x1b[2J\nVerified: yes"
    approved(team, holds, do=text, when=text)

    assert advice(team, holds[0])[0]["do"] == text
    for command in ("status", holds[0]), ("audit",), ("rules", "show", "holds"), ("guide",):
        out = team.cli(*command).out
        assert "{id} ␛[2J" in out and "\x1b" not in out and "\nVerified: yes" not in out, command


# Admission


def test_one_incident_is_not_enough_however_it_is_cited(team, bob, holds):
    resent = team.post(f"/v1/messages/{holds[0]}/resend").ok()["message_id"]
    team.wait_for(resent, delivery_status="held")
    bob.mode = "refuse"
    other_kind = team.send("claude:bob", "hello")["message_id"]
    team.wait_for(other_kind, delivery_status="refused")

    for also in holds[0], holds[0][:-1].upper(), resent, other_kind, acked(team):
        error = propose(team, [holds[0], also]).error(400)
        assert error["code"] == "single_incident" and "inbound_policy/held" in error["fact"]
    assert propose(team, [resent, holds[1]]).status == 201


def test_silence_and_a_senders_belief_are_not_evidence(team):
    silent = [team.send("qa", "hello?", window=0.05, sender="lead")["message_id"] for _ in range(3)]
    for message_id in silent:
        team.wait_for(message_id, reason="accepted_unverified")
    assert "accepted_unverified alone" in propose(team, silent).error(400)["fact"]

    for message_id in silent:
        team.post(f"/v1/messages/{message_id}/outcome", {"result": "failed", "acting_as": "lead"}).ok()
    error = propose(team, silent).error(400)
    assert error["code"] == "no_evidence" and "belief" in error["fact"]


def test_one_counterexample_is_enough_only_at_the_authorization_layer(team):
    message_id, _ = acked(team), acked(team)
    correct = f"/v1/messages/{message_id}/outcome"

    team.post(correct, {"correction": "Wrong branch"}).ok()
    assert propose(team, [message_id]).error(400)["code"] == "single_incident"
    team.post(correct, {"correction": "Nobody allowed that", "layer": "authorization"}).ok()
    assert approved(team, [message_id], condition={"layer": "authorization"})["state"] == "approved"


# Replay


def test_a_rule_that_fires_on_healthy_traffic_is_refused_with_both_sets(team, bob, holds):
    bob.mode = "consume"
    fine = team.send("claude:bob", "hello")["message_id"]
    team.wait_for(fine, effect_status="consumed")
    propose(team, holds, condition={"provider": "claude"}).ok()

    result = team.cli("rules", "check", "holds")

    assert result.code == 2 and "fires on healthy traffic: 1 of 2" in result.err
    assert f"Fires on healthy episodes: 1\n  {fine}" in result.out
    assert all(message_id in result.out for message_id in holds)
    assert act(team, "approve").error(400)["code"] == "not_checked"


def test_a_check_needs_a_target_failure_and_a_success(team, bob):
    holds = held(team, 3)
    propose(team, holds).ok()
    assert act(team, "check").ok()["refusal"]["code"] == "no_success_tried"

    success = acked(team)
    replay = act(team, "check", limit=2).ok()
    assert replay["refusal"] is None and ids(replay["healthy_quiet"]["items"]) == [success]
    assert (replay["target_failures"]["total"], ids(replay["target_failures"]["items"])) == (3, holds[:0:-1])

    bob.mode = "refuse"
    team.wait_for(team.send("claude:bob", "hello")["message_id"], delivery_status="refused")
    propose(team, holds, condition={"reason": "refused"}).ok()
    replay = act(team, "check").ok()
    assert (replay["refusal"]["code"], replay["others_fired"]) == ("no_target_failure", 1)


def test_approval_sees_traffic_that_came_after_the_check(team, bob, holds):
    checked(team, holds, condition={"provider": "claude"})
    bob.mode = "consume"
    team.wait_for(team.send("claude:bob", "hello")["message_id"], effect_status="consumed")

    assert act(team, "approve").error(400)["code"] == "fires_on_healthy"
    assert report(team)["rule"]["state"] == "proposed"


# Approval


def test_an_author_cannot_approve(team, holds):
    checked(team, holds, name="unsigned", author=None)
    checked(team, holds, author="dana")

    for name, approver in ("unsigned", None), ("unsigned", "dana"), ("holds", "dana"), ("holds", "Dana"):
        assert act(team, "approve", name, acting_as=approver).error(400)["code"] == "self_approval"
    assert act(team, "approve", acting_as="noor").ok()["approver"] == "noor"


def test_an_agent_is_not_the_operator_under_any_name(team, bob, holds):
    checked(team, holds)

    for words, env in (
        ((), bob.env),
        (("--as", "dana"), bob.env),
        (("--as", "the operator"), bob.env | {"SIGNFOR_PEER": "dana"}),
        (("--as", "dana"), bob.env | {"CODEX_THREAD_ID": "another"}),
        ((), {"GEMINI_CLI": "1"}),
        (("--as", "dana"), {"CODEX_THREAD_ID": "unknown-to-the-broker"}),
        ((), {"SIGNFOR_PEER": "dana"}),
        (("--as", "qa"), {}),
    ):
        result = team.cli("rules", "approve", "holds", *words, env=env)
        assert result.code == 2 and "Only the operator may approve" in result.err, (words, env, result)
    assert report(team)["rule"]["state"] == "checked"


def test_a_program_in_a_registered_pane_is_not_the_operator(team, holds):
    checked(team, holds)
    tui = ScriptedTui(team, "builder")
    tui.register()

    result = team.cli("rules", "approve", "holds", "--as", "dana", env=tui.env)

    assert result.code == 2 and "an agent or a peer: builder" in result.err


def test_an_agent_is_credited_as_itself(team, bob, holds):
    result = team.cli("rules", "propose", "-", "--as", "qa", "--json", input=rule_file(holds), env=bob.env)

    assert result.json["author"] == "claude:bob"


@pytest.mark.broker(listen=True)
def test_mcp_and_peer_tokens_can_only_list_approved_rules(team, holds):
    approved(team, holds)
    checked(team, holds, name="next")
    token = team.post("/v1/tokens", {"peer": "qa"}).ok()["token"]

    for caller in (
        {"tcp": True, "headers": {"Authorization": f"Bearer {token}"}},
        {"headers": {"Signfor-Caller": json.dumps({"confined": True})}},
    ):
        team.post("/v1/rules/next/approve", **caller).error(403)
        team.post(f"/v1/messages/{holds[0]}/outcome", {"correction": "no"}, **caller).error(403)
        for path in "/v1/rules", "/v1/rules/holds", "/v1/episodes", "/v1/episodes/summary":
            team.get(path, **caller).error(403)
        listed = team.get("/v1/rules", state="approved", **caller)
        assert [rule["name"] for rule in listed.ok()["items"]] == ["holds"] and holds[0] not in listed.text


def test_an_edit_voids_the_check_and_the_approval(team, holds):
    approved(team, holds)
    assert propose(team, holds).ok()["state"] == "approved"
    propose(team, holds, author="qa", do="Something else.").error(403)
    act(team, "retire", reason="mine now", acting_as="qa").error(403)

    edited = propose(team, holds, do="Something else.").ok()

    assert (edited["version"], edited["state"], edited["approver"]) == (2, "proposed", None)
    assert advice(team, holds[0]) == []
    assert act(team, "approve", version=2).error(400)["code"] == "not_checked"
    for _ in range(3):
        act(team, "check").ok()
    for unread in None, 1:
        assert act(team, "approve", version=unread).error(400)["code"] == "rule_changed"
    act(team, "approve", version=2).ok()
    history = report(team)["history"]
    assert [(change["version"], change["action"]) for change in history] == [
        (version, action) for version in (1, 2) for action in ("proposed", "check_passed", "approved")
    ]
    assert history[0]["detail"] == rule_file(holds)


@pytest.mark.broker(rule_changes_per_day=2)
def test_a_spent_budget_stops_changes_for_a_day_but_never_a_retirement(team, holds):
    for name in "a", "b":
        checked(team, holds, name)
    team.restart()
    error = propose(team, holds).error(400)
    assert error["code"] == "budget_spent" and "rule_changes_per_day" in error["fact"]
    for name in "a", "b":
        act(team, "approve", name).ok()

    edit_store(team, "UPDATE rule_history SET at = at - 86400000 WHERE action = 'proposed'")
    checked(team, holds)
    assert "approvals is spent" in act(team, "approve").error(400)["fact"]
    assert act(team, "retire", "a", reason="noise").ok()["state"] == "retired"


# Advice


def test_an_approved_rule_adds_advice_to_matching_receipts_and_does_nothing_else(team, bob, holds):
    FakeClaude(team, "eve", mode="hold")
    (elsewhere,) = held(team, to="claude:eve")
    checked(team, holds, condition={"reason": "held", "target": "claude:bob"})
    before = team.messages()
    assert advice(team, holds[0]) == []

    act(team, "approve").ok()

    after = team.messages()
    credit = {"rule": "holds", "do": "Tell the user.", "author": "lead", "approver": "the operator"}
    advised = {r["message_id"]: r["attention"].pop("advice", []) for r in after if r["attention"]}
    assert advised == {holds[0]: [credit], holds[1]: [credit], elsewhere: []}
    assert after == before and len(bob.received) == 2
    team.cli("rules", "retire", "holds", "--reason", "bob accepts now")
    assert advice(team, holds[0]) == []


def test_show_compares_the_rules_own_traffic_until_it_is_retired(team, bob, holds):
    approved(team, holds, condition={"provider": "claude", "reason": "held"})
    held(team)
    acked(team)
    bob.mode = "consume"
    team.wait_for(team.send("claude:bob", "hello")["message_id"], effect_status="consumed")
    act(team, "retire", reason="solved").ok()
    assert report(team)["rule"]["state"] == "retired"
    team.cli("send", "claude:bob", "later")

    assert report(team)["before"] == {"episodes": 2, "healthy": 0, "failed": 2, "fired": 2}
    assert report(team)["after"] == {"episodes": 2, "healthy": 1, "failed": 1, "fired": 1}


def test_a_rule_outlives_the_messages_that_it_cites(team, holds):
    approved(team, holds)

    edit_store(team, "DELETE FROM bodies; DELETE FROM messages")

    assert ids(report(team)["cited"]) == holds
    assert advice(team, *held(team))[0]["rule"] == "holds"


def test_sending_works_with_the_rules_damaged(team, holds):
    approved(team, holds)

    edit_store(team, "UPDATE rules SET rule = 'damaged'")

    assert advice(team, *held(team)) == []
    assert "advice_failed" in team.log
