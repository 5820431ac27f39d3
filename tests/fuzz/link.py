"""Another host's frames, applied to a real store. It may add mail, and speak only of what went to it."""

import asyncio
import tempfile
from contextlib import suppress
from functools import cache

import anyio
import msgspec

from signfor.errors import SignforError
from signfor.ids import new_id
from signfor.wire import Delegation, PeerRequest, Receipt, Report, SendRequest
from signfor_broker.actor import Actor
from signfor_broker.broker import Broker
from signfor_broker.config import Config
from signfor_broker.envelope import envelope, ids_in
from signfor_broker.link.arrivals import Arrivals
from signfor_broker.link.frames import Frames, Load
from signfor_broker.link.protocol import (
    Absent,
    Answer,
    Frame,
    Knock,
    Mail,
    Order,
    Packet,
    Record,
    Sighting,
    Terms,
)
from signfor_broker.rules import Seen
from signfor_broker.store.database import open_store
from tests.fuzz.target import OTHER, OURS, Target

# In an input, OURS stands for a message to the speaker, and OTHER for one to a third host.
LOCAL = "01a00000-0000-7000-8000-00000000000c"
ITS_OWN = "01a00000-0000-7000-8000-00000000000d"
SPEAKER = "build-2"


def _seeds():
    def record(message_id, *kinds):
        return Record(message_id, "claude", [Sighting(kind, 5, "seen", "", "", ITS_OWN) for kind in kinds])

    terms = Terms(
        "qa", "docs", True, True, f"docs@{SPEAKER}", OURS, LOCAL, OTHER, LOCAL, 1000, 1, 60, 60, 1,
        f"00-{'1' * 32}-{'1' * 16}-01", Delegation(), Report(),
    )  # fmt: skip
    ids = OURS, OTHER, LOCAL, ITS_OWN
    proofs = [record(id, Seen.ENQUEUED, Seen.IN_HISTORY, Seen.ANSWERED, Seen.REPLIED) for id in ids]
    orders = [Order(id, task, 1, "why", OURS) for id in ids[1:] for task in ("verify", "cancel", "complete")]
    packets = [
        Frame("1", "", [Mail(ITS_OWN, "hello", terms), Mail(LOCAL, "hello", Terms("qa"))], [], proofs),
        Frame("1", "", [Mail(ITS_OWN, "hello", Terms("lead", "qa", in_reply_to=LOCAL))], orders, []),
        Answer("1", records=proofs, absent=[Absent(id, "no") for id in ids]),
        *(Answer("1", records=[record(OURS, kind)]) for kind in Seen),
    ]
    return list(map(msgspec.json.encode, packets))


class _Hosts:
    own_name = "build-1"

    async def require(self, host):
        """Every host has joined."""


async def _run_broker(started):
    home = tempfile.mkdtemp()
    config = Config(home=home, host=_Hosts.own_name)
    async with open_store(f"{home}/signfor.db", config) as store, anyio.create_task_group() as tasks:
        tasks.start_soon(store.run_writer)
        await store.maintain("PRAGMA synchronous = OFF")
        broker = Broker(store, tasks)
        broker.routes.clear()  # No address that the fuzzer makes up may reach an agent.
        broker.directory.hosts = _Hosts()
        for name in "lead", "qa":
            await broker.directory.register(name, PeerRequest())
        started.set_result(broker)


@cache
def _running():
    loop = asyncio.new_event_loop()
    started = loop.create_future()
    task = loop.create_task(_run_broker(started))
    return loop, loop.run_until_complete(started), task


async def _apply(broker, data):
    store, stand_ins = broker.store, {ITS_OWN: new_id()}
    for name, to in {OURS: f"qa@{SPEAKER}", OTHER: "qa@build-3", LOCAL: "qa"}.items():
        stand_ins[name] = (await broker.sending.send(SendRequest("hi", to=to, sender="lead"), Actor())).id
    await store.write(lambda tx: [tx.mark(tx.get(stand_ins[name]), Seen.INTENT) for name in (OURS, OTHER)])
    for name, real in stand_ins.items():
        data = data.replace(name.encode(), real.encode())
    bystanders = store.find_many([stand_ins[OTHER], stand_ins[LOCAL]])
    try:
        packet = msgspec.json.decode(data, type=Packet)
    except (ValueError, RecursionError):
        return False
    if isinstance(packet, Frame):
        arrivals = Arrivals(broker, SPEAKER, "store")
        packet.ticket = (await arrivals.answer(Knock("1"))).ticket
        msgspec.msgpack.encode(await arrivals.answer(packet))
    elif isinstance(packet, Answer):
        frames = Frames(_Hosts.own_name, SPEAKER, broker.directory, broker.brake)
        with suppress(SignforError):
            await store.write(lambda tx: frames.conclude(tx, Load(), packet))

    assert store.find_many([message.id for message in bystanders]) == bystanders
    ours, arrived = store.get(stand_ins[OURS]), store.select("WHERE seq > ?", bystanders[-1].seq)
    for message in ours, *arrived:
        msgspec.json.decode(msgspec.json.encode(broker.receipts.with_body(message)), type=Receipt)
        assert ids_in(envelope(message, store.body(message))) == [message.id]
    for message in arrived:
        assert message.details.origin == SPEAKER and message.thread_id not in [m.id for m in bystanders]
        assert not message.sender or message.sender.endswith(f"@{SPEAKER}")
        assert not message.verdict.verified or message.has(Seen.COMPLETED)
    said = {
        s.kind for record in getattr(packet, "records", ()) if record.id == ours.id for s in record.sightings
    }
    if not said & set(range(Seen.ENQUEUED, Seen.REPLIED + 1)) and not arrived:
        assert not ours.verdict.verified, "verified on a commit alone"
    assert not ours.has(Seen.COMPLETED), "the receiver's host accepted its own work"
    return ours.verdict.verified


def _check(data):
    with suppress(ValueError, RecursionError):
        msgspec.msgpack.decode(data, type=Packet)
    loop, broker, task = _running()
    try:
        return loop.run_until_complete(_apply(broker, data))
    except BaseException:
        task.cancel()  # The store's threads would keep the process from ending.
        loop.run_until_complete(asyncio.wait([task]))
        raise


TARGETS = {"link": Target(_seeds, _check)}
