"""A message's text in the input box: where it is, what that proves, and when it may get a key."""

from collections.abc import Callable
from typing import Literal

import anyio

from signfor_broker.envelope import header
from signfor_broker.message import Message, Note
from signfor_broker.routes.terminal.pane import Pane, View
from signfor_broker.routes.terminal.profiles.base import ENVELOPE_END, Profile, Typed, squashed
from signfor_broker.rules import Seen

Place = Literal["alone", "with_other_text", "absent", "out_of_view"]
IN_THE_BOX = ("alone", "with_other_text")
TRIES = 5
_SECONDS_TO_CLEAR = 1.5
_HEADER, _PLACEHOLDER = "[signformessage", "[Pasted"  # How they start, squashed.

_OBSTACLES = {
    "alone": "the pane keeps changing",
    "with_other_text": "the box holds other text too",
    "absent": "the text has not appeared in the box",
    "out_of_view": "the box is not in view, or does not show the message's id",
}
_PARTLY_HIDDEN = "a part of the box is out of view, and may hold a person's text"
_ONCE_SUBMITTED = (Seen.CLEARED, Seen.RETURNED, Seen.ENQUEUED, Seen.QUEUED, Seen.IN_HISTORY)
_REMEDY_RESULTS = (Seen.REMEDY_CLEARED, Seen.REMEDY_STILL_STAGED, Seen.REMEDY_REFUSED)


def place_of(profile: Profile, view: View, message_id: str, typed: Callable[[], Typed]) -> Place:
    """`typed` is called only when the box could hold the text, since that loads the body."""
    if view.gone:
        return "absent"
    if view.screen is None or view.reading.box is None:
        return "out_of_view"
    shown = squashed(view.reading.box)
    named = squashed(header(message_id)) in shown
    if (named or shown.endswith(ENVELOPE_END)) and profile.holds(view.screen, typed()):
        return "alone"
    if named:
        return "with_other_text"
    head_unseen = view.reading.scrolled or shown.count(ENVELOPE_END) > shown.count(_HEADER)
    # A placeholder with no header before it may hide ours.
    collapsed = _PLACEHOLDER in shown.partition(_HEADER)[0]
    return "out_of_view" if head_unseen or collapsed else "absent"


def is_taken(message: Message) -> bool:
    return message.verdict.taken


def was_submitted(message: Message) -> bool:
    """Then text of it in the box is a person's doing, and no key follows by itself."""
    return any(map(message.has, _ONCE_SUBMITTED))


def has_arrived(message: Message) -> bool:
    """Then text of it in the box is a copy that a person has recalled: their draft."""
    return message.has(Seen.ANSWERED) or (
        was_submitted(message) and (is_taken(message) or message.has(Seen.ACKED))
    )


def only_in_memory(message: Message) -> bool:
    """It left the box, and the agent's records, which are being read, have never held it."""
    recorded = message.last(Seen.IN_HISTORY) or message.last(Seen.QUEUED) or message.has(Seen.ENQUEUED)
    being_read = message.deadline and not message.has(Seen.UNREADABLE)
    return bool(message.has(Seen.CLEARED) and being_read and not (recorded or has_arrived(message)))


def news(message: Message, place: Place) -> list[Note]:
    """What a later look adds to a message's evidence."""
    kinds = []
    if place in IN_THE_BOX and not is_taken(message):
        kinds += [Seen.ACCEPTED, Seen.RETURNED if was_submitted(message) else Seen.STAGED]
    elif place == "absent" and (message.has(Seen.STAGED) or not is_taken(message)):
        kinds.append(Seen.CLEARED)
    if kinds and message.has(Seen.REMEDY_INTENDED) and not any(map(message.has, _REMEDY_RESULTS)):
        kinds.append(Seen.REMEDY_CLEARED if place == "absent" else Seen.REMEDY_STILL_STAGED)
    return [Note(kind) for kind in kinds if not message.has(kind)]


class Text:
    """One message's text in the box, as the last look found it."""

    def __init__(self, pane: Pane, message: Message, typed: Typed, *, fresh: bool = False) -> None:
        """`fresh`: it has just been pasted into an empty box, so what has scrolled out of view is its own."""
        self._pane = pane
        self._fresh = fresh
        self.message = message
        self.typed = typed
        self.place: Place = "absent"
        self.obstacle = ""
        self.was_seen = False

    def has_the_focus(self, view: View) -> bool:
        profile = self._pane.pin.profile
        self.place = place_of(profile, view, self.message.id, lambda: self.typed)
        self.was_seen |= self.place in IN_THE_BOX
        self.obstacle = view.detail or view.reading.blocker or _OBSTACLES[self.place]
        if self.place != "alone" or view.reading.blocker or not view.screen:
            return False
        if self._fresh or profile.holds(view.screen, self.typed, all_in_view=True):
            return True
        self.obstacle = _PARTLY_HIDDEN
        return False

    async def pressable(self, patience: float) -> View | None:
        view = await self._pane.watch(self.has_the_focus, patience)
        return view if self.has_the_focus(view) else None

    async def press(self, patience: float) -> bool:
        """Press the submit key if the box holds exactly this text and has the focus."""
        if settle := self._pane.pin.profile.settle:
            if not await self.pressable(patience):
                return False
            await anyio.sleep(settle)
        for _ in range(TRIES):
            if not (view := await self.pressable(patience)):
                break
            if await self._pane.press_submit(view, self.message.id):
                return True
        return False

    async def leaves(self) -> Place:
        await self._pane.watch(
            lambda view: not self.has_the_focus(view) and self.place == "absent", _SECONDS_TO_CLEAR
        )
        return self.place
