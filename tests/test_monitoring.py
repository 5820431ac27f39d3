"""/healthz, /metrics and the figures behind the charts."""

import pytest
from prometheus_client.parser import text_string_to_metric_families

from signfor_broker.rules import Seen
from tests.support.fake_claude import FakeClaude
from tests.support.history import DAY, HOUR, History, write_lock


def metrics(rig):
    families = text_string_to_metric_families(rig.get("/metrics").text)
    return {" ".join([s.name, *s.labels.values()]): s.value for family in families for s in family.samples}


def test_health_and_metrics_say_so_while_the_store_cannot_be_written(rig):
    with write_lock(rig):
        assert rig.get("/healthz").error(503)["code"] == "store_unavailable"
        assert metrics(rig)["signfor_store_writable"] == 0
    assert rig.get("/healthz").ok()["status"] == "ok"
    assert metrics(rig)["signfor_store_writable"] == 1


def test_metrics_follow_the_audit_and_the_backlog(bare_rig):
    with History(bare_rig) as past:
        past.add(5, age=DAY)
        unacked = past.add(3, age=HOUR, then=None)
    rig = bare_rig.start()
    rig.register("qa")
    now = metrics(rig)
    assert now["signfor_audit_size"] == now["signfor_audit_messages accepted_unverified"] == 3
    assert now["signfor_audit_messages held"] == 0
    assert now["signfor_backlog_messages mailbox"] == 3
    assert now["signfor_messages_total"] == 8
    assert HOUR <= now["signfor_audit_oldest_age_seconds"] < DAY
    assert now["signfor_store_bytes database"] > 0 and now["process_resident_memory_bytes"] > 0
    rig.ack("qa", *unacked)
    now = metrics(rig)
    assert now["signfor_audit_size"] == now["signfor_backlog_messages mailbox"] == 0
    assert now["signfor_audit_oldest_age_seconds"] == 0


def test_a_silent_agents_name_stays_a_label(rig):
    name = 'a"} 9 \\'
    FakeClaude(rig, "bob", mode="ignore")
    assert rig.cli("register", name, "claude:bob").code == 0
    rig.wait_for(rig.send(name, "hello", window=0.2)["message_id"], reason="accepted_unverified")
    assert metrics(rig)[f"signfor_stopped_receiving {name}"] == 1


def test_trends_count_each_period_and_time_the_proofs(bare_rig):
    with History(bare_rig) as past:
        past.add(4, age=3 * DAY, then=None)
        past.add(18, age=5 * HOUR, after=2)
        past.add(2, age=5 * HOUR, after=40)
        past.add(5, age=5 * HOUR, then=None)
        past.add(7, age=5 * HOUR, then=Seen.CANCELLED)
        past.add(1, age=1200, then=None)
    rig = bare_rig.start()
    rig.register("qa")
    rig.send("qa", "still open")
    trends = rig.get("/v1/trends").ok()
    figures = "verified", "unverified", "open", "median_seconds", "p95_seconds", "sampled"
    assert [trends["whole"][name] for name in figures] == [20, 6, 1, 2, 40, False]
    assert [(p["verified"], p["unverified"]) for p in trends["periods"] if p["verified"]] == [(20, 5)]
    assert trends["backlog"] == {"ages": [600, HOUR, DAY], "by_reason": {"accepted_unverified": [0, 1, 5, 4]}}


def test_a_busy_period_is_sampled_and_says_so(bare_rig):
    with History(bare_rig) as past:
        past.add(4000, age=HOUR)
        past.add(1000, age=HOUR, then=None)
    whole = bare_rig.start().get("/v1/trends").ok()["whole"]
    assert whole["sampled"]
    assert (whole["verified"], whole["unverified"]) == pytest.approx((4000, 1000), abs=300)


def test_what_retention_spared_does_not_pass_for_the_rate_of_its_time(bare_rig):
    with History(bare_rig) as past:
        past.add(9, age=3 * DAY, then=None)
        past.add(2, age=HOUR)
    whole = bare_rig.start(retention="1d").get("/v1/trends", span=7 * DAY).ok()["whole"]
    assert (whole["verified"], whole["unverified"]) == (2, 0)
