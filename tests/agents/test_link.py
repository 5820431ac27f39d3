"""A real agent behind another host's broker."""

import json
import subprocess
from uuid import uuid4

import pytest

from tests.link.receipts import cited
from tests.support import SIGNFOR, eventually
from tests.support.nats import Nats


def claude(lab):
    return lab.claude("bob", "--dangerously-skip-permissions", settings={"crossSessionInbound": "accept"})


def codex(lab):
    agent = lab.codex("bob", "--dangerously-bypass-approvals-and-sandbox")
    agent.say("hello")
    return agent


@pytest.mark.parametrize("start", [claude, codex])
def test_a_request_reads_consumed_and_then_replied_on_the_senders_host(lab, truth, start):
    with Nats() as nats:
        laptop, bystander = nats.host("laptop"), nats.host("build-2")
        nats.host("build-1", lab.rig)
        laptop.register("lead")
        agent = start(lab)
        lab.rig.register("qa", "claude:bob" if start is claude else f"codex:{agent.thread_id}")

        message_id, mark = str(uuid4()), f"M-{uuid4().hex[:12]}"
        asking = laptop.spawn(
            *(
                "signfor",
                "ask",
                "qa@build-1",
                mark,
                "--as",
                "lead",
                "--id",
                message_id,
                "--wait",
                120,
                "--json",
            ),
            stdout=subprocess.PIPE,
        )
        receipt = laptop.wait_for(
            message_id, delivery_status="verified_in_thread_history", effect_status="consumed"
        )
        truth(agent, "behind another broker", receipt, mark)
        assert {"in_history", "answered"} <= set(cited(receipt, "build-1"))
        assert agent.model.saw("from: lead@laptop")

        agent.say(f"[[run {SIGNFOR} reply {message_id} M-green --wait 0]]")
        receipt = json.loads(asking.communicate(timeout=120)[0])
        assert (asking.returncode, receipt["effect_status"]) == (0, "replied")
        assert (receipt["reply"]["sender"], receipt["reply"]["body"]) == ("qa@build-1", "M-green")
        assert receipt["reply"]["sender_identity"] == "observed"
        assert "replied" in cited(receipt, "build-1")
        assert agent.model.times(mark) == 1
        eventually(lambda: "qa@build-1" in bystander.cli("list").out)
        assert bystander.messages() == []
