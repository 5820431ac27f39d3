"""What a confined caller (MCP, or a peer's token) may touch: its own messages and their threads."""

from signfor.errors import SignforError, bad_input
from signfor_broker.actor import Actor
from signfor_broker.message import Message
from signfor_broker.store.rows import Rows


def require_party(rows: Rows, actor: Actor, message: Message) -> None:
    def takes_part(other: Message) -> bool:
        return actor.is_sender(other) or actor.is_addressee(other) or actor.is_asker(other)

    if not actor.confined or takes_part(message):
        return
    thread = rows.select("WHERE id = ?1 OR (thread != '' AND thread = ?1)", message.thread_id)
    if not any(map(takes_part, thread)):
        raise forbidden("That message is in a thread that this caller has no part in.")


def require_sender(actor: Actor, message: Message) -> None:
    if actor.confined and not actor.is_sender(message):
        raise forbidden("That message is another sender's.")


def require_identity(actor: Actor) -> str:
    if not actor.name:
        raise bad_input(
            "The caller has no identity.", "Give --as NAME, or set SIGNFOR_PEER.", "unknown_identity"
        )
    return actor.name


def forbidden(fact: str) -> SignforError:
    return bad_input(fact, "Ask the rig's operator.", "forbidden")
