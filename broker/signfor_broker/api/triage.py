"""The audit, and acting on messages singly or in bulk."""

import anyio

from signfor.errors import SignforError, bad_input
from signfor.wire import (
    AuditPage,
    AuditQuery,
    CompleteRequest,
    ReasonRequest,
    Receipt,
    ResendRequest,
    Skipped,
    TriageRequest,
    TriageResult,
    VerifyRequest,
)
from signfor_broker.api.endpoints import Call, endpoint
from signfor_broker.api.messages import visible
from signfor_broker.receipts import problem


@endpoint("POST", "/v1/messages/{id}/verify", "peer")
async def verify(call: Call, id: str, body: VerifyRequest) -> Receipt:
    """Look for evidence in one more window. Nothing is sent."""
    message = await visible(call, id)
    return call.broker.receipts.of(await call.broker.triage.verify(message.id, body.window))


@endpoint("POST", "/v1/messages/{id}/cancel", "peer")
async def cancel(call: Call, id: str, body: ReasonRequest) -> Receipt:
    """Withdraw a message that its receiver has not seen. Otherwise 409 `too_late`."""
    return call.broker.receipts.of(await call.broker.triage.cancel(id, await call.actor(), body.reason))


@endpoint("POST", "/v1/messages/{id}/dismiss")
async def dismiss(call: Call, id: str, body: ReasonRequest) -> Receipt:
    """Take a message out of the audit. Its statuses stay."""
    return call.broker.receipts.of(await call.broker.triage.dismiss(id, await call.actor(), body.reason))


@endpoint("POST", "/v1/messages/{id}/resend", "peer", created=True)
async def resend(call: Call, id: str, body: ResendRequest) -> Receipt:
    """Send the body again as a new message that cites this one, and return the new receipt."""
    message, warning = await call.broker.triage.resend(id, await call.actor(), body.to, body.reason)
    receipt = call.broker.receipts.of(message)
    receipt.warning, call.status = warning or None, 201
    return receipt


@endpoint("POST", "/v1/messages/{id}/complete", "peer")
async def complete(call: Call, id: str, body: CompleteRequest) -> Receipt:
    """Accept the result of a request. Its addressee may not."""
    message = await visible(call, id)
    return call.broker.receipts.of(
        await call.broker.triage.complete(message.id, await call.actor(), body.evidence)
    )


@endpoint("POST", "/v1/messages/{id}/release")
async def release(call: Call, id: str) -> Receipt:
    """Let go of what the loop brake holds for this message's receiver."""
    return call.broker.receipts.of(await call.broker.triage.release(id, await call.actor()))


@endpoint("GET", "/v1/audit")
async def audit(call: Call, query: AuditQuery) -> AuditPage:
    """The messages that need attention, oldest first."""
    return await call.broker.audit.page(await call.broker.audit.checked(query))


@endpoint("POST", "/v1/audit")
async def triage(call: Call, query: AuditQuery, body: TriageRequest) -> TriageResult:
    """Apply one action to a page of the audit."""
    if body.action != "verify" and not body.reason:
        raise bad_input(f"To {body.action} in bulk takes a reason.", "Say why.")
    through = int(body.through or call.broker.store.value("SELECT coalesce(max(seq), 0) FROM messages"))
    messages, cursor = await call.broker.audit.select(await call.broker.audit.checked(query), through)
    done: dict[str, Receipt] = {}
    skipped = []

    async def act(id: str) -> None:
        try:
            if body.action == "verify":
                done[id] = await verify(call, id, VerifyRequest(body.window))
            elif body.action == "resend":
                done[id] = await resend(call, id, ResendRequest(body.to, body.reason))
            else:
                action = cancel if body.action == "cancel" else dismiss
                done[id] = await action(call, id, ReasonRequest(body.reason or ""))
        except SignforError as error:
            skipped.append(Skipped(id, problem(error)))

    async with anyio.create_task_group() as tasks:
        for message in messages:
            tasks.start_soon(act, message.id)
    call.status = 200
    items = [done[message.id] for message in messages if message.id in done]
    return TriageResult(items, skipped, cursor, str(through))
