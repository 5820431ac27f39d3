"""The MCP tools. A class is a tool: its docstring is what the model reads, and its fields are the schema."""

from typing import Annotated, Any, ClassVar, Literal

import msgspec
from msgspec import UNSET, Meta, Struct, UnsetType

from signfor import goals
from signfor.client import AsyncClient, ack_answers, outcome_of
from signfor.errors import OutcomeUnknown, SignforError
from signfor.guidance import NO_AUTHORITY
from signfor.ids import new_id
from signfor.wire import Delegation, Gathered, GatherRequest, Goal, Receipt, Report, SendRequest

LONGEST_WAIT = 50.0
"""Codex and OpenCode give up on a tool after a minute."""
_USUAL_WAIT = 30.0
_OUTCOMES = {
    goals.MET: "met",
    goals.STAGED: "staged",
    goals.NOT_DELIVERED: "not_delivered",
    goals.NOT_KNOWN: "pending",
}
_FINAL_SILENCES = ("not_sent", "refused", "dropped", "gone", "cleared")

Json = dict[str, Any]
Address = Annotated[str, Meta(description="A name or address exactly as `list` shows it")]
MessageId = Annotated[str, Meta(description="A message's id")]
Seconds = Annotated[
    float, Meta(ge=0, description=f"Seconds to wait; more than {LONGEST_WAIT:g} counts as that")
]


class Tool(Struct, forbid_unknown_fields=True):
    read_only: ClassVar[bool] = False
    idempotent: ClassVar[bool] = True

    async def run(self, client: AsyncClient) -> Json:
        raise NotImplementedError


class Send(Tool):
    """Message a peer, and get the receipt. Outcome "pending" is no failure: use `wait`, never resend."""

    idempotent = False
    to: Address
    body: str
    in_reply_to: MessageId | UnsetType = UNSET
    supersedes: Annotated[str, Meta(description="Withdraw this message, if it still waits")] | UnsetType = (
        UNSET
    )
    traceparent: str | UnsetType = UNSET
    until: Goal | UnsetType = UNSET
    wait: Seconds = goals.SEND_WAIT

    async def run(self, client: AsyncClient) -> Json:
        fields = _given(self, "to", "in_reply_to", "supersedes", "traceparent")
        return await _send(client, SendRequest(self.body, **fields), self.until or None, self.wait)


class Ask(Tool):
    """Delegate work, and wait for the answer (`reply`). After outcome "pending" it still comes, as a message.

    To ask several peers, ask each with wait 0 and then `gather`.
    """

    idempotent = False
    to: Address
    body: str
    boundary: Annotated[str, Meta(description="What the worker may and may not touch")] | UnsetType = UNSET
    send_back: Annotated[str, Meta(description="What the answer must hold")] | UnsetType = UNSET
    reply_within: Annotated[float, Meta(description="Seconds until it is overdue")] | UnsetType = UNSET
    traceparent: str | UnsetType = UNSET
    wait: Seconds = _USUAL_WAIT

    async def run(self, client: AsyncClient) -> Json:
        terms = Delegation(**_given(self, "boundary", "send_back"))
        request = SendRequest(
            self.body, delegation=terms, **_given(self, "to", "reply_within", "traceparent")
        )
        return await _send(client, request, "replied", self.wait)


class Reply(Tool):
    """Answer a message, which also acks it. For work, add the report's fields; the rest read "unknown"."""

    idempotent = False
    message_id: MessageId
    body: str
    scope: Annotated[str, Meta(description="What you looked at")] | UnsetType = UNSET
    result: str | UnsetType = UNSET
    evidence: Annotated[str, Meta(description="What you read or ran, quoted")] | UnsetType = UNSET
    unknowns: str | UnsetType = UNSET
    next_action: Annotated[str, Meta(description="What you ask for next")] | UnsetType = UNSET
    premise: (
        Annotated[Literal["true", "false", "unknown"], Meta(description="Whether the peer's claim holds")]
        | UnsetType
    ) = UNSET
    wait: Seconds = goals.SEND_WAIT

    async def run(self, client: AsyncClient) -> Json:
        report = _given(self, *Report.__struct_fields__)
        request = SendRequest(
            self.body, in_reply_to=self.message_id, report=Report(**report) if report else None
        )
        return await _send(client, request, None, self.wait)


class Inbox(Tool):
    """Fetch mail, if you are a mailbox peer; other mail comes by itself. It stays until `ack` or `reply`."""

    # Not read-only: mail that was fetched can no longer be cancelled.
    wait: Seconds = 0
    limit: int = 10
    cursor: str | UnsetType = UNSET

    async def run(self, client: AsyncClient) -> Json:
        mail = await client.inbox(wait=_bounded(self.wait), limit=self.limit, cursor=self.cursor or None)
        page = _json({"items": list(mail), "total": mail.total, "next_cursor": mail.next_cursor})
        if mail:
            return {"notice": NO_AUTHORITY} | page
        return {"outcome": "pending"} | page if self.wait else page


