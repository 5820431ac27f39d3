"""Ask many at once, and collect their answers. Every total is counted from the receipts."""

from collections import Counter
from collections.abc import Sequence

import msgspec

from signfor.errors import SignforError, bad_input, overloaded
from signfor.goals import ASK_WAIT, MET, NOT_DELIVERED, ONE_OFF
from signfor.ids import new_id
from signfor.wire import (
    MAX_BATCH,
    Answer,
    Broadcast,
    BroadcastRequest,
    Caller,
    Gathered,
    GatherRequest,
    Scope,
    Silence,
    WaitQuery,
    Why,
)
from signfor_broker import clock
from signfor_broker.actor import Actor, Target
from signfor_broker.directory import Directory
from signfor_broker.message import MAILBOX, Details, Message
from signfor_broker.permissions import require_party
from signfor_broker.receipts import BODY_BUDGET, Receipts, exit_code
from signfor_broker.routes.base import Binding, unknown_address
from signfor_broker.rules import Seen, bits, verdict
from signfor_broker.sending import Sending, check_body_and_id
from signfor_broker.store.database import Store
from signfor_broker.store.rows import json_list
from signfor_broker.store.transaction import Tx
from signfor_broker.waiting import Waiting, decided

MOST_GATHERED = 20_000
"""Requests that all gathers together may hold."""


