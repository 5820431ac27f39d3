"""Merge concurrent sends into few requests, in the order in which they were made."""

import asyncio
from bisect import bisect_right
from collections.abc import Callable, Sequence
from functools import partial
from itertools import accumulate

import msgspec

from signfor.connection import Connection, connect
from signfor.errors import OutcomeUnknown, SignforError, bad_input
from signfor.locate import Location, error_in
from signfor.wire import MAX_BATCH, BatchResult, Receipt, SendRequest

_UNDER_WAY = 2
"""With two batches under way, the broker stores one while we prepare the next."""
_WORTH_A_REQUEST = 128
"""A request costs as much as some dozens of messages, so fewer wait for the next one."""
_MOST_BYTES = 1_000_000

_Send = tuple[bytes, asyncio.Future[Receipt], SendRequest]
_decode = msgspec.json.Decoder(BatchResult).decode
_decode_item: Callable[[msgspec.Raw], Receipt | int] = msgspec.json.Decoder(Receipt | int).decode


class _Items(msgspec.Struct):
    items: list[msgspec.Raw]


class Batcher:
    def __init__(self, location: Location, headers: bytes, timeout: float) -> None:
        self._location = location
        self._target = location.target("/v1/messages/batch", {"compact": True})
        self._headers = headers
        self._timeout = timeout
        self._loop = asyncio.get_running_loop()
        self._queue: list[_Send] = []
        self._under_way = 0
        self._connection: Connection | None = None
        self._connecting: asyncio.Task[None] | None = None

    def submit(self, encoded: bytes, request: SendRequest) -> asyncio.Future[Receipt]:
        receipt: asyncio.Future[Receipt] = self._loop.create_future()
        if not self._queue:
            self._loop.call_soon(self._flush)
        self._queue.append((encoded, receipt, request))
        return receipt

    def _flush(self) -> None:
        while self._queue and self._under_way < _UNDER_WAY and not self._connecting:
            if self._under_way and len(self._queue) < _WORTH_A_REQUEST:
                return
            if not (self._connection and self._connection.usable()):
                self._connecting = self._loop.create_task(self._connect())
                return
            if batch := self._take():
                body = b'{"messages":[%b]}' % b",".join([encoded for encoded, _, _ in batch])
                self._under_way += 1
                answer = self._connection.request("POST", self._target, self._headers, body, self._timeout)
                answer.add_done_callback(partial(self._answered, batch))

    def _take(self) -> list[_Send]:
        count = len(self._queue)
        if not self._under_way and count >= 2 * _WORTH_A_REQUEST:
            count = (count + 1) // 2
        count = min(count, MAX_BATCH)
        sizes = accumulate([len(encoded) for encoded, _, _ in self._queue[:count]])
        count = max(1, bisect_right(list(sizes), _MOST_BYTES))
        batch, self._queue = self._queue[:count], self._queue[count:]
        # A send that was cancelled before it left is not sent.
        return [send for send in batch if not send[1].done()]

    async def _connect(self) -> None:
        try:
            self._connection = await connect(self._location)
        except SignforError as error:
            self._fail_queued(error)
        self._connecting = None
        self._flush()

    def _answered(self, batch: list[_Send], answer: asyncio.Future[bytes]) -> None:
        self._under_way -= 1
        try:
            results = _results(answer.result(), len(batch))
        except SignforError as error:
            unknown = error.code == "outcome_unknown"
            results = [
                OutcomeUnknown.about(request.message_id or "", error) if unknown else error
                for _, _, request in batch
            ]
        for (_, future, request), result in zip(batch, results, strict=True):
            if future.done():
                continue
            if type(result) is int:
                receipt = results[result].__copy__()  # type: ignore[union-attr]
                receipt.message_id = receipt.thread_id = request.message_id
                receipt.to = request.to
                future.set_result(receipt)
            elif isinstance(result, Receipt):
                future.set_result(result)
            elif isinstance(result, SignforError):
                future.set_exception(result)
        self._flush()

    def _fail_queued(self, error: SignforError) -> None:
        queue, self._queue = self._queue, []
        for _, receipt, _ in queue:
            if not receipt.done():
                receipt.set_exception(error)

    def close(self) -> None:
        self._fail_queued(bad_input("The client was closed before this was sent.", "Await every send first."))
        if self._connecting:
            self._connecting.cancel()
        if self._connection:
            self._connection.close("the client was closed")


def _results(answer: bytes, expected: int) -> Sequence[Receipt | int | SignforError]:
    results: Sequence[Receipt | int | SignforError]
    try:
        try:
            results = _decode(answer).items
        except msgspec.ValidationError:
            results = [_receipt_or_error(item) for item in msgspec.json.decode(answer, type=_Items).items]
    except ValueError:
        results = ()
    if len(results) != expected:
        raise error_in(200, answer)
    return results


def _receipt_or_error(item: msgspec.Raw) -> Receipt | int | SignforError:
    try:
        return _decode_item(item)
    except msgspec.ValidationError:
        return error_in(200, bytes(item))