class Read(Tool):
    """Fetch a message's text, and record that you did. If a long one comes cut, read it in parts."""

    message_id: MessageId
    offset: Annotated[int, Meta(ge=0, description="The first character")] = 0
    length: Annotated[int, Meta(ge=1, description="How many characters; by default all")] | UnsetType = UNSET

    async def run(self, client: AsyncClient) -> Json:
        receipt = await client.read(self.message_id)
        body = receipt.body or ""
        end = self.offset + (self.length or len(body))
        receipt.body = receipt.body and body[self.offset : end]
        extent = {"body_length": len(body), "next_offset": end if end < len(body) else None}
        return {"notice": NO_AUTHORITY} | extent | _json(receipt)


class Ack(Tool):
    """Acknowledge messages that need no answer. It wakes nobody."""

    message_ids: Annotated[list[str], Meta(min_length=1)]

    async def run(self, client: AsyncClient) -> Json:
        return _json(await client.ack(*self.message_ids))


class Status(Tool):
    """A message's receipt: what became of it, and the evidence."""

    read_only = True
    message_id: MessageId

    async def run(self, client: AsyncClient) -> Json:
        return {"notice": NO_AUTHORITY} | _json(await client.status(self.message_id))


class Wait(Tool):
    """Wait until a message reaches a goal: by default its answer if it is a request, else "verified"."""

    read_only = True
    message_id: MessageId
    until: Goal | UnsetType = UNSET
    wait: Seconds = _USUAL_WAIT

    async def run(self, client: AsyncClient) -> Json:
        until = self.until or (
            "replied" if (await client.status(self.message_id)).reply_deadline else "verified"
        )
        return _judged(await client.status(self.message_id, wait=_bounded(self.wait), until=until), until)


class Gather(Tool):
    """Wait for the answers to several requests, and learn why each silent peer is silent."""

    read_only = True
    message_ids: list[str]
    quorum: Annotated[int, Meta(description="How many answers are enough; by default all")] | UnsetType = (
        UNSET
    )
    wait: Seconds = _USUAL_WAIT

    async def run(self, client: AsyncClient) -> Json:
        # Not `client.gather`, which acks the answers: this tool only reads.
        request = GatherRequest(self.message_ids, _bounded(self.wait), **_given(self, "quorum"))
        found = await client.call("POST", "/v1/gather", Gathered, request, waits=LONGEST_WAIT)
        may_answer = any(silence.why not in _FINAL_SILENCES for silence in found.silent)
        outcome = "met" if found.met else "pending" if may_answer else "no_answer"
        return {"outcome": outcome, "notice": NO_AUTHORITY} | _json(found)


class Complete(Tool):
    """Accept the result of your request, once you have checked it. The worker itself cannot."""

    message_id: Annotated[str, Meta(description="The request's id")]
    evidence: Annotated[str, Meta(description="What shows that the result is right")]

    async def run(self, client: AsyncClient) -> Json:
        return _json(await client.complete(self.message_id, self.evidence))


class List(Tool):
    """The peers and agents that you can write to, and whether each is running."""

    read_only = True

    async def run(self, client: AsyncClient) -> Json:
        peers = await client.peers()
        return _json({"items": peers, "total": len(peers), "next_cursor": None})


class Whoami(Tool):
    """Your own name and address. If they are null, your messages cannot be answered."""

    read_only = True

    async def run(self, client: AsyncClient) -> Json:
        return _json(await client.whoami())


TOOLS: dict[str, type[Tool]] = {
    tool.__name__.lower(): tool
    for tool in (Send, Ask, Reply, Inbox, Read, Ack, Status, Wait, Gather, Complete, List, Whoami)
}


def _given(tool: Tool, *names: str) -> Json:
    return {name: value for name in names if (value := getattr(tool, name)) is not UNSET}


def _bounded(wait: float) -> float:
    return min(wait, LONGEST_WAIT)


def _json(value: object) -> Json:
    return dict(msgspec.to_builtins(value))


async def _send(client: AsyncClient, request: SendRequest, until: Goal | None, wait: float) -> Json:
    """One request stores and waits: a caller with no identity could not ask about its note afterwards."""
    request.message_id = message_id = new_id()
    wait = _bounded(wait)
    try:
        receipt = await client.call(
            "POST", "/v1/messages", Receipt, request, waits=wait, wait=wait, until=until
        )
    except SignforError as error:
        raise OutcomeUnknown.about(message_id, error) if error.code == "outcome_unknown" else error from None
    await ack_answers(client, [receipt.reply])
    return _judged(receipt, until)


def _judged(receipt: Receipt, until: Goal | None) -> Json:
    verdict = {"outcome": _OUTCOMES[outcome_of(receipt, until)]}
    left = receipt.attention and receipt.attention.reason in ("receiver_gone", "receiver_reset")
    if left and verdict["outcome"] == "pending":
        verdict["outcome"] = "no_answer"
    return verdict | ({"notice": NO_AUTHORITY} if receipt.reply or receipt.body else {}) | _json(receipt)
