"""Who makes a request, and what part it has in a message."""

from dataclasses import dataclass
from typing import NamedTuple

from signfor_broker.message import MAILBOX, Message
from signfor_broker.routes.base import Binding
from signfor_broker.rules import Seen


class Target(NamedTuple):
    name: str
    """A peer's name, or else the agent's own address."""
    binding: Binding
    is_peer: bool


@dataclass(frozen=True, slots=True)
class Actor:
    """Who makes a request."""

    name: str = ""
    target: Target | None = None
    """Where it can be answered."""
    keys: tuple[str, ...] = ()
    """Every binding that it runs in."""
    observed: bool = False
    confined: bool = False

    @property
    def label(self) -> str:
        return self.name or "the operator"

    def signed(self, remark: str | None) -> str:
        """Who did something and why, as evidence keeps it."""
        return f"by {self.label}: {remark}" if remark else f"by {self.label}"

    def is_addressee(self, message: Message) -> bool:
        return (
            message.receiver in self.keys
            or self._owns(message.recipient)
            or (
                message.route != MAILBOX
                and any(note.data and note.data.get("reader") in self.keys for note in message.notes)
            )
        )

    def is_sender(self, message: Message) -> bool:
        return self._owns(message.sender) or message.details.sender_key in self.keys

    def is_asker(self, message: Message) -> bool:
        """Whether replies to it come here."""
        return self._owns(message.reply_to) or message.details.reply_key in self.keys

    def _owns(self, name: str) -> bool:
        """An agent's own address can pass to another process. A peer's name passes only by `register`."""
        return (
            bool(name)
            and name == self.name
            and not (self.observed and self.target and not self.target.is_peer)
        )

    def may_read(self, message: Message) -> bool:
        """A confined agent cannot fetch what its own inbound policy kept from it, or has yet to see."""
        if not self.confined or self.is_sender(message) or not self.is_addressee(message):
            return True
        state = message.verdict
        kept_out = state.delivery in ("held", "refused", "dropped") or (
            message.has(Seen.VANISHED) and not state.verified
        )
        return not kept_out and state.transport not in ("pending", "not_sent")

    def can_answer_for(self, message: Message) -> bool:
        """Whether its ack or reply shows that the message arrived."""
        return self.is_addressee(message) and (not self.confined or self.may_read(message))
