"""Follow a conversation that a person has moved to a background process with ←."""

from collections.abc import Sequence
from typing import Any

from signfor_broker.message import Message
from signfor_broker.routes.base import Observation, Wait
from signfor_broker.routes.claude.inbox import Inbox
from signfor_broker.routes.claude.registry import NO_JOB, Session
from signfor_broker.rules import Seen


class FollowingInbox(Inbox):
    """A parked process still has an inbox, but holds what it gets for a dialog that it never shows."""

    async def ready(self, message: Message) -> Wait | dict[str, Any]:
        session = self._session.refreshed()
        if not session.parked_job_id:
            return await super().ready(message)
        job = session.job()
        if not job or not job.messaging_socket_path:
            return Wait("offline", 2, NO_JOB)
        await self.ledger.move_pending(
            self.binding.key, job.binding(self.binding.address), also_of_peers=True
        )
        return Wait("busy", 0, "the conversation has moved to a background process")

    async def look(self, watched: Sequence[Message]) -> list[Observation]:
        return without_false_resets(await super().look(watched), self._records.session, watched)


def without_false_resets(
    found: list[Observation], now: Session, watched: Sequence[Message]
) -> list[Observation]:
    """Parking starts a new transcript, as /clear does, but the model forgets nothing."""
    if not now.parked_job_id:
        return found
    sent_since = {m.id for m in watched if m.mark.get("session", {}).get("parkedJobId") == now.parked_job_id}
    return [seen for seen in found if seen.note.kind != Seen.RESET or seen.message_id in sent_since]
