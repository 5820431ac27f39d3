"""Who a message is between, when names collide, agents restart, or one agent serves two senders."""

from tests.support import eventually, ids
from tests.support.fake_claude import FakeClaude
from tests.support.mcp_session import McpSession


def test_a_native_message_that_mentions_another_senders_id_goes_unlinked_to_its_own_address(team):
    bob = FakeClaude(team, "bob")
    team.send("claude:bob", "one", sender="lead")
    bob.wait_received(1)
    from_qa = team.send("claude:bob", "two", sender="qa")["message_id"]
    to_lead = bob.wait_received(2)[0].source
    bob.send_message(to_lead, f"yours is done; next I start on {from_qa}")
    (message,) = eventually(lambda: team.inbox("lead"))
    assert message["in_reply_to"] is None
    assert team.inbox("qa") == []
    assert team.status(from_qa)["effect_status"] != "replied"


def test_a_resumed_agent_is_the_same_party_as_worker_and_as_asker(team):
    first = FakeClaude(team, "bob")
    task = team.send("claude:bob", "the task", sender="lead")["message_id"]
    team.wait_for(task, effect_status="consumed")
    question = team.cli("send", "qa", "a question", "--json", env=first.env).json["message_id"]
    first.kill()
    resumed = FakeClaude(team, "bob", resume=first.transcript)
    McpSession(team, env=resumed.env).call("reply", message_id=task, body="done")
    assert team.status(task)["effect_status"] == "replied"
    answer = team.send(None, "the answer", sender="qa", in_reply_to=question)["message_id"]
    assert resumed.wait_received()[0].id == answer


def test_a_peer_is_reached_when_an_agent_has_its_name(team):
    FakeClaude(team, "qa")
    error = team.post("/v1/messages", {"to": "qa", "body": "hello"}).error(409)
    assert "peer:qa" in error["fact"]
    receipt = team.send("peer:qa", "hello")
    assert (receipt["to"], ids(team.inbox("qa"))) == ("qa", [receipt["message_id"]])


def test_mail_for_a_peer_waits_when_its_agent_restarts_under_the_same_name(rig):
    first = FakeClaude(rig, "bob")
    rig.register("bob", "claude:bob")
    first.kill()
    second = FakeClaude(rig, "bob")
    receipt = rig.send("bob", "hello")
    assert (receipt["transport_status"], receipt["waiting_for"]) == ("pending", "offline")
    rig.register("bob", "claude:bob")
    assert second.wait_received()[0].id == receipt["message_id"]


def test_a_mailbox_with_mail_is_not_bound_away_from_it(team):
    FakeClaude(team, "bob")
    message_id = team.send("qa", "the task")["message_id"]
    assert team.put("/v1/peers/qa", {"address": "claude:bob"}).error(409)["code"] == "conflict"
    team.ack("qa", message_id)
    assert team.register("qa", "claude:bob")["route"] == "claude"


def test_a_reply_to_ones_own_message_goes_where_that_went(team):
    first = team.send("qa", "the task", sender="lead")["message_id"]
    assert team.send(None, "and the docs", sender="lead", in_reply_to=first)["to"] == "qa"


def test_a_sender_cannot_supersede_anothers_message(team):
    first = team.send("qa", "the task", sender="lead")["message_id"]
    team.post("/v1/messages", {"to": "qa", "body": "no", "sender": "docs", "supersedes": first}).error(403)
    assert ids(team.inbox("qa")) == [first]


def test_an_agent_cannot_ack_or_answer_through_mcp_what_its_policy_holds(team):
    bob = FakeClaude(team, "bob", mode="hold")
    held = team.send("claude:bob", "secret", sender="lead")["message_id"]
    team.wait_for(held, delivery_status="held")
    tools = McpSession(team, env=bob.env)
    assert tools.call("ack", message_ids=[held])["ignored"] == [held]
    tools.call("reply", message_id=held, body="seen")
    assert "secret" not in str(tools.call("read", message_id=held))
    receipt = team.status(held)
    assert (receipt["delivery_status"], receipt["effect_status"]) == ("held", "unchecked")
    assert receipt["evidence"][-1]["kind"] == "held"


def test_work_that_never_arrived_cannot_be_completed(team):
    FakeClaude(team, "bob", mode="refuse")
    refused = team.send("claude:bob", "the task", sender="lead")["message_id"]
    team.wait_for(refused, delivery_status="refused")
    unfetched = team.send("qa", "the task", sender="lead")["message_id"]
    for message_id in refused, unfetched:
        team.post(f"/v1/messages/{message_id}/complete", {"evidence": "looks fine"}).error(409)
    team.inbox("qa")
    team.post(f"/v1/messages/{unfetched}/complete", {"evidence": " "}).error(400)
    team.post(f"/v1/messages/{unfetched}/complete", {"evidence": "the branch is merged"}).ok()


def test_mail_that_did_not_fit_the_inbox_page_can_still_be_cancelled(team):
    sent = [team.send("qa", "x" * (1 << 20))["message_id"] for _ in range(12)]
    assert sent[-1] not in ids(team.inbox("qa"))
    assert (
        team.post(f"/v1/messages/{sent[-1]}/cancel", {"reason": "stale"}).ok()["transport_status"]
        == "not_sent"
    )


def test_a_resent_request_is_answered_through_its_copy(team):
    first = team.send("qa", "the task", sender="lead", reply_within=60, expires_in=90, window=70)[
        "message_id"
    ]
    team.inbox("qa")
    copy = team.post(f"/v1/messages/{first}/resend", {"to": "docs"}).ok()
    assert copy["expires_at"] > copy["windows"][0]["deadline"] > copy["reply_deadline"]
    team.send(None, "done", sender="docs", in_reply_to=copy["message_id"])
    with team.client("lead") as lead:
        (answer,) = lead.gather(first).answers
    assert answer.reply.body == "done"
    assert team.inbox("lead") == []


def test_mcp_does_not_say_pending_of_a_worker_that_has_exited(team):
    bob = FakeClaude(team, "bob")
    lead = McpSession(team, "--as", "lead")
    request = lead.call("ask", to="claude:bob", body="the task", wait=0)["message_id"]
    team.wait_for(request, effect_status="consumed")
    bob.kill()
    assert lead.call("wait", message_id=request)["outcome"] == "no_answer"
    assert lead.call("gather", message_ids=[request])["outcome"] == "no_answer"


def test_the_audit_takes_an_agents_names_as_one(rig):
    bob = FakeClaude(rig, "bob", mode="ignore")
    rig.register("bobby", "claude:bob")
    lost = rig.send("claude:bob", "one", window=0.1)["message_id"]
    rig.wait_for(lost, reason="accepted_unverified")
    bob.mode = "consume"
    proved = rig.send("bobby", "two")["message_id"]
    rig.wait_for(proved, effect_status="consumed")
    (group,) = rig.audit(peer="bobby")["groups"]
    assert (group["stopped_receiving"], group["last_verified_id"], group["oldest_id"]) == (
        False,
        proved,
        lost,
    )
    assert lost in group["next_action"]


def test_a_confined_caller_is_not_shown_others_ids(team):
    first, second = ids(team.send("docs", body, sender="lead") for body in ("one", "two"))
    tools = McpSession(team, "--as", "qa")
    for prefix in first[:5], first[:-1]:
        answer = str(tools.answer("status", message_id=prefix))
        assert "error" in answer and first not in answer and second not in answer
