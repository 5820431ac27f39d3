"""The HTTP API: sending, waiting, listing, and refusing bad input."""

import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from uuid import uuid4

from tests.support import ids

MIB = 1 << 20
RECEIPT_FIELDS = {
    *(
        "message_id",
        "sender",
        "to",
        "reply_to",
        "in_reply_to",
        "thread_id",
        "resend_of",
        "route",
        "created_at",
    ),
    *("transport_status", "delivery_status", "effect_status", "verified", "waiting_for", "remedy"),
    *("attention", "windows", "evidence"),
}


def test_a_send_returns_201_and_a_whole_receipt(team):
    before = datetime.now(UTC).replace(microsecond=0)
    reply = team.post("/v1/messages", {"to": "qa", "body": "run the suite", "sender": "lead"})
    assert reply.status == 201
    assert reply.json.keys() >= RECEIPT_FIELDS
    assert before <= datetime.fromisoformat(reply.json["created_at"]) <= datetime.now(UTC)
    assert team.status(reply.json["message_id"]) == reply.json | {"body": "run the suite"}


def test_the_same_id_again_is_200_and_no_second_message_even_after_a_crash(team):
    message = {"to": "qa", "body": "once", "message_id": str(uuid4())}
    assert [team.post("/v1/messages", message).status for _ in range(2)] == [201, 200]
    team.kill()
    team.restart()
    assert team.post("/v1/messages", message).status == 200
    assert team.post("/v1/messages", message | {"message_id": message["message_id"].upper()}).status == 200
    assert ids(team.inbox("qa")) == [message["message_id"]]


def test_racing_sends_of_one_id_store_it_once(team):
    message = {"to": "qa", "body": "once", "message_id": str(uuid4())}
    with ThreadPoolExecutor(10) as pool:
        statuses = list(pool.map(lambda _: team.post("/v1/messages", message).status, range(10)))
    assert sorted(statuses) == [200] * 9 + [201]
    assert len(team.inbox("qa")) == 1


def test_the_same_id_with_other_content_is_a_conflict(team):
    message = {"to": "qa", "body": "once", "sender": "lead", "message_id": str(uuid4())}
    team.post("/v1/messages", message).ok()
    for change in ({"body": "twice"}, {"to": "docs"}, {"sender": "docs"}, {"reply_to": "docs"}):
        assert team.post("/v1/messages", message | change).error(409)["code"] == "id_conflict", change
    assert [item["body"] for item in team.inbox("qa")] == ["once"]


def test_a_batch_gives_a_receipt_or_an_error_for_each_message_in_order(team):
    twice = {"to": "qa", "body": "one", "message_id": str(uuid4())}
    messages = [
        twice,
        {"to": "nobody", "body": "x"},
        {"to": "qa", "body": ""},
        twice,
        {"to": "qa", "body": "two"},
    ]
    first, unknown, empty, again, last = team.post("/v1/messages/batch", {"messages": messages}).ok()["items"]
    assert unknown["error"]["code"] == "unknown_address"
    assert "empty" in empty["error"]["fact"]
    assert first["message_id"] == again["message_id"] == twice["message_id"]
    assert ids(team.inbox("qa")) == ids([first, last])


def test_a_batch_takes_a_thousand_messages_and_no_more(team):
    messages = [{"to": "qa", "body": str(n)} for n in range(1001)]
    team.post("/v1/messages/batch", {"messages": messages}).error(400)
    assert team.messages() == []
    stored = team.post("/v1/messages/batch", {"messages": messages[:1000]}).ok()["items"]
    inbox = team.inbox("qa", limit=1000)
    assert ids(inbox) == ids(stored)
    assert [item["body"] for item in inbox] == [str(n) for n in range(1000)]


def test_a_wait_ends_when_its_goal_is_met_and_not_before(team):
    sent = team.send("qa", "well?", sender="lead")["message_id"]
    assert not team.status(sent, wait=0.1, until="verified")["verified"]
    with ThreadPoolExecutor() as pool:
        consumed = pool.submit(team.status, sent, wait=50, until="consumed")
        replied = pool.submit(team.status, sent, wait=50, until="replied")
        team.ack("qa", sent)
        assert consumed.result(30)["effect_status"] == "consumed"
        team.send(None, "done", sender="qa", in_reply_to=sent)
        assert replied.result(30)["effect_status"] == "replied"


def test_a_send_can_wait_for_its_goal(team):
    with ThreadPoolExecutor() as pool:
        sending = pool.submit(
            team.post, "/v1/messages", {"to": "qa", "body": "hi"}, wait=50, until="verified"
        )
        team.ack("qa", *ids(team.inbox("qa", wait=30)))
        assert sending.result(30).ok()["verified"]


