"""A hundred real brokers, in this one process so that a small machine can hold them."""

import anyio

from signfor.wire import PeerRequest, SendRequest
from signfor_broker.broker import open_broker
from signfor_broker.config import Config
from tests.support.nats import Nats

HOSTS = 100


async def test_a_hundred_hosts_find_each_other_and_all_reach_one(bare_rig):
    stop = anyio.Event()

    async def run(name, task_status):
        config = Config(home=str(bare_rig.folder(name)), nats=nats.url(name), host=name)
        async with open_broker(config) as broker:
            await broker.directory.register("qa", PeerRequest())
            task_status.started(broker)
            await stop.wait()

    async def ask(broker):
        request = SendRequest("status?", to="qa@host-0")
        asked.append((broker, await broker.sending.send(request, await broker.directory.claim("qa"))))

    with Nats(accounts=False) as nats:
        async with anyio.create_task_group() as tasks:
            brokers = [await tasks.start(run, f"host-{n}") for n in range(HOSTS)]
            hub, asked = brokers[0], []
            for broker in brokers[1:]:
                await ask(broker)
            for broker, message in asked:
                await broker.waiting.until([message], lambda now: now[0].verdict.transport == "accepted", 60)
            await hub.mailboxes.ack(await hub.directory.claim("qa"), [message.id for _, message in asked])
            effects = [
                (await broker.waiting.for_goal([message], "consumed", 60))[0].verdict.effect
                for broker, message in asked
            ]
            listed = await brokers[-1].link.agents()
            stop.set()
    assert effects == ["consumed"] * (HOSTS - 1)
    assert {agent.address.rpartition("@")[2] for agent in listed} == {f"host-{n}" for n in range(HOSTS - 1)}
