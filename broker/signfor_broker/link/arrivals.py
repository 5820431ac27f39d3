"""Apply one host's frames. It may send mail and ask about its own, and nothing more."""

import time
from functools import partial
from typing import TYPE_CHECKING

import anyio
import structlog
from msgspec.structs import replace

from signfor.errors import SignforError, bad_input
from signfor.ids import new_id
from signfor.wire import SendRequest
from signfor_broker import clock
from signfor_broker.actor import Actor, Target
from signfor_broker.directory import check_text, remote
from signfor_broker.link import evidence
from signfor_broker.link.network import new_call
from signfor_broker.link.protocol import Absent, Answer, Frame, Knock, Order, Terms
from signfor_broker.loop_brake import Chain
from signfor_broker.message import LINK, Details, Message, Note, host_of, is_host_name
from signfor_broker.rules import Seen
from signfor_broker.sending import Plan, check_body_and_id
from signfor_broker.store.transaction import Tx

if TYPE_CHECKING:
    from signfor_broker.broker import Broker

log = structlog.get_logger()


class Arrivals:
    def __init__(self, broker: "Broker", host: str, store_id: str) -> None:
        self._broker = broker
        self._store = broker.store
        self._host = host
        self._own_host = broker.config.host
        self._store_id = store_id
        self._ticket, self._issued = new_call(), time.monotonic()
        self._in_turn = anyio.Lock(fast_acquire=True)

    async def answer(self, call: Knock | Frame) -> Answer:
        answer = Answer(call.call, store=self._store_id)
        async with self._in_turn:
            if isinstance(call, Frame) and call.ticket != self._ticket:
                return replace(answer, trouble="the frame is out of date")
            self._ticket = answer.ticket = new_call()
            if isinstance(call, Frame):
                try:
                    await self._apply(call, answer)
                except SignforError as error:
                    answer = Answer(call.call, trouble=error.fact)
            self._issued = time.monotonic()
        return answer

    async def _apply(self, frame: Frame, answer: Answer) -> None:
        # The frame was made after its ticket was issued, so it has been under way for no longer than this.
        transit = time.monotonic() - self._issued
        requests = [SendRequest(mail.body, mail.id) for mail in frame.mail]
        shared: dict[Terms, Plan | SignforError] = {}
        plans = []
        for mail, request in zip(frame.mail, requests, strict=True):
            try:
                check_body_and_id(request)
                if mail.terms not in shared:
                    shared[mail.terms] = await self._plan_or_error(mail.terms, transit)
                plans.append(shared[mail.terms])
            except SignforError as error:
                plans.append(error)

        def commit(tx: Tx) -> list[Message | SignforError]:
            evidence.take_records(tx, self._host, frame.store, frame.records)
            return self._store_mail(tx, requests, plans)

        outcomes = await self._store.write(commit)
        now = clock.now()
        for mail, outcome in zip(frame.mail, outcomes, strict=True):
            if isinstance(outcome, SignforError):
                answer.absent.append(Absent(mail.id, f"{outcome.fact} {outcome.action}"))
            else:
                answer.records.append(evidence.record_of(outcome, now))
        if frame.orders:
            await self._obey_all(frame.orders, answer)

    def _store_mail(
        self, tx: Tx, requests: list[SendRequest], plans: list[Plan | SignforError]
    ) -> list[Message | SignforError]:
        """A repeat is known by its id and origin: its durations have shrunk, and its receiver may be gone."""
        known = tx.existing([request.message_id for request in requests if request.message_id])
        new = [at for at, request in enumerate(requests) if request.message_id not in known]
        stored = self._broker.sending.store(
            tx, [requests[at] for at in new], [plans[at] for at in new], Actor()
        )
        refused = {
            at: error for at, error in zip(new, stored, strict=True) if isinstance(error, SignforError)
        }

        def outcome(request: SendRequest) -> Message | SignforError:
            message = known[request.message_id or ""]
            if message.details.origin == self._host and tx.body(message) in (request.body, None):
                return message
            return bad_input("Another message there has this id.", "Use a new id.", "id_conflict")

        return [refused.get(at) or outcome(request) for at, request in enumerate(requests)]

    async def _plan_or_error(self, terms: Terms, transit: float) -> Plan | SignforError:
        try:
            return await self._plan(terms, transit)
        except SignforError as error:
            return error
        except Exception as error:
            # One address that cannot be looked up must not hold up the host's other mail.
            log.exception("link_mail_failed", host=self._host)
            return bad_input(f"That broker failed with {type(error).__name__}.", "See its log.")

    async def _plan(self, terms: Terms, transit: float) -> Plan:
        expires_in = terms.expires_in
        if expires_in is not None and (expires_in := expires_in - transit) <= 0:
            raise bad_input("It expired on the way.", "Decide if it is still needed.")
        if terms.sender:
            check_text(terms.sender, "sender")
        name = terms.sender and f"{terms.sender}@{self._host}"
        sender = Actor(name, await self._reply_target(terms), (remote(name).key,), terms.observed)
        parent = self._store.get(terms.in_reply_to) if terms.in_reply_to else None
        # An answer goes to the very agent that asked, also if that has exited or lost its name since.
        answers = parent and parent.reply_to == terms.to and not parent.details.reply_key.startswith(LINK)
        older = self._store.get(terms.supersedes) if terms.supersedes else None
        request = SendRequest(
            "",
            to=None if answers else f"{terms.to}@{self._own_host}",
            in_reply_to=terms.in_reply_to if answers else None,
            window=terms.window,
            reply_within=terms.reply_within,
            expires_in=expires_in,
            wait_for_idle=terms.wait_for_idle,
            traceparent=terms.traceparent,
            delegation=terms.delegation,
            report=terms.report,
        )
        details = Details(
            origin=self._host,
            delay=terms.delay,
            resend_of=terms.resend_of,
            supersedes=older.id if older and older.details.origin == self._host else "",
        )
        plan = await self._broker.sending.plan(request, sender, details)
        if plan.target.binding.route == LINK:
            raise bad_input(
                f"{terms.to!r} stands for {plan.target.binding.address} there, and mail is not passed on.",
                "Send to that address.",
            )
        plan.details = replace(plan.details, asked="", sender_key="")
        if terms.waker and name:
            plan.details = replace(plan.details, sender_key=sender.keys[0])
            plan.waker = remote(f"{terms.waker}@{self._host}").key
            plan.causes = [Chain(hops, tuple(map(self._as_known_here, keys))) for hops, keys in terms.causes]
        if terms.in_reply_to:
            # The parent may be on another host, or in this very frame.
            thread = parent.thread_id if parent else terms.thread or terms.in_reply_to
            if not evidence.sent_to(self._host, parent) and not self._may_join(thread):
                thread = new_id()
            plan.parent = Message(0, terms.in_reply_to, 0, "", "", "", "", "", 0, thread=thread)
        return plan

    def _as_known_here(self, key: str) -> str:
        own = host_of(key) == self._own_host
        return key.removeprefix(f"{LINK}:").rpartition("@")[0] if own else key

    async def _reply_target(self, terms: Terms) -> Target | None:
        if not terms.reply_to:
            return None
        check_text(terms.reply_to, "reply address", 600)
        host = host_of(terms.reply_to)
        if host == self._own_host:
            return await self._broker.directory.resolve(terms.reply_to)
        if "@" not in terms.reply_to or not is_host_name(host):
            raise bad_input("The reply address names no host.", "Give one.")
        return Target(terms.reply_to, remote(terms.reply_to), False)

    def _may_join(self, thread: str) -> bool:
        """A thread's parties can read all of it. So a host adds only to threads in which it has a part."""
        takes_part: int | None = self._store.value(
            """
            SELECT max(receiver GLOB ?2 OR reply_to GLOB ?3 OR origin IS ?4) FROM (
                SELECT receiver, reply_to, json_extract(nullif(options, ''), '$.origin') AS origin
                FROM messages WHERE id = ?1 OR (thread != '' AND thread = ?1)
            )
            """,
            thread,
            f"{LINK}:*@{self._host}",
            f"*@{self._host}",
            self._host,
        )
        return takes_part != 0

    async def _obey_all(self, orders: list[Order], answer: Answer) -> None:
        ids = list({order.id for order in orders})
        own = {
            id for id, message in self._store.get_many(ids).items() if message.details.origin == self._host
        }
        failures: list[SignforError] = []

        async def obey(order: Order) -> None:
            try:
                await self._obey(order)
            except SignforError as error:
                failures.append(error)

        async with anyio.create_task_group() as tasks:
            for order in orders:
                if order.id in own and order.task != "look":
                    tasks.start_soon(obey, order)
        if failures:
            raise failures[0]
        now = clock.now()
        answer.records += [evidence.record_of(m, now) for m in self._store.get_many(list(own)).values()]
        answer.absent += [Absent(id, "It never arrived there.") for id in ids if id not in own]

    async def _obey(self, order: Order) -> None:
        triage = self._broker.triage
        if order.task == "verify":
            await triage.verify(order.id, order.window)
            return
        kind = {"cancel": Seen.CANCELLED, "supersede": Seen.SUPERSEDED}.get(order.task, Seen.COMPLETED)
        note = Note(kind, detail=order.detail, source=f"operator@{self._host}", locator=order.locator)
        if kind == Seen.COMPLETED:
            await self._store.write(partial(_complete, order.id, note))
        else:
            await triage.withdraw(order.id, Actor(), note)


def _complete(message_id: str, note: Note, tx: Tx) -> None:
    message = tx.find(message_id)
    if message.verdict.transport in ("accepted", "unconfirmed") and not message.has(Seen.COMPLETED):
        tx.note(message, note)
