"""Declare an endpoint once, by its annotations: they drive validation, the answer and the OpenAPI schema."""

import re
import sqlite3
from codecs import BOM_UTF8
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import TYPE_CHECKING, Any, Literal, TypeVar, get_type_hints
from urllib.parse import parse_qsl

import msgspec
import structlog
from aiohttp import web
from aiohttp.http import HttpProcessingError

from signfor.errors import SignforError, bad_input
from signfor.locate import CALLER_HEADER
from signfor.wire import MAX_BODY, Caller
from signfor_broker.actor import Actor
from signfor_broker.broker import Broker
from signfor_broker.permissions import forbidden
from signfor_broker.store.database import store_unavailable

if TYPE_CHECKING:
    from signfor_broker.api.server import Server

log = structlog.get_logger()
T = TypeVar("T")
Handler = TypeVar("Handler", bound=Callable[..., Awaitable[Any]])

Access = Literal["public", "peer", "operator"]
"""`public` needs no token, `peer` is open to MCP and peers' tokens, and `operator` to neither."""

_encode = msgspec.json.Encoder().encode
_ANONYMOUS = Caller()
_OPERATOR = Actor()

MOST_VALUES = 50_000
"""Twice what the fullest batch has. A list is built before its length is checked, at 28 times its size."""
_has_too_many_values = re.compile(
    rb'(?:(?:[^",]++|"(?:[^"\\]++|\\.)*+")*+,){%d}' % MOST_VALUES, re.DOTALL
).match


@dataclass(slots=True)
class Call:
    server: "Server"
    broker: Broker
    request: web.Request
    caller: Caller
    status: int = 200

    async def actor(self) -> Actor:
        return await self.broker.directory.identify(self.caller)

    async def confined_actor(self) -> Actor:
        """For a read, where identity matters only if it limits what the caller may see."""
        return await self.actor() if self.caller.confined else _OPERATOR


@dataclass(frozen=True)
class Endpoint:
    method: str
    path: str
    handler: Callable[..., Awaitable[Any]]
    access: Access
    body: Any
    query: Any
    returns: Any
    documented_body: Any
    created: bool
    media_type: str

    async def answer(self, call: Call) -> web.StreamResponse:
        request = call.request
        if call.caller.confined and self.access == "operator":
            raise forbidden("Only the operator may do this, not MCP callers or peers' tokens.")
        arguments: dict[str, Any] = {**request.match_info}
        if self.query:
            arguments["query"] = _parse_query(request.rel_url.raw_query_string, self.query)
        if self.body:
            data = (await call.server.uploads.read(request)).removeprefix(BOM_UTF8) or b"{}"
            arguments["body"] = data if self.body is bytes else decode(data, self.body)
        try:
            result = await self.handler(call, **arguments)
        except SignforError as error:
            if call.caller.confined and error.code == "ambiguous_id":
                error.fact = "More than one id starts like that."  # The candidates may be others'.
            raise
        return result if isinstance(result, web.StreamResponse) else json_response(result, call.status)


ENDPOINTS: list[Endpoint] = []


def endpoint(
    method: str,
    path: str,
    access: Access = "operator",
    *,
    created: bool = False,
    documented_body: Any = None,
    media_type: str = "application/json",
) -> Callable[[Handler], Handler]:
    """The handler takes a `Call`, the path's parts by name, and optionally `query` and `body`.

    It returns a wire type, or its own response with the given `media_type`. `created`: it may answer 201.
    """

    def declare(handler: Handler) -> Handler:
        hints = get_type_hints(handler)
        body = hints.get("body")
        ENDPOINTS.append(
            Endpoint(
                method, path, handler, access, body, hints.get("query"), hints["return"],
                documented_body or body, created, media_type,
            )
        )  # fmt: skip
        return handler

    return declare


def decode(data: bytes | msgspec.Raw, expected: type[T], what: str = "The request") -> T:
    if len(data) > MAX_BODY and bytes(data).count(b",") >= MOST_VALUES and _has_too_many_values(data):
        raise bad_input(f"{what} has over {MOST_VALUES} values.", "Send it in smaller parts.", "too_large")
    try:
        return msgspec.json.decode(data, type=expected)
    except msgspec.ValidationError as error:
        raise bad_input(f"{what} is not valid: {str(error)[:300]}.", "See /openapi.json.") from None
    except (ValueError, RecursionError) as error:
        why = error.reason if isinstance(error, UnicodeError) and hasattr(error, "reason") else error
        raise bad_input(f"{what} is not JSON in UTF-8: {why}.", "Correct it.", "malformed_json") from None


@lru_cache(maxsize=256)
def _parse_query(text: str, expected: Any) -> Any:
    try:
        pairs = parse_qsl(text, keep_blank_values=True, errors="strict")
        if len(fields := dict(pairs)) < len(pairs):
            raise ValueError("a parameter is given twice")
        return msgspec.convert(fields, expected, strict=False)
    except ValueError as error:
        raise bad_input(f"The query is not valid: {str(error)[:300]}.", "See /openapi.json.") from None


@lru_cache(maxsize=256)
def parse_caller(header: str | None) -> Caller:
    if not header:
        return _ANONYMOUS
    return decode(header.encode(errors="surrogateescape"), Caller, f"The {CALLER_HEADER} header")


def json_response(result: object, status: int = 200) -> web.Response:
    return web.Response(body=_encode(result), status=status, content_type="application/json")


def error_response(error: Exception) -> web.Response:
    if isinstance(error, web.RequestPayloadError | HttpProcessingError):
        error = bad_input("The request's body is not valid HTTP/1.1.", "Check the client.")
    elif type(error) in (sqlite3.DatabaseError, sqlite3.OperationalError):
        assert isinstance(error, sqlite3.Error)
        log.error("store_failed", error=str(error))
        error = store_unavailable(error)
    elif not isinstance(error, SignforError):
        log.error("request_failed", exc_info=error)
        error = SignforError(
            "internal",
            f"The broker failed with {type(error).__name__}.",
            "The request may have been carried out.",
            "Check its status, and see the broker's log.",
        )
    response = json_response(error.as_json(), error.http_status)
    if error.http_status in (429, 503):
        response.headers["Retry-After"] = "1"
    elif error.http_status == 401:
        response.headers["WWW-Authenticate"] = "Bearer"
    return response
