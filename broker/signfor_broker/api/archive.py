"""Search, redact and back up."""

from signfor.wire import Backup, BackupRequest, Receipt, RedactRequest, SearchPage, SearchQuery
from signfor_broker import redaction
from signfor_broker.api.endpoints import Call, endpoint
from signfor_broker.backup import back_up
from signfor_broker.message import Note
from signfor_broker.rules import Seen


@endpoint("GET", "/v1/search")
async def search(call: Call, query: SearchQuery) -> SearchPage:
    """Messages whose bodies hold every word of `q`, newest first. Ask again while `unindexed` is not 0."""
    return await call.broker.search.page(query)


@endpoint("POST", "/v1/messages/{id}/redact")
async def redact(call: Call, id: str, body: RedactRequest) -> Receipt:
    """Erase a message's text and keep its receipt. One that has not left is cancelled."""
    broker = call.broker
    actor = await call.actor()
    why = actor.signed(body.reason)
    # A queue or another host may still give it up.
    await broker.triage.withdraw(id, actor, Note(Seen.CANCELLED, detail=f"{why} (redacted)"))
    message = await redaction.redact(broker.store, broker.search, id, why)
    receipt = broker.receipts.of(message)
    receipt.warning = redaction.copies(broker.store, message)
    return receipt


@endpoint("POST", "/v1/backup")
async def backup(call: Call, body: BackupRequest) -> Backup:
    """Write a consistent copy of the store to a new file on the broker's machine."""
    return await back_up(call.broker.store, body.path)
