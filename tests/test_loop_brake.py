"""Agents that keep waking each other are stopped, and nothing else is."""

import itertools
import queue
import threading

import pytest

from signfor_broker.config import Config
from signfor_broker.loop_brake import LoopBrake
from tests.support import eventually, ids
from tests.support.fake_claude import FakeClaude
from tests.support.interfaces import OPERATORS, Http, code

HOPS = 6
pytestmark = pytest.mark.broker(loop_hops=HOPS)


def chatter(rig, names, say):
    """Agents that each call `say(their interface, their name, the id)` for every message they consume."""
    woken = queue.SimpleQueue()
    agents = [
        FakeClaude(
            rig, name, limits=False, on_answer=lambda agent, message: woken.put((agent.name, message.id))
        )
        for name in names
    ]

    def work():
        for name, message_id in iter(woken.get, None):
            say(Http(rig, name), name, message_id)

    thread = threading.Thread(target=work)
    thread.start()
    return agents, lambda: (woken.put(None), thread.join())


@pytest.fixture
def start_chatter(team):
    stops = []

    def start(names, say):
        agents, stop = chatter(team, names, say)
        stops.append(stop)
        Http(team, names[0]).send(names[1], "here is the fix")
        return agents

    yield start
    for stop in stops:
        stop()


def braked(rig):
    [receipt] = eventually(lambda: rig.audit(reason="loop_brake")["items"])
    return receipt


@pytest.mark.parametrize("via", OPERATORS)
def test_an_exchange_of_thanks_is_paused_kept_and_reported(team, start_chatter, via):
    """Field fault: two agents answer every message with a short thanks."""
    ann, bob = start_chatter(["ann", "bob"], lambda me, _, message_id: me.reply(message_id, "thanks"))
    held = braked(team)
    assert (held["transport_status"], held["waiting_for"]) == ("pending", "loop_brake")
    assert team.status(held["message_id"])["body"] == "thanks"
    assert len(ann.received + bob.received) == HOPS

    carl = FakeClaude(team, "carl")
    for sender, to in ("lead", "carl"), ("ann", "carl"):
        team.wait_for(Http(team, sender).send(to, "other work")["message_id"], effect_status="consumed")
    assert len(carl.received) == 2

    via(team, "lead").release(held["message_id"])
    team.wait_for(held["message_id"], effect_status="replied")
    assert braked(team)["message_id"] != held["message_id"]


def test_an_ack_wakes_nobody(team):
    """Field fault: a plain ack must not start the exchange of thanks."""
    ann, bob = FakeClaude(team, "ann"), FakeClaude(team, "bob", mode="ignore")
    first = Http(team, "ann").send("bob", "here is the fix")["message_id"]
    bob.wait_received()
    assert team.cli("ack", first, env=bob.env).code == 0
    assert team.status(first)["effect_status"] == "consumed"
    assert (ids(team.messages()), ann.received) == ([first], [])


def test_a_ring_that_links_no_replies_is_stopped_and_stays_so_across_a_restart(team, start_chatter):
    following = {"ann": "bob", "bob": "carl", "carl": "ann"}
    ring = start_chatter(list(following), lambda me, name, _: me.send(following[name], "your turn"))
    held = braked(team)
    team.restart()
    team.wait_for(held["message_id"], waiting_for="loop_brake", reason="loop_brake")
    assert sum(len(agent.received) for agent in ring) == HOPS
    team.post(f"/v1/messages/{held['message_id']}/cancel", {"reason": "a loop"}).ok()
    assert team.audit()["total"] == 0


def test_mailbox_traffic_and_one_way_bursts_pass(team):
    FakeClaude(team, "ann"), FakeClaude(team, "bob")
    for sender, to in (
        [("lead", "qa"), ("qa", "lead"), ("ann", "qa"), ("qa", "ann"), ("ann", "bob")] * 2 * HOPS
    ):
        receipt = Http(team, sender).send(to, "next")
        assert receipt["waiting_for"] != "loop_brake"
    assert code(Http(team, "lead").release(receipt["message_id"])) == "conflict"


def first_held(messages, seconds_apart):
    brake = LoopBrake(Config(home=""))
    held = (brake.holds(*pair, int(step * seconds_apart * 1000)) for step, pair in enumerate(messages))
    return next((step for step, holds in enumerate(held) if holds), None)


PAIR = [("ann", "bob"), ("bob", "ann")]


def test_by_default_a_long_review_passes_and_a_quick_loop_does_not():
    assert first_held(PAIR * 50, seconds_apart=1) is None
    assert first_held(PAIR * 1000, seconds_apart=90) is None
    assert first_held(PAIR * 1000, seconds_apart=5) == 100


def test_a_bystanders_messages_do_not_hide_a_loop():
    assert first_held([*PAIR, ("carl", "ann")] * 1000, seconds_apart=1) == 150


@pytest.mark.parametrize("size", [1, 3, 4, 40])
def test_a_ring_of_any_size_is_stopped_and_a_release_lets_it_run_again(size):
    brake, held = LoopBrake(Config(home="")), []
    for step in range(250):
        pair = f"agent-{step % size}", f"agent-{(step + 1) % size}"
        if brake.holds(*pair, step * 1000):
            held.append(step)
            brake.release(*pair)
    assert 100 <= held[0] < 100 + size
    assert all(later - earlier >= 100 for earlier, later in itertools.pairwise(held))


def test_a_lead_that_hands_out_work_for_hours_is_not_a_loop():
    """Each of twenty workers reports, gets a task, says "on it", and then works for five minutes."""
    turns = [[(worker, "lead"), ("lead", worker), (worker, "lead")] for worker in map(str, range(20))]
    assert first_held([pair for turn in turns * 100 for pair in turn], seconds_apart=5) is None
