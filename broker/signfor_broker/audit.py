"""The audit: every message that needs attention and is not dismissed, with exact totals."""

from collections import Counter
from typing import get_args

import anyio
from msgspec.structs import replace

from signfor.errors import SignforError, bad_input
from signfor.wire import AuditGroup, AuditPage, AuditQuery, Delivery, Effect, PeerState, Transport
from signfor_broker import clock
from signfor_broker.directory import Directory
from signfor_broker.listing import Where, next_cursor, page_of
from signfor_broker.message import LINK, Message
from signfor_broker.receipts import Receipts
from signfor_broker.routes.base import Binding, OtherHosts, unknown_address
from signfor_broker.store.database import Store
from signfor_broker.store.rows import json_list
from signfor_broker.wording import ATTENTION, next_action

_STATUSES = (*get_args(Transport), *get_args(Delivery), *get_args(Effect))
_NO_TRACE = ("accepted_unverified", "unconfirmed", "vanished")
_END_OF_GROUP = """(
    SELECT seq FROM messages INDEXED BY audit_by_group
    WHERE attention != '' AND recipient = c.recipient AND attention = c.attention ORDER BY seq {} LIMIT 1
)"""


class Audit:
    def __init__(self, store: Store, directory: Directory, receipts: Receipts) -> None:
        self._store = store
        self._directory = directory
        self._receipts = receipts

    def _selection(self, query: AuditQuery) -> Where:
        where = Where("attention != ''")
        where.add("attention = ?", query.reason)
        if query.peer is not None:
            names = self._directory.aliases(query.peer) if query.aliases else [query.peer]
            where.add("recipient IN (SELECT value FROM json_each(?))", json_list(names))
        statuses = "(transport_status, delivery_status, effect_status)"
        where.add(f"facts IN (SELECT facts FROM verdicts WHERE ? IN {statuses})", query.status)
        if query.older_than is not None:
            where.add("created <= ?", clock.now() - clock.millis(query.older_than))
        return where

    async def checked(self, query: AuditQuery) -> AuditQuery:
        """A misspelt filter must not pass for an empty audit, least of all in a cron job."""
        if query.reason is not None and query.reason not in ATTENTION:
            raise bad_input(f"{query.reason[:80]!r} is not a reason.", f"Use one of: {', '.join(ATTENTION)}.")
        if query.status is not None and query.status not in _STATUSES:
            raise bad_input(f"{query.status[:80]!r} is not a status.", f"Use one of: {', '.join(_STATUSES)}.")
        peer = query.peer
        if peer is None or self._store.value("SELECT 1 FROM audit_counts WHERE recipient = ? LIMIT 1", peer):
            return query
        try:
            target = await self._directory.resolve(peer)
            hosts, elsewhere = self._directory.hosts, target.binding.route == LINK and not target.is_peer
            if hosts and elsewhere and await hosts.state(peer) is None:
                raise unknown_address(peer, ())
            return replace(query, peer=target.name)
        except SignforError:
            if await self._store.scan("SELECT 1 FROM messages WHERE recipient = ? LIMIT 1", peer):
                return query
            raise

    async def select(self, query: AuditQuery, through: int | None = None) -> tuple[list[Message], str | None]:
        """A page, oldest first, and the cursor after it."""
        where = self._selection(query)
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
        where = self._selection(query)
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
            SELECT g.recipient, g.attention, g.count, g.last, newest.receiver,
                   oldest.id, oldest.created, oldest.route, oldest.waiting_for,
                   v.at, v.message_id, coalesce(max(v.seq), 0)
            FROM ({counted}) AS g
            JOIN messages AS oldest ON oldest.seq = g.first
            JOIN messages AS newest ON newest.seq = g.last
            LEFT JOIN last_verified AS v ON v.recipient IN (g.recipient, newest.receiver)
            GROUP BY g.recipient, g.attention
            """,
            *where.params,
        )
        states = await self._states({row[4] for row in rows})
        groups = []
        for peer, reason, count, last, receiver, *oldest, verified_at, verified_id, verified_seq in rows:
            oldest_id, oldest_at, route, waiting_for = oldest
            state = states[receiver]
            groups.append(
                AuditGroup(
                    peer=peer,
                    reason=reason,
                    count=count,
                    layer=ATTENTION[reason][0],
                    next_action=next_action(reason, oldest_id, peer, route, waiting_for),
                    oldest_id=oldest_id,
                    oldest_at=clock.rfc3339(oldest_at),
                    through=str(last),
                    peer_state=state,
                    last_verified_at=verified_at and clock.rfc3339(verified_at),
                    last_verified_id=verified_id,
                    stopped_receiving=state == "alive" and reason in _NO_TRACE and last > verified_seq,
                )
            )
        return sorted(groups, key=lambda group: (not group.stopped_receiving, group.peer, group.reason))

    async def _states(self, receivers: set[str]) -> dict[str, PeerState]:
        states: dict[str, PeerState] = {}

        async def ask(hosts: OtherHosts, binding: Binding) -> None:
            states[binding.key] = await hosts.state(binding.address) or "gone"

        async with anyio.create_task_group() as tasks:
            for binding in map(self._directory.binding, receivers):
                if binding.route == LINK and self._directory.hosts:
                    tasks.start_soon(ask, self._directory.hosts, binding)
                else:
                    states[binding.key] = self._directory.state(binding)
        return states
