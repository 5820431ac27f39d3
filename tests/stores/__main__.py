"""Drive a real broker to store every kind of thing, and save the file with what the API returns for it."""

import gzip
import json
import sqlite3
import time
from contextlib import closing

from signfor_broker.store.schema import migrations
from tests.faults.rig import FaultRig
from tests.stores import answer, paths, saved_versions, start_on
from tests.support import eventually
from tests.support.fake_claude import FakeClaude
from tests.support.fake_codex import FakeCodex
from tests.support.fake_opencode import FakeOpenCode
from tests.support.history import database
from tests.support.learning import acked, held, rule_file
from tests.support.nats import Nats
from tests.support.scripted_tui import ScriptedTui

LONG = 7 * 86400
"""What is open stays so for this long."""
TEXT = "Run the suite. Grüße, 你好, 🙂\r\n\t'quoted' \"twice\" \\ \x00 end"


def send(rig, to, body=TEXT, **fields):
    return rig.send(to, body, **{"sender": "lead"} | fields)["message_id"]


def act(rig, message_id, action, **body):
    return rig.post(f"/v1/messages/{message_id}/{action}", body).ok()


def store_mail(rig):
    asked = send(rig, "qa", reply_within=LONG, delegation={}, traceparent=f"00-{'a' * 32}-{'b' * 16}-01")
    report = send(rig, None, sender="qa", in_reply_to=asked, report={"result": "green", "premise": "true"})
    send(rig, None, "Thank you.", in_reply_to=report)
    act(rig, asked, "complete", evidence="the log of the run")
    act(rig, acked(rig), "outcome", result="succeeded")
    act(rig, acked(rig), "outcome", correction="Nobody allowed that", layer="authorization")
    act(rig, acked(rig), "redact", reason="it held a secret")
    act(rig, send(rig, "docs"), "cancel", reason="not needed")
    send(rig, "docs", supersedes=send(rig, "docs"), expires_in=LONG)
    send(rig, "docs", "A note from nobody.", sender=None, window=0)
    rig.wait_for(send(rig, "docs", expires_in=0.01), reason="not_sent")
    rig.wait_for(send(rig, "qa", reply_within=0.01), reason="reply_overdue")
    silent = [send(rig, "qa", window=0.01) for _ in range(3)]
    rig.wait_for(silent[-1], reason="accepted_unverified")
    act(rig, silent[0], "dismiss", reason="known")
    act(rig, silent[1], "resend", to="docs")
    rig.inbox("qa")


def store_pushes(rig):
    """The agents end here, so that the file means the same on any machine."""
    bob = FakeClaude(rig, "bob")
    bob.update_entry(pidDomain="")
    for mode, expected in {
        "consume": {"effect_status": "consumed"},
        "refuse": {"delivery_status": "refused"},
        "drop": {"delivery_status": "dropped"},
        "ignore": {"delivery_status": "accepted_unverified"},
        "api_error": {"reason": "not_consumed"},
        "enqueue": {"delivery_status": "verified_enqueued"},
    }.items():
        bob.mode = mode
        rig.wait_for(send(rig, "claude:bob", window=1), **expected)
    bob.mode = "hold"
    holds = held(rig, 3)
    bob.kill()

    thread = FakeCodex(rig).thread()
    rig.wait_for(send(rig, thread.address), effect_status="consumed")
    thread.kill()
    otto = FakeOpenCode(rig, mode=500)
    rig.register("otto", otto.address, groups=["agents"])
    rig.wait_for(send(rig, "otto", window=0.1), delivery_status="unverified")
    otto.mode = "queue"
    rig.wait_for(send(rig, "otto"), delivery_status="verified_queued")
    otto.kill()
    rig.wait_for(send(rig, "otto"), waiting_for="offline")
    rig.restart(follow_up_window=0.1)
    tui = ScriptedTui(rig, "pane", swallow=2)
    tui.register()
    rig.wait_for(send(rig, "pane", "Typed text."), remedy="submitted_still_staged")

    def windows_have_ended():
        pushed = [receipt for receipt in rig.messages() if receipt["route"] not in ("mailbox", "link")]
        return all(window["outcome"] for receipt in pushed for window in receipt["windows"])

    eventually(windows_have_ended)
    tui.tmux.kill()
    return holds


