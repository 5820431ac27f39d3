"""A W3C trace context follows a conversation."""

import pytest

from tests.support.interfaces import EVERY, Http, code

TRACE = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"


@pytest.mark.parametrize("via", EVERY)
def test_replies_inherit_it_however_deep(team, via):
    lead, qa = via(team, "lead"), Http(team, "qa")
    first = lead.send("qa", "is it green?", traceparent=TRACE)
    second = qa.reply(first["message_id"], "which branch?")
    third = lead.reply(second["message_id"], "main")
    assert [receipt["traceparent"] for receipt in (first, second, third)] == [TRACE] * 3
    assert "traceparent" not in lead.send("qa", "something else")


def test_a_resend_keeps_it_and_a_reply_may_bring_its_own(team):
    lead, own = Http(team, "lead"), TRACE.replace("00f067", "111111")
    again = lead.resend(lead.send("qa", "is it green?", traceparent=TRACE)["message_id"])
    reply = Http(team, "qa").send("lead", "green", in_reply_to=again["message_id"], traceparent=own)
    assert (again["traceparent"], reply["traceparent"]) == (TRACE, own)


def test_a_malformed_one_is_refused(team):
    for text in "", TRACE.upper(), TRACE + "\n", "ff" + TRACE[2:], f"00-{'0' * 32}{TRACE[35:]}":
        assert code(Http(team, "lead").send("qa", "hi", traceparent=text)) == "bad_request"
    assert team.messages() == []
