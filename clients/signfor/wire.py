"""What crosses the API. The broker validates with these types and generates its OpenAPI from them."""

from datetime import datetime
from typing import Annotated, Generic, Literal, TypeVar

from msgspec import Meta, Struct

from signfor.goals import MAX_WAIT

MAX_BODY = 1 << 20
MAX_BATCH = 1000
MAX_PAGE = 1000
MAX_REQUEST = 16 << 20

Transport = Literal["pending", "sending", "accepted", "unconfirmed", "not_sent"]
Delivery = Literal[
    "not_checked",
    "verifying",
    "accepted_unverified",
    "unverified",
    "held",
    "refused",
    "dropped",
    "verified_enqueued",
    "verified_queued",
    "verified_in_thread_history",
    "verified_acknowledged",
]
Effect = Literal["unchecked", "no_staged_residual", "staged", "consumed", "replied", "completed"]
Remedy = Literal["submitted_cleared", "submitted_still_staged", "submit_refused"]
Goal = Literal["stored", "verified", "consumed", "replied"]
Layer = Literal[
    "addressing", "transport", "receiver_evidence", "inbound_policy", "task_semantics", "authorization"
]
Why = Literal[
    "not_sent",
    "pending",
    "never_verified",
    "held",
    "refused",
    "dropped",
    "staged",
    "not_consumed",
    "consumed_unanswered",
    "gone",
    "cleared",
]
PeerState = Literal["alive", "saved", "gone", "unknown", "mailbox"]

Seconds = Annotated[float, Meta(ge=0, le=365 * 86400, description="Seconds")]
WaitSeconds = Annotated[float, Meta(ge=0, le=MAX_WAIT, description="Seconds to wait")]
Limit = Annotated[int, Meta(ge=1, le=MAX_PAGE)]
Cursor = Annotated[str, Meta(pattern="^[0-9]{1,18}$", description="A list's `next_cursor`")]
Remark = Annotated[str, Meta(pattern=r"\S", max_length=4000)]
Section = Annotated[str, Meta(min_length=1, max_length=20_000)]
Ids = Annotated[list[str], Meta(min_length=1, max_length=MAX_BATCH)]

Item = TypeVar("Item")


