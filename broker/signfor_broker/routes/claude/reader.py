"""Reads one transcript file from a given point on."""

import contextlib
import os

from signfor_broker.clock import now
from signfor_broker.routes.base import Observation
from signfor_broker.routes.claude.transcript import Transcript, UnknownFormat, parse, time_of
from signfor_broker.routes.tail import STEP, Tail

FIRST_STEP_BACK = 16 << 10


class Reader:
    def __init__(self, path: str, offset: int, transcript: Transcript) -> None:
        self.path = path
        self.start = offset
        self.tail = Tail(path, offset)
        self.transcript = transcript
        self.grew_at = now()
        self.flaw: tuple[int, str] | None = None
        """Where the last line that could not be understood is, and why."""

    def read(self) -> list[Observation]:
        """One bounded step. Raises OSError, also when a file that had records is gone."""
        if self.tail.offset:
            os.stat(self.path)
        found, overlong = [], self.tail.overlong
        for offset, line in self.tail.read():
            self.grew_at = now()
            try:
                found += self.transcript.read(line, f"{self.path}:{offset}")
            except UnknownFormat as error:
                self.flaw = offset, str(error)
        if self.tail.overlong > overlong:
            self.flaw = self.tail.offset, "a line is too long to read"
        return found


def offset_before(path: str, when: int) -> int:
    """An offset that precedes every record written since `when`.

    It steps back from the end in doubling strides, so what lies before that time costs nothing.
    """
    try:
        file = open(path, "rb")  # noqa: SIM115
    except FileNotFoundError:
        return 0
    with file:
        size, back = file.seek(0, os.SEEK_END), FIRST_STEP_BACK
        while back < size:
            file.seek(size - back)
            file.readline(STEP)
            written, limit = None, file.tell() + STEP
            while written is None and file.tell() < limit and (line := file.readline(STEP)):
                with contextlib.suppress(UnknownFormat):
                    written = time_of(parse(line))
            if written is not None and written < when:
                return file.tell()
            back *= 2
    return 0
