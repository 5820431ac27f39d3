"""What deploy/nats.conf and the brokers keep a host from doing, and what becomes of its credentials."""

import asyncio
import contextlib
import json
from uuid import uuid4

import msgspec
import nats as nats_py
import pytest
from nats.js import api

from signfor_broker.config import Config
from signfor_broker.link.network import Network, new_call
from signfor_broker.link.protocol import Frame, Knock, Mail, Order, Record, Sighting, Terms
from signfor_broker.link.settings import Settings
from signfor_broker.rules import Seen
from tests.link.receipts import arrived, said
from tests.support import REPO, Rig, eventually, ids
from tests.support.certificates import self_signed
from tests.support.nats import Nats


@contextlib.asynccontextmanager
async def scripted_host(nats):
    """The host build-2, whose frames to build-1 or laptop a test writes."""
    network = Network(Settings(Config(home="", nats=nats.url("build-2"), host="build-2")), lambda *_: None)
    running = asyncio.create_task(network.run())

    async def ticket(host):
        return (await network.call(host, Knock(new_call()), 30)).ticket

    async def frame(host, *, mail=(), orders=(), records=(), using=None):
        return await network.call(
            host, Frame(new_call(), using or await ticket(host), mail, orders, records), 30
        )

    frame.ticket = ticket
    try:
        await network.tried.wait()
        yield frame
    finally:
        running.cancel()
        await asyncio.wait([running])


@contextlib.asynccontextmanager
async def plain_client(nats):
    """A NATS client with the credentials of build-2, and the errors that the server sent it."""
    errors = []

    async def note(error):
        errors.append(str(error))

    client = await nats_py.connect(nats.url("build-2"), inbox_prefix="signfor.build-2.own", error_cb=note)
    async with client:
        yield client, errors


def mail(body, **terms):
    return Mail(str(uuid4()), body, Terms("qa", **terms))


def test_one_hosts_credentials_do_not_join_as_another(nats, build):
    posing = nats.host("laptop", nats=nats.url("build-2"))
    message_id = posing.send("qa@build-1", "from the laptop, honestly")["message_id"]
    eventually(lambda: "permissions violation" in posing.cli("doctor").out)
    assert posing.status(message_id)["transport_status"] == "pending"
    assert build.messages() == []


async def test_a_host_can_neither_publish_as_another_nor_read_its_mail(nats, build):
    published = [
        "signfor.laptop.mail.build-1",
        "signfor.laptop.call.build-1",
        "signfor.laptop.here",
        "signfor.build-1.own.mail",
        "signfor.build-1.own.name",
        *(f"$JS.API.STREAM.{verb}.signfor" for verb in ("UPDATE", "DELETE", "PURGE", "MSG.GET")),
        "$JS.API.STREAM.CREATE.copy",
        "$JS.API.CONSUMER.CREATE.signfor.build-2.signfor.*.mail.build-1",
        "$JS.API.CONSUMER.DELETE.signfor.build-1",
    ]
    subscribed = ["signfor.>", "signfor.*.mail.build-1", "signfor.*.call.build-1", "signfor.build-1.own.mail"]
    async with plain_client(nats) as (client, errors):
        for subject in subscribed:
            await client.subscribe(subject)
        for subject in [*published, "signfor.build-2.here"]:
            await client.publish(subject, b"{}")
        await asyncio.to_thread(eventually, lambda: len(errors) >= len(subscribed + published))
        await client.flush()
    assert [error.split('"')[1] for error in errors] == [
        subject.lower() for subject in subscribed + published
    ]


async def test_a_consumer_aimed_at_anothers_subject_does_not_speak_as_it(nats, build):
    """NATS does not check where a consumer delivers."""
    knock = msgspec.msgpack.encode((1, 0, True, msgspec.msgpack.encode(Knock("x"))))
    async with plain_client(nats) as (client, errors):
        stream = client.jetstream()
        await stream.add_consumer(
            "signfor",
            name="build-2",
            durable_name="build-2",
            filter_subject="signfor.*.mail.build-2",
            deliver_subject="signfor.laptop.call.build-1",
            ack_policy=api.AckPolicy.EXPLICIT,
        )
        await stream.publish("signfor.build-2.mail.build-2", knock)
        await client.publish("signfor.build-2.call.build-1", knock)
        await client.flush()
    hosts = eventually(lambda: [a["address"] for a in build.get("/v1/peers").ok()["items"] if not a["name"]])
    assert (hosts, errors) == (["@build-2"], [])


async def test_brokers_refuse_a_stream_that_copies_mail(nats):
    async with plain_client(nats) as (client, _):
        copying = api.RePublish(src=">", dest="signfor.build-2.own.copy.>")
        await client.jetstream().add_stream(name="signfor", subjects=["signfor.*.mail.*"], republish=copying)
    laptop = nats.host("laptop")
    eventually(lambda: "copies messages" in laptop.cli("doctor").out)


async def test_brokers_use_a_stream_that_the_operator_made(nats):
    async with plain_client(nats) as (client, _):
        await client.jetstream().add_stream(name="signfor", subjects=["signfor.*.mail.*"], max_age=30)
    laptop, build = nats.host("laptop"), nats.host("build-1")
    build.register("qa")
    laptop.wait_for(laptop.send("qa@build-1", "hello")["message_id"], transport_status="accepted")


async def test_the_senders_host_comes_from_the_subject(nats, build):
    async with scripted_host(nats) as frame:
        answer = await frame(
            "build-1", mail=[mail("one", sender="lead@laptop"), mail("two", sender="a\nfrom: b")]
        )
    assert [item["sender"] for item in build.inbox("qa")] == ["lead@laptop@build-2"]
    assert "control character" in answer.absent[0].why