def store_rules(rig, holds):
    for name in "holds", "retired", "proposed":
        rig.post("/v1/rules", {"toml": rule_file(holds, name=name), "acting_as": "lead"}).ok()
    for name in "retired", "holds":
        rig.post(f"/v1/rules/{name}/check").ok()
        rig.post(f"/v1/rules/{name}/approve").ok()
        if name == "retired":
            rig.post("/v1/rules/retired/retire", {"reason": "a duplicate"}).ok()


def store_remote_mail(rig, nats):
    build = nats.host("build-1")
    build.register("qa")
    sent = send(rig, "qa@build-1")
    rig.wait_for(sent, transport_status="accepted")
    build.send(None, "Green over here.", sender="qa", in_reply_to=sent)
    rig.wait_for(sent, effect_status="replied")
    eventually(lambda: rig.messages(in_reply_to=sent))
    build.stop()
    nats.kill()
    send(rig, "qa@build-1", "Waits for the link.", expires_in=LONG)


def fill(rig, nats):
    """Return the token that it issued, and the requests that show everything."""
    long_waits = dict.fromkeys(("mailbox_window", "expires_in", "stuck_after"), LONG)
    nats.host("laptop", rig, rule_changes_per_day=20, **long_waits)
    for name, groups in ("lead", []), ("qa", ["workers"]), ("docs", ["workers", "écrivains"]):
        rig.register(name, groups=groups)
    store_mail(rig)
    message = {"body": "Who has the lock?", "sender": "lead", "reply_within": LONG}
    broadcast = rig.post(
        "/v1/broadcasts", {"message": message, "groups": ["workers"], "confirm_count": 2}
    ).ok()
    send(rig, None, "Not me.", sender=(first := broadcast["items"][0])["to"], in_reply_to=first["message_id"])
    store_rules(rig, store_pushes(rig))
    store_remote_mail(rig, nats)
    rig.get("/v1/search", q="suite").ok()
    token = rig.post("/v1/tokens", {"peer": "qa"}).ok()["token"]
    return token, [
        *("/v1/messages?bodies=true&limit=1000", "/v1/audit", "/v1/episodes", "/v1/episodes/summary"),
        *("/v1/events", "/v1/peers", "/v1/tokens", "/v1/search?q=suite"),
        *("/v1/rules", "/v1/rules/holds", "/v1/rules/retired", "/v1/rules/proposed"),
        *(f"/v1/inbox/{name}" for name in ("lead", "qa", "docs")),
        f"/v1/gather {json.dumps({'ids': [broadcast['broadcast_id']], 'wait': 0})}",
    ]


def main():
    newest = len(migrations())
    for version in saved_versions():
        if version > newest:  # Migrations were folded together.
            for path in paths(version):
                path.unlink()
    store, record = paths(newest)
    with Nats() as nats, FaultRig() as rig:
        token, requests = fill(rig, nats)
        rig.stop()
        with closing(sqlite3.connect(database(rig))) as db:
            db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        store.write_bytes(gzip.compress(database(rig).read_bytes(), mtime=0))
    saved_at = time.time()
    with FaultRig() as rig:
        start_on(rig, newest, saved_at)
        answers = {request: answer(rig, request) for request in requests}
    # A line for each request keeps the file small, and a change readable.
    lines = ",\n".join(f"{json.dumps(request)}: {json.dumps(value)}" for request, value in answers.items())
    record.write_text(f'{{"saved_at": {saved_at}, "token": "{token}", "answers": {{\n{lines}\n}}}}\n')
    print(f"Saved {store} and {record.name}.")


main()
