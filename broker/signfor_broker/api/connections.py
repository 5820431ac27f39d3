"""Bound the open connections, so that clients leave descriptors for the store and the routes."""

import asyncio
import resource

from aiohttp import web
from aiohttp.http_exceptions import LineTooLong

from signfor.errors import bad_input
from signfor_broker.api.endpoints import error_response

LONGEST_URL = 16 << 10
LONGEST_HEADER = 8 << 10


class Connections:
    """Of every listener. When there are too many, the one that has been idle for longest is closed."""

    def __init__(self, max_connections: int) -> None:
        descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
        self.most_open = max(2 * max_connections, 64)
        if descriptors > 0:
            self.most_open = min(self.most_open, descriptors // 2)
        self.most_waits = min(max_connections, self.most_open * 3 // 4)
        self.most_requests = (self.most_waits + self.most_open) // 2
        """Beyond `most_waits`, for the sends and acks that end the waits."""
        self.busy: set[web.RequestHandler] = set()
        self._open: dict[web.RequestHandler, asyncio.Transport] = {}
        """The longest unused comes first."""

    def opened(self, connection: web.RequestHandler, transport: asyncio.Transport) -> None:
        self._open[connection] = transport
        if len(self._open) > self.most_open:
            self._open.pop(next(other for other in self._open if other not in self.busy)).abort()

    def done_with(self, connection: web.RequestHandler) -> None:
        self.busy.discard(connection)
        if transport := self._open.pop(connection, None):
            self._open[connection] = transport

    def closed(self, connection: web.RequestHandler) -> None:
        self._open.pop(connection, None)


class _Connection(web.RequestHandler):
    def handle_error(
        self,
        request: web.BaseRequest,
        status: int = 500,
        exc: BaseException | None = None,
        message: str | None = None,
    ) -> web.StreamResponse:
        """aiohttp's own answer quotes the request, token and all, and does not read as a refusal."""
        if status != 400:
            return super().handle_error(request, status, exc, message)
        if isinstance(exc, LineTooLong):
            fact = f"The URL is over {LONGEST_URL} bytes, or a header over {LONGEST_HEADER}."
            error = bad_input(fact, "Use shorter names, ids and words.", "too_large")
        else:
            error = bad_input(
                "The request is not valid HTTP/1.1.", "Percent-encode the URL, and check http:// or https://."
            )
        response = error_response(error)
        response.force_close()
        return response


class BoundedServer(web.Server):
    """Serves the application of `inner`."""

    def __init__(self, inner: web.Server, connections: Connections) -> None:
        # Without handler_cancellation a wait would outlive the client that gave up on it.
        super().__init__(
            inner.request_handler, request_factory=inner.request_factory, handler_cancellation=True
        )
        self._bound = connections

    def __call__(self) -> web.RequestHandler:
        return _Connection(
            self,
            loop=asyncio.get_running_loop(),
            access_log=None,  # type: ignore[arg-type]
            auto_decompress=False,
            max_line_size=LONGEST_URL,
            max_field_size=LONGEST_HEADER,
        )

    def connection_made(self, handler: web.RequestHandler, transport: asyncio.Transport) -> None:
        super().connection_made(handler, transport)
        self._bound.opened(handler, transport)

    def connection_lost(self, handler: web.RequestHandler, exc: BaseException | None = None) -> None:
        super().connection_lost(handler, exc)
        self._bound.closed(handler)
