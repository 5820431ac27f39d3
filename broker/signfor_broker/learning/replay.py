"""Try a rule on history, and compare outcomes before and after it."""

from collections.abc import Sequence

from signfor.wire import Problem
from signfor.wire_learning import Condition, EpisodeSet, Period, Replay, Rule
from signfor_broker.learning.admission import Kind
from signfor_broker.learning.episodes import Episodes, Tally, in_scope
from signfor_broker.listing import Where


async def replay(episodes: Episodes, rule: Rule, targets: set[Kind], limit: int) -> Replay:
    scope, params = in_scope(rule.condition)
    hit: list[Tally] = []
    wrong: list[Tally] = []
    quiet: list[Tally] = []
    others = 0
    for tally in await episodes.tally(Where(), scope, *params):
        stands = tally.standing
        fired = tally.part and stands.meets(rule.condition)
        if stands.health == "healthy":
            (wrong if fired else quiet).append(tally)
        elif fired and stands.health == "failed" and (stands.layer, stands.reason) in targets:
            hit.append(tally)
        elif fired:
            others += tally.size
    failures, fired_on, spared = [await episodes.newest(t, scope, params, limit) for t in (hit, wrong, quiet)]
    return Replay(rule, _refusal(failures, fired_on, spared, targets), failures, fired_on, spared, others)


def _refusal(
    failures: EpisodeSet, fired_on: EpisodeSet, spared: EpisodeSet, targets: set[Kind]
) -> Problem | None:
    def refuse(code: str, fact: str, action: str) -> Problem:
        return Problem(code, fact, "It does not pass its check.", action)

    if fired_on.total:
        healthy = fired_on.total + spared.total
        return refuse(
            "fires_on_healthy",
            f"The rule fires on healthy traffic: {fired_on.total} of {healthy} episodes.",
            "Narrow its condition, for example by reason, and propose it again.",
        )
    if not failures.total:
        kinds = ", ".join(sorted(f"{layer}/{reason}" for layer, reason in targets))
        return refuse(
            "no_target_failure",
            f"The rule fires on no stored failure of the kind that it cites ({kinds}).",
            "Compare its condition with `signfor episodes --health failed`.",
        )
    if not spared.total:
        return refuse(
            "no_success_tried",
            "There is no healthy episode to try the rule on.",
            "Check it again once a message has been delivered.",
        )
    return None


async def before_and_after(
    episodes: Episodes, condition: Condition, approved: int | None, retired: int | None
) -> tuple[Period, Period | None]:
    scope, params = in_scope(condition)
    where = Where(scope)
    where.params += params
    where.add("created <= ?", retired if approved else None)
    tallies = await episodes.tally(where, "coalesce(created >= ?, 0)", approved)
    before, after = (_period([t for t in tallies if t.part == part], condition) for part in (0, 1))
    return before, after if approved else None


def _period(tallies: Sequence[Tally], condition: Condition) -> Period:
    return Period(
        episodes=sum(tally.size for tally in tallies),
        healthy=sum(tally.size for tally in tallies if tally.standing.health == "healthy"),
        failed=sum(tally.size for tally in tallies if tally.standing.health == "failed"),
        fired=sum(tally.size for tally in tallies if tally.standing.meets(condition)),
    )
