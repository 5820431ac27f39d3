"""Accept messages: check them, resolve their addresses, and store each id once."""

import re
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from msgspec.structs import astuple, replace

from signfor.errors import SignforError, bad_input
from signfor.ids import ID_PATTERN, new_ids
from signfor.wire import MAX_BODY, SendRequest
from signfor_broker import lifecycle
from signfor_broker.actor import Actor, Target
from signfor_broker.clock import millis
from signfor_broker.directory import Directory, mailbox
from signfor_broker.loop_brake import Chain, LoopBrake
from signfor_broker.mailbox import can_withdraw
from signfor_broker.message import LINK, MAILBOX, NO_DETAILS, Details, Message, Note, encode_details
from signfor_broker.permissions import require_party, require_sender
from signfor_broker.routes.base import unknown_address
from signfor_broker.rules import Seen
from signfor_broker.store.database import Store
from signfor_broker.store.transaction import Tx

MAX_SECTIONS = 24_000
"""Characters in a report and terms together. They lie in the message's row, which every list loads."""
_PLAN_LIFETIME = 0.05
_is_id = re.compile(ID_PATTERN).fullmatch
_TRACEPARENT = re.compile("(?!ff)[0-9a-f]{2}-(?!0{32})[0-9a-f]{32}-(?!0{16})[0-9a-f]{16}-[0-9a-f]{2}")


@dataclass(slots=True)
class Plan:
    """Everything about a message but its body and id. Requests that differ only in those share one."""

    request: SendRequest
    sender: Actor
    target: Target
    reply_target: Target | None
    parent: Message | None
    details: Details
    away: bool
    waker: str = ""
    causes: Sequence[Chain] = ()
    """From another host: the sender's binding there, and the chains that woke it."""
    blank: tuple[int, Message] | None = None
    """The directory's version and a draft, where only the time changes from one commit to the next."""


@dataclass(slots=True)
class Repeat:
    """The id was stored before, with the same content."""

    message: Message


Outcome = Message | Repeat | SignforError


