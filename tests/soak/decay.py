"""Many messages through one run of the broker, watching for anything that grows."""

import asyncio
import statistics
from typing import NamedTuple

import psutil

from tests.faults import invariants
from tests.faults.agents import Claude, Codex, OpenCode
from tests.soak.traffic import Traffic
from tests.support import Rig, eventually

PEERS = 200
MEMORY_LIMIT = 150e6
_SAMPLES = 100


class Usage(NamedTuple):
    memory: float
    descriptors: float
    tasks: float

    @classmethod
    def of(cls, rig):
        tasks, process = rig.get("/v1/broker").ok()["tasks"], psutil.Process(rig.broker.pid)
        return cls(process.memory_info().rss, process.num_fds(), tasks)

    def __str__(self):
        return f"{self.memory / 1e6:.0f} MB, {self.descriptors:.0f} descriptors, {self.tasks:.0f} tasks"


def peak_memory(rig):
    with open(f"/proc/{rig.broker.pid}/status") as status:
        return next(int(line.split()[1]) * 1024 for line in status if line.startswith("VmHWM"))


async def _sampled(traffic, messages):
    samples, stored = [], traffic.truth.stored
    running = asyncio.create_task(traffic.run(until=lambda: len(stored) >= messages))
    while not running.done():
        if len(samples) < _SAMPLES * len(stored) / messages:
            samples.append(await asyncio.to_thread(Usage.of, traffic.rig))
        await asyncio.sleep(0.02)
    await running
    return samples


def run(messages, seed, say):
    with Rig() as rig:
        rig.start()
        agents = [*(Claude(rig, f"claude-{n}") for n in range(8)), Codex(rig, "cody"), OpenCode(rig, "otto")]
        traffic = Traffic(
            rig, agents, mailboxes=PEERS - len(agents), burst=40, push_every=4, senders=8, seed=seed
        )
        samples = asyncio.run(_sampled(traffic, messages))
        size = len(samples) // 5
        fifths = [
            Usage(*map(statistics.median, zip(*samples[n * size : (n + 1) * size], strict=True)))
            for n in range(5)
        ]
        for number, usage in enumerate(fifths, 1):
            say(f"fifth {number}: {usage}")
        truth = traffic.truth
        say(
            f"{len(truth.stored)} messages, {len(truth.replied)} replies, {traffic.abandoned} abandoned waits"
        )
        invariants.wait_until_settled(rig, timeout=300)
        states = eventually(lambda: invariants.check(rig, truth))
        say(f"peak memory {(peak := peak_memory(rig)) / 1e6:.0f} MB")
        assert peak < MEMORY_LIMIT
        # By the middle, the caches have filled. A leak of 16 bytes a message is then over the margin.
        middle, last = fifths[2], fifths[4]
        assert last.memory - middle.memory < 6e6, "memory grows"
        assert last.descriptors - middle.descriptors < 40, "descriptors grow"
        assert last.tasks - middle.tasks < 40, "tasks grow"
        return states
