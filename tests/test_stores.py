"""Every schema version that was ever saved still opens, whole."""

import json
from contextlib import closing

import pytest

from signfor_broker.store.schema import migrations, open_writer
from tests.faults.rig import FaultRig
from tests.stores import answer, paths, saved_versions, start_on
from tests.support import free_port, ids
from tests.support.history import query

REGENERATE = "run `python -m tests.stores`"
WORDING = {"checked", "next_action"}
SCHEMA = "SELECT name, sql FROM sqlite_schema WHERE name NOT GLOB 'search_[0-9]*' ORDER BY name"


@pytest.fixture(params=saved_versions())
def saved(request):
    record = json.loads(paths(request.param)[1].read_text())
    with FaultRig() as rig:
        yield start_on(rig, request.param, record["saved_at"]), record


def as_stored(value, like):
    """Leave out what a later version may change: new fields, and sentences that are not in the file."""
    if isinstance(value, dict) and isinstance(like, dict):
        if "observed" in value:
            value = value | {"observed": value["observed"].partition(": ")[2]}
        return {key: as_stored(value[key], like[key]) for key in like if key in value and key not in WORDING}
    if isinstance(value, list) and isinstance(like, list) and len(value) == len(like):
        return list(map(as_stored, value, like))
    return value


def test_the_newest_version_has_a_store_with_rows_in_every_table():
    assert saved_versions()[-1:] == [len(migrations())], REGENERATE
    with FaultRig() as rig:
        start_on(rig, len(migrations()), json.loads(paths(len(migrations()))[1].read_text())["saved_at"])
        tables = [name for name, sql in query(rig, SCHEMA) if sql and sql.startswith("CREATE TABLE")]
        assert tables and [name for name in tables if not query(rig, f"SELECT 1 FROM {name}")] == []


def test_a_saved_store_gives_the_answers_that_it_gave_then(saved):
    rig, record = saved
    for request, then in record["answers"].items():
        assert as_stored(answer(rig, request), then) == as_stored(then, then), request


def test_a_saved_store_gets_the_schema_of_a_new_one(saved):
    rig, _ = saved
    with closing(open_writer(str(rig.root / "new.db"))) as new:
        assert query(rig, SCHEMA) == new.execute(SCHEMA).fetchall(), f"add a migration, and {REGENERATE}"


def test_work_goes_on_in_a_saved_store(saved):
    rig, record = saved
    rig.port = free_port()
    rig.restart(listen=f"127.0.0.1:{rig.port}")
    as_qa = {"tcp": True, "headers": {"Authorization": f"Bearer {record['token']}"}}
    first, *rest = rig.get("/v1/inbox/qa", **as_qa).ok()["items"]
    reply = rig.post(
        "/v1/messages", {"body": "Done at last.", "in_reply_to": first["message_id"]}, **as_qa
    ).ok()
    assert rig.status(first["message_id"])["effect_status"] == "replied"
    assert ids(rig.inbox("qa")) == ids(rest) and ids(rig.inbox("lead"))[-1] == reply["message_id"]
    assert ids(rig.get("/v1/search", q="last").ok()["items"]) == [reply["message_id"]]
    (waiting,) = rig.messages(to="otto", transport_status="pending")
    rig.register("otto")
    assert ids(rig.inbox("otto")) == [waiting["message_id"]]
