"""Episodes, their outcomes, and rules."""

from signfor.wire import Page
from signfor.wire_learning import (
    ApproveRequest,
    CheckRequest,
    Episode,
    EpisodeFilter,
    EpisodeQuery,
    OutcomeRequest,
    ProposeRequest,
    Replay,
    RetireRequest,
    Rule,
    RuleQuery,
    RuleReport,
    Signed,
    Summary,
)
from signfor_broker.api.endpoints import Call, endpoint
from signfor_broker.learning.episodes import Episodes
from signfor_broker.learning.outcomes import record_outcome
from signfor_broker.learning.rulebook import Rulebook
from signfor_broker.learning.signer import Signer, signer_of
from signfor_broker.permissions import forbidden


async def _signer(call: Call, body: Signed) -> Signer:
    return await signer_of(call.broker.directory, call.caller, body)


@endpoint("GET", "/v1/episodes")
async def episodes(call: Call, query: EpisodeQuery) -> Page[Episode]:
    """One record a message, oldest first, without bodies unless they are asked for."""
    return await Episodes(call.broker.store).page(query)


@endpoint("GET", "/v1/episodes/summary")
async def episode_summary(call: Call, query: EpisodeFilter) -> Summary:
    """Failures by layer, reason and provider, the most repeated first."""
    return await Episodes(call.broker.store).summary(query)


@endpoint("POST", "/v1/messages/{id}/outcome")
async def outcome(call: Call, id: str, body: OutcomeRequest) -> Episode:
    """Record how the task ended, or the user's correction. No status changes."""
    signer = await _signer(call, body)
    message = await call.broker.store.write(lambda tx: record_outcome(tx, id, body, signer))
    return (await Episodes(call.broker.store).of([message]))[0]


@endpoint("GET", "/v1/rules", "peer")
async def rules(call: Call, query: RuleQuery) -> Page[Rule]:
    """Rules, oldest first. MCP callers and peers' tokens may ask only for the approved ones."""
    if call.caller.confined and query.state != "approved":
        raise forbidden("This caller may list only approved rules (state=approved).")
    return await Rulebook(call.broker.store).page(query)


@endpoint("POST", "/v1/rules", created=True)
async def propose_rule(call: Call, body: ProposeRequest) -> Rule:
    """Propose a rule or edit one (201), which voids its check and approval. The same rule again is 200."""
    rule, changed = await Rulebook(call.broker.store).propose(body.toml, await _signer(call, body))
    call.status = 201 if changed else 200
    return rule


@endpoint("GET", "/v1/rules/{name}")
async def show_rule(call: Call, name: str) -> RuleReport:
    """A rule, what it cites, its history, and outcomes before and after its approval."""
    return await Rulebook(call.broker.store).report(name)


@endpoint("POST", "/v1/rules/{name}/check")
async def check_rule(call: Call, name: str, body: CheckRequest) -> Replay:
    """Replay history against a rule. It passes if `refusal` is null."""
    return await Rulebook(call.broker.store).check(name, await _signer(call, body), body.limit)


@endpoint("POST", "/v1/rules/{name}/approve")
async def approve_rule(call: Call, name: str, body: ApproveRequest) -> Rule:
    """Put a checked rule in force. Only the operator may, and never as its author."""
    return await Rulebook(call.broker.store).approve(name, await _signer(call, body), body.version)


@endpoint("POST", "/v1/rules/{name}/retire")
async def retire_rule(call: Call, name: str, body: RetireRequest) -> Rule:
    """Take a rule out of use. Its history stays."""
    return await Rulebook(call.broker.store).retire(name, await _signer(call, body), body.reason)
