"""Look at a pinned pane, and type into it only while it is as that look found it."""

import time
from collections.abc import Callable
from typing import NamedTuple

import anyio

from signfor_broker.routes.terminal import process
from signfor_broker.routes.terminal.pin import Pin
from signfor_broker.routes.terminal.profiles.base import Typed
from signfor_broker.routes.terminal.screen import Reading, Screen
from signfor_broker.routes.terminal.tmux import Tmux, TmuxError

# A dialog moves or hides the cursor, and an exit changes the command.
_GUARDED = (
    *("pid", "start_time", "pane_id", "pane_in_mode", "pane_dead", "pane_input_off"),
    *("pane_current_command", "cursor_x", "cursor_y", "cursor_flag"),
)
SHORTEST_PAUSE, LONGEST_PAUSE = 0.2, 3.0
_SECONDS_TO_APPEAR = 15


class View(NamedTuple):
    reading: Reading
    screen: Screen | None = None
    guard: dict[str, str] | None = None
    detail: str = ""
    gone: bool = False


_GONE = View(Reading("offline"), detail="the agent has exited; register its pane again", gone=True)
_AWAY = View(Reading("offline"), detail="the agent is suspended or in the background")


class Pane:
    def __init__(self, pin: Pin, asks: Callable[[], bool] = lambda: False) -> None:
        """`asks` says whether the agent itself reports an open dialog."""
        self.pin = pin
        self._asks = asks
        self._tmux = Tmux(pin.socket)
        self._last: Reading | None = None
        self._changed_at = time.monotonic()
        self._pasted_at: float | None = None

    @property
    def just_pasted(self) -> bool:
        """Whether the last paste has had no key, and may still be on its way to the screen."""
        return self._pasted_at is not None and time.monotonic() - self._pasted_at < _SECONDS_TO_APPEAR

    @property
    def pause(self) -> float:
        """How long to leave it alone: the longer its box has stayed the same, the longer."""
        return min(max((time.monotonic() - self._changed_at) / 5, SHORTEST_PAUSE), LONGEST_PAUSE)

    async def look(self) -> View:
        view = await self._view()
        if view.reading != self._last:
            self._last, self._changed_at = view.reading, time.monotonic()
        return view

    async def _view(self) -> View:
        if absent := self._absence():
            return absent
        pin = self.pin
        try:
            state, capture = await self._tmux.look(pin.pane_id)
        except TmuxError as error:
            return self._absence() or View(Reading("unknown_screen"), detail=str(error))
        # Again, since a killed agent's box can stay on the screen.
        if absent := self._absence():
            return absent
        pinned = pin.server_pid, pin.server_started, pin.tty, "0"
        if (state["pid"], state["start_time"], state["pane_tty"], state["pane_dead"]) != pinned:
            return View(Reading("offline"), detail="another tmux server or program has that pane id")
        screen = Screen(
            capture,
            int(state["pane_width"]),
            int(state["cursor_x"]),
            int(state["cursor_y"]),
            state["cursor_flag"] == "1",
            state["pane_title"],
            process.reads_lines(pin.tty),
            self.just_pasted,
        )
        reading = pin.profile.read(screen)
        if state["pane_in_mode"] != "0":
            reading = reading._replace(blocker="copy_mode")
        elif state["pane_input_off"] != "0":
            return View(
                reading._replace(blocker="offline"), screen, detail="tmux has the pane's input turned off"
            )
        elif self._asks():
            reading = reading._replace(blocker="dialog")
        return View(reading, screen, {name: state[name] for name in _GUARDED})

    def _absence(self) -> View | None:
        stat = self.pin.running()
        return _GONE if not stat else None if stat.has_the_keyboard else _AWAY

    async def watch(self, until: Callable[[View], bool], seconds: float) -> View:
        """Look until a view is the one wanted or the time is up, and return the last."""
        started = time.monotonic()
        while not until(view := await self.look()) and not view.gone:
            waited = time.monotonic() - started
            if waited >= seconds:
                break
            await anyio.sleep(min(0.01 + waited / 4, 0.25))
        return view

    async def paste(self, view: View, message_id: str, typed: Typed) -> bool:
        """False: the pane has changed since the view, and nothing was typed."""
        return await self._type(view, message_id, typed, bracketed=True)

    async def press_submit(self, view: View, message_id: str) -> bool:
        return await self._type(view, message_id, Typed("", self.pin.profile.submit_key), bracketed=False)

    async def _type(self, view: View, message_id: str, typed: Typed, *, bracketed: bool) -> bool:
        if view.reading.blocker or not view.guard:
            return False
        # Set first: a call that fails may still have typed.
        before, self._pasted_at = self._pasted_at, time.monotonic() if bracketed else None
        if await self._tmux.paste(f"signfor-{message_id}", typed, view.guard, bracketed=bracketed):
            return True
        self._pasted_at = before
        return False
