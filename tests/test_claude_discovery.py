"""Finding a Claude Code, telling it from others, and knowing which one is calling."""

import json

import pytest

from tests.support import eventually, ids
from tests.support.fake_claude import FakeClaude


def listed(rig):
    return {agent["name"]: agent for agent in rig.cli("list", "--json").json["items"]}


def refusal(rig, to):
    return rig.post("/v1/messages", {"to": to, "body": "hi"})


def test_list_shows_every_agent_with_its_folder_and_whether_it_is_alive(rig):
    FakeClaude(rig, "near", cwd=rig.home)
    FakeClaude(rig, "far", cwd=rig.folder("elsewhere"))
    FakeClaude(rig, "dead").kill()
    agents = listed(rig)
    assert (agents["near"]["state"], agents["near"]["folder"]) == ("alive", str(rig.home))
    assert (agents["far"]["state"], agents["far"]["folder"]) == ("alive", str(rig.root / "elsewhere"))
    assert agents.get("dead", {}).get("state") != "alive"
    [line] = [line for line in rig.cli("list").out.splitlines() if "claude:far" in line]
    assert "alive" in line
    assert str(rig.root / "elsewhere") in line


def test_agents_are_found_in_claude_config_dir_and_in_configured_folders(bare_rig):
    rig = bare_rig
    variable, extra = rig.folder("variable"), rig.folder("extra")
    rig.start(env={"CLAUDE_CONFIG_DIR": str(variable)}, claude_dirs=extra)
    for name, config in {"one": variable, "two": extra, "three": rig.claude_config}.items():
        FakeClaude(rig, name, config=config)
        rig.wait_for(rig.send(f"claude:{name}", "hi")["message_id"], effect_status="consumed")


def test_every_alias_reaches_the_same_agent_in_order(team):
    bob, other = FakeClaude(team, "bob"), FakeClaude(team, "bobby")
    team.register("builder", "claude:bob")
    aliases = [
        "claude:bob",
        f"claude:{bob.session_id}",
        f"claude:{bob.pid}",
        f"uds:{bob.socket}",
        "bob",
        "builder",
    ]
    messages = [{"to": to, "body": "hi", "sender": "lead"} for to in aliases * 3]
    sent = ids(team.post("/v1/messages/batch", {"messages": messages}).ok()["items"])
    assert [message.id for message in bob.wait_received(len(sent))] == sent
    assert other.received == []


def test_an_unknown_address_lists_the_near_ones_and_nothing_is_guessed(rig):
    bob = FakeClaude(rig, "builder")
    for to in ("claude:build", "claude:bulider", "build"):
        assert "builder" in json.dumps(refusal(rig, to).error(404)), to
    for to in (f"claude:{bob.session_id[:8]}", "claude:project", f"uds:{rig.socket}"):
        assert refusal(rig, to).error(404)["code"] == "unknown_address", to
    assert rig.messages() == bob.received == []


def test_a_name_that_two_agents_have_is_ambiguous(rig):
    twins = [FakeClaude(rig, "bob"), FakeClaude(rig, "bob")]
    for to in ("claude:bob", "bob"):
        result = rig.cli("send", to, "hi")
        assert result.code == 3
        assert all(str(twin.pid) in result.err or twin.session_id in result.err for twin in twins), result
    assert rig.messages() == []


def test_a_second_agent_makes_a_name_ambiguous_that_worked_before(rig):
    FakeClaude(rig, "bob")
    first = rig.send("claude:bob", "hi")
    FakeClaude(rig, "bob")
    assert refusal(rig, "claude:bob").error(409)["code"] == "ambiguous_address"
    assert ids(rig.messages()) == ids([first])


def test_a_bare_name_that_a_mailbox_and_an_agent_share_is_ambiguous(team):
    FakeClaude(team, "qa")
    assert refusal(team, "qa").error(409)["code"] == "ambiguous_address"
    assert team.messages() == []


