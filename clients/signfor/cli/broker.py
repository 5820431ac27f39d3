"""Call the broker with the standard library alone, which starts several times as fast as any HTTP package."""

from __future__ import annotations

import http.client
import json
import socket
from contextlib import suppress

from signfor.errors import OutcomeUnknown, connect_error, not_utf8
from signfor.locate import ANSWER_TIMEOUT, Location, error_in, segment

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any


class Broker:
    def __init__(self, acting_as: str | None = None, location: Location | None = None) -> None:
        self.location = location or Location()
        self._headers = self.location.headers(self.location.caller(acting_as))

    def open(
        self, method: str, target: str, body: object = None, *, timeout: float | None, **headers: str
    ) -> http.client.HTTPResponse:
        """The answer as a stream, once its status says that it is not an error."""
        try:
            data = None if body is None else json.dumps(body, ensure_ascii=False).encode()
        except UnicodeError:
            raise not_utf8() from None
        connection = self._connect()
        connection.sock.settimeout(timeout)
        try:
            # The broker may refuse a request, and hang up, before all of it is written.
            with suppress(BrokenPipeError, ConnectionResetError):
                connection.request(method, target, data, self._headers | headers | {"Connection": "close"})
            response = connection.getresponse()
            if response.status >= 300:
                raise error_in(response.status, response.read())
        except (OSError, http.client.HTTPException) as error:
            raise _no_answer(error) from error
        return response

    def _connect(self) -> http.client.HTTPConnection:
        location = self.location
        connection = http.client.HTTPConnection(location.host, location.port, timeout=ANSWER_TIMEOUT)
        try:
            if location.socket:
                connection.sock = socket.socket(socket.AF_UNIX)
                connection.sock.settimeout(ANSWER_TIMEOUT)
                connection.sock.connect(location.socket)
            else:
                connection.connect()
                if context := location.tls():
                    connection.sock = context.wrap_socket(connection.sock, server_hostname=location.host)
        except OSError as error:
            raise connect_error(error, str(location)) from error
        return connection

    def call(self, method: str, path: str, body: object = None, *, waits: float = 0, **query: object) -> Any:
        """`waits` is how long the broker was asked to wait."""
        with self.open(
            method, self.location.target(path, query), body, timeout=waits + ANSWER_TIMEOUT
        ) as response:
            try:
                answer = response.read()
            except (OSError, http.client.HTTPException) as error:
                raise _no_answer(error) from error
        try:
            return json.loads(answer)
        except ValueError:
            raise error_in(response.status, answer) from None

    def pages(self, method: str, path: str, body: object = None, **query: Any) -> Iterator[Any]:
        while True:
            yield (page := self.call(method, path, body, **query))
            if not page["next_cursor"]:
                return
            query["cursor"] = page["next_cursor"]

    def whole_list(self, path: str, **query: Any) -> Any:
        first, *rest = self.pages("GET", path, limit=1000, **query)
        return first | {
            "items": [item for page in (first, *rest) for item in page["items"]],
            "next_cursor": None,
        }


def _no_answer(error: Exception) -> OutcomeUnknown:
    return OutcomeUnknown("it timed out" if isinstance(error, TimeoutError) else "the connection ended")


def message_path(message_id: str, action: str = "") -> str:
    return f"/v1/messages/{segment(message_id)}{action and '/'}{action}"


def given(**fields: object) -> dict[str, object]:
    return {name: value for name, value in fields.items() if value is not None}
