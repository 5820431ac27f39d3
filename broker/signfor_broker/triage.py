"""What a person or a sender does about a stored message. Who did it and why becomes evidence."""

import anyio
from msgspec.structs import replace

from signfor.errors import SignforError, bad_input
from signfor.wire import SendRequest
from signfor_broker import lifecycle
from signfor_broker.actor import Actor
from signfor_broker.clock import millis
from signfor_broker.dispatch import Dispatch
from signfor_broker.loop_brake import LoopBrake
from signfor_broker.mailbox import can_withdraw
from signfor_broker.message import LINK, MAILBOX, Details, Message, Note
from signfor_broker.permissions import require_sender
from signfor_broker.rules import Seen
from signfor_broker.sending import Sending
from signfor_broker.store.database import Store
from signfor_broker.store.rows import UNSETTLED
from signfor_broker.store.transaction import Tx


class Triage:
    def __init__(self, store: Store, sending: Sending, dispatch: Dispatch, brake: LoopBrake) -> None:
        self._store = store
        self._sending = sending
        self._dispatch = dispatch
        self._brake = brake
        self._resending = anyio.Lock()

    async def verify(self, message_id: str, window: float | None) -> Message:
        """Open one more window, unless one is open or there is nothing to look for. Nothing is sent."""
        length = millis(window if window is not None else self._store.config.window or 30)

        def reopen(tx: Tx) -> Message:
            message = tx.find(message_id)
            state = message.verdict
            handed_over = state.transport in ("accepted", "unconfirmed")
            if handed_over and not message.deadline and not state.taken:
                tx.edit(message)
                lifecycle.open_window(message, length, tx.now)
            return message

        return await self._store.write(reopen)

    async def cancel(self, message_id: str, actor: Actor, reason: str) -> Message:
        message = await self.withdraw(message_id, actor, Note(Seen.CANCELLED, detail=actor.signed(reason)))
        state = message.verdict
        if state.transport == "not_sent":
            return message
        if message.has(Seen.RECALLED):
            raise SignforError(
                "outcome_unknown",
                f"The host of {message.recipient} may have {message.id}, and has not answered the cancel.",
                "The cancel is stored, and takes effect there if it is still in time.",
                f"See `signfor status {message.id}` once the link is back.",
            )
        how_far = "an inbox call has returned it" if message.route == MAILBOX else "it was handed over"
        raise SignforError(
            "too_late",
            f"It is too late to cancel {message.id}: {how_far} ({state.delivery}, {state.effect}).",
            "The receiver may have it.",
            f"Send {message.recipient} a message that says to disregard it.",
        )

    async def withdraw(self, message_id: str, actor: Actor, note: Note) -> Message:
        """Take it back if that is still possible, and return it as it then stands."""

        def take_back(tx: Tx, retracted: bool = False) -> Message:
            message = tx.find(message_id)
            require_sender(actor, message)
            if retracted or can_withdraw(tx, message):
                tx.note(message, note)
            elif message.route == LINK and not message.verdict.final and not message.has(Seen.RECALLED):
                # A copy is there or on its way, so only that host can say whether it is too late.
                tx.note(message, replace(note, kind=Seen.RECALLED, data={"as": note.kind}))
            return message

        message = await self._store.write(take_back)
        if message.route == LINK:
            return await self._dispatch.recalled(message)
        # Once the receiver has deleted it, that must be recorded even if our caller has gone.
        with anyio.CancelScope(shield=True):
            if await self._dispatch.retract(message):
                return await self._store.write_patiently(lambda tx: take_back(tx, retracted=True))
        return message

    async def dismiss(self, message_id: str, actor: Actor, reason: str) -> Message:
        def record(tx: Tx) -> Message:
            message = tx.find(message_id)
            if not message.verdict.reason:
                raise bad_input(
                    f"Message {message.id} needs no attention.", "There is nothing to dismiss.", "conflict"
                )
            _dismiss(tx, message, actor.signed(reason))
            return message

        return await self._store.write(record)

    async def resend(
        self, message_id: str, actor: Actor, to: str | None, reason: str | None
    ) -> tuple[Message, str]:
        """Return the new message, and a warning if the first may have arrived."""
        why = actor.signed(reason)
        # Copies are stored in turn, which keeps their order. The slow part, taking back, is not.
        async with self._resending:
            first, new = await self._store_copy(message_id, actor, to, why)
        if first.verdict.transport != "not_sent":
            first = await self.withdraw(first.id, actor, Note(Seen.SUPERSEDED, detail=why, locator=new.id))
        state = first.verdict
        if state.transport == "not_sent" or state.delivery in ("refused", "dropped"):
            return new, ""
        return (
            new,
            f"The first, {first.id}, may have arrived ({state.delivery}), so this may be a second copy.",
        )

    async def _store_copy(
        self, message_id: str, actor: Actor, to: str | None, why: str
    ) -> tuple[Message, Message]:
        old = self._store.find(message_id)
        require_sender(actor, old)
        body, details = self._store.body(old), old.details
        if body is None:
            raise bad_input(f"The body of {old.id} was erased.", "Write a new message.", "conflict")
        usual_windows = millis(self._store.config.window), millis(self._store.config.mailbox_window)
        request = SendRequest(
            body,
            to=to or old.recipient,
            sender=old.sender or None,
            reply_to=old.reply_to if old.reply_to not in ("", old.sender) else None,
            in_reply_to=old.in_reply_to or None,
            reply_within=(details.reply_by - old.created) / 1000 if details.reply_by else None,
            expires_in=(details.expires_at - old.created) / 1000 if details.expires_at else None,
            window=None if old.window in usual_windows else old.window / 1000,
            wait_for_idle=details.wait_for_idle or None,
            traceparent=details.traceparent or None,
            delegation=details.delegation,
            report=details.report,
        )
        plan = await self._sending.plan(request, actor if old.sender else Actor(), Details(resend_of=old.id))

        def store(tx: Tx) -> tuple[Message, Message]:
            first = tx.find(old.id)
            (new,) = self._sending.store(tx, [request], [plan], actor)
            if isinstance(new, SignforError):
                raise new
            assert isinstance(new, Message)
            tx.note(first, Note(Seen.RESENT, detail=why, locator=new.id))
            if can_withdraw(tx, first):
                tx.note(first, Note(Seen.SUPERSEDED, detail=why, locator=new.id))
            _dismiss(tx, first, f"{why} (resent)")
            return first, new

        return await self._store.write(store)

    async def complete(self, message_id: str, actor: Actor, evidence: str) -> Message:
        def record(tx: Tx) -> Message:
            message = tx.find(message_id)
            parent = tx.get(message.in_reply_to) if message.in_reply_to else None
            # An answer to a request is that worker's own work too.
            work = parent if parent and parent.details.reply_by and not message.details.reply_by else message
            if actor.is_addressee(message) or (actor.is_sender(message) and actor.is_addressee(work)):
                raise bad_input(
                    f"{actor.name} is the addressee of {work.id}, and cannot accept its own work.",
                    "Reply with the result. Whoever asked completes the request's id.",
                    "forbidden",
                )
            state = message.verdict
            never_arrived = (
                state.transport in ("sending", "not_sent")
                or state.delivery in ("held", "refused", "dropped")
                or state.effect == "staged"
                or can_withdraw(tx, message)
            )
            if never_arrived:
                raise bad_input(
                    f"Message {message.id} has not reached {message.recipient}, so there is no result.",
                    "Cancel or dismiss it if the work is no longer needed.",
                    "conflict",
                )
            if not message.has(Seen.COMPLETED):
                tx.mark(message, Seen.COMPLETED, actor.signed(evidence))
            return message

        return await self._store.write(record)

    async def release(self, message_id: str, actor: Actor) -> Message:
        """Let go of everything that the brake holds for this message's receiver."""

        def record(tx: Tx) -> Message:
            message = tx.find(message_id)
            if not message.has(Seen.BRAKED):
                raise bad_input(
                    f"The loop brake does not hold {message.id}.", "See `signfor status`.", "conflict"
                )
            for held in tx.select(
                f"{UNSETTLED} AND receiver = ? AND facts & ?", message.receiver, 1 << Seen.BRAKED
            ):
                tx.mark(held, Seen.RELEASED, f"by {actor.label}")
                held.waiting_for = ""
                self._brake.release(held.details.sender_key, held.receiver)
            return message

        return await self._store.write(record)


def _dismiss(tx: Tx, message: Message, why: str) -> None:
    reason = message.verdict.reason
    if reason and not message.has(Seen.DISMISSED):
        tx.note(message, Note(Seen.DISMISSED, detail=why, data={"reason": reason}))
