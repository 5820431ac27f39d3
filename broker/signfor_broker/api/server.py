"""Listen on the unix socket and on TCP, and hand each request to its endpoint."""

import asyncio
import os
import ssl
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import AsyncExitStack, asynccontextmanager
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules
from urllib.parse import urlsplit

import anyio
from aiohttp import web

from signfor.errors import SignforError, bad_input, overloaded
from signfor.locate import CALLER_HEADER, socket_path
from signfor.wire import InboxQuery, PageQuery
from signfor_broker import api
from signfor_broker.api.access import Gate, is_loopback, operator_token
from signfor_broker.api.connections import BoundedServer, Connections
from signfor_broker.api.endpoints import ENDPOINTS, Call, Endpoint, error_response, parse_caller
from signfor_broker.api.transfers import SMALL, Answers, Uploads
from signfor_broker.api.visits import Visits
from signfor_broker.broker import Broker

_READS_BY_POST = ("/v1/gather", "/v1/receipts")
_WAITS_WITHOUT_A_QUERY = (*_READS_BY_POST, "/v1/events")
_LISTS_AT_ONCE = 8
"""Each holds its page while it waits for the next scan."""


class Server:
    def __init__(self, broker: Broker, stack: AsyncExitStack) -> None:
        self.broker = broker
        self.token = operator_token(broker.config.home)
        self.urls: list[str] = []
        self._stack = stack
        self._gate = Gate(broker.store, self.token, {host.lower() for host in broker.config.allowed_hosts})
        self.visits = Visits()
        self._loopback_url = ""
        self._opening = anyio.Lock()
        self._connections = Connections(broker.config.max_connections)
        self.uploads = Uploads()
        self._answers = Answers()
        self._lists = asyncio.Semaphore(_LISTS_AT_ONCE)

    async def listen_on_socket(self) -> None:
        """The caller holds the home's lock, so a file at this path is a dead broker's."""
        path = socket_path(self.broker.config.home)
        try:
            await web.UnixSite(await self._runner(None), path, backlog=1024).start()
        except OSError as error:
            raise _cannot_listen(
                f"Cannot listen on {path}: {error}.", "Use a shorter SIGNFOR_HOME."
            ) from error
        os.chmod(path, 0o600)
        self._stack.callback(Path(path).unlink, missing_ok=True)

    async def listen_on_tcp(self, address: str, *, configured_tls: bool = True) -> str:
        """Return the URL. Port 0 picks a free one."""
        config = self.broker.config
        try:
            parts = urlsplit(f"//{address}")
            host, port = parts.hostname, parts.port
            if not host or port is None:
                raise ValueError("it needs the form HOST:PORT")
            context = None
            if config.tls_cert and configured_tls:
                context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
                context.load_cert_chain(
                    config.path(config.tls_cert), config.path(config.tls_key) if config.tls_key else None
                )
            if not (context or is_loopback(host) or config.behind_tls_proxy):
                raise _cannot_listen(
                    f"{address} is not a loopback address, and without TLS tokens would travel in the clear.",
                    "Give --tls-cert and --tls-key, or --behind-tls-proxy if a proxy provides TLS.",
                )
            runner = await self._runner(self._gate)
            await web.TCPSite(runner, host, port, ssl_context=context, backlog=1024).start()
        except (OSError, ValueError) as error:
            raise _cannot_listen(
                f"Cannot listen on {address}: {error}.",
                "Check the address, and the files tls_cert and tls_key.",
            ) from error
        self._gate.hosts.add(host)
        shown = f"[{host}]" if ":" in host else host
        self.urls.append(f"{'https' if context else 'http'}://{shown}:{runner.addresses[0][1]}")
        return self.urls[-1]

    async def loopback_url(self) -> str:
        """A listener for the page, opened when it is first asked for."""
        async with self._opening:
            if not self._loopback_url:
                self._loopback_url = await self.listen_on_tcp("127.0.0.1:0", configured_tls=False)
        return self._loopback_url

    @staticmethod
    def came_by_tcp(request: web.Request) -> bool:
        return not isinstance(request.get_extra_info("sockname"), str)

    def admit_again(self, call: Call) -> None:
        """For a stream, which must end when its token is revoked."""
        if call.caller.confined and self.came_by_tcp(call.request):
            self._gate.admit(call.request, call.caller)

    async def _runner(self, gate: Gate | None) -> web.ServerRunner:
        app = web.Application()
        for endpoint in ENDPOINTS:
            # By default a part of the path may hold no braces, which a peer's name can.
            pattern = endpoint.path.replace("}", ":[^/]+}")
            app.router.add_route(endpoint.method, pattern, self._handler(endpoint, gate))
        app.router.add_route("*", "/{path:(?s:.*)}", self._handler(None, gate))
        routing = web.AppRunner(app)
        await routing.setup()
        assert routing.server
        runner = web.ServerRunner(BoundedServer(routing.server, self._connections), shutdown_timeout=0.2)
        await runner.setup()
        self._stack.push_async_callback(runner.cleanup)
        return runner

    def _handler(
        self, endpoint: Endpoint | None, gate: Gate | None
    ) -> Callable[[web.Request], Awaitable[web.StreamResponse]]:
        connections, uploads = self._connections, self.uploads
        query = endpoint and endpoint.query
        lists = query and issubclass(query, PageQuery) and query is not InboxQuery

        async def handle(request: web.Request) -> web.StreamResponse:
            connections.busy.add(connection := request.protocol)
            try:
                caller = parse_caller(request.headers.get(CALLER_HEADER))
                if gate:
                    gate.check_browser(request)
                    if not endpoint or not (
                        endpoint.access == "public" or self.visits.admits(request, endpoint.path)
                    ):
                        caller = gate.admit(request, caller)
                if not endpoint:
                    return await _no_such_endpoint(request)
                if len(connections.busy) > connections.most_waits:
                    self._require_room(request, endpoint)
                call = Call(self, self.broker, request, caller)
                if lists:
                    async with self._lists:
                        response = await endpoint.answer(call)
                else:
                    response = await endpoint.answer(call)
                answer = getattr(response, "body", b"")
                if len(answer) <= 2 * SMALL or endpoint.media_type != "application/json":
                    return response
                uploads.release(request)
                only_reads = endpoint.method == "GET" or endpoint.path in _READS_BY_POST
                return await self._answers.write(request, answer, response.status, only_reads=only_reads)
            except ConnectionError:
                return web.Response(status=499)
            except Exception as error:
                return error_response(error)
            finally:
                connections.done_with(connection)
                uploads.release(request)

        return handle

    def _require_room(self, request: web.Request, endpoint: Endpoint) -> None:
        waits = endpoint.path in _WAITS_WITHOUT_A_QUERY or request.query.get("wait", "").strip("0.")
        if waits or len(self._connections.busy) > self._connections.most_requests:
            raise overloaded(
                f"The broker is already serving {self._connections.most_waits} requests, which is its limit.",
                "Retry in a moment, or without a wait." if waits else "Retry in a moment.",
            )


async def _no_such_endpoint(request: web.Request) -> web.Response:
    allowed: set[str] = set()
    for resource in request.app.router.resources():
        allowed |= (await resource.resolve(request))[1] - {"*"}
    if not allowed:
        raise bad_input("There is no such endpoint.", "See /openapi.json.", "not_found")
    methods = ", ".join(sorted(allowed))
    response = error_response(
        bad_input("That method does not apply here.", f"Use {methods}.", "method_not_allowed")
    )
    response.headers["Allow"] = methods
    return response


def _cannot_listen(fact: str, action: str) -> SignforError:
    return SignforError("cannot_listen", fact, "The broker does not listen there.", action)


@asynccontextmanager
async def open_server(broker: Broker) -> AsyncIterator[Server]:
    for module in iter_modules(api.__path__):
        import_module(f"{api.__name__}.{module.name}")
    async with AsyncExitStack() as stack:
        server = Server(broker, stack)
        if broker.config.listen:
            await server.listen_on_tcp(broker.config.listen)
        await server.listen_on_socket()
        yield server
