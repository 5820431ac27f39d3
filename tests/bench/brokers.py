"""signfor, JetStream and Redis behind one interface, each through its own Python client."""

import contextlib
import socket

import nats
import redis.asyncio
from nats.js.api import StorageType

from tests.support import Rig, eventually, free_port

MAILBOXES = [f"box{n}" for n in range(20)]
FETCH = 256


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


def start_server(rig, *argv, port):
    with (rig.root / f"{argv[0]}.log").open("wb") as log:
        server = rig.spawn(*argv, stdout=log, stderr=log, env={"PATH": f"{rig.env['PATH']}:/usr/sbin"})
    eventually(lambda: listening(port), what=argv[0])
    return server.pid


class Signfor:
    """With its defaults, so it syncs before each acknowledgement."""

    async def start(self, rig, stack):
        self.pid = rig.start().broker.pid
        for name in ("lead", *MAILBOXES):
            rig.register(name)
        self.client = await stack.enter_async_context(rig.async_client("lead"))
        self.readers = {name: await stack.enter_async_context(rig.async_client(name)) for name in MAILBOXES}
        self.encode = str

    def send(self, mailbox, body):
        return self.client.send(mailbox, body, wait=0)

    async def subscribe(self):
        pass

    async def fetch_and_ack(self, mailbox, wanted):
        reader = self.readers[mailbox]
        messages = await reader.inbox(wait=5, limit=wanted)
        return len((await reader.ack(*[message.message_id for message in messages])).acked)


class JetStream:
    """A file stream, which acknowledges without a sync."""

    async def start(self, rig, stack):
        port = free_port()
        self.pid = start_server(
            rig, "nats-server", "-js", "-a", "127.0.0.1", "-p", port, "-sd", rig.folder("nats"), port=port
        )
        self.connection = await nats.connect(f"nats://127.0.0.1:{port}")
        stack.push_async_callback(self.connection.close)
        self.stream = self.connection.jetstream()
        await self.stream.add_stream(name="mail", subjects=MAILBOXES, storage=StorageType.FILE)
        self.encode = str.encode

    def send(self, mailbox, body):
        return self.stream.publish(mailbox, body)

    async def subscribe(self):
        self.readers = {name: await self.stream.pull_subscribe(name, durable=name) for name in MAILBOXES}

    async def fetch_and_ack(self, mailbox, wanted):
        messages = await self.readers[mailbox].fetch(wanted, timeout=5)
        for message in messages:
            await message.ack()
        return len(messages)


class Redis:
    """Streams with `appendfsync always`."""

    async def start(self, rig, stack):
        port = free_port()
        self.pid = start_server(
            rig,
            *("redis-server", "--bind", "127.0.0.1", "--port", port, "--dir", rig.folder("redis")),
            *("--appendonly", "yes", "--appendfsync", "always", "--save", ""),
            port=port,
        )
        self.client = redis.asyncio.Redis(host="127.0.0.1", port=port, max_connections=1024)
        stack.push_async_callback(self.client.aclose)
        self.encode = str.encode

    def send(self, mailbox, body):
        return self.client.xadd(mailbox, {"body": body})


@contextlib.asynccontextmanager
async def running(kind):
    async with contextlib.AsyncExitStack() as stack:
        broker = kind()
        await broker.start(stack.enter_context(Rig()), stack)
        yield broker
