"""Peers that send, read, reply, ack and abandon waits, and that retry as the manual says to."""

import asyncio
import contextlib
import random

from signfor.errors import SignforError
from tests.faults.invariants import Truth, body_of

RETRYABLE = ("no_broker", "outcome_unknown", "store_unavailable", "overloaded")
REPLY_TO_ONE_IN = 10
_PUSHERS = 8


async def persist(call, *args, **options):
    async with asyncio.timeout(120):
        while True:
            try:
                return await call(*args, **options)
            except SignforError as error:
                if error.code not in RETRYABLE:
                    raise
            await asyncio.sleep(0.02)


async def abandon_wait(rig, path):
    """Ask the broker to wait for five minutes, and hang up."""
    with contextlib.suppress(OSError):
        _, writer = await asyncio.open_unix_connection(rig.socket)
        writer.write(f"GET {path}wait=300 HTTP/1.1\r\nHost: localhost\r\n\r\n".encode())
        await asyncio.sleep(0.02)
        writer.close()


class Traffic:
    """Each round is a burst to one mailbox and one abandoned wait. Some add a message to an agent."""

    def __init__(self, rig, agents, *, mailboxes, burst, push_every, senders, pause=0, seed=0):
        self.rig, self.truth = rig, Truth(agents)
        self.abandoned = 0
        self._burst, self._push_every, self._senders, self._pause = burst, push_every, senders, pause
        self._random = random.Random(seed)
        self._names = [f"peer-{number}" for number in range(mailboxes)]
        self._unread = set()
        for name in self._names:
            rig.register(name)

    async def run(self, until):
        """Send until `until()` holds, and return when all mail is acked."""
        async with contextlib.AsyncExitStack() as stack, asyncio.TaskGroup() as tasks:
            clients = [await stack.enter_async_context(self.rig.async_client(name)) for name in self._names]
            readers = [tasks.create_task(self._read(client)) for client in clients]
            await asyncio.gather(*(self._write(clients, until) for _ in range(self._senders)))
            await self._until_unread(0)
            for reader in readers:
                reader.cancel()

    async def _until_unread(self, count):
        for _ in range(6000):
            if len(self._unread) <= count:
                return
            await asyncio.sleep(0.02)
        raise AssertionError(f"no inbox offers {len(self._unread)} messages, such as {min(self._unread)}")

    async def _send(self, client, to, **options):
        message_id = self.truth.new_id()
        if not to or to.startswith("peer-"):
            self._unread.add(message_id)
        await persist(client.send, to, body_of(message_id), message_id=message_id, wait=0, **options)
        self.truth.stored.add(message_id)
        return message_id

    async def _write(self, clients, until):
        choose = self._random.choice
        while not until():
            client, to = choose(clients), choose(self._names)
            sent = await asyncio.gather(*(self._send(client, to) for _ in range(self._burst)))
            if not self._random.randrange(self._push_every):
                await self._send(choose(clients[:_PUSHERS]), choose(self.truth.agents).name)
            await abandon_wait(
                self.rig, choose([f"/v1/messages/{sent[0]}?until=replied&", f"/v1/inbox/{to}?"])
            )
            self.abandoned += 1
            await asyncio.sleep(self._pause)
            await self._until_unread(20_000)

    async def _read(self, client):
        truth = self.truth
        while True:
            mail = await persist(client.inbox, wait=30, limit=200)
            ids = [message.message_id for message in mail]
            for message in mail:
                assert message.message_id in self._unread, f"offered again after its ack: {message}"
                assert (message.to, message.body) == (client.name, body_of(message.message_id)), message
            truth.signed.update(ids)
            asked = [
                message.message_id
                for message in mail
                if not message.in_reply_to and not self._random.randrange(REPLY_TO_ONE_IN)
            ]
            await asyncio.gather(*(self._send(client, None, in_reply_to=parent) for parent in asked))
            truth.replied.update(asked)
            if rest := [message_id for message_id in ids if message_id not in asked]:
                assert (await persist(client.ack, *rest)).acked == rest
                truth.acked.update(rest)
            self._unread.difference_update(ids)
