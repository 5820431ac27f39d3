"""The rollouts of one Codex thread, or of whichever thread a typed message went to."""

import time
from collections.abc import Collection, Iterable, Mapping, Sequence

from signfor_broker.routes.base import Observation, Unreadable
from signfor_broker.routes.codex.home import Home, Thread
from signfor_broker.routes.codex.rollout import Rollout, place
from signfor_broker.routes.records import Mark, Records, interval_after_writes, write_ahead_log
from signfor_broker.routes.tail import size_of


class CodexRecords(Records):
    """Without `thread_id`, it reads every thread that was loaded at a mark or has changed since."""

    def __init__(self, homes: Sequence[Home], thread_id: str = "") -> None:
        super().__init__()
        self._homes = homes
        self._thread_id = thread_id
        self._files: list[str] = []
        self.rollouts: dict[str, Rollout] = {}

    def files(self) -> Collection[str]:
        return self._files

    def _threads(self, home: Home, since: int) -> list[Thread]:
        if self._thread_id:
            return home.threads("id = ?", self._thread_id)
        loaded = home.lock_files()
        return home.threads(f"updated_at >= ? OR id IN ({', '.join('?' * len(loaded))})", since, *loaded)

    def _end(self) -> Mark:
        since, ends = int(time.time()) - 1, {}
        for home in self._homes:
            try:
                for thread in self._threads(home, since):
                    ends[thread.id] = [thread.rollout_path, size_of(thread.rollout_path)]
            except (Unreadable, OSError):
                continue  # Reading then starts at the top, and says what is wrong.
        return {"since": since, "ends": ends}

    def _forget(self) -> None:
        self.rollouts = {}

    def _open(self, home: Home, thread_id: str, marks: Iterable[Mark]) -> Rollout:
        ends = [mark.get("ends", {}).get(thread_id, ("", 0)) for mark in marks]
        path, offset = min(ends, key=lambda end: (place(end[0]), end[1]))
        return Rollout(home, thread_id, path, offset)

    def _read(self, watched: Mapping[str, Mark]) -> list[Observation]:
        since = min(mark.get("since", 0) for mark in watched.values())
        found: list[Observation] = []
        problems: list[Unreadable] = []
        rollouts = {}
        for home in self._homes:
            try:
                threads = self._threads(home, since)
            except Unreadable as problem:
                problems.append(problem)
                continue
            for thread in threads:
                rollout = self.rollouts.get(thread.id) or self._open(home, thread.id, watched.values())
                rollouts[thread.id] = rollout
                try:
                    found += rollout.read(thread, watched)
                    self.behind |= rollout.behind
                except Unreadable as problem:
                    problems.append(problem)
        self.rollouts = self.rollouts | rollouts if problems else rollouts
        # A new thread's rollout is known only once its row is there.
        awaits_row = not (self._thread_id and self.rollouts)
        logs = [write_ahead_log(home.store("state")) for home in self._homes if awaits_row]
        self._files = [*logs, *(rollout.path for rollout in self.rollouts.values())]
        self.interval = interval_after_writes(logs)
        try:
            self._check(problems, watched)
        except Unreadable as problem:
            problem.found = found
            raise
        return found

    def _check(self, problems: list[Unreadable], watched: Collection[str]) -> None:
        """Another thread's unreadable records do not matter to a message that was found."""
        if self._thread_id:
            missing = set(watched)
        else:
            missing = {key for key in watched if not any(r.has_recorded(key) for r in self.rollouts.values())}
        if problems and missing:
            raise problems[0]
        if not self._thread_id:  # The native route first rules out the messages that are still queued.
            for rollout in self.rollouts.values():
                rollout.check_understood(
                    [key for key in watched if key in missing or rollout.has_recorded(key)]
                )
