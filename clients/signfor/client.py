"""The Python client. `blocking.Client` is its twin for code without an event loop."""

import asyncio
import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from datetime import datetime
from typing import Any, Self, TypedDict, TypeVar, Unpack
from uuid import UUID

import msgspec

from signfor import wire
from signfor.batching import Batcher
from signfor.connection import Pool, header_block
from signfor.errors import SignforError, bad_input
from signfor.goals import ASK_WAIT, GOALS, MAX_WAIT, MET, NOT_DELIVERED, SEND_WAIT, default_goal, outcome
from signfor.ids import new_ids
from signfor.locate import ANSWER_TIMEOUT, Location, error_in, segment
from signfor.wire import Delegation, Goal, Page, Receipt, Report, SendRequest

T = TypeVar("T")
Id = str | UUID

_encode = msgspec.json.Encoder().encode


class SendOptions(TypedDict, total=False):
    """The rarer fields of `wire.SendRequest`."""

    expects_reply: bool
    reply_within: float | None
    expires_in: float | None
    wait_for_idle: float | None
    supersedes: str | None
    traceparent: str | None
    delegation: Delegation | None
    report: Report | None


class Inbox(list[Receipt]):
    """A page of mail. `total` counts all that waits."""

    total: int
    next_cursor: str | None


def _json(value: object) -> bytes:
    try:
        return _encode(value)
    except (TypeError, UnicodeError) as error:
        raise bad_input(
            f"An argument is not plain data or valid text ({type(error).__name__}).", "Correct it."
        ) from None


