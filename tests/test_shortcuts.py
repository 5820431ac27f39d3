"""Shared commits, caches and merged requests give the answers that the plain way would."""

import asyncio
import multiprocessing

import pytest

from signfor import SignforError
from tests.support import ids


def test_mail_served_from_memory_is_what_the_disk_holds(team):
    team.send("qa", "first", sender="lead")
    team.inbox("qa")
    sent = ids(team.send("qa", f"mail {n}", sender="lead") for n in range(6))
    team.post(f"/v1/messages/{sent[0]}/cancel", {"reason": "stale"}).ok()
    team.inbox("qa")
    team.ack("qa", sent[1])
    team.send(None, "done", sender="qa", in_reply_to=sent[2])

    def answers():
        return team.inbox("qa"), team.inbox("lead"), [team.status(id) for id in sent]

    from_memory = answers()
    assert ids(from_memory[0])[1:] == sent[3:]
    team.restart()
    assert answers() == from_memory
    fresh = team.send("qa", "secret")["message_id"]
    assert "secret" in str(team.inbox("qa"))
    team.post(f"/v1/messages/{fresh}/redact").ok()
    assert "secret" not in str((team.inbox("qa"), team.status(fresh)))


async def test_an_inbox_that_shares_a_commit_with_an_ack_is_not_empty_while_mail_waits(team):
    async with team.async_client("qa") as qa:
        await asyncio.gather(*(qa.send("qa", f"mail {n}") for n in range(200)))
        for _ in range(20):
            page = await qa.inbox(limit=5)
            _, following = await asyncio.gather(qa.ack(*(m.message_id for m in page)), qa.inbox(limit=5))
            assert following


async def test_a_send_and_an_unregister_never_both_succeed(team):
    async with team.async_client("lead") as lead:
        for n in range(20):
            await lead.register(name := f"worker{n}")
            results = await asyncio.gather(
                lead.send(name, "the task"),
                lead.call("DELETE", f"/v1/peers/{name}", dict),
                return_exceptions=True,
            )
            assert sum(isinstance(result, SignforError) for result in results) == 1


async def test_many_waits_do_not_hold_up_the_ack_that_ends_them(team):
    async with team.async_client("qa") as qa:
        receipts = await asyncio.gather(*(qa.send("qa", "hello") for _ in range(300)))
        sent = [receipt.message_id for receipt in receipts]
        waits = asyncio.gather(*(qa.status(id, wait=600, until="consumed") for id in sent))
        await asyncio.sleep(0)
        async with asyncio.timeout(60):
            await qa.ack(*sent)
            assert {receipt.effect_status for receipt in await waits} == {"consumed"}


def test_a_client_in_another_loop_says_so(team):
    client = team.async_client("lead")
    with asyncio.Runner() as first:
        first.run(client.whoami())
        with pytest.raises(SignforError, match="another event loop"):
            asyncio.run(client.send("qa", "hello"))
        first.run(client.aclose())


def test_a_client_in_a_forked_process_says_so(team):
    def use(client):
        with pytest.raises(SignforError, match="another process"):
            client.whoami()

    with team.client("lead") as client:
        child = multiprocessing.get_context("fork").Process(target=use, args=(client,), daemon=True)
        child.start()
        child.join(30)
    assert child.exitcode == 0
