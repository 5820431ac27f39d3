"""The Python clients, and how every client tells "not sent" from "may be stored"."""

import asyncio
import signal
import socket
import sys
import threading
from uuid import uuid4

import pytest

from signfor.errors import OutcomeUnknown, SignforError
from tests.support import ids
from tests.support.fake_claude import FakeClaude


def test_the_blocking_client_holds_a_conversation(team):
    with team.client("lead") as lead, team.client("qa") as qa:
        question = lead.send("qa", "is it green?", wait=0)
        assert (question.sender, question.verified) == ("lead", False)
        [message] = qa.inbox(wait=5)
        assert (message.message_id, message.body) == (question.message_id, "is it green?")
        answer = qa.reply(message.message_id, "green")
        lead.ack(answer.message_id)
        assert lead.status(question.message_id).effect_status == "replied"
        assert lead.status(answer.message_id).effect_status == "consumed"


async def test_the_async_client_sends_while_it_waits_on_its_inbox(team):
    async with team.async_client("lead") as lead:
        waiting = asyncio.create_task(lead.inbox(wait=30, limit=100))
        await asyncio.sleep(0)
        receipt = await lead.send("lead", "a note to self", wait=0)
        messages = await waiting
        await lead.ack(*(message.message_id for message in messages))
        assert (await lead.status(receipt.message_id)).verified


async def test_concurrent_sends_each_get_their_own_receipt_and_keep_their_order(team):
    async with team.async_client("lead") as lead:
        receipts = await asyncio.gather(*(lead.send("qa", str(n), wait=0) for n in range(2500)))
    stored, query = [], {}
    while query.get("cursor", True):
        page = team.get("/v1/inbox/qa", limit=1000, **query).ok()
        stored += [(item["message_id"], item["body"]) for item in page["items"]]
        query = {"cursor": page["next_cursor"]}
    assert stored == [(receipt.message_id, str(n)) for n, receipt in enumerate(receipts)]


async def test_a_bad_send_fails_alone_among_those_it_shares_a_request_with(team):
    async with team.async_client("lead") as lead:
        first, unknown, bad_window, not_text, last = await asyncio.gather(
            lead.send("qa", "one", wait=0),
            lead.send("nobody", "two", wait=0),
            lead.send("qa", "three", wait=0, window=-1),
            lead.send("qa", "\udcff", wait=0),
            lead.send("qa", "five", wait=0),
            return_exceptions=True,
        )
    assert unknown.code == "unknown_address"
    assert isinstance(bad_window, SignforError)
    assert isinstance(not_text, SignforError)
    assert ids(team.inbox("qa")) == [first.message_id, last.message_id]


async def test_large_concurrent_sends_all_fit(team):
    async with team.async_client("lead") as lead:
        await asyncio.gather(*(lead.send("qa", "\x01" * (1 << 20), wait=0) for _ in range(5)))
        await asyncio.gather(*(lead.send("qa", "x" * (1 << 20), wait=0) for _ in range(20)))
    assert len(team.messages()) == 25


async def test_a_cancelled_send_leaves_the_others_alone(team):
    async with team.async_client("lead") as lead:
        cancelled, kept = (asyncio.create_task(lead.send("qa", body, wait=0)) for body in ("one", "two"))
        await asyncio.sleep(0)
        cancelled.cancel()
        assert (await kept).message_id in ids(team.inbox("qa"))


async def test_an_unverified_delivery_is_a_result_and_an_empty_inbox_needs_no_special_case(team):
    async with team.async_client("lead") as lead:
        assert not (await lead.send("qa", "hi", wait=0.1, until="verified")).verified
        messages = await lead.inbox(wait=0)
        await lead.ack(*(message.message_id for message in messages))
        assert list(messages) == []


async def test_both_clients_outlive_a_restart_of_the_broker(team):
    async with team.async_client("lead") as concurrent:
        with team.client("lead") as blocking:
            for _ in range(2):
                await concurrent.send("qa", "hi", wait=0)
                blocking.send("qa", "hi", wait=0)
                await asyncio.to_thread(team.restart)
    assert len(team.inbox("qa")) == 4


def test_a_client_finds_the_broker_and_its_name_as_the_cli_does(team):
    program = "from signfor import Client\nwith Client() as rig: print(rig.send('qa', 'hi').sender)"
    assert team.run(sys.executable, "-c", program, env={"SIGNFOR_PEER": "docs"}).out == "docs\n"


def test_clients_never_import_the_broker(bare_rig):
    program = "import sys, signfor.cli; from signfor import AsyncClient, Client; print(*sys.modules)"
    modules = bare_rig.run(sys.executable, "-c", program).out.split()
    assert "signfor.cli" in modules
    assert "signfor_broker" not in modules


def send_blocking(rig, message_id):
    with rig.client("lead") as client:
        client.send("qa", "hi", message_id=message_id)


def send_async(rig, message_id):
    async def send():
        async with rig.async_client("lead") as client:
            await client.send("qa", "hi", message_id=message_id)

    asyncio.run(send())


def send_by_cli(rig, message_id):
    result = rig.cli("send", "qa", "hi", "--id", message_id, "--json")
    error = SignforError(**result.json["error"])
    assert result.code == {"no_broker": 4, "outcome_unknown": 10}[error.code]
    raise error


every_client = pytest.mark.parametrize("send", [send_blocking, send_async, send_by_cli])


@every_client
def test_no_broker_means_not_sent(bare_rig, send):
    with pytest.raises(SignforError, match="not sent") as raised:
        send(bare_rig, str(uuid4()))
    assert raised.value.code == "no_broker"


@every_client
def test_a_broker_that_dies_before_it_answers_may_have_stored_the_message(bare_rig, send):
    bare_rig.folder("signfor")
    message_id = str(uuid4())
    with socket.create_server(str(bare_rig.socket), family=socket.AF_UNIX) as listener:

        def read_and_die():
            with listener.accept()[0] as connection:
                listener.close()
                request = b""
                while message_id.encode() not in request and (data := connection.recv(4096)):
                    request += data

        threading.Thread(target=read_and_die, daemon=True).start()
        with pytest.raises(SignforError, match=f"{message_id} may be stored") as raised:
            send(bare_rig, message_id)
    assert raised.value.code == "outcome_unknown"


def test_a_send_that_times_out_names_its_id_and_a_retry_cannot_double_it(team):
    team.broker.send_signal(signal.SIGSTOP)
    try:
        with team.client("lead", timeout=0.2) as hasty, pytest.raises(OutcomeUnknown) as raised:
            hasty.send("qa", "hi")
    finally:
        team.broker.send_signal(signal.SIGCONT)
    with team.client("lead") as patient:
        patient.send("qa", "hi", message_id=raised.value.message_id)
    assert ids(team.inbox("qa")) == [raised.value.message_id]


async def test_the_receipts_of_merged_sends_are_those_that_the_broker_holds(team):
    FakeClaude(team, "bob", mode="ignore")
    addresses = ["qa", "docs", "peer:qa", "bob", "claude:bob", "peer:docs"] * 3
    async with team.async_client("lead") as lead:
        receipts = await asyncio.gather(*(lead.send(to, "hello", wait=0) for to in addresses))
        for receipt in receipts:
            stored = await lead.status(receipt.message_id)
            fields = "to", "thread_id", "route", "sender", "reply_to", "created_at"
            assert [getattr(receipt, name) for name in fields] == [getattr(stored, name) for name in fields]