class Sending:
    def __init__(self, store: Store, directory: Directory, brake: LoopBrake) -> None:
        self._store = store
        self._config = store.config
        self._directory = directory
        self._brake = brake
        self._planned = Actor(), 0, 0.0
        self._plans: dict[tuple[Any, ...], Plan] = {}

    async def send(self, request: SendRequest, actor: Actor) -> Message | Repeat:
        (outcome,) = await self.send_all([request], actor)
        if isinstance(outcome, SignforError):
            raise outcome
        return outcome

    async def send_all(self, requests: Sequence[SendRequest], actor: Actor) -> list[Outcome]:
        """Each request succeeds or fails by itself. Those that succeed are stored in order."""
        shared = self._shared_plans(actor)
        plans: list[Plan | SignforError] = []
        for request in requests:
            options = astuple(request)[2:]
            try:
                check_body_and_id(request)
                if not (plan := shared.get(options)):
                    cited = {request.in_reply_to, request.supersedes} - {None}
                    if cited and any(earlier.message_id in cited for earlier in requests[: len(plans)]):
                        break
                    plan = await self.plan(request, actor)
                    if (plan.target.is_peer or plan.target.binding.route == LINK) and not cited:
                        shared[options] = plan
                plans.append(plan)
            except SignforError as error:
                plans.append(error)
        now, later = requests[: len(plans)], requests[len(plans) :]
        outcomes = await self._store.write(lambda tx: self.store(tx, now, plans, actor))
        # A request that cites an earlier one of the same batch is planned once that is stored.
        return outcomes + await self.send_all(later, actor) if later else outcomes

    def _shared_plans(self, actor: Actor) -> dict[tuple[Any, ...], Plan]:
        """A stream of batches to peers reuses its plans, for a moment and while no peer changes."""
        now, version = time.monotonic(), self._directory.version
        planned_for, planned_version, planned_at = self._planned
        if now - planned_at > _PLAN_LIFETIME or version != planned_version or actor != planned_for:
            self._planned, self._plans = (actor, version, now), {}
        return self._plans

    async def plan(
        self, request: SendRequest, actor: Actor, details: Details = NO_DETAILS, target: Target | None = None
    ) -> Plan:
        if request.report or request.delegation:
            _check_sections(request)
        sender = actor
        if request.sender is not None and request.sender != actor.name:
            if actor.confined:
                raise bad_input(
                    f"This caller acts only as {actor.name!r}.", "Leave the sender out.", "forbidden"
                )
            sender = await self._directory.claim(request.sender)

        parent = None
        if request.in_reply_to is not None:
            parent = self._store.find(request.in_reply_to)
            require_party(self._store, actor, parent)
        if request.to is not None:
            target = await self._directory.resolve(request.to)
        elif parent:
            target = target or await self._reply_target(parent, sender)
        elif not target:
            raise bad_input("The message has no `to`.", "Give an address, or `in_reply_to` for a reply.")

        reply_target = (
            sender.target if request.reply_to is None else await self._reply_address(request.reply_to)
        )
        if _expects_reply(request) and not reply_target:
            who = (
                f"{sender.name!r} is not a peer or a running agent"
                if sender.name
                else "the caller has no identity"
            )
            raise bad_input(
                f"A reply is expected, but {who}.",
                "Run `signfor register NAME` and send with --as NAME, or give --reply-to.",
                "missing_reply_address",
            )
        if request.traceparent is not None and not _TRACEPARENT.fullmatch(request.traceparent):
            raise bad_input(
                "The traceparent is not in W3C form.", "Use 00-<32 hex digits>-<16 hex digits>-<flags>."
            )
        if request.supersedes is not None:
            older = self._store.find(request.supersedes)
            require_sender(actor, older)
            if sender.name and not sender.is_sender(older):
                raise bad_input(
                    f"Message {older.id} is another sender's.",
                    "Use `signfor cancel` with a reason.",
                    "forbidden",
                )
            details = replace(details, supersedes=older.id)

        pinned = sender.target and (sender.observed or sender.target.binding.route != MAILBOX)
        details = replace(
            details,
            asked=request.to if request.to and request.to != target.name else "",
            observed=sender.observed,
            sender_key=sender.keys[0] if pinned else "",
            reply_key=reply_target.binding.key if reply_target and not reply_target.is_peer else "",
            wait_for_idle=request.wait_for_idle or 0,
            traceparent=request.traceparent or (parent.details.traceparent if parent else ""),
            delegation=request.delegation,
            report=request.report,
        )
        away = self._directory.state(target.binding) == "gone"
        return Plan(request, sender, target, reply_target, parent, details, away)

    async def _reply_address(self, address: str) -> Target:
        if _is_id(address.lower()):
            raise bad_input(
                f"reply_to is {address}, a message id, but it takes an address.",
                "To answer that message use `signfor reply ID` (in_reply_to).",
            )
        return await self._directory.resolve(address)

    async def _reply_target(self, parent: Message, sender: Actor) -> Target:
        """A reply is stored even when the asker is gone, so this never asks whether it is running."""
        if sender.is_sender(parent) and sender.is_asker(parent) and not sender.is_addressee(parent):
            # A follow-up to one's own message goes where that went.
            directory = self._directory
            return directory.peer(parent.recipient) or await directory.pinned(
                parent.recipient, parent.receiver
            )
        if not parent.reply_to:
            raise bad_input(
                f"Message {parent.id} is a note, with no reply address.",
                "Acknowledge it with `signfor ack`, or send to an address of your choice with --in-reply-to.",
                "missing_reply_address",
            )
        if key := parent.details.reply_key:
            return await self._directory.pinned(parent.reply_to, key)
        return self._directory.peer(parent.reply_to) or Target(
            parent.reply_to, mailbox(parent.reply_to), True
        )

    def store(
        self, tx: Tx, requests: Sequence[SendRequest], plans: Sequence[Plan | SignforError], actor: Actor
    ) -> list[Outcome]:
        given = [request.message_id for request in requests if request.message_id]
        fresh_ids = iter(new_ids(len(requests) - len(given)) if len(given) < len(requests) else ())
        known = tx.existing(given)
        drafts: dict[int, Message | SignforError] = {}
        outcomes: list[Outcome] = []
        for request, plan in zip(requests, plans, strict=True):
            message_id = request.message_id or next(fresh_ids)
            if message_id in known:
                outcomes.append(_compare(tx, known[message_id], request, plan, actor))
                continue
            if isinstance(plan, SignforError):
                outcomes.append(plan)
                continue
            if not (draft := drafts.get(id(plan))):
                draft = self._draft(tx, plan)
                # Near the backlog's limit, each message is counted by itself.
                if isinstance(draft, SignforError) or self._room(draft.receiver) > len(tx.added) + len(
                    requests
                ):
                    drafts[id(plan)] = draft
            if isinstance(draft, SignforError):
                outcomes.append(draft)
                continue
            message = draft.__copy__()  # type: ignore[attr-defined]
            message.id = message_id
            tx.add(message, request.body)
            if message.options or message.in_reply_to:
                self._take_effect(tx, message, plan)
            outcomes.append(message)
        return outcomes

    def _room(self, receiver: str) -> int:
        return self._config.max_backlog - self._store.backlog[receiver]

    def _draft(self, tx: Tx, plan: Plan) -> Message | SignforError:
        if plan.target.is_peer and not plan.parent and not self._directory.peer(plan.target.name):
            return unknown_address(plan.target.name, (), f"{plan.target.name!r} has just been unregistered.")
        version, blank = plan.blank or (-1, None)
        if not blank or version != self._directory.version:
            blank = self._blank(tx, plan)
        room = self._room(blank.receiver)
        if room <= len(tx.added) and room <= sum(added.receiver == blank.receiver for added in tx.added):
            return bad_input(
                f"{blank.recipient} already has {self._config.max_backlog} messages waiting,"
                " which is the limit.",
                "Retry when it has taken some, or cancel some.",
                "backlog_full",
            )
        draft: Message = blank.__copy__()  # type: ignore[attr-defined]
        draft.created = tx.now
        lifecycle.begin(draft, self._config)
        return draft

    def _blank(self, tx: Tx, plan: Plan) -> Message:
        request, config, details = plan.request, self._config, plan.details
        # The peer may have been bound anew since the plan was made.
        target = (plan.target.is_peer and self._directory.peer(plan.target.name)) or plan.target
        binding = target.binding
        self._directory.remember(tx, binding)
        for other in (plan.reply_target, plan.sender.target):
            if other:
                self._directory.remember(tx, other.binding)
        if _expects_reply(request):
            within = config.reply_within if request.reply_within is None else request.reply_within
            details = replace(details, reply_by=tx.now + millis(within))
        if request.expires_in is not None:
            details = replace(details, expires_at=tx.now + millis(request.expires_in))
        if request.window is not None and binding.route == LINK:
            details = replace(details, own_window=True)
        mailed = binding.route == MAILBOX
        usual_window = config.mailbox_window if mailed else config.window
        blank = Message(
            seq=0,
            id="",
            created=tx.now,
            sender=plan.sender.name,
            recipient=target.name,
            receiver=binding.key,
            route=binding.route,
            reply_to=plan.reply_target.name if plan.reply_target else "",
            window=millis(usual_window if request.window is None else request.window),
            waiting_for="offline" if plan.away else "",
            in_reply_to=plan.parent.id if plan.parent else "",
            thread=plan.parent.thread_id if plan.parent else "",
            options=encode_details(details),
        )
        if mailed and not blank.options:
            plan.blank = self._directory.version, blank
        return blank

    def _take_effect(self, tx: Tx, message: Message, plan: Plan) -> None:
        """What a new message does to others, in the same commit."""
        details = message.details
        parent = tx.get(message.in_reply_to) if message.in_reply_to else None
        if parent and plan.sender.can_answer_for(parent) and not parent.has(Seen.REPLIED):
            tx.note(parent, Note(Seen.REPLIED, detail=f"by {plan.sender.name}", locator=message.id))
        older = tx.get(details.supersedes) if details.supersedes else None
        if older and can_withdraw(tx, older):
            tx.note(older, Note(Seen.SUPERSEDED, detail=f"by {plan.sender.label}", locator=message.id))
        wakes = details.sender_key and message.route not in (MAILBOX, LINK)
        waker = plan.waker or details.sender_key
        if wakes and self._brake.holds(waker, message.receiver, tx.now, plan.causes):
            tx.mark(
                message,
                Seen.BRAKED,
                f"more than {self._config.loop_hops} messages in a row each woke the next",
            )
            message.waiting_for = "loop_brake"