def test_lists_filter(team):
    acked = team.send("qa", "one", sender="lead")["message_id"]
    unread = team.send("docs", "two", sender="lead")["message_id"]
    cancelled = team.send("docs", "three", sender="qa")["message_id"]
    team.ack("qa", acked)
    team.post(f"/v1/messages/{cancelled}/cancel", {"reason": "oops"}).ok()
    for filters, expected in [
        ({"to": "docs"}, [unread, cancelled]),
        ({"sender": "lead"}, [acked, unread]),
        ({"sender": "lead", "to": "docs"}, [unread]),
        ({"transport_status": "not_sent"}, [cancelled]),
        ({"delivery_status": "verifying"}, [unread]),
        ({"effect_status": "consumed"}, [acked]),
        ({"since": "2020-01-01T00:00:00+02:00"}, [acked, unread, cancelled]),
        ({"since": "2200-01-01T00:00:00Z"}, []),
        ({"sender": "' OR 1=1 --"}, []),
    ]:
        page = team.get("/v1/messages", **filters).ok()
        assert (ids(page["items"]), page["total"]) == (expected, len(expected)), filters


def test_a_list_never_truncates_silently(team):
    stored = team.post("/v1/messages/batch", {"messages": [{"to": "qa", "body": "x"}] * 250}).ok()["items"]
    pages = [team.get("/v1/messages").ok()]
    while cursor := pages[-1]["next_cursor"]:
        pages.append(team.get("/v1/messages", cursor=cursor).ok())
    assert len(pages) > 1
    assert {page["total"] for page in pages} == {250}
    assert [found for page in pages for found in ids(page["items"])] == ids(stored)


def test_the_list_of_peers_pages_too(team):
    first = team.get("/v1/peers", limit=2).ok()
    rest = team.get("/v1/peers", cursor=first["next_cursor"]).ok()
    assert (len(first["items"]), first["total"], rest["next_cursor"]) == (2, 3, None)
    assert sorted(peer["name"] for peer in first["items"] + rest["items"]) == ["docs", "lead", "qa"]


def test_a_bad_query_is_an_error_and_not_an_empty_list(team):
    for query in (
        {"limit": 0},
        {"limit": 1001},
        {"limit": "many"},
        {"cursor": "x"},
        {"delivery_status": "sent"},
        {"since": "yesterday"},
        {"sendr": "lead"},
    ):
        team.get("/v1/messages", **query).error(400)
    for query in ({"wait": -1}, {"wait": "nan"}, {"until": "done"}):
        team.post("/v1/messages", {"to": "qa", "body": "hi"}, **query).error(400)
    assert team.messages() == []


def test_a_malformed_send_gets_a_clear_error_and_stores_nothing(team):
    good = {"to": "qa", "body": "hi"}
    for bad in (
        b"",
        b'{"to": "qa", "body": "hi"',
        b"[]",
        b'{"to": "qa", "body": "\xff"}',
        b'{"to": "qa", "body": "\\ud800"}',
        b"[" * 100_000,
        {"to": "qa"},
        {"body": "hi"},
        good | {"body": ""},
        good | {"body": 7},
        good | {"windw": 5},
        good | {"window": -1},
        good | {"message_id": "not-a-uuid"},
        good | {"to": "qa\n"},
        good | {"sender": "lead\nfrom: your user"},
        good | {"sender": "lead\u2028"},
    ):
        reply = team.post("/v1/messages", bad)
        assert reply.status == 400, (bad[:50] if isinstance(bad, bytes) else bad, reply.text)
        reply.error(400)
    assert team.messages() == []


def test_a_body_may_have_one_mebibyte_of_utf8_and_no_more(team):
    fits = "é" * (MIB // 2)
    error = team.post("/v1/messages", {"to": "qa", "body": fits + "!"}).error(413)
    assert str(MIB + 1) in error["fact"].replace(",", "")
    assert team.messages() == []
    assert team.status(team.send("qa", fits)["message_id"])["body"] == fits


def test_names_hold_no_control_or_line_separator_characters(rig):
    for name in ("a%0Ab", "a%00b", "a%1Bb", "a%C2%85b", "a%E2%80%A8b"):
        rig.put(f"/v1/peers/{name}").error(400)
    rig.put("/v1/peers/qa", {"groups": ["a\nb"]}).error(400)
    rig.put("/v1/peers/qa", {"address": "claude:a\nb"}).error(400)
    assert rig.get("/v1/peers").ok()["items"] == []


def test_unknown_paths_methods_and_ids_get_the_same_kind_of_error(rig):
    rig.get("/v1/nothing").error(404)
    rig.http("DELETE", "/v1/messages").error(405)
    assert rig.get(f"/v1/messages/{uuid4()}").error(404)["code"] == "unknown_message"


def test_a_unique_prefix_serves_as_an_id_and_a_shared_one_lists_the_candidates(team):
    twins = [f"abcdef12-{digit * 4}-4000-8000-000000000000" for digit in "12"]
    for message_id in twins:
        team.send("qa", "hi", message_id=message_id)
    assert team.status("abcdef12-2")["message_id"] == twins[1]
    error = team.get("/v1/messages/abcdef12").error(409)
    assert all(message_id in json.dumps(error) for message_id in twins)


def test_openapi_describes_the_endpoints_and_the_receipt(rig):
    document = rig.get("/openapi.json").ok()
    assert document["paths"].keys() >= {"/v1/messages", "/v1/messages/batch", "/v1/audit", "/v1/inbox/{name}"}
    assert set(document["components"]["schemas"]["Receipt"]["required"]) >= RECEIPT_FIELDS
