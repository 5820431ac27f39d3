"""Record how a task ended, and the user's correction. Neither changes a status."""

import msgspec

from signfor.errors import bad_input
from signfor.wire_learning import Outcome, OutcomeRequest
from signfor_broker.clock import rfc3339
from signfor_broker.learning.episodes import outcome_of
from signfor_broker.learning.signer import Signer
from signfor_broker.learning.standing import ruling
from signfor_broker.message import Message
from signfor_broker.store.transaction import Tx


def record_outcome(tx: Tx, message_id: str, request: OutcomeRequest, signer: Signer) -> Message:
    """A result alone keeps an earlier correction, and the other way round."""
    message = tx.find(message_id)
    if request.clear:
        signer.require_operator("clear an outcome")
        tx.execute("DELETE FROM outcomes WHERE message = ?", message.seq)
        if not (request.result or request.correction or request.layer):
            return message
    if not (request.result or request.correction):
        raise bad_input("There is no result and no correction.", "Give either, or both.")
    if request.correction or request.layer:
        signer.require_operator("correct a message or name its failing layer")
    result, correction, layer = request.result, request.correction, request.layer
    earlier = outcome_of(tx, message)
    # An agent's belief is not carried over, or it would pass for the operator's word.
    if earlier and earlier.by_operator:
        signer.require_operator("change an outcome that the operator recorded")
        result, correction = result or earlier.result, correction or earlier.correction
    else:
        earlier = None
    if correction or result == "failed":
        layer = layer or (earlier.layer if earlier else None)
    elif layer:
        raise bad_input(
            "A layer says where it failed, but nothing did.", "Add a correction, or leave it out."
        )
    outcome = Outcome(result, correction, layer, signer.name, signer.is_operator, rfc3339(tx.now))
    stored = msgspec.json.encode(outcome).decode()
    tx.execute("INSERT OR REPLACE INTO outcomes VALUES (?, ?, ?)", message.seq, ruling(outcome), stored)
    return message
