"""The real broker, in this process, against model.py: any order of calls, evidence, time and restarts."""

import contextlib
import tempfile
import time
from functools import partial
from unittest import mock

import anyio
import pytest
import structlog
from anyio.from_thread import start_blocking_portal
from hypothesis import HealthCheck, Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import Bundle, RuleBasedStateMachine, initialize, invariant, multiple, rule

from signfor.errors import SignforError
from signfor.ids import new_id
from signfor.wire import AuditQuery, InboxQuery, PeerRequest, SendRequest
from signfor_broker.broker import open_broker
from signfor_broker.config import Config
from signfor_broker.message import Note
from signfor_broker.routes.base import Binding, Observation, Receiver, Route, Wait
from signfor_broker.rules import Seen
from signfor_broker.sending import Repeat
from tests.faults import model
from tests.faults.launcher import Clock
from tests.faults.model import AGENT, Model
from tests.support import eventually

KEY = "scripted:1"
# Time moves in thousands of seconds and every duration ends in 500, so the test's own pace decides nothing.
DURATIONS = st.sampled_from([None, 500, 2500])
BEHAVIOURS = st.sampled_from(["accepts", "is busy", "hangs", "hangs up", "rejects"])
TICK = 0.002


class Agent(Receiver):
    hand_over_timeout, look_interval = 3600, TICK

    async def ready(self, message):
        return Wait("busy", TICK) if self.script.behaviour == "is busy" else {}

    async def hand_over(self, message, body):
        behaviour = self.script.behaviour
        self.script.received.append(message.id)
        if behaviour == "hangs":
            await anyio.sleep_forever()
        if behaviour == "hangs up":
            raise ConnectionResetError
        return [Note(Seen.REJECTED if behaviour == "rejects" else Seen.ACCEPTED)]

    async def look(self, watched):
        return []


class AgentRoute(Route):
    name = "scripted"

    async def resolve(self, address):
        return Binding(KEY, address)

    async def discover(self):
        return []

    def state(self, binding):
        return "alive"

    def open(self, binding):
        return Agent(binding, self.ledger)


