"""Each limit refuses clearly, and past its capacity the broker pushes back. All of it under a memory cap."""

import contextlib
import http.client
import json
import select
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from signfor.wire import MAX_BATCH, MAX_BODY, MAX_REQUEST, MAX_WAIT
from tests.support import SIGNFOR, Reply, eventually, ids, need

MEMORY_CAP = 512 << 20
LONGEST_BODY = "x" * MAX_BODY


def capped(rig, *limits, **settings):
    rig.start(command=(need("prlimit"), f"--data={MEMORY_CAP}", *limits, SIGNFOR), **settings)
    for name in "lead", "qa", "docs":
        rig.register(name)
    return rig


@pytest.fixture
def team(bare_rig):
    yield capped(bare_rig)
    assert bare_rig.send("docs", "still there?")["transport_status"] == "accepted"


def begin(rig, method, path, body=None):
    """Make a request, and leave its answer unread."""
    connection = rig.cleanup.enter_context(contextlib.closing(rig.connection()))
    connection.request(method, path, body and json.dumps(body))
    return connection


def answer_to(connection):
    response = connection.getresponse()
    return Reply(response.status, response.read().decode(), response.headers)


def begin_together(rig, count, path):
    """The broker finds all of these requests at the same moment."""
    connections = [begin(rig, "GET", "/v1/whoami") for _ in range(count)]
    for connection in connections:
        answer_to(connection)
    rig.broker.send_signal(signal.SIGSTOP)
    for connection in connections:
        connection.request("GET", path)
    rig.broker.send_signal(signal.SIGCONT)
    return connections


def stalled_upload(rig, size):
    connection = rig.cleanup.enter_context(contextlib.closing(rig.connection()))
    connection.request("POST", "/v1/messages", b'{"to": ', {"Content-Length": str(size)})
    return connection


def select_answered(connections):
    readable, _, _ = select.select([connection.sock for connection in connections], [], [], 30)
    return next(connection for connection in connections if connection.sock in readable)


def at_once(count, call):
    with ThreadPoolExecutor(count) as threads:
        return list(threads.map(lambda _: call(), range(count)))


def served(replies):
    """The replies that succeeded. Each of the others must be a refusal that may be retried."""
    for reply in replies:
        if reply.status >= 300:
            assert reply.error(503)["code"] == "overloaded" and reply.headers["Retry-After"]
    return [reply for reply in replies if reply.status < 300]


def fill(rig, name, count):
    return [rig.send(name, LONGEST_BODY)["message_id"] for _ in range(count)]


def test_each_stated_size_is_taken_and_one_more_is_refused_with_the_limit(team):
    def batch(count):
        return team.post("/v1/messages/batch", {"messages": [{"to": "qa", "body": "hi"}] * count})

    known = team.send("qa", "hi")["message_id"]
    limits = [
        (MAX_BODY, lambda size: team.post("/v1/messages", {"to": "qa", "body": "x" * size})),
        (MAX_BATCH, batch),
        (128, lambda size: team.put(f"/v1/peers/{'n' * size}")),
        (512, lambda size: team.post("/v1/messages", {"to": "qa", "body": "hi", "sender": "s" * size})),
        (MAX_WAIT, lambda seconds: team.get("/v1/inbox/qa", wait=seconds)),
        (1000, lambda count: team.get("/v1/inbox/qa", limit=count)),
        (4000, lambda size: team.post(f"/v1/messages/{known}/complete", {"evidence": "e" * size})),
        (1000, lambda size: team.get("/v1/search", q="🙂" * size)),
        (MAX_REQUEST, lambda size: team.post("/v1/messages", b'{"to": "qa", "body": "hi"}'.ljust(size))),
    ]
    for limit, attempt in limits:
        attempt(limit).ok()
        before = team.get("/v1/messages", limit=1).ok()["total"]
        refused = attempt(limit + 1)
        assert refused.status in (400, 413) and str(limit) in refused.error(refused.status)["fact"]
        assert team.get("/v1/messages", limit=1).ok()["total"] == before


def test_an_oversized_request_is_refused_before_its_body_is_sent(team):
    assert answer_to(stalled_upload(team, 1 << 40)).error(413)["code"] == "too_large"