def check_body_and_id(request: SendRequest) -> None:
    """Also lowers the id's case."""
    body, message_id = request.body, request.message_id
    if message_id is not None and not _is_id(message_id):
        request.message_id = message_id.lower()
        if not _is_id(request.message_id):
            request.message_id = None
            raise bad_input(
                f"The message_id {message_id[:80]!r} is not a UUID.", "Give a UUID, or leave it out."
            )
    if not body or body.isspace():
        raise bad_input("The body is empty.", "Give some text.", "empty_body")
    if len(body) > MAX_BODY // 4 and (size := len(body.encode())) > MAX_BODY:
        raise bad_input(
            f"The body has {size} bytes; the limit is {MAX_BODY} (1 MiB).",
            "Put it in a file and send the path.",
            "too_large",
        )


def _check_sections(request: SendRequest) -> None:
    size = sum(len(text) for part in (request.report, request.delegation) if part for text in astuple(part))
    if size > MAX_SECTIONS:
        raise bad_input(
            f"The report and terms have {size} characters; the limit is {MAX_SECTIONS}.",
            "Move the long parts into the body.",
            "too_large",
        )


def _expects_reply(request: SendRequest) -> bool:
    return request.expects_reply or request.reply_within is not None or request.delegation is not None


def _compare(
    tx: Tx, stored: Message, request: SendRequest, plan: Plan | SignforError, actor: Actor
) -> Outcome:
    """A retry is recognised even when it could not be planned, as when its receiver has exited since."""
    if isinstance(plan, SignforError) and plan.code not in ("unknown_address", "ambiguous_address"):
        return plan
    details, planned = stored.details, isinstance(plan, Plan) and plan
    sender = planned.sender.name if planned else request.sender or actor.name
    reply_to = planned.reply_target.name if planned and planned.reply_target else request.reply_to
    same = {
        "body": tx.body(stored) == request.body,
        "to": request.to in (None, stored.recipient, details.asked),
        "sender": sender == stored.sender,
        "reply_to": request.reply_to is None or reply_to == stored.reply_to,
        "in_reply_to": _cites(request.in_reply_to, stored.in_reply_to),
        "supersedes": _cites(request.supersedes, details.supersedes),
        "expects_reply": _expects_reply(request) == bool(details.reply_by),
        "report": (request.report, request.delegation) == (details.report, details.delegation),
    }
    if all(same.values()):
        return Repeat(stored)
    return bad_input(
        f"Message {stored.id} is already stored with another {' and '.join(k for k in same if not same[k])}.",
        "Use a new id for a new message.",
        "id_conflict",
    )


def _cites(given: str | None, stored: str) -> bool:
    return stored.startswith(given.lower()) if given else not stored
