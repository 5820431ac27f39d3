"""Acknowledged sends beside JetStream and Redis: 20 mailboxes and one client process."""

import asyncio
import statistics
import time

import uvloop

from tests.bench.brokers import FETCH, MAILBOXES, JetStream, Redis, Signfor, running
from tests.bench.measure import against, heading, ms, row, settle, text

ROUNDS = 5


async def send_all(broker, count, in_flight, size=512):
    bodies = [broker.encode(text(size, seed)) for seed in range(17)]
    numbers = iter(range(count))

    async def worker():
        for n in numbers:
            await broker.send(MAILBOXES[n % len(MAILBOXES)], bodies[n % len(bodies)])

    await asyncio.gather(*(worker() for _ in range(in_flight)))


async def send_rate(kind, count, in_flight, size=512):
    async with running(kind) as broker:
        await send_all(broker, count // 20, in_flight, size)
        started = time.perf_counter()
        await send_all(broker, count, in_flight, size)
        return count / (settle(broker.pid) - started)


async def end_to_end_rate(kind, count, in_flight):
    async def reader(mailbox):
        left = count // len(MAILBOXES)
        while left:
            left -= await broker.fetch_and_ack(mailbox, min(FETCH, left))

    async with running(kind) as broker:
        await broker.subscribe()
        started = time.perf_counter()
        await asyncio.gather(send_all(broker, count, in_flight), *map(reader, MAILBOXES))
        await asyncio.sleep(0)  # JetStream's acks are not answered, and the last are still to be written out.
        return count / (settle(broker.pid) - started)


async def single_send_ms(kind, count):
    async with running(kind) as broker:
        body, times = broker.encode(text(512)), []
        for n in range(count):
            started = time.perf_counter()
            await broker.send(MAILBOXES[n % len(MAILBOXES)], body)
            times.append(time.perf_counter() - started)
        return statistics.median(times) * 1000


def medians(measure, kinds, *args):
    """The brokers take turns, each on a fresh store, so that drift in the machine hits all alike."""
    rounds = [[uvloop.run(measure(kind, *args)) for kind in kinds] for _ in range(ROUNDS)]
    return [statistics.median(figures) for figures in zip(*rounds, strict=True)]


def run():
    heading("Rates", "Work", "signfor", "JetStream", "Redis", "Ratio")
    ours, theirs = medians(send_rate, (Signfor, JetStream), 100_000, 512)
    ratio = against(ours / theirs, 2, at_least=True)
    row("Sends, 512 in flight", f"{ours:,.0f}/s", f"{theirs:,.0f}/s", "", ratio)

    rates = ours, jetstream, redis = medians(send_rate, (Signfor, JetStream, Redis), 40_000, 64)
    ratio = f"{against(ours / jetstream, 1, at_least=True)}, {against(ours / redis, 2, at_least=True)}"
    row("Sends, 64 in flight", *(f"{rate:,.0f}/s" for rate in rates), ratio)

    times = ours, _, redis = medians(single_send_ms, (Signfor, JetStream, Redis), 3000)
    row("One send at a time, median", *map(ms, times), against(ours / redis, 2))

    ours, theirs = medians(end_to_end_rate, (Signfor, JetStream), 60_000, 512)
    ratio = against(ours / theirs, 2, at_least=True)
    row("Send, fetch and ack, 512 in flight", f"{ours:,.0f}/s", f"{theirs:,.0f}/s", "", ratio)

    for size, count in (40, 60_000), (20_000, 8000):
        ours, theirs = medians(send_rate, (Signfor, JetStream), count, 512, size)
        row(
            f"Sends of {size:,} bytes, 512 in flight",
            f"{ours:,.0f}/s",
            f"{theirs:,.0f}/s",
            "",
            f"{ours / theirs:.2f}×",
        )
