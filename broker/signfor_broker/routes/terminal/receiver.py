"""One registered pane: its screen says when to type, and its agent's transcript what came of it."""

import time
from collections.abc import Collection, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

from signfor_broker import clock
from signfor_broker.config import Config
from signfor_broker.message import Message, Note
from signfor_broker.routes.base import Binding, Ledger, Observation, Receiver, Unreadable, Wait
from signfor_broker.routes.terminal.box import is_taken, only_in_memory
from signfor_broker.routes.terminal.compose import compose
from signfor_broker.routes.terminal.pane import LONGEST_PAUSE, SHORTEST_PAUSE, Pane, View
from signfor_broker.routes.terminal.pin import Pin
from signfor_broker.routes.terminal.tmux import TmuxError
from signfor_broker.routes.terminal.transcripts import last_readers, transcript_of
from signfor_broker.routes.terminal.typist import Typist
from signfor_broker.rules import Seen

_SECONDS_TO_RECORD = 3


class TerminalReceiver(Receiver):
    # Each step has a bound of its own; this is above their sum on a machine that answers.
    hand_over_timeout = 40

    def __init__(self, binding: Binding, ledger: Ledger, config: Config) -> None:
        super().__init__(binding, ledger)
        pin = Pin.of(binding)
        self._transcript = transcript_of(pin, config)
        self.pane = Pane(pin, asks=lambda: self._transcript.status() == "waiting")
        self._typist = Typist(self.pane, ledger, binding.key)
        self._config = config
        self._next_view = 0.0
        self._missing_since: dict[str, float] = {}

    async def ready(self, message: Message) -> Wait | dict[str, Any]:
        view = await self._typist.obstacle()
        if isinstance(view, Wait):
            return view
        # A clock that was set back must not make it wait for the length of the jump.
        patience = message.details.wait_for_idle - abs(clock.now() - message.created) / 1000
        if patience > 0 and self._is_busy(view):
            return Wait("busy", min(self.pane.pause, patience))
        readers = partial(last_readers, self.ledger, self.binding.key)
        wait = view.screen and await self._transcript.obstacle(view.screen, readers)
        return wait or await self._transcript.mark(message.id)

    async def hand_over(self, message: Message, body: str) -> Sequence[Note]:
        profile, hazard = self.pane.pin.profile, ""
        if await self._transcript.would_attach("".join(compose(profile, message, body))):
            hazard = f"{profile.title} would take a part of the text for a skill to attach"
        try:
            await self._typist.deliver(message, body, hazard)
        except TmuxError as error:
            return [Note(Seen.UNCONFIRMED, detail=str(error))]
        finally:
            self._next_view = time.monotonic() + SHORTEST_PAUSE
        return []

    async def submit(self, message: Message) -> None:
        """Spend the one guarded Enter for a person, and look for what follows from it."""
        await self._catch_up(message)
        await self._typist.spend_enter(message.id)
        if not message.deadline:
            await self._follow_up([message])

    async def _catch_up(self, message: Message) -> None:
        """An answer may have come since its window closed. The watcher's reader is not ours to move."""
        transcript = transcript_of(self.pane.pin, self._config)
        with suppress(Unreadable):
            while True:
                await self.ledger.record(self.binding.key, await transcript.read([message]))
                if not transcript.behind:
                    return

    def holds_our_text(self, view: View) -> bool:
        return self._typist.holds_our_text(view)

    async def look(self, watched: Sequence[Message]) -> list[Observation]:
        # Liveness first: all that a dead process wrote is then there to read.
        gone = not self.pane.pin.running()
        problem = None
        try:
            found = await self._transcript.read(watched)
        except Unreadable as error:
            found, problem, error.found = list(error.found), error, ()
        self.behind = self._transcript.behind and not problem
        # Recorded before the screen is read: text in the box means something else once it was submitted.
        if found:
            await self.ledger.record(self.binding.key, found)
        if self.behind:
            return []
        current = [self.ledger.message(message.id) or message for message in watched] if found else watched
        await self._view([message for message in current if not is_taken(message)], at_once=gone)
        if problem:
            raise problem
        return [Observation(message.id, Note(Seen.GONE)) for message in watched if gone]

    async def _view(self, open_messages: Sequence[Message], *, at_once: bool) -> None:
        """A look at the screen costs a process, so it is paced however often the transcript changes."""
        ending = [message for message in open_messages if 0 < message.deadline <= clock.now()]
        if open_messages and (at_once or ending or time.monotonic() >= self._next_view):
            with suppress(TmuxError):  # A key may have left. The next look shows what came of it.
                view = await self._typist.tend()
                await self._note_discarded(open_messages, view)
                if view and (view.reading.blocker in ("dialog", "copy_mode") or self._may_be_queued(view)):
                    await self._follow_up([m for m in ending if not m.last(Seen.FOLLOW_UP_OPENED)])
            self._next_view = time.monotonic() + self.pane.pause
        pause = max(self._next_view - time.monotonic(), 0) if open_messages else LONGEST_PAUSE
        self.look_interval = min(pause, self._transcript.interval)

    async def _note_discarded(self, messages: Sequence[Message], view: View | None) -> None:
        """Text that came back and left again was erased, unless the idle agent records it at once."""
        idle = self._transcript.exists and view and view.reading.clear and not self._is_busy(view)
        now = time.monotonic()
        self._missing_since = {
            message.id: self._missing_since.get(message.id, now)
            for message in messages
            if idle and message.last(Seen.RETURNED) and only_in_memory(message)
        }
        note = Note(
            Seen.DROPPED,
            detail="a person took it back and erased it, and the transcript has no record of it",
            source="screen",
            checked="the pane's input box and the receiver's records",
        )
        if lost := [key for key, since in self._missing_since.items() if now - since >= _SECONDS_TO_RECORD]:
            await self.ledger.record(self.binding.key, [Observation(key, note) for key in lost])

    def _may_be_queued(self, view: View) -> bool:
        """Codex and Gemini keep typed text in memory until the turn ends, and record it only then."""
        return self._transcript.exists and self._is_busy(view)

    async def _follow_up(self, messages: Sequence[Message]) -> None:
        note = Note(Seen.ACCEPTED, data={"fresh_window": True})
        if due := [Observation(message.id, note) for message in messages if message.has(Seen.ACCEPTED)]:
            await self.ledger.record(self.binding.key, due)

    def _is_busy(self, view: View) -> bool:
        return view.reading.busy or self._transcript.status() == "busy"

    def files(self) -> Collection[str]:
        return self._transcript.files()