class Request(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """A misspelt field is an error, since ignoring it would change what is sent."""


class Value(Struct, forbid_unknown_fields=True, omit_defaults=True, frozen=True):
    """The same for a part that is shared, and so must not change."""


class Caller(Value, frozen=True):
    """The `Signfor-Caller` header: what the calling process knows about where it runs."""

    name: str = ""
    """`--as`, which outranks the rest."""
    peer: str = ""
    """SIGNFOR_PEER, which counts only outside an agent."""
    claude_socket: str = ""
    codex_thread: str = ""
    opencode_pid: str = ""
    tmux: str = ""
    tmux_pane: str = ""
    pid: int = 0
    confined: bool = False
    """Set by the MCP server: act as this caller only, and on its own threads only."""


class Delegation(Value, frozen=True, omit_defaults=False):
    boundary: Section = "Do what the message asks and nothing beyond it."
    send_back: Section = "The result, the evidence for it, and what is still unknown."


class Report(Value, frozen=True, omit_defaults=False):
    scope: Section = "unknown"
    result: Section = "unknown"
    evidence: Section = "unknown"
    unknowns: Section = "unknown"
    next_action: Section = "unknown"
    premise: Literal["true", "false", "unknown"] = "unknown"


class SendRequest(Request, gc=False):
    body: str
    message_id: str | None = None
    to: str | None = None
    """Optional in a reply."""
    sender: str | None = None
    reply_to: str | None = None
    in_reply_to: str | None = None
    window: Seconds | None = None
    expects_reply: bool = False
    reply_within: Seconds | None = None
    expires_in: Seconds | None = None
    wait_for_idle: Seconds | None = None
    supersedes: str | None = None
    traceparent: str | None = None
    delegation: Delegation | None = None
    report: Report | None = None


class BatchRequest(Request):
    messages: Annotated[list[SendRequest], Meta(max_length=MAX_BATCH)]


class Evidence(Struct, frozen=True, gc=False):
    at: str
    source: str
    checked: str
    observed: str
    locator: str | None
    kind: str


class Window(Struct, frozen=True, gc=False):
    opened_at: str
    deadline: str
    outcome: Literal["verified", "unverified", "unreadable"] | None
    """Null while it is open."""


class Advice(Struct):
    """An approved rule that fits this message."""

    rule: str
    do: str
    author: str
    approver: str


class Attention(Struct, omit_defaults=True):
    reason: str
    layer: Layer
    next_action: str
    advice: list[Advice] = []


class Receipt(Struct, omit_defaults=True, gc=False):
    """What became of one message. Fields with a default are left out of the JSON when they have it."""

    message_id: str
    sender: str | None
    to: str
    reply_to: str | None
    in_reply_to: str | None
    thread_id: str
    resend_of: str | None
    route: str
    created_at: str
    transport_status: Transport
    delivery_status: Delivery
    effect_status: Effect
    verified: bool
    waiting_for: str | None
    remedy: Remedy | None
    attention: Attention | None
    windows: tuple[Window, ...]
    evidence: tuple[Evidence, ...]
    sender_identity: Literal["observed", "claimed"] | None
    body: str | None = None
    pointer: bool = False
    dismissed: bool = False
    redacted: bool = False
    reply_deadline: str | None = None
    expires_at: str | None = None
    supersedes: str | None = None
    broadcast_id: str | None = None
    traceparent: str | None = None
    delegation: Delegation | None = None
    report: Report | None = None
    """Like `body` and `delegation`, only where the text was asked for."""
    reply: "Receipt | None" = None
    """The addressee's answer, with its body, after a wait `until` replied."""
    warning: str | None = None


class Problem(Struct):
    code: str
    fact: str
    consequence: str
    action: str


class Failure(Struct):
    error: Problem


class Page(Struct, Generic[Item]):
    items: list[Item]
    total: int
    next_cursor: str | None


class BatchResult(Struct):
    items: list[Receipt | int]
    """In the order sent. A message that was refused has a `Failure` in its place."""


class BatchQuery(Request):
    compact: bool = False
    """An item may then be the index of an earlier receipt with another id, thread and `to`: those sent."""


class WaitQuery(Request):
    wait: WaitSeconds = 0
    until: Goal | None = None
    """By default `verified`, or `stored` for a mailbox."""


class PageQuery(Request):
    limit: Limit = 100
    cursor: Cursor | None = None


class PeerQuery(Request):
    limit: Limit = MAX_PAGE
    cursor: str | None = None


class InboxQuery(PageQuery):
    wait: WaitSeconds = 0


class MessageQuery(PageQuery):
    transport_status: Transport | None = None
    delivery_status: Delivery | None = None
    effect_status: Effect | None = None
    to: str | None = None
    sender: str | None = None
    in_reply_to: str | None = None
    thread_id: str | None = None
    since: Annotated[datetime, Meta(tz=True)] | None = None
    newest_first: bool = False
    bodies: bool = False


class SearchQuery(PageQuery):
    q: Annotated[str, Meta(min_length=1, max_length=1000)] = ""


class SearchPage(Page[Receipt]):
    unindexed: int
    """Messages that the index has not reached yet, so that `total` may still grow."""


class AuditQuery(PageQuery):
    status: str | None = None
    """A transport, delivery or effect status."""
    reason: str | None = None
    peer: str | None = None
    aliases: bool = True
    """Whether `peer` also means the other names of its receiver."""
    older_than: Seconds | None = None
    bodies: bool = False


class AuditGroup(Struct):
    peer: str
    reason: str
    count: int
    layer: Layer
    next_action: str
    oldest_id: str
    oldest_at: str
    through: str
    """For `TriageRequest`, to leave out what joins the group later."""
    peer_state: PeerState
    last_verified_at: str | None
    last_verified_id: str | None
    stopped_receiving: bool
    """The agent is running, and messages since its last verified one have left no trace."""


class AuditPage(Page[Receipt]):
    by_reason: dict[str, int]
    by_peer: dict[str, int]
    groups: list[AuditGroup]


class VerifyRequest(Request):
    window: Seconds | None = None


class ReasonRequest(Request):
    reason: Remark


class ResendRequest(Request):
    to: str | None = None
    reason: Remark | None = None


class RedactRequest(Request):
    reason: Remark | None = None


class CompleteRequest(Request):
    evidence: Remark


class TriageRequest(Request):
    """One action on a page of the audit, chosen by the audit's query parameters."""

    action: Literal["verify", "dismiss", "cancel", "resend"]
    reason: Remark | None = None
    window: Seconds | None = None
    to: str | None = None
    through: Cursor | None = None
    """From the first page's result. It leaves out later messages, such as the copies that a resend makes."""


class Skipped(Struct):
    message_id: str
    error: Problem


class TriageResult(Struct):
    items: list[Receipt]
    skipped: list[Skipped]
    next_cursor: str | None
    through: str


class ReceiptsRequest(Request):
    message_ids: Ids
    wait: WaitSeconds = 0
    """Wait until none of their windows is open."""


class AckRequest(Request):
    message_ids: Ids


class AckResult(Struct):
    acked: list[str]
    ignored: list[str]
    """Addressed to someone else or withdrawn, so the ack moved nothing."""


class PeerRequest(Request):
    address: str | None = None
    groups: Annotated[list[str], Meta(max_length=100)] | None = None
    """Left out, a peer keeps its groups."""
    tmux_socket: str | None = None
    prompt: Annotated[str, Meta(min_length=1, max_length=500)] | None = None


class Agent(Struct, kw_only=True):
    """A registered peer or a discovered agent."""

    name: str | None = None
    address: str
    route: str
    state: PeerState
    registered: bool = False
    groups: list[str] = []
    folder: str | None = None
    status: str | None = None
    """What the agent says it is doing, such as `idle` or `busy`."""
    version: str | None = None
    backlog: int = 0
    last_verified_at: str | None = None


class Identity(Struct):
    name: str | None
    address: str | None
    """Where replies go; null if this caller cannot be answered."""
    identity: Literal["observed", "claimed"] | None


class Finding(Struct, kw_only=True):
    """A line of `doctor`."""

    address: str
    route: str
    version: str | None = None
    evidence_readable: bool | None = None
    fix: str | None = None


class BroadcastRequest(Request):
    message: SendRequest
    """Without `to` and `message_id`: each recipient gets its own."""
    to: Annotated[list[str], Meta(max_length=MAX_BATCH)] = []
    groups: Annotated[list[str], Meta(max_length=100)] = []
    confirm_count: int | None = None


class Broadcast(Struct):
    broadcast_id: str | None
    """Null in a preview, which stores nothing."""
    recipients: list[str]
    items: list[Receipt]
    totals: dict[str, int]
    """`recipients`, how many `met` the goal, and how many are `verified`, `staged`, `failed` or `unknown`."""


class GatherRequest(Request):
    ids: Ids
    """Of requests or of broadcasts."""
    wait: WaitSeconds | None = None
    """By default until the last reply deadline, and a minute at most."""
    quorum: Annotated[int, Meta(ge=1)] | None = None
    """By default all."""


class Answer(Struct):
    request: Receipt
    reply: Receipt


class Silence(Struct):
    request: Receipt
    why: Why


class Scope(Struct):
    asked: list[str]
    answered: list[str]
    silent: list[str]
    not_asked: list[str]
    not_known_alive: int


class Gathered(Struct):
    met: bool
    quorum: int
    answers: list[Answer]
    silent: list[Silence]
    scope: Scope | None
    """For a broadcast."""
    conclusion: str | None


class Event(Struct):
    """A message changed. The statuses are those right after the change."""

    id: int
    message_id: str
    at: str
    sender: str | None
    to: str
    transport_status: Transport
    delivery_status: Delivery
    effect_status: Effect
    verified: bool
    attention: str | None


class EventQuery(Request):
    after: Cursor | None = None
    """For a reader that cannot set Last-Event-ID, which outranks it."""


class Gap(Struct):
    """Stands for the events after `after` that cannot be given. The stream goes on after `id`."""

    id: int
    after: int
    gap: Literal["pruned", "unknown_id"]


class TrendsQuery(Request):
    span: Annotated[float, Meta(ge=60, le=365 * 86400, description="Seconds")] = 86400


class Period(Struct):
    """The messages stored in one stretch of time, as they stand now. Withdrawn ones are left out."""

    start: str
    verified: int
    unverified: int
    open: int
    median_seconds: float | None
    """From being stored to the first proof of delivery."""
    p95_seconds: float | None
    sampled: bool
    """The figures are estimates from a random sample."""


class AgedBacklog(Struct):
    ages: list[int]
    by_reason: dict[str, list[int]]
    """The audit's counts: younger than each of `ages` in seconds, and then the rest."""


class Trends(Struct):
    period_seconds: float
    periods: list[Period]
    whole: Period
    backlog: AgedBacklog


class PageLink(Struct):
    origin: str | None
    """Null for a caller on TCP, which puts its own URL before the path."""
    path: str
    expires_in: float


class PageEntry(Request):
    code: str


class PageToken(Struct):
    token: str


class Health(Struct):
    status: Literal["ok"]
    version: str


class BrokerInfo(Struct):
    pid: int
    home: str
    version: str
    listen: list[str]
    tasks: int
    link_trouble: str | None


class BackupRequest(Request):
    path: str


class Backup(Struct):
    path: str
    messages: int


class TokenRequest(Request):
    peer: str


class Token(Struct, omit_defaults=True):
    token_id: str
    peer: str
    created_at: str
    token: str | None = None
    """Shown once, when it is issued."""