class Fanout:
    def __init__(
        self, store: Store, directory: Directory, sending: Sending, waiting: Waiting, receipts: Receipts
    ) -> None:
        self._store = store
        self._directory = directory
        self._sending = sending
        self._waiting = waiting
        self._receipts = receipts
        self._gathering = 0

    async def broadcast(self, request: BroadcastRequest, actor: Actor, query: WaitQuery) -> Broadcast:
        template = request.message
        if template.to is not None or template.message_id is not None:
            raise bad_input(
                "A broadcast's message has its own `to` or id.",
                "Leave both out: each recipient gets its own.",
            )
        check_body_and_id(template)
        targets = await self._recipients(request)
        names = [target.name for target in targets]
        broadcast_id = new_id()
        details = Details(broadcast_id=broadcast_id)
        plans = [await self._sending.plan(template, actor, details, target) for target in targets]
        if request.confirm_count is None:
            return Broadcast(None, names, [], {"recipients": len(names)})
        if request.confirm_count != len(names):
            raise bad_input(
                f"There are {len(names)} recipients, not {request.confirm_count}: {', '.join(names)}.",
                f"If that is who you mean, confirm the count {len(names)}.",
                "count_mismatch",
            )
        if len(template.body) * len(names) > 8 * BODY_BUDGET:
            raise bad_input(
                "The copies would hold over 64 MiB.", "Send the path of a file instead.", "too_large"
            )
        not_asked = await self._not_asked(targets, plans[0].sender)
        not_alive = sum(self._directory.state(target.binding) != "alive" for target in targets)

        def store(tx: Tx) -> list[Message]:
            messages = []
            for outcome in self._sending.store(tx, [template] * len(plans), plans, actor):
                if isinstance(outcome, SignforError):
                    raise outcome
                assert isinstance(outcome, Message)
                messages.append(outcome)
            ids = json_list([message.id for message in messages])
            tx.execute(
                "INSERT INTO broadcasts VALUES (?, ?, ?, ?, ?)",
                broadcast_id,
                tx.now,
                ids,
                json_list(not_asked),
                not_alive,
            )
            return messages

        messages = await self._waiting.for_goal(await self._store.write(store), query.until, query.wait)
        goal = query.until if query.wait else "stored"
        totals = dict.fromkeys(("verified", "staged", "failed", "unknown"), 0) | Counter(
            map(_tally, messages)
        )
        totals |= {
            "recipients": len(names),
            "met": sum(exit_code(message, goal) == MET for message in messages),
        }
        return Broadcast(broadcast_id, names, list(map(self._receipts.of, messages)), totals)

    async def _recipients(self, request: BroadcastRequest) -> list[Target]:
        """Two addresses of one agent count once."""
        targets = [await self._directory.resolve(address) for address in request.to]
        peers = self._directory.peers
        for group in request.groups:
            members = [
                Target(name, peer.binding, True)
                for name, peer in sorted(peers.items())
                if group in peer.groups
            ]
            if not members:
                known = {name for peer in peers.values() for name in peer.groups}
                raise unknown_address(group, known, f"No peer is in the group {group!r}.")
            targets += members
        distinct: dict[str, Target] = {}
        for target in targets:
            distinct.setdefault(self._agent_key(target.binding), target)
        if not 0 < len(distinct) <= MAX_BATCH:
            raise bad_input(f"A broadcast takes 1 to {MAX_BATCH} recipients.", "Give --to or --group.")
        return list(distinct.values())

    def _agent_key(self, binding: Binding) -> str:
        """The same for an agent and for the registered pane that it runs in."""
        actor = None if binding.route in (MAILBOX, "tmux") else self._directory.observe(binding, Caller())
        return next((key for key in actor.keys if key != binding.key), binding.key) if actor else binding.key

    async def _not_asked(self, targets: list[Target], sender: Actor) -> list[str]:
        """The other peers and running agents, each by one name."""
        seen = {self._agent_key(target.binding) for target in (*targets, sender.target) if target}
        names = []
        for agent in await self._directory.agents():
            if (agent.registered or agent.state == "alive") and agent.groups != [ONE_OFF]:
                name = (agent.name if agent.registered else None) or agent.address
                try:
                    target = self._directory.peer(name) or await self._directory.resolve(name)
                    key = self._agent_key(target.binding)
                except SignforError:
                    key = name  # It is known, though it cannot be written to.
                if key not in seen:
                    seen.add(key)
                    names.append(name)
        return names

    async def gather(self, request: GatherRequest, actor: Actor) -> Gathered:
        asked: dict[str, Message] = {}
        scopes = []
        for given in request.ids:
            if row := self._broadcast(given):
                scopes.append((msgspec.json.decode(row[1]), row[2]))
                asked |= sorted(self._store.get_many(msgspec.json.decode(row[0])).items())
            else:
                message = self._store.find(given)
                asked[message.id] = message
            if len(asked) > MOST_GATHERED:
                raise bad_input(f"A gather takes {MOST_GATHERED} requests at most.", "Split it.", "too_large")
            if len(asked) + self._gathering > MOST_GATHERED:
                raise overloaded(f"With this one, gathers would hold over {MOST_GATHERED} requests.")
        asked = {latest.id: latest for latest in map(self._latest_copy, asked.values())}
        for message in asked.values():
            require_party(self._store, actor, message)
        quorum = request.quorum or len(asked)
        if quorum > len(asked):
            raise bad_input(f"A quorum of {quorum} cannot come from {len(asked)} requests.", "Ask for fewer.")
        wait = request.wait
        if wait is None:
            last_deadline = max(
                (message.details.reply_by or 1 << 62 for message in asked.values()), default=0
            )
            wait = min(max(last_deadline - clock.now(), 0) / 1000, ASK_WAIT)

        def done(messages: Sequence[Message]) -> bool:
            enough = sum(message.has(Seen.REPLIED) for message in messages) >= quorum
            return enough or all(decided(message, "replied") for message in messages)

        self._gathering += len(asked)
        try:
            waited_for = await self._waiting.until(list(asked.values()), done, wait)
        finally:
            self._gathering -= len(asked)
        answers, silent, room = [], [], BODY_BUDGET
        for message in waited_for:
            if reply := self._receipts.answer(message, with_body=room > 0):
                room -= len(reply.body or "")
                answers.append(Answer(self._receipts.of(message), reply))
            else:
                silent.append(Silence(self._receipts.of(message), self._why_silent(message)))
        scope = None
        if scopes:
            names = [message.recipient for message in asked.values()]
            scope = Scope(
                asked=names,
                answered=[answer.request.to for answer in answers],
                silent=[silence.request.to for silence in silent],
                not_asked=sorted({name for others, _ in scopes for name in others} - set(names)),
                not_known_alive=sum(count for _, count in scopes),
            )
        return Gathered(len(answers) >= quorum, quorum, answers, silent, scope, _conclusion(answers))

    def _latest_copy(self, message: Message) -> Message:
        """A request that was resent unanswered is answered through its copy."""
        resent = not message.has(Seen.REPLIED) and message.last(Seen.RESENT)
        copy = resent and self._store.get(resent.locator)
        return self._latest_copy(copy) if copy and copy.details.resend_of == message.id else message

    def _broadcast(self, given: str) -> tuple[str, str, int] | None:
        """A prefix means a broadcast only if it fits no message and no other broadcast."""
        bounds = given.lower(), given.lower() + "g"
        rows = self._store.db.execute(
            "SELECT message_ids, not_asked, not_alive FROM broadcasts WHERE id >= ? AND id < ? LIMIT 2",
            bounds,
        ).fetchall()
        unique = len(rows) == 1 and not self._store.value(
            "SELECT 1 FROM messages WHERE id >= ? AND id < ? LIMIT 1", *bounds
        )
        return rows[0] if unique else None

    def _why_silent(self, message: Message) -> Why:
        state = message.verdict
        receiver = self._directory.binding(message.receiver)
        if state.transport == "not_sent":
            return "not_sent"
        if state.delivery == "refused":
            return "refused"
        if message.has(Seen.GONE) or self._directory.state(receiver) == "gone":
            return "gone"
        if message.has(Seen.RESET):
            return "cleared"
        if state.transport in ("pending", "sending"):
            return "pending"
        if verdict(message.facts & ~bits(Seen.COMPLETED)).effect in ("consumed", "replied"):
            return "consumed_unanswered"
        if state.effect == "staged":
            return "staged"
        if state.delivery == "held" or state.delivery == "dropped":
            return state.delivery
        return "not_consumed" if state.verified else "never_verified"


def _tally(message: Message) -> str:
    if message.verdict.verified:
        return "verified"
    if message.verdict.effect == "staged":
        return "staged"
    return "failed" if exit_code(message, "verified") == NOT_DELIVERED else "unknown"


def _conclusion(answers: Sequence[Answer]) -> str | None:
    if answers and all(answer.reply.report and answer.reply.report.premise == "false" for answer in answers):
        return (
            f"All {len(answers)} who answered deny the premise. That narrows the search, and the answer"
            " is still unknown: they spoke only for their own scope."
        )
    return None
