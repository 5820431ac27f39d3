"""Send messages and ask what became of them."""

from operator import attrgetter
from typing import Annotated

import msgspec

from signfor.errors import SignforError
from signfor.wire import (
    MAX_BATCH,
    BatchQuery,
    BatchRequest,
    BatchResult,
    Failure,
    MessageQuery,
    Page,
    Receipt,
    ReceiptsRequest,
    Request,
    SendRequest,
    WaitQuery,
)
from signfor_broker.actor import Actor
from signfor_broker.api.endpoints import Call, decode, endpoint
from signfor_broker.broker import Broker
from signfor_broker.listing import list_messages
from signfor_broker.message import Message, Note
from signfor_broker.permissions import require_party
from signfor_broker.receipts import problem
from signfor_broker.rules import Seen
from signfor_broker.sending import Outcome, Repeat

_likeness = attrgetter("sender", "reply_to", "route", "created", "waiting_for", "options", "trail")


class _Items(Request):
    """A batch whose items are checked one by one, so that a bad one fails alone."""

    messages: Annotated[list[msgspec.Raw], msgspec.Meta(max_length=MAX_BATCH)]


@endpoint("POST", "/v1/messages", "peer", created=True)
async def send(call: Call, body: SendRequest, query: WaitQuery) -> Receipt:
    """Store a message (201), or recognise a repeat of one (200)."""
    actor = await _sender(call, [body])
    outcome = await call.broker.sending.send(body, actor)
    message, call.status = (outcome.message, 200) if isinstance(outcome, Repeat) else (outcome, 201)
    warning = await _follow_through(call.broker, message, actor)
    receipt = await _after_wait(call.broker, message, query)
    receipt.warning = warning
    if receipt.reply:
        try:
            call.server.admit_again(call)
        except SignforError:
            # The message is stored, so this is no error. But a revoked token reads nothing more.
            receipt.reply = None
    return receipt


@endpoint("POST", "/v1/messages/batch", "peer", documented_body=BatchRequest)
async def send_batch(call: Call, body: bytes, query: BatchQuery) -> BatchResult:
    """Store many messages in order. Each gets a receipt or an error."""
    broker = call.broker
    malformed: dict[int, SignforError] = {}
    try:
        requests = decode(body, BatchRequest).messages
    except SignforError:
        requests = []
        for index, item in enumerate(decode(body, _Items).messages):
            try:
                requests.append(decode(item, SendRequest, "The message"))
            except SignforError as error:
                malformed[index] = error
    actor = await _sender(call, requests)
    outcomes: list[Outcome] = await broker.sending.send_all(requests, actor)
    for index, refusal in malformed.items():
        outcomes.insert(index, refusal)
    items: list[Receipt | int | Failure] = []
    first_alike: dict[tuple[object, ...], int] = {}
    for outcome in outcomes:
        if type(outcome) is Repeat:
            message = outcome.message
        elif isinstance(outcome, Message):
            message = outcome
        else:
            assert isinstance(outcome, SignforError)
            items.append(Failure(problem(outcome)))
            continue
        plain = (
            not message.in_reply_to
            and not message.attention
            and not (message.options and message.details.asked)
        )
        if plain and message is outcome and query.compact:
            likeness = _likeness(message)
            if (first := first_alike.setdefault(likeness, len(items))) != len(items):
                items.append(first)
                continue
        items.append(receipt := broker.receipts.of(message))
        if message.options or message.in_reply_to:
            receipt.warning = await _follow_through(broker, message, actor)
    return BatchResult(items)  # type: ignore[arg-type]


async def _sender(call: Call, requests: list[SendRequest]) -> Actor:
    """A named sender outranks the environment, so the environment need not be clear then."""
    named = not call.caller.confined and not call.caller.name and all(request.sender for request in requests)
    return Actor() if named else await call.actor()


async def _follow_through(broker: Broker, message: Message, actor: Actor) -> str | None:
    """Retract what it supersedes, and warn of whatever did not have the effect that its sender may expect."""
    if older_id := message.details.supersedes:
        note = Note(Seen.SUPERSEDED, detail=f"by {message.sender or actor.label}", locator=message.id)
        older = await broker.triage.withdraw(older_id, actor, note)
        if older.verdict.transport != "not_sent":
            return f"It was too late to withdraw {older_id}, so its receiver may get both."
    parent = broker.store.get(message.in_reply_to) if message.in_reply_to else None
    if parent and not parent.has(Seen.REPLIED) and not (message.sender and message.sender == parent.sender):
        return (
            f"This joins the thread, but only a reply from {parent.recipient} marks {parent.id} as replied."
        )
    return None


async def _after_wait(
    broker: Broker, message: Message, query: WaitQuery, reader: Actor | None = None
) -> Receipt:
    """The body comes too if there is a `reader`."""
    if query.wait:
        (message,) = await broker.waiting.for_goal([message], query.until, query.wait)
    receipt = broker.receipts.with_body(message, reader) if reader else broker.receipts.of(message)
    if query.until == "replied":
        receipt.reply = broker.receipts.answer(message)
    return receipt


async def visible(call: Call, id: str) -> Message:
    message = call.broker.store.find(id)
    require_party(call.broker.store, await call.confined_actor(), message)
    return message


@endpoint("GET", "/v1/messages/{id}", "peer")
async def status(call: Call, id: str, query: WaitQuery) -> Receipt:
    """The receipt and the body, at once or when a goal is met."""
    receipt = await _after_wait(call.broker, await visible(call, id), query, await call.confined_actor())
    call.server.admit_again(call)
    return receipt


@endpoint("GET", "/v1/messages", "peer")
async def messages(call: Call, query: MessageQuery) -> Page[Receipt]:
    """List receipts, oldest first."""
    return await list_messages(call.broker.store, call.broker.receipts, query, await call.confined_actor())


@endpoint("POST", "/v1/receipts")
async def receipts(call: Call, body: ReceiptsRequest) -> Page[Receipt]:
    """Many receipts by id, at once or when their windows have ended."""
    found = await call.broker.waiting.until(
        call.broker.store.find_many(body.message_ids), lambda now: not any(m.deadline for m in now), body.wait
    )
    return Page(list(map(call.broker.receipts.of, found)), len(found), None)


@endpoint("POST", "/v1/messages/{id}/read", "peer")
async def read(call: Call, id: str) -> Receipt:
    """Fetch the body as its addressee, which consumes a pointer."""
    return await call.broker.mailboxes.read(await call.actor(), (await visible(call, id)).id)
