"""Across hosts, beside the same work on one."""

import asyncio
import statistics
import time

import uvloop

from tests.bench.brokers import MAILBOXES
from tests.bench.measure import heading, ms, row, text
from tests.support.fake_claude import FakeClaude
from tests.support.nats import Nats

COUNT = 20_000


async def rate_until_accepted(sender, suffix):
    """Until the last message is in its mailbox, and the sender's receipt says so."""
    body, numbers, last = text(512), iter(range(COUNT)), {}
    async with sender.async_client("lead") as client:

        async def worker():
            for n in numbers:
                to = MAILBOXES[n % len(MAILBOXES)] + suffix
                last[to] = (await client.send(to, body, wait=0)).message_id

        started = time.perf_counter()
        await asyncio.gather(*(worker() for _ in range(512)))
        async with asyncio.timeout(300):
            for message_id in last.values():
                while (await client.status(message_id)).transport_status != "accepted":
                    await asyncio.sleep(0.01)
        return COUNT / (time.perf_counter() - started)


def time_to_proof(sender, to):
    times = []
    for n in range(60):
        message = {"to": to, "body": text(512, n), "sender": f"sender{n}"}
        started = time.perf_counter()
        assert (
            sender.post("/v1/messages", message, wait=10, until="consumed").ok()["effect_status"]
            == "consumed"
        )
        times.append(time.perf_counter() - started)
    return statistics.median(times) * 1000


def run():
    with Nats() as nats:
        here, there = nats.host("laptop"), nats.host("build-1")
        for rig in here, there:
            FakeClaude(rig, "bob", limits=False)
            for name in ("lead", *MAILBOXES):
                rig.register(name)
        heading("Across hosts", "Work", "One host", "Through NATS")
        times = [time_to_proof(here, to) for to in ("claude:bob", "claude:bob@build-1")]
        row("From send to proof, with a receiver that answers at once", *map(ms, times))
        rates = [uvloop.run(rate_until_accepted(here, suffix)) for suffix in ("", "@build-1")]
        row("Sends until accepted, 512 in flight", *(f"{rate:,.0f}/s" for rate in rates))
