"""`Client`: the same calls without `await`. It runs an `AsyncClient` on a thread of its own."""

import asyncio
import os
import threading
import weakref
from collections.abc import Callable, Coroutine
from functools import wraps
from typing import Any, Concatenate, ParamSpec, Self, TypeVar

from signfor.client import AsyncClient
from signfor.errors import bad_input

P = ParamSpec("P")
T = TypeVar("T")


def _blocking(
    method: Callable[Concatenate[AsyncClient, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate["Client", P], T]:
    @wraps(method)
    def call(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> T:
        if not self._stop.alive:
            raise bad_input("The client is closed.", "Make a new one.")
        if self._pid != os.getpid():
            raise bad_input("This client was made in another process.", "Make one in each process.")
        result = asyncio.run_coroutine_threadsafe(method(self._twin, *args, **kwargs), self._loop)
        try:
            return result.result()
        except KeyboardInterrupt:
            result.cancel()
            raise

    return call


def _constructor(twin: Callable[P, AsyncClient]) -> Callable[Concatenate["Client", P], None]:
    def construct(self: "Client", /, *args: P.args, **kwargs: P.kwargs) -> None:
        self._twin = twin(*args, **kwargs)
        self._pid = os.getpid()
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=_run, args=(self._loop, self._twin), name="signfor", daemon=True).start()
        self._stop = weakref.finalize(self, self._loop.call_soon_threadsafe, self._loop.stop)

    return construct


def _run(loop: asyncio.AbstractEventLoop, twin: AsyncClient) -> None:
    loop.run_forever()
    loop.run_until_complete(twin.aclose())
    # Calls that other threads still wait for end with an error.
    loop.run_until_complete(asyncio.wait([*asyncio.all_tasks(loop), loop.create_task(asyncio.sleep(0))]))
    loop.close()


class Client:
    """Takes the arguments of `AsyncClient`. Threads may share one, and their sends then share commits."""

    _twin: AsyncClient
    _pid: int
    _loop: asyncio.AbstractEventLoop
    _stop: "weakref.finalize[Any, Client]"

    __init__ = _constructor(AsyncClient)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._stop()

    call = _blocking(AsyncClient.call)
    send = _blocking(AsyncClient.send)
    reply = _blocking(AsyncClient.reply)
    ask = _blocking(AsyncClient.ask)
    broadcast = _blocking(AsyncClient.broadcast)
    gather = _blocking(AsyncClient.gather)
    status = _blocking(AsyncClient.status)
    messages = _blocking(AsyncClient.messages)
    thread = _blocking(AsyncClient.thread)
    audit = _blocking(AsyncClient.audit)
    inbox = _blocking(AsyncClient.inbox)
    ack = _blocking(AsyncClient.ack)
    read = _blocking(AsyncClient.read)
    verify = _blocking(AsyncClient.verify)
    cancel = _blocking(AsyncClient.cancel)
    dismiss = _blocking(AsyncClient.dismiss)
    resend = _blocking(AsyncClient.resend)
    complete = _blocking(AsyncClient.complete)
    release = _blocking(AsyncClient.release)
    register = _blocking(AsyncClient.register)
    peers = _blocking(AsyncClient.peers)
    whoami = _blocking(AsyncClient.whoami)
