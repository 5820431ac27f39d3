"""Erase a message's text from the store's files, and keep its receipt."""

import sqlite3

import anyio
from msgspec.structs import replace

from signfor.errors import SignforError, bad_input
from signfor_broker.mailbox import can_withdraw
from signfor_broker.message import LINK, Message, encode_details, host_of
from signfor_broker.rules import Seen
from signfor_broker.search import Search, forget
from signfor_broker.store.database import Store
from signfor_broker.store.files import database_path, size_of
from signfor_broker.store.transaction import Tx

_READERS_PATIENCE = 10


async def redact(store: Store, search: Search, message_id: str, why: str) -> Message:
    def erase(tx: Tx) -> Message:
        message = tx.find(message_id)
        if message.has(Seen.REDACTED):
            return message
        # A hand-over can still be taken back, and would then be tried again with no text.
        if message.verdict.transport == "sending":
            raise bad_input(
                f"Message {message.id} is being handed over.", "Try again in a moment.", "conflict"
            )
        if can_withdraw(tx, message):
            tx.mark(message, Seen.CANCELLED, f"{why} (redacted)")
        tx.mark(message, Seen.REDACTED, why)
        message.options = encode_details(replace(message.details, delegation=None, report=None))
        tx.execute("DELETE FROM bodies WHERE seq = ?", message.seq)
        forget(tx, [message.seq])
        return message

    # Once the text is unreadable, the files are cleaned even if the caller has gone.
    with anyio.CancelScope(shield=True):
        message = await search.write(erase)
        try:
            await _scrub(store)
        except (sqlite3.Error, TimeoutError) as error:
            cause = str(error) or "a backup or another program is reading it"
            raise SignforError(
                "store_unavailable",
                f"The store could not be rewritten: {cause}.",
                f"The text of {message.id} is no longer served, but its bytes may still be on disk.",
                "Remove the cause and run `signfor redact` again.",
            ) from error
    return message


async def _scrub(store: Store) -> None:
    # secure_delete is not enough: a row that SQLite once moved can leave a copy in its old page's free space.
    try:
        await store.maintain("PRAGMA temp_store = FILE; VACUUM")
    finally:
        await store.maintain("PRAGMA temp_store = MEMORY")
    with anyio.fail_after(_READERS_PATIENCE):
        while True:
            await store.maintain("PRAGMA wal_checkpoint(TRUNCATE)")
            if not size_of(f"{database_path(store.config.home)}-wal"):
                return
            await anyio.sleep(0.05)


def copies(store: Store, message: Message) -> str | None:
    """A warning that names the other messages that were made from the same text."""
    others = [message.details.resend_of, *(n.locator for n in message.notes if n.kind == Seen.RESENT)]
    left = [other.id for other in store.get_many(others).values() if not other.has(Seen.REDACTED)]
    if broadcast := message.details.broadcast_id:
        left.append(f"the other messages of broadcast {broadcast}")
    if message.route == LINK and message.has(Seen.INTENT):
        left.append(f"the store of the host {host_of(message.receiver)}")
    return f"The same text is also stored in: {', '.join(left)}." if left else None