class Machine(RuleBasedStateMachine):
    mail = Bundle("mail")

    def __init__(self):
        super().__init__()
        self.model, self.clock, self.set_back = Model(), Clock(), 0
        self.behaviour, self.received, self.requests = self.model.agent, [], {}
        self.stack, self.running = contextlib.ExitStack(), contextlib.ExitStack()
        for name in "time", "time_ns", "clock_gettime":
            self.stack.callback(setattr, time, name, getattr(time, name))
        self.clock.install()
        for patch in (
            mock.patch("signfor_broker.broker.OpenCodeRoute", AgentRoute),
            mock.patch("signfor_broker.deadlines._LONGEST_SLEEP", TICK),
            mock.patch("signfor_broker.courier._STOP_GRACE", 0),
            mock.patch.object(Agent, "script", self, create=True),
        ):
            self.stack.enter_context(patch)
        self.logs = self.stack.enter_context(structlog.testing.capture_logs())
        self.config = Config(
            home=self.stack.enter_context(tempfile.TemporaryDirectory()),
            window=model.WINDOW,
            mailbox_window=model.MAILBOX_WINDOW,
            follow_up_window=model.FOLLOW_UP,
            stuck_after=model.STUCK_AFTER,
            expires_in=model.EXPIRES_IN,
        )
        self.portal = self.stack.enter_context(start_blocking_portal())
        self.call = self.portal.call
        self.stack.callback(self.running.close)
        self.start()
        for name, address in ("lead", None), ("qa", None), (AGENT, KEY):
            self.call(self.broker.directory.register, name, PeerRequest(address))

    def start(self):
        self.broker = self.running.enter_context(
            self.portal.wrap_async_context_manager(open_broker(self.config))
        )

    def teardown(self):
        self.stack.close()
        assert not [line for line in self.logs if line["log_level"] == "error"]

    def actor(self, name):
        return self.call(self.broker.directory.claim, name)

    def store(self, sender, **fields):
        request = SendRequest("run the suite", new_id(), **fields)
        self.requests[request.message_id] = partial(self.submit, request, sender)
        self.submit(request, sender)
        return request.message_id

    def submit(self, request, sender):
        return self.call(self.broker.sending.send, request, self.actor(sender))

    @rule(target=mail, to=st.sampled_from([AGENT, AGENT, "qa"]), expires_in=DURATIONS, reply_within=DURATIONS)
    def send(self, to, **terms):
        return self.model.send(self.store("lead", to=to, **terms), "lead", to, **terms)

    @initialize(target=mail, behaviour=BEHAVIOURS)
    def begin_with_some_mail(self, behaviour):
        self.change_the_agent(behaviour)
        terms = {}, {"expires_in": 2500}, {"reply_within": 2500}
        return multiple(*(self.send(to, **some) for some in terms for to in (AGENT, "qa")))

    @rule(mail=mail)
    def send_again(self, mail):
        assert isinstance(self.requests[mail.id](), Repeat)

    @rule(behaviour=BEHAVIOURS)
    def change_the_agent(self, behaviour):
        self.behaviour = self.model.agent = behaviour

    @rule(
        mail=mail,
        kinds=st.lists(
            st.sampled_from(["held", "enqueued", "in_history", "answered", "refused", "dropped"]),
            min_size=1,
            max_size=3,
        ),
        source=st.sampled_from([KEY, KEY, KEY, "scripted:another"]),
    )
    def find_evidence(self, mail, kinds, source):
        if mail.transport == "not_sent" and mail.left:
            return  # The agent rejected it, so it has no record.
        for kind in kinds:
            self.call(self.broker.ledger.record, source, [Observation(mail.id, Note(Seen[kind.upper()]))])
            if source == KEY and mail.to == AGENT and mail.left:
                mail.see(kind, self.model.now)

    @rule(mail=mail, by=st.sampled_from([AGENT, "qa"]))
    def ack(self, mail, by):
        counts = by == mail.to and mail.transport != "not_sent"
        assert bool(self.call(self.broker.mailboxes.ack, self.actor(by), [mail.id]).acked) == counts
        if counts:
            mail.see("acked", self.model.now)

    @rule(mail=mail, by=st.sampled_from([AGENT, "qa"]))
    def reply(self, mail, by):
        self.model.send(self.store(by, in_reply_to=mail.id), by, "lead")
        if by == mail.to:
            mail.see("replied", self.model.now)

    @rule(mail=mail, read_first=st.booleans())
    def cancel(self, mail, read_first):
        if read_first:
            self.read_an_inbox("qa")
        cancel = partial(self.call, self.broker.triage.cancel, mail.id, self.actor("lead"), "not needed")
        if mail.can_be_withdrawn:
            mail.cancelled = True
            mail.withdraw()
        if mail.transport == "not_sent":
            cancel()
        else:
            with pytest.raises(SignforError, match="too late"):
                cancel()

    @rule(name=st.sampled_from(["lead", "qa"]))
    def read_an_inbox(self, name):
        page = self.call(self.broker.mailboxes.inbox, name, InboxQuery(limit=1000))
        assert [receipt.message_id for receipt in page.items] == [mail.id for mail in self.model.inbox(name)]
        for mail in self.model.inbox(name):
            mail.left = True

    @rule(seconds=st.sampled_from([1000, 2000, 4000]), down=st.booleans(), jump=st.booleans())
    def let_time_pass(self, seconds, down, jump):
        if jump:  # The clock is set back, or right again. To the model that is nothing.
            self.clock.set_by(self.set_back or -100_000)
            self.set_back = 0 if self.set_back else 100_000
            self.agrees_with_the_model()
        if down:
            self.running.close()
        self.model.now += seconds
        self.clock.sleep(seconds)
        if down:
            self.start()
            self.model.restart()

    @rule()
    def restart(self):
        self.running.close()
        self.start()
        self.model.restart()

    async def observe(self):
        assert not self.broker.store.clock_jumps.noticed()
        states = []
        for r in map(self.broker.receipts.of, self.broker.store.select("ORDER BY seq")):
            statuses = r.transport_status, r.delivery_status, r.effect_status
            states.append((r.message_id, *statuses, bool(r.attention), not all(w.outcome for w in r.windows)))
        return states, sum(group.count for group in await self.broker.audit.groups(AuditQuery()))

    @invariant()
    def agrees_with_the_model(self):
        self.model.settle()
        expected = [
            (m.id, m.transport, m.delivery, m.effect, m.needs_attention(self.model.now), bool(m.window_ends))
            for m in self.model.mail
        ]

        def agrees():
            assert self.call(self.observe) == (expected, sum(state[4] for state in expected))
            assert self.received == self.model.handed_over
            return True

        eventually(agrees, timeout=10, interval=TICK)


Machine.TestCase.settings = settings(
    max_examples=30,
    stateful_step_count=40,
    derandomize=True,
    database=None,
    deadline=None,
    phases=[Phase.generate],  # To shrink, each failing try would wait out its timeout.
    suppress_health_check=list(HealthCheck),
)
TestTheBrokerAgreesWithItsModel = Machine.TestCase
