"""One record a message, and counts of them. SQLite does the counting, off the event loop."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import msgspec
from anyio.lowlevel import checkpoint

from signfor.errors import bad_input
from signfor.wire import Layer, Page
from signfor.wire_learning import (
    Condition,
    Episode,
    EpisodeFilter,
    EpisodeQuery,
    EpisodeSet,
    FailureGroup,
    Health,
    Outcome,
    Summary,
)
from signfor_broker.clock import rfc3339
from signfor_broker.learning.standing import FALSE_PREMISE, FINDINGS, FIX_BELONGS, REASONS, Standing, standing
from signfor_broker.listing import Where, next_cursor
from signfor_broker.message import Message
from signfor_broker.receipts import BODY_BUDGET
from signfor_broker.rules import Seen, bits
from signfor_broker.store.database import Store
from signfor_broker.store.rows import Rows, json_list

SCOPE = {"provider": "route", "target": "recipient", "sender": "sender"}
"""The fields of a condition that say who sent it where, and their columns."""

_WITH_OUTCOMES = "LEFT JOIN outcomes ON message = seq"
# `standing_of`, for many rows at once. Users' text cannot match the pattern: its quotes are escaped.
_FINDING = f"""CASE
    WHEN ruling != '' THEN ruling
    WHEN facts & {bits(Seen.REPLIED)} AND id IN (
        SELECT asked.id FROM messages AS reply CROSS JOIN messages AS asked ON asked.id = reply.in_reply_to
        WHERE reply.thread != '' AND instr(reply.options, '"premise":"false"')
          AND instr(asked.trail, reply.id)
    ) THEN '{FALSE_PREMISE}'
    ELSE '' END"""


class Tally(NamedTuple):
    """Episodes that stand alike."""

    standing: Standing
    provider: str
    part: Any
    size: int
    first: int
    last: int


def standing_of(rows: Rows, message: Message) -> Standing:
    finding = rows.value("SELECT ruling FROM outcomes WHERE message = ?", message.seq) or ""
    if not finding and message.has(Seen.REPLIED):
        noted = message.last(Seen.REPLIED)
        reply = rows.get(noted.locator) if noted else None
        if reply and reply.details.report and reply.details.report.premise == "false":
            finding = FALSE_PREMISE
    return standing(message.facts, finding)


def outcome_of(rows: Rows, message: Message) -> Outcome | None:
    stored = rows.value("SELECT outcome FROM outcomes WHERE message = ?", message.seq)
    return msgspec.json.decode(stored, type=Outcome) if stored else None


def fires(condition: Condition, message: Message, stands: Standing) -> bool:
    scope = ((getattr(condition, field), getattr(message, column)) for field, column in SCOPE.items())
    return all(want in (None, value) for want, value in scope) and stands.meets(condition)


def in_scope(condition: Condition) -> tuple[str, list[str]]:
    """An SQL expression and its parameters."""
    wanted = {column: value for field, column in SCOPE.items() if (value := getattr(condition, field))}
    return f"({' AND '.join(f'{column} = ?' for column in wanted) or '1 = 1'})", list(wanted.values())


def check_reason(condition: Condition) -> None:
    """A misspelt reason would match nothing, and look like a clean record."""
    if condition.reason not in (None, *REASONS):
        raise bad_input(f"No episode can have the reason {condition.reason!r}.", f"Use {', '.join(REASONS)}.")


class Episodes:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def of(self, messages: Sequence[Message]) -> list[Episode]:
        replies = await self._store.scan(
            "SELECT in_reply_to, count(*) FROM messages WHERE thread != ''"
            " AND thread IN (SELECT value FROM json_each(?))"
            " AND in_reply_to IN (SELECT value FROM json_each(?)) GROUP BY in_reply_to",
            json_list([message.thread_id for message in messages]),
            json_list([message.id for message in messages]),
        )
        counts = dict(replies)
        episodes = []
        for message in messages:
            episodes.append(self._episode(message, counts.get(message.id, 0)))
            if len(episodes) % 100 == 0:
                await checkpoint()
        return episodes

    def _episode(self, message: Message, replies: int) -> Episode:
        return Episode(
            message_id=message.id,
            created_at=rfc3339(message.created),
            provider=message.route,
            target=message.recipient,
            sender=message.sender or None,
            resend_of=message.details.resend_of or None,
            resends=sum(note.kind == Seen.RESENT for note in message.notes),
            replies=replies,
            outcome=outcome_of(self._store, message),
            **standing_of(self._store, message)._asdict(),
        )

    async def page(self, query: EpisodeQuery) -> Page[Episode]:
        where, joined = _filtered(query), ""
        if any(getattr(query, field, None) for field in Standing._fields):
            where.add(*await self._standing_so(lambda stands: stands.meets(query)))
            joined = _WITH_OUTCOMES
        ((total,),) = await self._store.scan(f"SELECT count(*) FROM messages {joined} {where}", *where.params)
        where.add("seq > ?", query.cursor and int(query.cursor))
        found = await self._store.scan_messages(
            f"{joined} {where} ORDER BY seq LIMIT ?", *where.params, query.limit + 1
        )
        items = await self.of(found[: query.limit])
        if query.bodies:
            bodies = self._store.bodies(found[: query.limit], BODY_BUDGET)
            items = [msgspec.structs.replace(e, body=body) for e, body in zip(items, bodies, strict=False)]
        return Page(items, total, next_cursor(found, len(items)))

    async def _standing_so(self, wanted: Callable[[Standing], bool]) -> tuple[str, str]:
        """A condition for `Where`. A store has few distinct sets of facts, so each is judged here, once."""
        kinds = []
        for number, (facts,) in enumerate(await self._store.scan("SELECT facts FROM verdicts"), 1):
            kinds += [f"{facts}{finding}" for finding in FINDINGS if wanted(standing(facts, finding))]
            if number % 50 == 0:
                await checkpoint()
        return f"facts || {_FINDING} IN (SELECT value FROM json_each(?))", json_list(kinds)

    async def tally(self, where: Where, part: str = "0", *params: object) -> list[Tally]:
        """Count by standing, provider and the SQL expression `part`, which takes `params`."""
        rows = await self._store.scan(
            f"SELECT facts, {_FINDING}, route, {part}, count(*), min(seq), max(seq)"
            f" FROM messages {_WITH_OUTCOMES} {where} GROUP BY 1, 2, 3, 4",
            *params,
            *where.params,
        )
        return [Tally(standing(facts, finding), *rest) for facts, finding, *rest in rows]

    async def newest(self, tallies: Sequence[Tally], part: str, params: list[str], limit: int) -> EpisodeSet:
        """The episodes behind some tallies that were split by `part`."""
        if not tallies:
            return EpisodeSet(0, [])
        parts = {(tally.standing, tally.part) for tally in tallies}
        choices, values = [], []
        for value in {value for _, value in parts}:
            alike = {stands for stands, other in parts if other == value}
            sql, kinds = await self._standing_so(alike.__contains__)
            choices.append(f"({part} = ? AND {sql})")
            values += [*params, value, kinds]
        found = await self._store.scan_messages(
            f"{_WITH_OUTCOMES} WHERE ({' OR '.join(choices)}) AND seq BETWEEN ? AND ?"
            " ORDER BY seq DESC LIMIT ?",
            *values,
            min(tally.first for tally in tallies),
            max(tally.last for tally in tallies),
            limit,
        )
        return EpisodeSet(sum(tally.size for tally in tallies), await self.of(found))

    async def summary(self, query: EpisodeFilter) -> Summary:
        by_health = Counter[Health]({"healthy": 0, "failed": 0, "unknown": 0})
        alike = defaultdict[tuple[Layer, str, str], list[Tally]](list)
        for tally in await self.tally(_filtered(query)):
            stands = tally.standing
            if stands.meets(query):
                by_health[stands.health] += tally.size
                if stands.layer and stands.reason and stands.health != "healthy":
                    alike[stands.layer, stands.reason, tally.provider].append(tally)
        groups = [
            FailureGroup(
                *kind,
                count=sum(tally.size for tally in tallies),
                proven=sum(tally.size for tally in tallies if tally.standing.basis),
                first_id=self._id(min(tally.first for tally in tallies)),
                last_id=self._id(max(tally.last for tally in tallies)),
                fix_belongs=FIX_BELONGS[kind[0]],
            )
            for kind, tallies in sorted(alike.items())
        ]
        return Summary(by_health.total(), dict(by_health), sorted(groups, key=lambda group: -group.count))

    def _id(self, seq: int) -> str:
        """Empty if retention has deleted it since it was counted."""
        return self._store.value("SELECT id FROM messages WHERE seq = ?", seq) or ""


def _filtered(query: EpisodeFilter) -> Where:
    check_reason(query)
    where = Where()
    for field, column in SCOPE.items():
        where.add(f"{column} = ?", getattr(query, field))
    where.add("created >= ?", query.since and query.since.timestamp() * 1000)
    return where
