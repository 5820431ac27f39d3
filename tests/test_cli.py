"""The command line: what it prints and how it exits."""

import re
from datetime import datetime
from uuid import uuid4

from tests.support import ids
from tests.support.fake_claude import FakeClaude


def test_a_conversation_needs_only_the_cli(rig):
    for name in ("lead", "qa"):
        assert rig.cli("register", name, "--group", "core").code == 0
    question = rig.cli("send", "qa", "is it green?", "--as", "lead", "--json").json["message_id"]
    inbox = rig.cli("inbox", "--as", "qa").out
    assert all(part in inbox for part in (question, "lead", "is it green?"))
    answer = rig.cli("reply", question, "all green", "--as", "qa", "--json").json["message_id"]
    assert rig.cli("ack", answer, "--as", "lead").code == 0
    assert re.search(r"^Effect: +replied", rig.cli("status", question).out, re.MULTILINE)
    thread = rig.cli("thread", question).out
    assert thread.index("is it green?") < thread.index("all green")
    assert rig.cli("audit").code == 0
    assert [peer["groups"] for peer in rig.cli("list", "--json").json["items"]] == [["core"], ["core"]]


def test_text_output_gives_the_verdict_and_never_the_bare_word_sent(team):
    FakeClaude(team, "bob")
    for arguments, verified, delivery, effect in [
        (["qa", "hi"], "no", "verifying", "unchecked"),
        (["claude:bob", "hi", "--verify", "--wait", "30"], "yes", "verified_in_thread_history", "consumed"),
    ]:
        result = team.cli("send", *arguments)
        assert result.code == 0
        for line in (f"Verified: {verified}", f"Delivery: {delivery}", f"Effect: {effect}"):
            assert re.search(f"^{line}", result.out, re.MULTILINE), result.out
        assert not re.search(r"\bsent\b", result.out, re.IGNORECASE)


def test_json_output_is_what_the_api_returns_and_queries_only_read(team):
    sent = team.send("qa", "hi", sender="lead", window=0.1)["message_id"]
    receipt = team.wait_for(sent, delivery_status="accepted_unverified")
    status, audit = team.cli("status", sent, "--json"), team.cli("audit", "--json")
    assert (status.code, status.json) == (0, receipt)
    assert (audit.code, audit.json) == (10, team.audit())
    text = team.cli("audit")
    assert (text.code, "accepted_unverified" in text.out, "qa" in text.out) == (10, True, True)
    assert team.status(sent) == receipt


def test_the_exit_code_says_whether_the_goal_was_met(team):
    for name, mode in {"busy": "enqueue", "deaf": "ignore", "strict": "hold"}.items():
        FakeClaude(team, name, mode=mode)
    for arguments, code in [
        (["busy", "--wait", "30"], 0),
        (["busy", "--verify", "--wait", "0.3"], 10),
        (["deaf", "--wait", "0.3"], 10),
        (["deaf", "--wait", "0"], 0),
        (["deaf", "--until", "stored"], 0),
        (["strict", "--wait", "0.3"], 10),
        (["qa"], 0),
        (["qa", "--until", "replied", "--wait", "0.3"], 10),
        (["nobody"], 3),
    ]:
        to, *options = arguments
        assert team.cli("send", to, "hi", "--as", "lead", *options).code == code, arguments


def test_bad_usage_is_exit_2_with_no_traceback_and_stores_nothing(team):
    for arguments in (
        [],
        ["frobnicate"],
        ["send", "qa"],
        ["send", "qa", "hi", "--wait", "soon"],
        ["send", "qa", "hi", "--until", "done"],
        ["send", "qa", "hi", "--id", "7"],
        ["send", "qa", "hi", "--file", "/dev/null"],
        ["send", "qa", "--file", "missing.txt"],
        ["send", "qa", "\udcff"],
        ["send", "qa", "hi", "--as", "two\nlines"],
        ["cancel", str(uuid4())],
    ):
        result = team.cli(*arguments)
        assert (result.code, bool(result.err), "Traceback" in result.err) == (2, True, False), (
            arguments,
            result,
        )
    assert team.messages() == []


def test_an_unknown_id_or_a_missing_identity_is_exit_3(team):
    unknown = str(uuid4())
    for arguments in (
        ["status", unknown],
        ["status", "../peers"],
        ["thread", unknown],
        ["verify", unknown],
        ["ack", unknown, "--as", "qa"],
        ["reply", unknown, "hi", "--as", "qa"],
        ["inbox"],
        ["inbox", "--as", "nobody"],
    ):
        assert team.cli(*arguments).code == 3, arguments


def test_options_may_stand_before_the_text(team):
    assert team.cli("send", "qa", "--as", "lead", "hi").code == 0
    assert team.cli("send", "--as", "lead", "qa", "--", "--not-an-option").code == 0
    assert [item["body"] for item in team.inbox("qa")] == ["hi", "--not-an-option"]


def test_durations_take_units(team):
    for text, seconds in {"45": 45, "90s": 90, "5m": 300, "2h": 7200, "7d": 604_800}.items():
        [window] = team.cli("send", "qa", "hi", "--window", text, "--json").json["windows"]
        length = datetime.fromisoformat(window["deadline"]) - datetime.fromisoformat(window["opened_at"])
        assert length.total_seconds() == seconds


def test_the_same_id_twice_is_one_message_and_its_prefix_works_everywhere(team):
    sent = str(uuid4())
    assert [team.cli("send", "qa", "hi", "--as", "lead", "--id", sent).code for _ in range(2)] == [0, 0]
    assert ids(team.messages()) == [sent]
    assert team.cli("ack", sent[:8], "--as", "qa").code == 0
    assert team.cli("reply", sent[:8], "done", "--as", "qa", "--json").json["in_reply_to"] == sent
    assert team.cli("status", sent[:8], "--json").json["effect_status"] == "replied"


def test_a_long_inbox_says_that_there_is_more(team):
    team.post("/v1/messages/batch", {"messages": [{"to": "qa", "body": "x"}] * 123}).ok()
    result = team.cli("inbox", "--as", "qa", "--limit", "2")
    assert re.search(r"\b(123|121)\b", result.out + result.err)


def test_names_in_any_script_work(rig):
    assert rig.cli("register", "审查员").code == 0
    assert rig.cli("send", "审查员", "你好", "--as", "审查员").code == 0
    assert "你好" in rig.cli("inbox", "--as", "审查员").out


def test_without_a_broker_a_send_is_certainly_not_delivered(bare_rig):
    result = bare_rig.cli("send", "qa", "hi")
    assert result.code == 4
    assert "not sent" in result.err
    assert "signfor up" in result.err
    assert bare_rig.broker_pid() is None
