"""Look, paste, look, submit, and at most one more Enter. One message at a time is in a pane's box."""

from functools import partial

import anyio

from signfor.errors import SignforError
from signfor_broker.message import Message, Note
from signfor_broker.routes.base import Ledger, NothingLeft, Observation, Wait
from signfor_broker.routes.terminal import process
from signfor_broker.routes.terminal.box import (
    IN_THE_BOX,
    TRIES,
    Text,
    has_arrived,
    is_taken,
    news,
    only_in_memory,
    place_of,
    was_submitted,
)
from signfor_broker.routes.terminal.compose import compose, needs_pointer
from signfor_broker.routes.terminal.pane import Pane, View
from signfor_broker.routes.terminal.profiles.base import Typed
from signfor_broker.rules import Seen

# All in seconds.
_TO_APPEAR = 4
_TO_REDRAW = 0.3  # A look can catch a screen half drawn.

_RECENT = 20


class Typist:
    def __init__(self, pane: Pane, ledger: Ledger, key: str) -> None:
        self._pane = pane
        self._ledger = ledger
        self._key = key
        self._turn = anyio.Lock()
        self._unsubmitted: str | None = None
        """The message whose paste has had no key. A restart forgets it, and leaves only the guarded Enter."""

    async def obstacle(self) -> Wait | View:
        """Why nothing may be pasted now, or the view that shows the way clear."""
        async with self._turn:
            view = await self._pane.look()
            earlier = await self._account_for(view)
            if earlier and not earlier.deadline and self._is_due(view, earlier):
                # Only `tend` presses a late key, after the transcript was read, and it needs a window.
                await self._record(earlier, Note(Seen.STAGED, data={"fresh_window": True}))
        if not view.reading.blocker and (earlier or self._unsubmitted):
            return Wait("staged", self._pane.pause, "an earlier message has not left the input box")
        return view if view.reading.clear else self._wait(view)

    def holds_our_text(self, view: View) -> bool:
        """Whether the box holds a message that is staged. It records nothing."""
        return any(
            place_of(self._pane.pin.profile, view, message.id, partial(self._typed, message)) in IN_THE_BOX
            for message in self._ledger.handed_over(self._key, _RECENT)
            if not has_arrived(message)
        )

    async def deliver(self, message: Message, body: str, hazard: str = "") -> None:
        """Paste once (a pointer, given a `hazard`) and submit. Raises NothingLeft if the way is blocked."""
        pin = self._pane.pin
        reads_lines = not pin.agent and process.reads_lines(pin.tty)
        async with self._turn:
            if why := hazard or needs_pointer(pin.profile, message, body, reads_lines=reads_lines):
                # Before the paste, or after a crash an answer to the pointer would count as consumption.
                await self._record(message, Note(Seen.POINTER, detail=why))
            text = Text(self._pane, message, compose(pin.profile, message, None if why else body), fresh=True)
            await self._paste(text, reads_lines)
            notes = await self._submit(text, _TO_APPEAR)
            detail = "pasted into the pane"
            if self._unsubmitted:
                detail += f", and no key was pressed: {text.obstacle}"
            # Without a window, nothing would come back to press the key.
            data = {"fresh_window": True} if self._unsubmitted and not message.window else None
            await self._record(message, Note(Seen.ACCEPTED, detail=detail, data=data), *notes)

    async def tend(self) -> View | None:
        """Record what has become of our text, and submit one that waited for the way to clear."""
        if self._turn.locked():
            return None
        async with self._turn:
            view = await self._pane.look()
            message = await self._account_for(view)
            if message and self._is_due(view, message):
                text = self._text(message)
                first = self._unsubmitted == message.id
                await self._record(
                    message, *await (self._submit(text, _TO_REDRAW) if first else self._remedy(text))
                )
            return view

    async def spend_enter(self, message_id: str) -> None:
        """The one guarded Enter, at a person's request."""
        async with self._turn:
            await self._account_for(await self._pane.look())
            message = self._ledger.message(message_id)
            if not message or message.verdict.effect != "staged":
                raise _not_pressed(f"Message {message_id} is not in the input box.", "Check its status.")
            if message.has(Seen.REMEDY_INTENDED):
                raise _not_pressed(
                    f"Message {message_id} has had its one extra Enter.",
                    "Submit or clear it in the pane itself.",
                )
            if not self._pane.pin.agent and was_submitted(message):
                again = "the program has taken this line before, and would get it twice"
                await self._record(message, Note(Seen.REMEDY_REFUSED, detail=again))
            else:
                await self._record(
                    message, *await self._remedy(Text(self._pane, message, self._typed(message)))
                )

    async def _paste(self, text: Text, reads_lines: bool) -> None:
        for _ in range(TRIES):
            view = await self._pane.watch(lambda view: view.reading.clear, _TO_REDRAW)
            if not view.reading.clear:
                raise NothingLeft(self._wait(view))
            if view.screen and view.screen.reads_lines != reads_lines:
                break
            self._unsubmitted = text.message.id
            if await self._pane.paste(view, text.message.id, text.typed):
                return
            self._unsubmitted = None
        raise NothingLeft(Wait("busy", 1, "the pane keeps changing"))

    async def _submit(self, text: Text, patience: float) -> list[Note]:
        paste, self._unsubmitted = self._unsubmitted, None
        if not await text.press(patience):
            self._unsubmitted = paste
            return (
                [Note(Seen.STAGED, detail=text.obstacle)] if text.was_seen and text.place != "absent" else []
            )
        if await text.leaves() not in IN_THE_BOX:
            return [Note(Seen.CLEARED)] if text.place == "absent" else []
        return [Note(Seen.STAGED, detail="it stayed after the submit key"), *await self._remedy(text)]

    async def _remedy(self, text: Text) -> list[Note]:
        safe = await text.pressable(_TO_REDRAW)
        if safe and not await self._record(text.message, Note(Seen.REMEDY_INTENDED)):
            return []  # It is spent, or the message was consumed meanwhile.
        if not (safe and await text.press(_TO_REDRAW)):
            return [
                Note(Seen.CLEARED)
                if text.place == "absent"
                else Note(Seen.REMEDY_REFUSED, detail=text.obstacle)
            ]
        if await text.leaves() in IN_THE_BOX:
            return [Note(Seen.REMEDY_STILL_STAGED)]
        return [Note(Seen.CLEARED), Note(Seen.REMEDY_CLEARED)] if text.place == "absent" else []

    async def _account_for(self, view: View) -> Message | None:
        """Record what the view adds about recent messages, and return the newest whose text is in the box."""
        in_box, seen = None, []
        tail_is_taken = came_back = False
        for message in self._ledger.handed_over(self._key, _RECENT):
            if message.verdict.transport == "sending":
                continue
            place = place_of(self._pane.pin.profile, view, message.id, partial(self._typed, message))
            if place == "alone" and tail_is_taken:
                place = "out_of_view"  # An older message with the same body has the same last rows.
            tail_is_taken |= place in IN_THE_BOX
            if has_arrived(message):
                place = "absent"
            elif (
                place == "out_of_view"
                and came_back
                and (only_in_memory(message) or message.has(Seen.RETURNED))
            ):
                # An agent gives back its whole queue at once, and the oldest scrolls out of view.
                place = "with_other_text"
            came_back = bool(self._pane.pin.agent) and place in IN_THE_BOX and was_submitted(message)
            if self._unsubmitted == message.id:
                if (
                    place == "absent"
                    and self._pane.just_pasted
                    and not (message.has(Seen.STAGED) or view.gone)
                ):
                    continue
                if place == "absent" or was_submitted(message) or is_taken(message):
                    self._unsubmitted = None
            if place in IN_THE_BOX:
                in_box = in_box or message
            seen += [Observation(message.id, note) for note in news(message, place)]
        if seen:
            await self._ledger.record(self._key, seen)
        return in_box and self._ledger.message(in_box.id)

    def _is_due(self, view: View, message: Message) -> bool:
        """Whether it gets a key without a person's asking."""
        settled = is_taken(message) or was_submitted(message)
        if settled or message.has(Seen.REMEDY_INTENDED) or message.has(Seen.REMEDY_REFUSED):
            return False
        return self._text(message).has_the_focus(view)

    def _typed(self, message: Message) -> Typed:
        body = None if message.has(Seen.POINTER) else self._ledger.body(message)
        return compose(self._pane.pin.profile, message, body)

    def _text(self, message: Message) -> Text:
        appears_late = self._unsubmitted == message.id and self._pane.just_pasted
        return Text(self._pane, message, self._typed(message), fresh=appears_late)

    def _wait(self, view: View) -> Wait:
        return Wait(view.reading.blocker or "draft", None if view.gone else self._pane.pause, view.detail)

    async def _record(self, message: Message, *notes: Note) -> bool:
        return bool(
            notes and await self._ledger.record(self._key, [Observation(message.id, n) for n in notes])
        )


def _not_pressed(fact: str, action: str) -> SignforError:
    return SignforError("conflict", fact, "No key was pressed.", action)
