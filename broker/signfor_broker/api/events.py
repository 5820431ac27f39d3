"""Server-sent events."""

import sqlite3
from contextlib import suppress

import anyio
import msgspec
from aiohttp import web

from signfor.errors import SignforError, bad_input
from signfor.sse import KEEPALIVE, START_HEADER
from signfor.wire import Cursor, Event, EventQuery, Gap
from signfor_broker.actor import Actor
from signfor_broker.api.endpoints import Call, endpoint

_SSE = "text/event-stream"
_STALLED = 300
_BREATH = 0.02
"""A reader that has caught up rests this long, so that it takes many commits at once."""


@endpoint("GET", "/v1/events", "peer", media_type=_SSE)
async def events(call: Call, query: EventQuery) -> web.StreamResponse:
    """Each change of a message, from now or after `Last-Event-ID`. A `gap` stands for missing events."""
    source = call.broker.events
    given = call.request.headers.get("Last-Event-ID") or query.after
    try:
        after = int(msgspec.convert(given, Cursor)) if given else source.newest
    except ValueError:
        raise bad_input("Last-Event-ID is not an event's id.", "Give a whole number, or none.") from None
    actor = await call.actor() if call.caller.confined else Actor()
    headers = {"Content-Type": _SSE, "Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    response = web.StreamResponse(headers=headers | {START_HEADER: str(after)})
    await response.prepare(call.request)
    # An error can no longer be answered. The stream ends, and the reader's next request is told why.
    with suppress(SignforError, sqlite3.OperationalError, TimeoutError):
        while True:
            call.server.admit_again(call)
            idle_at = after
            found, after = source.read(after, actor)
            if found or after == idle_at:
                with anyio.fail_after(_STALLED):
                    await response.write(b"".join(map(_frame, found)) or b": waiting\n\n")
            await anyio.sleep(0 if after < source.newest else _BREATH)
            await source.wait(after, KEEPALIVE)
    if transport := call.request.transport:
        transport.abort()
    return response


def _frame(item: Event | Gap) -> bytes:
    kind = b"event: gap\n" if isinstance(item, Gap) else b""
    return b"id: %d\n%bdata: %b\n\n" % (item.id, kind, msgspec.json.encode(item))
