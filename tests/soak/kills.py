"""kill -9 at random moments under load."""

import asyncio
import random
import signal
import time

from tests.faults import invariants
from tests.faults.agents import Claude, Codex, OpenCode
from tests.faults.rig import FaultRig
from tests.soak.traffic import Traffic
from tests.support import eventually

# Short, so that those of the hand-overs that were cut have ended by the time of the check.
SETTINGS = {"window": 3, "follow_up_window": 30}


def _kill(rig, kills, chance):
    for _ in range(kills):
        assert rig.broker.poll() is None, rig.log[-6000:]
        broker = rig.broker
        rig.kill()
        assert broker.poll() == -signal.SIGKILL
        if chance.random() < 0.2:
            rig.launch(**SETTINGS)  # The next one comes while it recovers.
            time.sleep(chance.uniform(0, 0.05))
        else:
            rig.start(**SETTINGS)
            time.sleep(chance.uniform(0, 0.25))
    rig.kill()
    rig.start(**SETTINGS)


async def _under_load(traffic, kills, seed):
    killer = asyncio.create_task(asyncio.to_thread(_kill, traffic.rig, kills, random.Random(seed)))
    await traffic.run(until=killer.done)
    await killer


def run(kills, seed):
    """Return how many messages ended in each state."""
    with FaultRig() as rig:
        rig.start(**SETTINGS)
        agents = [Claude(rig, "bob"), Claude(rig, "eve"), Codex(rig, "cody"), OpenCode(rig, "otto")]
        traffic = Traffic(rig, agents, mailboxes=8, burst=10, push_every=5, senders=3, pause=0.02, seed=seed)
        asyncio.run(_under_load(traffic, kills, seed))
        invariants.wait_until_settled(rig, timeout=300)
        return eventually(lambda: invariants.check(rig, traffic.truth), timeout=60)
