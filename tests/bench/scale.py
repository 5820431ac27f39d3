"""Queries as the store grows, and the broker's cost while it waits."""

import asyncio
import contextlib
import itertools
import random
import time

import psutil
import uvloop

from tests.bench.measure import against, heading, median_ms, ms, row, settle, share_of_a_core, text
from tests.support import Rig, eventually
from tests.support.browser import chromium

PEERS = [f"peer{n}" for n in range(200)]
SIZES = 100_000, 1_000_000, 5_000_000
_STEP = 10_000


async def fill(rig, count):
    """Add messages for 200 mailboxes. Nine in ten are acked, and the rest join the audit. Return some ids."""
    bodies, sample = [text(512, seed) for seed in range(101)], []
    async with contextlib.AsyncExitStack() as stack:
        lead = await stack.enter_async_context(rig.async_client("lead"))
        readers = [await stack.enter_async_context(rig.async_client(name)) for name in PEERS]
        for _ in range(count // _STEP):
            receipts = await asyncio.gather(
                *(
                    lead.send(
                        PEERS[n % 200], bodies[n % 101], wait=0, window=0.001 if n < _STEP // 10 else None
                    )
                    for n in range(_STEP)
                )
            )
            ids = [receipt.message_id for receipt in receipts]
            await asyncio.gather(
                *(reader.ack(*ids[_STEP // 10 + n :: 200]) for n, reader in enumerate(readers))
            )
            sample += random.sample(ids, 100)
    return sample


def grow(rig, count, total):
    sample = uvloop.run(fill(rig, count))
    eventually(lambda: rig.audit(limit=1)["total"] == total // 10, timeout=120)
    settle(rig.broker.pid)
    return sample


def start_with_peers(rig):
    rig.start()
    for name in ("lead", *PEERS):
        rig.register(name)


def query_times(rig, sample):
    ids, names = itertools.cycle(random.sample(sample, 501)), itertools.cycle(PEERS)
    with contextlib.closing(rig.connection()) as connection:

        def get(path):
            connection.request("GET", path)
            response = connection.getresponse()
            assert response.read() and response.status == 200

        return {
            "Status by id": median_ms(lambda: get(f"/v1/messages/{next(ids)}"), 500),
            "Inbox, 50 messages": median_ms(lambda: get(f"/v1/inbox/{next(names)}?limit=50"), 200),
            "The audit's first page, with its counts": median_ms(lambda: get("/v1/audit")),
            "Status of the same ids again": median_ms(lambda: get(f"/v1/messages/{next(ids)}"), 500),
            "The audit, filtered by status": median_ms(
                lambda: get("/v1/audit?status=accepted_unverified"), 9
            ),
            "The audit, older than a second": median_ms(lambda: get("/v1/audit?older_than=1"), 9),
            "The newest messages to one peer": median_ms(
                lambda: get("/v1/messages?to=peer7&newest_first=true"), 5
            ),
            "Metrics": median_ms(lambda: get("/metrics"), 9),
        }


def page_times(rig, sample):
    """In Chromium, until what was asked for is on the screen."""
    ids = iter(random.sample(sample, 20))
    with chromium() as browser:
        page = browser.new_page()

        def load():
            page.goto(rig.cli("ui", "--json").json["url"]) if page.url == "about:blank" else page.reload()
            page.locator("[data-id]").first.wait_for()

        def open_message():
            page.get_by_role("searchbox").fill(message_id := next(ids))
            page.keyboard.press("Enter")
            page.locator("#detail", has_text=message_id).get_by_label("Timeline").wait_for()
            page.keyboard.press("Escape")

        return {"The page: load": median_ms(load, 5), "The page: a message by id": median_ms(open_message, 9)}


def run():
    results, sample, stored = [], [], 0
    with Rig() as rig:
        start_with_peers(rig)
        for size in SIZES:
            sample += grow(rig, size - stored, size)
            stored = size
            results.append(query_times(rig, sample) | page_times(rig, sample))
            if size == 1_000_000:
                idle = share_of_a_core(rig.broker.pid, 20)
        memory = psutil.Process(rig.broker.pid).memory_info().rss
        rig.stop()
        started = time.perf_counter()
        rig.start()
        restart = time.perf_counter() - started
        disk = (rig.signfor_home / "signfor.db").stat().st_size

    heading("A growing store", "Query", *(f"{size:,} messages" for size in SIZES), "Largest ÷ smallest")
    for number, name in enumerate(results[0]):
        times = [result[name] for result in results]
        growth = times[-1] / times[0]
        row(name, *map(ms, times), against(growth, 2) if number < 3 else f"{growth:.1f}×")
    print(f"\nIdle, with 200 peers and a backlog of 100,000: {against(idle * 100, 0.5, unit='%')} of a core.")
    print(
        f"At {stored:,} messages: {disk / stored:.0f} bytes a message on disk, {memory >> 20} MB in memory,",
        end=" ",
    )
    print(f"{restart:.1f} s to start.")
