"""The broker as routes see it (`routes.base.Ledger`)."""

import re
from collections.abc import Collection, Iterable, Sequence
from typing import TYPE_CHECKING

import structlog

from signfor.errors import SignforError
from signfor.ids import ID_PATTERN
from signfor.wire import Caller, PeerRequest, SendRequest
from signfor_broker import observations
from signfor_broker.actor import Target
from signfor_broker.message import Message, Stage
from signfor_broker.routes.base import Binding, Observation
from signfor_broker.rules import Seen
from signfor_broker.sending import check_body_and_id
from signfor_broker.store.transaction import Tx
from signfor_broker.wakeup import Wakeup

if TYPE_CHECKING:
    from signfor_broker.broker import Broker

log = structlog.get_logger()

UNCLAIMED = "unclaimed"
"""The mailbox for an agent's own answer to a note, which has no reply address."""


class BrokerLedger:
    def __init__(self, broker: "Broker") -> None:
        self._broker = broker

    async def record(self, receiver: str, seen: Iterable[Observation]) -> list[Observation]:
        listed = list(seen)
        return await self._broker.store.write_patiently(lambda tx: observations.record(tx, receiver, listed))

    def message(self, message_id: str) -> Message | None:
        return self._broker.store.get(message_id)

    def body(self, message: Message) -> str:
        return self._broker.store.body(message) or ""

    def handed_over(self, receiver: str, limit: int) -> list[Message]:
        return self._broker.store.select(
            "INDEXED BY pushed WHERE route != 'mailbox' AND receiver = ? AND facts & ?"
            " ORDER BY seq DESC LIMIT ?",
            receiver,
            1 << Seen.INTENT,
            limit,
        )

    def bindings(self, route: str) -> list[Binding]:
        return self._broker.directory.bindings(route)

    def peers_of(self, receiver: str) -> list[str]:
        return sorted(
            name for name, peer in self._broker.directory.peers.items() if peer.binding.key == receiver
        )

    async def move_pending(self, receiver: str, to: Binding, *, also_of_peers: bool) -> None:
        store, directory = self._broker.store, self._broker.directory

        def movable(messages: Iterable[Message]) -> list[Message]:
            return [
                message
                for message in messages
                if (message.receiver, message.verdict.transport) == (receiver, "pending")
                and (also_of_peers or message.recipient not in directory.peers)
            ]

        def move(tx: Tx) -> None:
            directory.remember(tx, to)
            for message in movable([*tx.at_stage(receiver, Stage.QUEUED), *tx.added]):
                tx.edit(message)
                message.receiver, message.waiting_for = to.key, ""

        if movable(store.at_stage(receiver, Stage.QUEUED)):
            await store.write_patiently(move)

    async def relay(self, author: Binding, answered: Sequence[Message], body: str, message_id: str) -> None:
        store, directory, sending = self._broker.store, self._broker.directory, self._broker.sending
        actor = directory.observe(author, Caller())
        assert actor
        named = store.get_many(re.findall(ID_PATTERN, body.lower())[:100]).values()
        # It wrote to one sender's socket, so another sender's id in the text is only a mention.
        parents = [
            message
            for message in named
            if actor.is_addressee(message) and (not answered or message.sender == answered[0].sender)
        ]
        parent = parents[0] if len(parents) == 1 else None
        request = SendRequest(body, message_id, in_reply_to=parent.id if parent else None)
        try:
            check_body_and_id(request)
        except SignforError as error:
            log.warning("native_reply_refused", receiver=author.key, code=error.code)
            return
        if parent and parent.reply_to:
            plan = await sending.plan(request, actor)
        else:
            target = self._sender_of(answered[0]) if answered else None
            if not target and not directory.peer(UNCLAIMED):
                await directory.register(UNCLAIMED, PeerRequest())
            plan = await sending.plan(request, actor, target=target or directory.peer(UNCLAIMED))
        (outcome,) = await store.write_patiently(lambda tx: sending.store(tx, [request], [plan], actor))
        if isinstance(outcome, SignforError):
            log.warning("native_reply_refused", receiver=author.key, code=outcome.code)

    def _sender_of(self, message: Message) -> Target | None:
        directory, details = self._broker.directory, message.details
        key = details.sender_key or (details.reply_key if message.reply_to == message.sender else "")
        return directory.peer(message.sender) or (
            Target(message.sender, directory.binding(key), False) if key else None
        )

    async def changed(self, paths: Collection[str], timeout: float) -> None:
        wakeup = Wakeup()
        with self._broker.files.watch(wakeup) as watch:
            watch.follow(paths, look_again=False)
            await wakeup.wait(timeout)