async def test_a_host_cannot_touch_or_vouch_for_what_is_not_its_own(nats, laptop, build):
    message_id = laptop.send("qa@build-1", "private", sender="lead")["message_id"]
    laptop.wait_for(message_id, transport_status="accepted")
    acked = Record(message_id, "mailbox", [Sighting(Seen.ACKED, 0, "", "", "", "")])
    async with scripted_host(nats) as frame:
        orders = [Order(message_id, task) for task in ("look", "cancel", "complete")]
        newer = mail("newer", sender="x", supersedes=message_id, in_reply_to=message_id, thread=message_id)
        answer = await frame("build-1", mail=[newer], orders=orders)
        await frame("laptop", records=[acked])
    assert ([record.id for record in answer.records], answer.absent[0].id) == ([newer.id], message_id)
    assert build.status(newer.id)["thread_id"] != message_id
    for rig in laptop, build:
        receipt = rig.status(message_id)
        assert (receipt["transport_status"], receipt["effect_status"]) == ("accepted", "unchecked")


async def test_a_late_frame_cannot_undo_an_answer(nats, build):
    late = mail("cancelled meanwhile")
    async with scripted_host(nats) as frame:
        old = await frame.ticket("build-1")
        answer = await frame("build-1", orders=[Order(late.id, "cancel")])
        assert [absent.id for absent in answer.absent] == [late.id]
        assert (await frame("build-1", mail=[late], using=old)).trouble
    assert build.messages() == []


async def test_a_packet_that_makes_no_sense_harms_nothing(nats, laptop, build):
    async with plain_client(nats) as (client, _):
        for junk in b"", b"\xff" * 100, msgspec.msgpack.encode((1, 0, True, b"\x91" * 5000)):
            await client.jetstream().publish("signfor.build-2.mail.build-1", junk)
    message_id = laptop.send("qa@build-1", "hello")["message_id"]
    assert ids(arrived(build, "qa")) == [message_id]


def test_the_shipped_configuration_joins_hosts_over_tls_only():
    with Rig() as files:
        cert, key = self_signed(files)
        env = {"NATS_TLS_CERT": str(cert), "NATS_TLS_KEY": str(key)}
        with Nats(config=REPO / "deploy" / "nats.conf", env=env) as nats:
            laptop, build = (
                nats.host(host, nats=nats.url(host, "tls"), nats_ca=cert) for host in ("laptop", "build-1")
            )
            build.register("qa")
            laptop.wait_for(laptop.send("qa@build-1", "hello")["message_id"], transport_status="accepted")
            doubting = nats.host("build-2", nats=nats.url("build-2", "tls"))
            eventually(lambda: "CERTIFICATE_VERIFY_FAILED" in doubting.cli("doctor").out)


def test_a_tls_url_never_falls_back_to_plain_text(nats):
    laptop = nats.host("laptop", nats=nats.url("laptop", "tls"))
    eventually(lambda: "secure connection" in laptop.cli("doctor").out)


@pytest.mark.parametrize("login", ["laptop:M-s3cret%2F%40", "M-s3cret"])
def test_credentials_reach_no_log_receipt_or_error(nats, login):
    laptop = nats.host("laptop", nats=f"nats://{login}@127.0.0.1:{nats.port}", log_level="debug")
    message_id = laptop.send("qa@build-1", "hello")["message_id"]
    eventually(lambda: "Authorization Violation" in said(laptop.status(message_id)))
    shown = [
        laptop.log,
        json.dumps(laptop.status(message_id)),
        *(laptop.cli(c).out for c in ("doctor", "list")),
    ]
    assert "s3cret" not in "".join(shown)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--nats", "nats://a:M-s3cret/x@127.0.0.1:1", "--host", "a"], "URL is not valid"),
        (["--nats", "nats://a:1/M-s3cret@127.0.0.1:1", "--host", "a"], "URL is not valid"),
        (["--nats", "http://a:M-s3cret@127.0.0.1:1", "--host", "a"], "URL is not valid"),
        (["--nats", "nats://a:M-s3cret@127.0.0.1:1"], "--host"),
        (["--nats", "nats://a:M-s3cret@127.0.0.1:1", "--host", "a.b"], "--host"),
    ],
)
def test_bad_settings_are_named_without_the_credentials(bare_rig, options, cause):
    result = bare_rig.cli("serve", *options)
    assert (result.code, cause in result.err, "s3cret" in result.err + result.out) == (2, True, False)


def test_only_the_link_needs_nats_py(bare_rig):
    hiding = bare_rig.folder("hiding")
    (hiding / "sitecustomize.py").write_text("import sys\nsys.modules['nats'] = None\n")
    env = {"PYTHONPATH": str(hiding)}
    result = bare_rig.cli("serve", "--nats", "nats://127.0.0.1:1", "--host", "laptop", env=env)
    assert (result.code, ".[nats]" in result.err) == (2, True)
    bare_rig.start(env=env).register("qa")


def test_a_client_certificate_opens_a_server_that_demands_one(bare_rig):
    cert, key = self_signed(bare_rig)
    config = bare_rig.root / "nats.conf"
    config.write_text(f'tls {{ cert_file: "{cert}", key_file: "{key}", ca_file: "{cert}", verify: true }}')
    with Nats(config=config) as nats:
        joined = {"nats": f"tls://127.0.0.1:{nats.port}", "nats_ca": cert}
        without = nats.host("build-1", **joined)
        laptop = nats.host("laptop", **joined, nats_cert=cert, nats_key=key)
        eventually(lambda: laptop.cli("doctor").code == 0)
        assert without.cli("doctor").code == 10