def test_a_body_of_unknown_length_is_taken_up_to_the_limit(team):
    def chunked(padding):
        with contextlib.closing(team.connection()) as connection:
            with contextlib.suppress(BrokenPipeError):
                parts = [b'{"to": "qa", "body": "hi"}', *[b" " * MAX_BODY] * padding]
                connection.request("POST", "/v1/messages", iter(parts))
            return answer_to(connection)

    chunked(15).ok()
    assert chunked(17).error(413)["code"] == "too_large"


def test_a_request_of_millions_of_tiny_values_is_refused_before_it_is_built(team):
    for path, field, value in ("/v1/messages/batch", "messages", b"0"), ("/v1/gather", "ids", b'"ab"'):
        values = b",".join([value] * (MAX_REQUEST // (len(value) + 1) - 20))
        assert (
            "50000 values" in team.post(path, b'{"%b": [%b]}' % (field.encode(), values)).error(413)["fact"]
        )
    commas = '\\",' * (MAX_BODY // 3)
    assert team.status(team.send("qa", commas)["message_id"])["body"] == commas


@pytest.mark.parametrize("arguments", [["send", "qa", "hi", "--as", "n" * 9000], ["status", "0" * 20_000]])
def test_an_overlong_header_or_url_is_bad_input_and_not_an_unknown_outcome(team, arguments):
    result = team.cli(*arguments, "--json")
    assert (result.code, result.json["error"]["code"]) == (2, "too_large")


def test_a_full_backlog_refuses_for_that_peer_alone_until_it_takes_some(bare_rig):
    rig = capped(bare_rig, max_backlog=3)
    items = rig.post("/v1/messages/batch", {"messages": [{"to": "qa", "body": "hi"}] * 5}).ok()["items"]
    assert [item.get("error", {}).get("code") for item in items] == [None] * 3 + ["backlog_full"] * 2
    assert "3 messages" in rig.post("/v1/messages", {"to": "qa", "body": "hi"}).error(429)["fact"]
    assert rig.cli("send", "qa", "hi").code == 4
    rig.send("docs", "hi")
    rig.ack("qa", items[0]["message_id"])
    rig.send("qa", "hi")
    assert len(rig.inbox("qa")) == 3


def test_waits_past_the_limit_are_refused_and_the_send_that_ends_them_gets_through(bare_rig):
    rig = capped(bare_rig, max_connections=10)
    waits = [begin(rig, "GET", "/v1/inbox/qa?wait=60") for _ in range(10)]
    assert "10 requests" in eventually(lambda: rig.get("/v1/inbox/docs", wait=0.01).error(503))["fact"]
    rig.get("/v1/events").error(503)
    sent = rig.send("qa", "wake up")
    assert [ids(answer_to(wait).ok()["items"]) for wait in waits] == [ids([sent])] * 10
    rig.get("/v1/inbox/docs", wait=0.01).ok()


def test_idle_connections_give_way_and_never_take_the_last_descriptors(bare_rig):
    rig = capped(bare_rig, "--nofile=256", listen=True)
    wait = begin(rig, "GET", "/v1/inbox/qa?wait=60")
    for number in range(400):
        idle = rig.cleanup.enter_context(contextlib.closing(rig.connection(tcp=number % 2)))
        idle.connect()
        idle.send(b"GET /heal" * (number % 3 == 0))
        if number % 20 == 0:
            rig.get("/v1/whoami").ok()
    assert psutil.Process(rig.broker.pid).num_fds() < 200
    sent = rig.send("qa", "hi")
    assert ids(answer_to(wait).ok()["items"]) == ids([sent])


def test_many_large_requests_at_once_are_each_stored_or_refused(team):
    batch = json.dumps({"messages": [{"to": "qa", "body": LONGEST_BODY}] * 14}).encode()
    stored = served(at_once(40, lambda: team.post("/v1/messages/batch", batch)))
    assert stored and team.get("/v1/messages", limit=1).ok()["total"] == 14 * len(stored)


def test_uploads_that_stall_give_way_to_one_that_moves(team):
    stalled = [stalled_upload(team, size) for size in (MAX_REQUEST, MAX_REQUEST, MAX_REQUEST // 2)]
    team.send("qa", "a small one needs no room")
    eventually(lambda: team.send("qa", LONGEST_BODY), timeout=20)
    assert answer_to(select_answered(stalled)).error(408)["code"] == "upload_stalled"
    assert len(team.messages()) == 2


def test_a_transfer_that_stalls_is_ended_even_when_it_is_in_nobodys_way(bare_rig):
    impatient = "from signfor_broker import __main__ as m, api; api.transfers.STALLED = 1; m.main({})"
    rig = bare_rig.start(command=(need("prlimit"), f"--data={MEMORY_CAP}", sys.executable, "-c", impatient))
    rig.register("qa")
    fill(rig, "qa", 4)
    unread = begin(rig, "GET", "/v1/inbox/qa").getresponse()
    for _ in range(2):  # The second begins after the answer has stalled.
        assert answer_to(stalled_upload(rig, 100)).error(408)["code"] == "upload_stalled"
    with pytest.raises(http.client.IncompleteRead):
        unread.read()


def test_clients_that_never_read_give_way_to_one_that_does(team):
    sent = fill(team, "qa", 8)
    deaf = begin_together(team, 2 * MEMORY_CAP // (8 * MAX_BODY), "/v1/inbox/qa")
    statuses = [connection.getresponse().status for connection in deaf]
    assert set(statuses) == {200, 503}
    assert ids(eventually(lambda: team.inbox("qa"))) == sent


def test_a_connection_keeps_nothing_of_its_last_request_or_answer(team):
    sent = fill(team, "qa", 8)
    padded = b'{"message_ids": ["%b"]}' % sent[0].encode() + b" " * (8 * MAX_BODY)
    for _ in range(MEMORY_CAP // (8 * MAX_BODY)):
        assert len(answer_to(begin(team, "GET", "/v1/inbox/qa")).text) > 8 * MAX_BODY
        (uploader := team.cleanup.enter_context(contextlib.closing(team.connection()))).request(
            "POST", "/v1/receipts", padded
        )
        answer_to(uploader).ok()


def test_many_full_pages_at_once_are_each_served_or_refused(bare_rig):
    rig = capped(bare_rig, mailbox_window=0.01)
    report = {"result": "r" * 4000}
    rig.post("/v1/messages/batch", {"messages": [{"to": "qa", "body": "hi", "report": report}] * 1000}).ok()
    eventually(lambda: rig.audit(limit=1)["total"] == 1000)
    for path in "/v1/inbox/qa", "/v1/audit":
        assert served(list(map(answer_to, begin_together(rig, 150, f"{path}?limit=1000"))))


def test_gathers_of_large_answers_name_every_answer_and_leave_out_text_that_does_not_fit(team):
    asked = [team.send("qa", "dump it", sender="lead")["message_id"] for _ in range(100)]
    for message_id in asked:
        team.send(None, LONGEST_BODY, sender="qa", in_reply_to=message_id)
    gathers = [begin(team, "POST", "/v1/gather", {"ids": asked}) for _ in range(20)]
    replies = [answer["reply"] for answer in served(list(map(answer_to, gathers)))[0].json["answers"]]
    left_out = [reply for reply in replies if "body" not in reply]
    assert len(replies) == 100 and replies[0]["body"] == LONGEST_BODY
    assert left_out and all(f"signfor read {r['message_id']}" in r["warning"] for r in left_out)

    assert team.cli("gather", *asked, "--as", "lead").code == 0
    with team.client("lead") as client:
        assert client.gather(*asked).met
    unread = team.messages(to="lead", effect_status="unchecked")
    assert ids(unread) == ids(left_out), "an answer that was not printed must stay in the inbox"


def test_gathers_are_bounded_in_how_many_requests_they_hold(bare_rig):
    rig = capped(bare_rig)
    asked = ids(
        rig.post("/v1/messages/batch", {"messages": [{"to": "qa", "body": "hi"}] * 1000}).ok()["items"]
    )
    for _ in range(20):
        begin(rig, "POST", "/v1/gather", {"ids": asked, "wait": 60})
    assert "20000" in eventually(lambda: rig.post("/v1/gather", {"ids": asked, "wait": 0}).error(503))["fact"]


def test_a_report_is_bounded_as_a_whole_since_every_list_loads_it(team):
    report = dict.fromkeys(("scope", "result", "evidence"), "🙂" * 20_000)
    assert team.post("/v1/messages", {"to": "qa", "body": "hi", "report": report}).error(413)
    team.send("qa", "hi", report={"evidence": "e" * 20_000})
