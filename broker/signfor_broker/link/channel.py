"""Empty one host's outbox, a frame at a time. What gathers while one is under way goes in the next."""

from functools import partial

import structlog

from signfor_broker.link.frames import MOST_ITEMS, Frames, Load
from signfor_broker.link.network import Network, new_call
from signfor_broker.link.protocol import STORE_ID, Answer, Frame, Knock, Unreachable
from signfor_broker.store.database import Store
from signfor_broker.store.transaction import Tx
from signfor_broker.wakeup import Wakeup

log = structlog.get_logger()

_KNOCK_TIMEOUT = 5
_FRAME_TIMEOUT = 30
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 30.0
"""A host that joins says so, so the timer is only for what went wrong in another way."""


class Channel:
    def __init__(self, host: str, store: Store, network: Network, frames: Frames) -> None:
        self.wakeup = Wakeup()
        self._host = host
        self._store = store
        self._network = network
        self._frames = frames
        self._explained = 0
        self._frame_lost = False
        self._most = MOST_ITEMS

    async def run(self) -> None:
        pause: float | None = None
        while True:
            try:
                await self._drain()
                pause = None
            except Unreachable as trouble:
                if pause is None:
                    log.warning("host_unreachable", host=self._host, why=str(trouble))
                pause = min(2 * pause, _LONGEST_PAUSE) if pause else _FIRST_PAUSE
                while last := await self._store.write_patiently(
                    partial(self._frames.explain, why=str(trouble), after=self._explained)
                ):
                    self._explained = last
            await self.wakeup.wait(pause)

    def start_over(self) -> None:
        self._explained = 0

    async def _drain(self) -> None:
        owed = "SELECT 1 FROM link_outbox WHERE host = ? LIMIT 1"
        if not await self._store.write_patiently(lambda tx: tx.value(owed, self._host)):
            return
        # Nothing leaves before the host has just answered, so mail for one that is away stays `pending`.
        answer = await self._network.call(self._host, Knock(new_call(), self._frame_lost), _KNOCK_TIMEOUT)
        self._explained, load = 0, Load()
        if self._frame_lost:
            # It may have been more than that broker can do in time.
            self._most, self._frame_lost = max(self._most // 4, 1), False
        while (load := await self._store.write_patiently(partial(self._step, load, answer))).rows:
            if not (load.mail or load.orders or load.records):
                answer = Answer("", answer.ticket, answer.store)
                continue
            records = list(load.records.values())
            frame = Frame(
                new_call(), answer.ticket, load.mail, load.orders, records, self._store.meta(STORE_ID)
            )
            self._frame_lost = True
            answer = await self._network.call(self._host, frame, _FRAME_TIMEOUT)
            self._most, self._frame_lost = min(2 * self._most, MOST_ITEMS), False
            if answer.trouble:
                raise Unreachable(f"the broker of {self._host} put it off: {answer.trouble[:300]}")

    def _step(self, sent: Load, answer: Answer, tx: Tx) -> Load:
        if sent.rows:
            self._frames.conclude(tx, sent, answer)
        return self._frames.load(tx, answer.store, self._most)
