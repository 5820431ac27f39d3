"""The approved rules that fit a message. This is all that a rule can do."""

from functools import lru_cache

import msgspec
import structlog

from signfor.wire import Advice
from signfor.wire_learning import Rule
from signfor_broker.learning.episodes import fires, standing_of
from signfor_broker.message import Message
from signfor_broker.store.rows import Rows

log = structlog.get_logger()
_decode = lru_cache(maxsize=1024)(msgspec.json.Decoder(Rule).decode)


def advice_for(rows: Rows, message: Message) -> list[Advice]:
    try:
        approved = rows.db.execute("SELECT rule FROM rules WHERE state = 'approved' ORDER BY id").fetchall()
        if not approved:
            return []
        stands = standing_of(rows, message)
        return [
            Advice(rule.name, rule.do, rule.author, rule.approver or "")
            for rule in (_decode(stored) for (stored,) in approved)
            if fires(rule.condition, message, stands)
        ]
    except Exception as error:
        # A receipt is owed whatever state the rules are in.
        log.error("advice_failed", message_id=message.id, error=str(error))
        return []
