"""A process as Linux's /proc shows it."""

from pathlib import Path
from typing import NamedTuple


class Stat(NamedTuple):
    state: str
    group: int
    terminal: int
    foreground_group: int
    started: int
    """Clock ticks since boot: with the pid, it names one process for good."""

    @property
    def has_the_keyboard(self) -> bool:
        return self.group == self.foreground_group and self.state not in "Tt"


def stat_of(pid: int) -> Stat | None:
    """None if the process has ended."""
    try:
        fields = Path(f"/proc/{pid}/stat").read_bytes().rpartition(b")")[2].split()
    except (FileNotFoundError, ProcessLookupError):
        return None
    state = fields[0].decode()
    return None if state in "ZX" else Stat(state, *(int(fields[index]) for index in (2, 4, 5, 19)))