class AsyncClient:
    """Finds the broker and its own identity as the CLI does, unless told otherwise.

    An unverified delivery is a result, not an exception. Errors are `SignforError`, with a stable `code`.
    """

    def __init__(
        self,
        name: str | None = None,
        *,
        home: str | os.PathLike[str] | None = None,
        url: str | None = None,
        token: str | None = None,
        timeout: float = ANSWER_TIMEOUT,
        caller: Mapping[str, object] | None = None,
    ) -> None:
        """`caller` adds to or overrides what is known of the caller (`wire.Caller`)."""
        self.name = name
        self._location = Location(home, url, token)
        self._headers = header_block(
            self._location.headers({**self._location.caller(name), **(caller or {})})
        )
        self._timeout = timeout
        self._pool = Pool(self._location)
        self._batcher: Batcher | None = None
        self._unused_ids: list[str] = []
        self._loop: asyncio.AbstractEventLoop | None = None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.aclose()

    async def aclose(self) -> None:
        self._pool.close()
        if self._batcher:
            self._batcher.close()
            self._batcher = None
        self._pool, self._loop = Pool(self._location), None

    def _require_own_loop(self) -> None:
        loop = asyncio.get_running_loop()
        if (self._loop or loop) is not loop:
            raise bad_input("This client is open in another event loop.", "Make one for each loop.")
        self._loop = loop

    async def call(
        self,
        /,
        method: str,
        path: str,
        returns: type[T],
        body: object = None,
        *,
        waits: float = 0,
        **query: object,
    ) -> T:
        """Any endpoint of the HTTP API. `waits` is how long the broker was asked to wait."""
        self._require_own_loop()
        async with self._pool.room(waits) as left:
            if left < waits and "wait" in query:
                query["wait"] = round(left, 3)
            answer = await self._pool.request(
                method,
                self._location.target(path, query),
                self._headers,
                b"" if body is None else _json(body),
                max(waits, 0) + self._timeout,
            )
        try:
            return msgspec.json.decode(answer, type=returns)
        except ValueError:
            raise error_in(200, answer) from None

    async def send(
        self,
        to: str | None,
        body: str,
        *,
        wait: float = SEND_WAIT,
        until: Goal | None = None,
        message_id: Id | None = None,
        reply_to: str | None = None,
        in_reply_to: Id | None = None,
        window: float | None = None,
        **options: Unpack[SendOptions],
    ) -> Receipt:
        """Store the message, then wait up to `wait` seconds for the goal. Concurrent calls share commits."""
        if wait and not (0 < wait <= MAX_WAIT and until in (None, *GOALS)):
            raise bad_input(f"wait is not 0 to {MAX_WAIT}, or until is not one of {GOALS}.", "Correct it.")
        if message_id is None:
            if not self._unused_ids:
                self._unused_ids = new_ids(256)[::-1]
            message_id = self._unused_ids.pop()
        else:
            message_id = str(message_id).lower()
        if not self._batcher or (self._loop and self._loop.is_closed()):
            self._require_own_loop()
            self._batcher = Batcher(self._location, self._headers, self._timeout)
        parent = None if in_reply_to is None else str(in_reply_to)
        request = SendRequest(body, message_id, to, None, reply_to, parent, window, **options)
        receipt = await self._batcher.submit(_json(request), request)
        if not wait or (until != "replied" and outcome_of(receipt, until) in (MET, NOT_DELIVERED)):
            return receipt
        try:
            later = await self.status(message_id, wait=wait, until=until)
        except SignforError as error:
            # It is stored, so an error here must not read as "not sent".
            return msgspec.structs.replace(
                receipt, warning=f"Stored, but the wait was cut short. {error.fact}"
            )
        return msgspec.structs.replace(later, warning=receipt.warning)

    async def reply(
        self,
        in_reply_to: Id,
        body: str,
        *,
        wait: float = SEND_WAIT,
        until: Goal | None = None,
        message_id: Id | None = None,
        **options: Unpack[SendOptions],
    ) -> Receipt:
        """Answer a message, which also acknowledges it. The broker finds the address and the thread."""
        return await self.send(
            None, body, in_reply_to=in_reply_to, message_id=message_id, wait=wait, until=until, **options
        )

    async def ask(
        self,
        to: str,
        body: str,
        *,
        wait: float = ASK_WAIT,
        message_id: Id | None = None,
        reply_to: str | None = None,
        in_reply_to: Id | None = None,
        window: float | None = None,
        **options: Unpack[SendOptions],
    ) -> Receipt:
        """Delegate, and wait for the answer: the receipt's `reply`, or None if it has not come."""
        options["delegation"] = options.get("delegation") or Delegation()
        receipt = await self.send(
            to, body, wait=wait, until="replied", message_id=message_id, reply_to=reply_to,
            in_reply_to=in_reply_to, window=window, **options,
        )  # fmt: skip
        await ack_answers(self, [receipt.reply])
        return receipt

    async def broadcast(
        self,
        body: str,
        *,
        to: Iterable[str] = (),
        groups: Iterable[str] = (),
        confirm_count: int | None = None,
        wait: float = SEND_WAIT,
        until: Goal | None = None,
        reply_to: str | None = None,
        window: float | None = None,
        **options: Unpack[SendOptions],
    ) -> wire.Broadcast:
        """Without `confirm_count` this is a preview, and stores nothing."""
        message = SendRequest(body, reply_to=reply_to, window=window, **options)
        request = wire.BroadcastRequest(message, _listed(to), _listed(groups), confirm_count)
        return await self.call(
            "POST", "/v1/broadcasts", wire.Broadcast, request, waits=wait, wait=wait, until=until
        )

    async def gather(self, *ids: Id, wait: float | None = None, quorum: int | None = None) -> wire.Gathered:
        request = wire.GatherRequest([str(id) for id in ids], wait, quorum)
        found = await self.call("POST", "/v1/gather", wire.Gathered, request, waits=wait or ASK_WAIT)
        await ack_answers(self, [answer.reply for answer in found.answers])
        return found

    async def status(self, message_id: Id, *, wait: float = 0, until: Goal | None = None) -> Receipt:
        return await self.call("GET", _path(message_id), Receipt, waits=wait, wait=wait or None, until=until)

    async def messages(self, /, *, since: datetime | None = None, **filters: object) -> Page[Receipt]:
        """The filters are those of `wire.MessageQuery`."""
        return await self._list("/v1/messages", Page[Receipt], since=since and since.isoformat(), **filters)

    async def thread(self, message_id: Id) -> list[Receipt]:
        """The whole conversation that this message is part of, with bodies."""
        return await self._every("/v1/messages", Page[Receipt], thread_id=str(message_id), bodies=True)

    async def audit(self, /, **filters: object) -> wire.AuditPage:
        """The filters are those of `wire.AuditQuery`."""
        return await self._list("/v1/audit", wire.AuditPage, **filters)

    async def inbox(self, *, wait: float = 0, limit: int = 100, cursor: str | None = None) -> Inbox:
        """The oldest mail that is not yet acked. It is offered again until it is."""
        page = await self.call(
            "GET", "/v1/inbox/-", Page[Receipt], waits=wait, wait=wait, limit=limit, cursor=cursor
        )
        inbox = Inbox(page.items)
        inbox.total, inbox.next_cursor = page.total, page.next_cursor
        return inbox

    async def ack(self, *message_ids: Id) -> wire.AckResult:
        result = wire.AckResult([], [])
        for start in range(0, len(message_ids), wire.MAX_BATCH):
            request = {"message_ids": message_ids[start : start + wire.MAX_BATCH]}
            part = await self.call("POST", "/v1/inbox/-/ack", wire.AckResult, request)
            result.acked += part.acked
            result.ignored += part.ignored
        return result

    async def read(self, message_id: Id) -> Receipt:
        return await self._act(message_id, "read")

    async def verify(self, message_id: Id, *, window: float | None = None, wait: float = 0) -> Receipt:
        receipt = await self._act(message_id, "verify", window=window)
        return await self.status(receipt.message_id, wait=wait, until="verified") if wait else receipt

    async def cancel(self, message_id: Id, reason: str) -> Receipt:
        return await self._act(message_id, "cancel", reason=reason)

    async def dismiss(self, message_id: Id, reason: str) -> Receipt:
        return await self._act(message_id, "dismiss", reason=reason)

    async def resend(self, message_id: Id, *, to: str | None = None, reason: str | None = None) -> Receipt:
        return await self._act(message_id, "resend", to=to, reason=reason)

    async def complete(self, message_id: Id, evidence: str) -> Receipt:
        return await self._act(message_id, "complete", evidence=evidence)

    async def release(self, message_id: Id) -> Receipt:
        return await self._act(message_id, "release")

    async def register(
        self,
        name: str,
        address: str | None = None,
        *,
        groups: Iterable[str] | None = None,
        tmux_socket: str | None = None,
        prompt: str | None = None,
    ) -> wire.Agent:
        request = wire.PeerRequest(address, None if groups is None else _listed(groups), tmux_socket, prompt)
        return await self.call("PUT", f"/v1/peers/{segment(name)}", wire.Agent, request)

    async def peers(self) -> list[wire.Agent]:
        return await self._every("/v1/peers", Page[wire.Agent])

    async def whoami(self) -> wire.Identity:
        return await self.call("GET", "/v1/whoami", wire.Identity)

    async def _act(self, message_id: Id, action: str, **body: object) -> Receipt:
        return await self.call("POST", f"{_path(message_id)}/{action}", Receipt, body or None)

    async def _list(self, path: str, returns: type[T], **filters: Any) -> T:
        return await self.call("GET", path, returns, **filters)

    async def _every(self, path: str, returns: type[Page[T]], **filters: Any) -> list[T]:
        items: list[T] = []
        cursor = None
        while True:
            page = await self._list(path, returns, limit=wire.MAX_PAGE, cursor=cursor, **filters)
            items += page.items
            if not (cursor := page.next_cursor):
                return items


async def ack_answers(client: AsyncClient, replies: Iterable[Receipt | None]) -> None:
    """An answer that its addressee has in hand need not wait in the mailbox. `status` still gives it."""
    with suppress(SignforError):
        await client.ack(*(r.message_id for r in replies if r and r.route == "mailbox" and r.body))


def _path(message_id: Id) -> str:
    return f"/v1/messages/{segment(str(message_id))}"


def _listed(names: Iterable[str]) -> list[str]:
    return [names] if isinstance(names, str) else list(names)


def outcome_of(receipt: Receipt, until: Goal | None) -> int:
    reason = receipt.attention.reason if receipt.attention else ""
    goal = until or default_goal(receipt.route)
    return outcome(goal, receipt.transport_status, receipt.delivery_status, receipt.effect_status, reason)
