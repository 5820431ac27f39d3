"""Read a growing file of lines from where we left off."""

import os
from dataclasses import dataclass, field

STEP = 1 << 20
LONGEST_LINE = 32 << 20
_FINGERPRINT = 64


def size_of(path: str) -> int:
    try:
        return os.stat(path).st_size
    except FileNotFoundError:
        return 0


@dataclass
class Tail:
    path: str
    offset: int = 0
    """Where reading resumes. A start in mid-line, as in a half-written file, skips the rest of that line."""
    behind: bool = False
    """The last read stopped before the end of the file."""
    overlong: int = 0
    """How many lines were too long to read."""
    _before: bytes | None = field(default=None, repr=False)

    def read(self) -> list[tuple[int, bytes]]:
        """Return about `STEP` bytes of new whole lines, each with its offset. A missing file has none yet.

        A file that was cut or replaced is read again from its start. Other errors are raised as OSError.
        """
        self.behind = False
        try:
            file = open(self.path, "rb")  # noqa: SIM115
        except FileNotFoundError:
            return []
        with file:
            wanted = min(self.offset, _FINGERPRINT)
            file.seek(self.offset - wanted)
            before = file.read(wanted)
            if len(before) < wanted or self._before not in (None, before):
                self.offset, before = file.seek(0), b""
            lines = []
            end = self.offset + STEP
            while self.offset < end:
                line = file.readline(LONGEST_LINE)
                if line.endswith(b"\n"):
                    if before[-1:] in (b"", b"\n"):
                        lines.append((self.offset, line))
                elif len(line) == LONGEST_LINE:
                    self.overlong += 1
                else:
                    break
                self.offset += len(line)
                before = (before + line[-_FINGERPRINT:])[-_FINGERPRINT:]
            else:
                self.behind = True
            self._before = before
            return lines
