"""What it costs to watch receivers. They are fakes, which write records of the real shape."""

import asyncio

import uvloop

from tests.bench.measure import against, heading, median_ms, ms, row, settle, share_of_a_core, text
from tests.support import Rig, eventually
from tests.support.fake_claude import FakeClaude


def check_one_message(megabytes):
    with Rig() as rig:
        rig.start()
        agent = FakeClaude(rig, "bob", limits=False)
        line = agent.transcript.line({"type": "user", "message": {"role": "user", "content": text(900)}})
        for _ in range(megabytes):
            agent.transcript.write(line * ((1 << 20) // len(line)))
        senders = (f"sender{n}" for n in range(1000))  # One sender would be paced.

        def prove():
            message = {"to": "claude:bob", "body": text(512), "sender": next(senders)}
            assert (
                rig.post("/v1/messages", message, wait=10, until="consumed").ok()["effect_status"]
                == "consumed"
            )

        return median_ms(prove, 60)


async def open_windows(rig, receivers, each):
    for sender in "first", "second":  # Each stays within the receivers' burst limit.
        async with rig.async_client(sender) as client:
            await asyncio.gather(
                *(
                    client.send(f"claude:{agent.name}", text(512, n), wait=0, window=3600)
                    for n in range(each // 2)
                    for agent in receivers
                )
            )


def cost_of_open_windows():
    with Rig() as rig:
        rig.start()
        receivers = [FakeClaude(rig, f"agent{n}", mode="ignore") for n in range(200)]
        for agent in receivers:
            agent.transcript.typed("hello")
        uvloop.run(open_windows(rig, receivers, 50))
        eventually(
            lambda: rig.get("/v1/messages", delivery_status="verifying", limit=1).ok()["total"] == 10_000,
            timeout=300,
            interval=1,
        )
        settle(rig.broker.pid)
        return share_of_a_core(rig.broker.pid, 20)


def run():
    heading("Watching receivers", "Work", "Result", "Target")
    small, large = check_one_message(1), check_one_message(500)
    row(
        "From send to proof, 1 MB and 500 MB transcript",
        f"{ms(small)}, {ms(large)}",
        against(large / small, 2),
    )
    share = cost_of_open_windows() * 100
    row("200 receivers with 10,000 open windows", f"{share:.1f}% of a core", against(share, 15, unit="%"))