@pytest.mark.parametrize("end", [FakeClaude.kill, FakeClaude.exit])
def test_an_unregistered_agent_that_is_not_running_is_unknown(rig, end):
    bob = FakeClaude(rig, "bob")
    assert "bob" in listed(rig)
    end(bob)
    assert refusal(rig, "claude:bob").error(404)["code"] == "unknown_address"
    assert rig.messages() == []


def test_a_stale_entry_whose_pid_is_reused_is_not_alive(rig):
    bob = FakeClaude(rig, "bob")
    bob.update_entry(procStart="1")
    assert refusal(rig, "claude:bob").error(404)["code"] == "unknown_address"
    assert bob.received == []


def test_a_dead_namesake_and_a_broken_entry_do_not_hide_a_live_agent(rig):
    FakeClaude(rig, "bob").kill()
    bob = FakeClaude(rig, "bob")
    (bob.entry_path.parent / "4000000.json").write_text('{"pid": 40')
    rig.wait_for(rig.send("claude:bob", "hi")["message_id"], effect_status="consumed")


def test_a_binding_follows_its_process_through_rename_and_clear(rig):
    bob = FakeClaude(rig, "bob")
    rig.register("builder", "claude:bob")
    bob.update_entry(name="robert")
    bob.clear()
    namesake = FakeClaude(rig, "bob")
    rig.wait_for(rig.send("builder", "hi")["message_id"], effect_status="consumed")
    assert (len(bob.received), namesake.received) == (1, [])


def test_whoami_knows_the_agent_by_its_socket_even_after_clear(rig):
    bob = FakeClaude(rig, "bob")
    before_clear = bob.env
    bob.clear()
    me = rig.cli("whoami", "--json", env=before_clear).json
    assert me["identity"] == "observed"
    rig.send(me["address"], "hi")
    eventually(lambda: bob.answered)
    rig.register("builder", "claude:bob")
    assert rig.cli("whoami", "--json", env=before_clear).json["name"] == "builder"


def test_identity_is_the_option_then_the_agent_then_the_variable(team):
    bob = FakeClaude(team, "bob")

    def sender(*options, env):
        receipt = team.cli("send", "qa", "hi", "--json", *options, env=env).json
        return receipt["sender"], receipt["sender_identity"]

    variable = {"SIGNFOR_PEER": "docs"}
    assert sender("--as", "lead", env=bob.env | variable) == ("lead", "claimed")
    assert sender(env=bob.env | variable) == ("claude:bob", "observed")
    assert sender(env=variable) == ("docs", "claimed")
    assert sender(env={}) == (None, None)


def test_two_agents_ids_at_once_are_an_error(team):
    both = FakeClaude(team, "bob").env | {"CODEX_THREAD_ID": "01900000-0000-7000-8000-000000000000"}
    result = team.cli("send", "qa", "hi", env=both)
    assert result.code in (2, 3)
    assert "--as" in result.err
    assert team.messages() == []


def test_a_parked_process_gets_nothing_and_its_job_is_the_agent(rig):
    parked = FakeClaude(rig, "bob")
    rig.register("qa", "claude:bob")
    parked.update_entry(parkedJobId="7a022779")
    early = rig.send("qa", "hi")["message_id"]
    rig.wait_for(early, transport_status="pending", waiting_for="offline")
    job = FakeClaude(rig, "bob")
    job.update_entry(jobId="7a022779")
    FakeClaude(rig, "spare").update_entry(jobId="171a70c7", spare=True)
    assert sorted(listed(rig)) == ["bob", "qa"]
    for message_id in early, *(rig.send(to, "hi")["message_id"] for to in ("bob", f"claude:{parked.pid}")):
        rig.wait_for(message_id, effect_status="consumed")
    assert (len(job.answered), parked.received) == (3, [])
    assert rig.cli("whoami", "--json", env=job.env).json["name"] == "qa"
