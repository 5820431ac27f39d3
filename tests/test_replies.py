"""Reply addresses, `in_reply_to` and threads."""

from uuid import uuid4

from tests.support import ids
from tests.support.fake_claude import FakeClaude


def ask(rig, **fields):
    return rig.send("qa", "is it green?", **{"sender": "lead"} | fields)["message_id"]


def test_a_first_message_starts_a_thread_and_is_answered_at_its_sender(team):
    receipt = team.status(ask(team))
    assert (receipt["thread_id"], receipt["in_reply_to"]) == (receipt["message_id"], None)
    assert (receipt["sender"], receipt["reply_to"], receipt["sender_identity"]) == ("lead", "lead", "claimed")


def test_a_reply_needs_only_the_id_and_also_acks(team):
    question = ask(team)
    reply = team.send(None, "green", sender="qa", in_reply_to=question)
    assert (reply["to"], reply["in_reply_to"], reply["thread_id"]) == ("lead", question, question)
    asked = team.status(question)
    assert (asked["delivery_status"], asked["effect_status"]) == ("verified_acknowledged", "replied")
    assert team.inbox("qa") == []
    assert [item["body"] for item in team.inbox("lead")] == ["green"]


def test_a_thread_keeps_the_first_id_however_deep_it_goes(team):
    thread = [ask(team)]
    ask(team)
    for sender in ("qa", "lead", "qa"):
        thread.append(team.send(None, "and?", sender=sender, in_reply_to=thread[-1])["message_id"])
    assert ids(team.messages(thread_id=thread[0])) == thread
    assert ids(team.messages(in_reply_to=thread[1])) == [thread[2]]
    assert ids(team.cli("thread", thread[2], "--json").json["items"]) == thread


def test_a_third_partys_reply_joins_the_thread_and_moves_nothing(team):
    question = ask(team)
    assert team.send(None, "not mine", sender="docs", in_reply_to=question)["thread_id"] == question
    asked = team.status(question)
    assert (asked["verified"], asked["effect_status"]) == (False, "unchecked")
    assert ids(team.inbox("qa")) == [question]


def test_replied_never_falls(team):
    question = ask(team)
    team.send(None, "green", sender="qa", in_reply_to=question)
    team.ack("qa", question)
    team.post(f"/v1/messages/{question}/verify", {"window": 0.1}).ok()
    assert team.status(question)["effect_status"] == "replied"


def test_reply_to_sends_the_answer_elsewhere(team):
    reply = team.send(None, "green", sender="qa", in_reply_to=ask(team, reply_to="docs"))
    assert ids(team.inbox("docs")) == [reply["message_id"]]
    assert team.inbox("lead") == []


def test_an_unknown_reply_address_is_refused_when_the_message_is_stored(team):
    reply = team.post("/v1/messages", {"to": "qa", "body": "hi", "sender": "lead", "reply_to": "nobody"})
    assert reply.error(404)["code"] == "unknown_address"
    assert team.messages() == []


def test_a_message_id_given_as_reply_to_points_at_in_reply_to(team):
    question = ask(team)
    result = team.cli("send", "lead", "green", "--as", "qa", "--reply-to", question)
    assert result.code == 2
    assert "in-reply-to" in result.err.replace("_", "-")
    assert ids(team.messages()) == [question]


def test_a_reply_to_an_unknown_id_stores_nothing(team):
    reply = team.post("/v1/messages", {"body": "green", "sender": "qa", "in_reply_to": str(uuid4())})
    assert reply.error(404)["code"] == "unknown_message"
    assert team.messages() == []


def test_a_note_cannot_be_answered(team):
    note = team.send("qa", "for your information")
    assert (note["sender"], note["reply_to"]) == (None, None)
    result = team.cli("reply", note["message_id"], "thanks", "--as", "qa", "--json")
    assert (result.code, result.json["error"]["code"]) == (3, "missing_reply_address")
    assert ids(team.messages()) == [note["message_id"]]


def test_expecting_a_reply_needs_an_address(team):
    reply = team.post("/v1/messages", {"to": "qa", "body": "well?", "expects_reply": True})
    assert reply.error(400)["code"] == "missing_reply_address"
    assert team.messages() == []


def test_an_agent_replies_from_its_shell_and_is_observed(team):
    bob = FakeClaude(team, "bob", mode="ignore")
    question = team.send("claude:bob", "is it green?", sender="lead")["message_id"]
    bob.wait_received()
    reply = team.cli("reply", question, "green", "--json", env=bob.env).json
    assert (reply["to"], reply["sender_identity"]) == ("lead", "observed")
    team.wait_for(question, delivery_status="verified_acknowledged", effect_status="replied")


def test_a_reply_reaches_the_agent_that_asked(team):
    bob = FakeClaude(team, "bob")
    question = team.cli("send", "qa", "is it green?", "--json", env=bob.env).json["message_id"]
    reply = team.send(None, "green", sender="qa", in_reply_to=question)["message_id"]
    team.wait_for(reply, effect_status="consumed")
    [arrived] = bob.answered
    assert arrived.body.index(reply) < arrived.body.index(question)


def test_a_reply_counts_when_the_asker_is_gone_and_reaches_no_namesake(team):
    bob = FakeClaude(team, "bob")
    question = team.cli("send", "qa", "is it green?", "--json", env=bob.env).json["message_id"]
    bob.exit()
    namesake = FakeClaude(team, "bob")
    reply = team.send(None, "green", sender="qa", in_reply_to=question)["message_id"]
    assert team.status(question)["effect_status"] == "replied"
    team.wait_for(reply, transport_status="pending", waiting_for="offline")
    assert namesake.received == []


def test_a_native_send_message_to_the_from_address_reaches_the_sender(team):
    bob = FakeClaude(team, "bob")
    team.send("claude:bob", "is it green?", sender="lead")
    [arrived] = bob.wait_received()
    bob.send_message(arrived.source, "green 你好\nline 2")
    [answer] = team.inbox("lead", wait=30)
    assert (answer["body"], answer["sender_identity"]) == ("green 你好\nline 2", "observed")


def test_an_agent_that_took_over_the_addressees_name_is_a_third_party(team):
    bob = FakeClaude(team, "bob", mode="ignore")
    question = team.send("claude:bob", "is it green?", sender="lead")["message_id"]
    bob.wait_received()
    bob.update_entry(name="robert")
    namesake = FakeClaude(team, "bob")
    assert team.cli("ack", question, "--json", env=namesake.env).json["acked"] == []
    assert team.cli("reply", question, "not mine", env=namesake.env).code == 0
    assert team.status(question)["effect_status"] == "unchecked"
    assert team.cli("reply", question, "green", env=bob.env).code == 0
    assert team.status(question)["effect_status"] == "replied"


def test_an_answer_that_comes_before_the_hand_over_ends_the_dispatch(team):
    first = FakeClaude(team, "bob")
    team.register("builder", "claude:bob")
    first.exit()
    question = team.send("builder", "is it green?", sender="lead")["message_id"]
    team.send(None, "green", sender="builder", in_reply_to=question)
    team.wait_for(question, transport_status="accepted", verified=True, waiting_for=None)
    second = FakeClaude(team, "bob")
    team.register("builder", "claude:bob")
    later = team.send("builder", "later", sender="lead")["message_id"]
    assert [message.id for message in second.wait_received()] == [later]
