"""The figures behind the page's charts. Their cost does not grow with the number of settled messages."""

import random
from bisect import bisect_left
from collections import Counter
from itertools import pairwise

from signfor.wire import AgedBacklog, Period, Trends
from signfor_broker import clock
from signfor_broker.message import parse_trail
from signfor_broker.rules import verdict, with_fact
from signfor_broker.store.database import Store
from signfor_broker.store.rows import json_list

PERIODS = 24
SAMPLE = 300
AGES = 600, 3600, 86400
"""The backlog is counted by whether it is younger than each of these seconds."""

_Row = tuple[int, int, str]


async def trends(store: Store, span: float) -> Trends:
    now, length = clock.now(), clock.millis(span / PERIODS)
    # Periods start at round times, so that a past one keeps its messages and its sample.
    starts = [(now // length - PERIODS + 1 + number) * length for number in range(PERIODS + 1)]
    # Beyond retention only what went wrong is left, which would pass for the rate of that time.
    kept = now - clock.millis(store.config.retention) if store.config.retention else 0
    bounds = _first_seqs(store, [max(start, kept) for start in starts])
    periods, everything = [], list[tuple[float, float]]()
    for start, (first, end) in zip(starts, pairwise(bounds), strict=False):
        seqs = range(first, end)
        chosen = random.Random(first).sample(seqs, min(len(seqs), SAMPLE))
        rows = await store.scan(
            "SELECT created, facts, trail FROM messages WHERE seq IN (SELECT value FROM json_each(?))",
            json_list(chosen),
        )
        weight = len(seqs) / len(chosen) if chosen else 1
        proofs = [(seconds, weight) for row in rows if (seconds := _time_to_proof(row)) is not None]
        outcomes = Counter(_outcome(facts) for _, facts, _ in rows)
        counts = (round(outcomes[name] * weight) for name in ("verified", "unverified", "open"))
        periods.append(_period(start, *counts, sampled=weight > 1, proofs=proofs))
        everything += proofs
    whole = _period(
        starts[0],
        sum(period.verified for period in periods),
        sum(period.unverified for period in periods),
        sum(period.open for period in periods),
        sampled=any(period.sampled for period in periods),
        proofs=everything,
    )
    return Trends(length / 1000, periods, whole, await _backlog(store, now))


def _first_seqs(store: Store, times: list[int]) -> list[int]:
    """Messages are numbered in order of time, which saves an index on it."""

    def created_from(seq: int) -> int:
        created: int = store.value("SELECT created FROM messages WHERE seq >= ? ORDER BY seq LIMIT 1", seq)
        return created

    def next_stored(seq: int) -> int:
        return store.value("SELECT min(seq) FROM messages WHERE seq >= ?", seq) or len(seqs)

    seqs = range(store.value("SELECT coalesce(max(seq) + 1, 0) FROM messages"))
    return [next_stored(bisect_left(seqs, time, key=created_from)) for time in times]


def _outcome(facts: int) -> str:
    state = verdict(facts)
    if state.verified:
        return "verified"
    if not state.reason and state.transport == "not_sent":
        return "withdrawn"
    on_its_way = state.transport in ("pending", "sending") or state.delivery == "verifying"
    return "open" if on_its_way and not state.reason else "unverified"


def _time_to_proof(row: _Row) -> float | None:
    created, facts, trail = row
    so_far = 0
    for note in parse_trail(trail) if verdict(facts).verified else ():
        so_far = with_fact(so_far, note.kind)
        if verdict(so_far).verified:
            return max(note.at - created, 0) / 1000
    return None


def _period(start: int, *counts: int, sampled: bool, proofs: list[tuple[float, float]]) -> Period:
    """`proofs`: seconds, and how many messages each stands for."""
    proofs = sorted(proofs)
    total = sum(weight for _, weight in proofs)

    def quantile(share: float) -> float | None:
        left = share * total
        return next((seconds for seconds, weight in proofs if (left := left - weight) <= 1e-9), None)

    verified, unverified, still_open = counts
    return Period(
        clock.rfc3339(start), verified, unverified, still_open, quantile(0.5), quantile(0.95), sampled
    )


async def _backlog(store: Store, now: int) -> AgedBacklog:
    younger = ", ".join(f"sum(created > {now - clock.millis(age)})" for age in AGES)
    rows = await store.scan(
        f"SELECT attention, {younger}, count(*) FROM messages INDEXED BY audit_by_group"
        " WHERE attention != '' GROUP BY recipient, attention"
    )
    by_reason: dict[str, list[int]] = {}
    for reason, *cumulative in rows:
        counts = by_reason.setdefault(reason, [0] * len(cumulative))
        for age, (below, through) in enumerate(pairwise([0, *cumulative])):
            counts[age] += through - below
    return AgedBacklog(list(AGES), by_reason)
