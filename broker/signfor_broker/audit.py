"""The audit: every message that needs attention and is not dismissed, with exact totals."""

from collections import Counter

from msgspec.structs import replace

from signfor.errors import SignforError, bad_input
from signfor.wire import AuditGroup, AuditPage, AuditQuery, PeerState
from signfor_broker import clock
from signfor_broker.directory import Directory
from signfor_broker.listing import Where, next_cursor, page_of
from signfor_broker.message import Message
from signfor_broker.receipts import Receipts
from signfor_broker.store.database import Store
from signfor_broker.wording import ATTENTION

_NO_TRACE = ("accepted_unverified", "unconfirmed", "vanished")
_END_OF_GROUP = """(
    SELECT seq FROM messages INDEXED BY audit_by_group
    WHERE attention != '' AND recipient = c.recipient AND attention = c.attention ORDER BY seq {} LIMIT 1
)"""


def _selection(query: AuditQuery) -> Where:
    where = Where("attention != ''")
    where.add("attention = ?", query.reason)
    where.add("recipient = ?", query.peer)
    statuses = "(transport_status, delivery_status, effect_status)"
    where.add(f"facts IN (SELECT facts FROM verdicts WHERE ? IN {statuses})", query.status)
    if query.older_than is not None:
        where.add("created <= ?", clock.now() - clock.millis(query.older_than))
    return where


class Audit:
    def __init__(self, store: Store, directory: Directory, receipts: Receipts) -> None:
        self._store = store
        self._directory = directory
        self._receipts = receipts

    async def checked(self, query: AuditQuery) -> AuditQuery:
        """A misspelt filter must not pass for an empty audit, least of all in a cron job."""
        if query.reason is not None and query.reason not in ATTENTION:
            raise bad_input(f"{query.reason[:80]!r} is not a reason.", f"Use one of: {', '.join(ATTENTION)}.")
        peer = query.peer
        if peer is None or self._store.value("SELECT 1 FROM audit_counts WHERE recipient = ? LIMIT 1", peer):
            return query
        try:
            return replace(query, peer=(await self._directory.resolve(peer)).name)
        except SignforError:
            if await self._store.scan("SELECT 1 FROM messages WHERE recipient = ? LIMIT 1", peer):
                return query
            raise

    async def select(self, query: AuditQuery, through: int | None = None) -> tuple[list[Message], str | None]:
        """A page, oldest first, and the cursor after it."""
        where = _selection(query)
        where.add("seq <= ?", through)
        found = await page_of(self._store, where, query, index="INDEXED BY audit_in_order")
        return found[: query.limit], next_cursor(found, query.limit)

    async def page(self, query: AuditQuery) -> AuditPage:
        messages, cursor = await self.select(query)
        groups = await self.groups(query)
        by_reason, by_peer = Counter[str](), Counter[str]()
        for group in groups:
            by_reason[group.reason] += group.count
            by_peer[group.peer] += group.count
        items = (
            self._receipts.with_bodies(messages) if query.bodies else list(map(self._receipts.of, messages))
        )
        cursor = next_cursor(messages, len(items)) or cursor
        return AuditPage(items, by_peer.total(), cursor, dict(by_reason), dict(by_peer), groups)

    async def groups(self, query: AuditQuery) -> list[AuditGroup]:
        where = _selection(query)
        if query.status is None and query.older_than is None:
            ends = f"{_END_OF_GROUP.format('ASC')} AS first, {_END_OF_GROUP.format('DESC')} AS last"
            counted = f"SELECT recipient, attention, count, {ends} FROM audit_counts AS c {where}"
        else:
            counted = (
                "SELECT recipient, attention, count(*) AS count, min(seq) AS first, max(seq) AS last"
                f" FROM messages INDEXED BY audit_by_group {where} GROUP BY recipient, attention"
            )
        rows = await self._store.scan(
            f"""
            SELECT g.recipient, g.attention, g.count, oldest.created, newest.receiver,
                   v.at, v.message_id, newest.seq > coalesce(v.seq, 0)
            FROM ({counted}) AS g
            JOIN messages AS oldest ON oldest.seq = g.first
            JOIN messages AS newest ON newest.seq = g.last
            LEFT JOIN last_verified AS v ON v.recipient = g.recipient
            """,
            *where.params,
        )
        states: dict[str, PeerState] = {}
        groups = []
        for peer, reason, count, oldest, receiver, verified_at, verified_id, none_since in rows:
            if receiver not in states:
                states[receiver] = self._directory.state(self._directory.binding(receiver))
            state = states[receiver]
            groups.append(
                AuditGroup(
                    peer=peer,
                    reason=reason,
                    count=count,
                    layer=ATTENTION[reason][0],
                    oldest_at=clock.rfc3339(oldest),
                    peer_state=state,
                    last_verified_at=verified_at and clock.rfc3339(verified_at),
                    last_verified_id=verified_id,
                    stopped_receiving=state == "alive" and reason in _NO_TRACE and bool(none_since),
                )
            )
        return sorted(groups, key=lambda group: (not group.stopped_receiving, group.peer, group.reason))
