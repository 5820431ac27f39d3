"""/v1/events and `signfor watch`."""

import json

import psutil
import pytest

from tests.support import SIGNFOR, eventually, ids
from tests.support.history import DAY, History, query


class Stream:
    def __init__(self, rig, after=None, token=None):
        headers = {} if after is None else {"Last-Event-ID": str(after)}
        connection = rig.connection(tcp=bool(token))
        rig.cleanup.callback(connection.close)
        connection.request("GET", "/v1/events", headers=headers | {"Authorization": f"Bearer {token}"})
        self.response = connection.getresponse()
        assert (self.response.status, self.response.headers["Content-Type"]) == (200, "text/event-stream")

    def take(self, count):
        events, fields = [], {}
        while len(events) < count:
            line = self.response.readline().decode()
            assert line, "the stream ended"
            name, _, value = line.rstrip("\n").partition(": ")
            fields[name] = value
            if name == "data":
                events.append(event := json.loads(value))
                assert (fields["id"], fields.get("event")) == (
                    str(event["id"]),
                    "gap" if "gap" in event else None,
                )
                fields = {}
        return events


def batch(rig, count):
    messages = [{"to": "qa", "body": "hello"}] * count
    return ids(rig.post("/v1/messages/batch", {"messages": messages}).ok()["items"])


def test_a_stream_starts_now_and_gives_each_change_as_it_was_without_the_body(team):
    team.send("qa", "before")
    stream = Stream(team)
    message_id = team.send("qa", "a secret", sender="lead")["message_id"]
    team.ack("qa", message_id)
    stored, acked = stream.take(2)
    assert ids([stored, acked]) == [message_id] * 2
    assert (stored["verified"], acked["verified"], acked["effect_status"]) == (False, True, "consumed")
    assert "secret" not in json.dumps([stored, acked])
    assert Stream(team, after=stored["id"] - 1).take(2) == [stored, acked]


def test_an_event_shows_attention_until_it_is_dismissed(team):
    stream = Stream(team)
    message_id = team.send("qa", "hello", window=0.1)["message_id"]
    team.wait_for(message_id, reason="accepted_unverified")
    team.post(f"/v1/messages/{message_id}/dismiss", {"reason": "known"}).ok()
    assert [event["attention"] for event in stream.take(3)] == [None, "accepted_unverified", None]


@pytest.mark.parametrize("after", [0, 1, 250, 699, 700, 701])
def test_it_resumes_anywhere_in_a_commit_and_across_a_restart(team, after):
    sent = batch(team, 700) + batch(team, 3)
    team.restart()
    sent += batch(team, 2)
    events = Stream(team, after).take(705 - after)
    assert [event["id"] for event in events] == list(range(after + 1, 706))
    assert ids(events) == sent[after:]


def test_pruned_events_are_announced(bare_rig):
    with History(bare_rig) as past:
        past.add(40, age=9 * DAY)
        recent = past.add(2, age=60)
    rig = bare_rig.start(retention="1d")
    eventually(lambda: query(rig, "SELECT count(*) FROM events") == [(1,)])
    gap, *events = Stream(rig, after=7).take(3)
    assert gap == {"id": 40, "after": 7, "gap": "pruned"}
    assert ids(events) == recent


def test_an_id_that_this_store_never_gave_is_announced_and_a_malformed_one_refused(team):
    batch(team, 2)
    stream = Stream(team, after=99)
    assert stream.take(1) == [{"id": 2, "after": 99, "gap": "unknown_id"}]
    assert batch(team, 1) == ids(stream.take(1))
    for bad in "-1", "x", "9" * 30:
        assert "Last-Event-ID" in team.get("/v1/events", headers={"Last-Event-ID": bad}).error(400)["fact"]


def test_readers_that_do_not_read_hold_up_nothing_and_miss_nothing(bare_rig):
    with History(bare_rig) as past:
        old = past.add(50_000, age=60)
    rig = bare_rig.start()
    rig.register("qa")
    broker = psutil.Process(rig.broker.pid)
    before = broker.memory_info().rss
    # Each is owed 13 MB.
    streams = [Stream(rig, after=0) for _ in range(20)]
    new = batch(rig, 1000)
    assert ids(streams[0].take(51_000)) == old + new
    assert broker.memory_info().rss - before < 50 << 20


def test_a_stream_that_is_hung_up_leaves_no_task(rig):
    idle = rig.get("/v1/broker").ok()["tasks"]
    for _ in range(20):
        connection = rig.connection()
        connection.request("GET", "/v1/events")
        connection.getresponse().close()
        connection.close()
    eventually(lambda: rig.get("/v1/broker").ok()["tasks"] <= idle)


@pytest.mark.broker(listen=True)
def test_a_peers_token_sees_only_its_own_messages_and_only_until_it_is_revoked(team):
    token = team.post("/v1/tokens", {"peer": "qa"}).ok()["token"]
    stream = Stream(team, after=0, token=token)
    team.send("docs", "not for qa", sender="lead")
    own = [team.send("qa", "for qa", sender="lead"), team.send("docs", "from qa", sender="qa")]
    assert ids(stream.take(2)) == ids(own)
    team.http("DELETE", "/v1/tokens/qa").ok()
    team.send("qa", "after the revocation")
    with pytest.raises(AssertionError, match="the stream ended"):
        stream.take(1)


def watch(rig, *args):
    out, err = rig.root / "watch.out", rig.root / "watch.err"
    with out.open("w") as stdout, err.open("w") as stderr:
        process = rig.spawn(SIGNFOR, "watch", *args, stdout=stdout, stderr=stderr)
    eventually(lambda: "Watching" in err.read_text())
    return process, lambda: out.read_text().splitlines()


@pytest.mark.parametrize("before", [0, 2])
def test_watch_misses_and_repeats_nothing_across_a_crash(team, before):
    team.send("qa", "earlier")
    process, lines = watch(team, "--json")
    sent = [team.send("qa", "hello")["message_id"] for _ in range(before)]
    eventually(lambda: len(lines()) == before)
    psutil.Process(process.pid).suspend()
    team.kill()
    sent += batch(team.restart(), 3)
    psutil.Process(process.pid).resume()
    eventually(lambda: len(lines()) >= len(sent))
    assert ids(map(json.loads, lines())) == sent


def test_watch_replays_and_filters_by_peer(team):
    team.send("docs", "hello")
    wanted = team.send("qa", "hello", sender="lead")["message_id"]
    _, lines = watch(team, "--after", "0", "--peer", "qa")
    (line,) = eventually(lines)
    assert wanted in line and "lead -> qa" in line


def test_watch_without_a_broker_says_so(bare_rig):
    result = bare_rig.cli("watch")
    assert result.code == 4 and "signfor up" in result.err
