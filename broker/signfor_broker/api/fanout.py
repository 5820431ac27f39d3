"""Broadcast and gather."""

from signfor.wire import Broadcast, BroadcastRequest, Gathered, GatherRequest, WaitQuery
from signfor_broker.api.endpoints import Call, endpoint


@endpoint("POST", "/v1/broadcasts", "peer", created=True)
async def broadcast(call: Call, body: BroadcastRequest, query: WaitQuery) -> Broadcast:
    """Send one text to many (201). Without `confirm_count` it only lists the recipients (200)."""
    result = await call.broker.fanout.broadcast(body, await call.actor(), query)
    call.status = 201 if result.broadcast_id else 200
    return result


@endpoint("POST", "/v1/gather", "peer")
async def gather(call: Call, body: GatherRequest) -> Gathered:
    """Wait for the answers to requests or broadcasts, and say why each silent peer is silent."""
    actor = await call.confined_actor()
    gathered = await call.broker.fanout.gather(body, actor)
    call.server.admit_again(call)
    return gathered
