"""The broker's own health and lifetime."""

import asyncio
import os
from importlib.metadata import version

import anyio

from signfor.errors import bad_input
from signfor.wire import BrokerInfo, Health
from signfor_broker.api.endpoints import Call, endpoint

VERSION = version("signfor")


@endpoint("GET", "/healthz", "public")
async def health(call: Call) -> Health:
    """Commit a write. 503 if the store cannot take one."""
    with anyio.move_on_after(5):
        await call.broker.store.check_writable()
        return Health("ok", VERSION)
    raise bad_input("The store did not commit within 5 s.", "Check the disk.", "store_unavailable")


@endpoint("GET", "/v1/broker")
async def info(call: Call) -> BrokerInfo:
    """Where this broker runs and listens."""
    return BrokerInfo(
        os.getpid(),
        call.broker.config.home,
        VERSION,
        call.server.urls,
        len(asyncio.all_tasks()),
        call.broker.link.trouble if call.broker.link else None,
    )


@endpoint("POST", "/v1/broker/stop")
async def stop(call: Call) -> BrokerInfo:
    """Stop the broker. Open windows resume at its next start."""
    call.broker.stopping.set()
    return await info(call)
