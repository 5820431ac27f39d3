"""What crosses the API for episodes and rules."""

from datetime import datetime
from typing import Annotated, Literal

from msgspec import Meta, Struct

from signfor.wire import (
    Cursor,
    Delivery,
    Effect,
    Layer,
    Limit,
    PageQuery,
    Problem,
    Remark,
    Request,
    Transport,
)

MAX_RULE_FILE = 64_000

Health = Literal["healthy", "failed", "unknown"]
Basis = Literal["receiver_record", "reply", "accepted_result", "user_correction", "sender_error"]
Result = Literal["succeeded", "failed", "abandoned"]
RuleState = Literal["proposed", "checked", "approved", "retired"]
Action = Literal["proposed", "check_passed", "check_failed", "approved", "retired"]
Name = Annotated[str, Meta(min_length=1, max_length=512)]


class Condition(Request):
    """Equalities on an episode's fields, joined by AND."""

    provider: Name | None = None
    target: Name | None = None
    sender: Name | None = None
    transport_status: Transport | None = None
    delivery_status: Delivery | None = None
    effect_status: Effect | None = None
    layer: Layer | None = None
    reason: Name | None = None


class EpisodeFilter(Condition):
    health: Health | None = None
    since: Annotated[datetime, Meta(tz=True)] | None = None


class EpisodeQuery(EpisodeFilter):
    limit: Limit = 100
    cursor: Cursor | None = None
    bodies: bool = False


class Outcome(Struct):
    result: Result | None
    correction: str | None
    layer: Layer | None
    by: str
    by_operator: bool
    """Anyone else's word is a belief: it is shown, and counts for nothing."""
    at: str


class Episode(Struct):
    message_id: str
    created_at: str
    provider: str
    target: str
    sender: str | None
    transport_status: Transport
    delivery_status: Delivery
    effect_status: Effect
    health: Health
    layer: Layer | None
    reason: str | None
    basis: Basis | None
    """The kind of evidence that `health` rests on."""
    resend_of: str | None
    resends: int
    replies: int
    outcome: Outcome | None
    body: str | None = None
    """Null unless bodies were asked for."""


class FailureGroup(Struct):
    layer: Layer
    reason: str
    provider: str
    count: int
    proven: int
    """How many of them have evidence that a rule may cite."""
    first_id: str
    last_id: str
    fix_belongs: str


class Summary(Struct):
    episodes: int
    by_health: dict[Health, int]
    groups: list[FailureGroup]


class Signed(Request, kw_only=True):
    """Who asks. A name in the `Signfor-Caller` header would hide where the caller runs."""

    acting_as: Name | None = None
    in_agent: bool = False
    """The caller's environment is an agent's, perhaps one that this broker cannot see."""


class OutcomeRequest(Signed):
    result: Result | None = None
    correction: Remark | None = None
    layer: Layer | None = None
    clear: bool = False
    """Forget what was recorded before."""


class ProposeRequest(Signed):
    toml: Annotated[str, Meta(max_length=MAX_RULE_FILE)]


class CheckRequest(Signed):
    limit: Limit = 20
    """How many episodes of each set to return. The totals count all."""


class ApproveRequest(Signed):
    version: Annotated[int, Meta(ge=1)] | None = None
    """The version that was read. Required once a rule has been edited."""


class RetireRequest(Signed):
    reason: Remark


class RuleQuery(PageQuery):
    state: RuleState | None = None


class RuleText(Struct):
    name: str
    when: str
    condition: Condition
    do: str
    expected_evidence: str
    if_missing: str
    do_not_infer: str
    stop: str


class Rule(RuleText):
    version: int
    state: RuleState
    author: str
    approver: str | None = None
    approved_at: str | None = None


class EpisodeSet(Struct):
    total: int
    items: list[Episode]
    """The newest."""


class Replay(Struct):
    rule: Rule
    refusal: Problem | None
    """Null if the check passed."""
    target_failures: EpisodeSet
    """Failures of the kinds that the rule cites, on which it fires."""
    healthy_fired: EpisodeSet
    healthy_quiet: EpisodeSet
    others_fired: int


class Change(Struct):
    at: str
    version: int
    action: Action
    by: str
    detail: str
    """For a proposal, the file as it was written."""


class Period(Struct):
    """The episodes with a rule's provider, target and sender."""

    episodes: int
    healthy: int
    failed: int
    fired: int


class RuleReport(Struct):
    rule: Rule
    cited: list[Episode]
    """As they stood when it was proposed."""
    history: list[Change]
    before: Period
    after: Period | None
    """From this version's approval until now, or until it was retired."""
