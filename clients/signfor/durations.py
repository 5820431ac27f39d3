"""Durations as people write them: seconds, or a number with s, m, h or d."""

import re

_UNITS = {"": 1, "s": 1, "m": 60, "h": 3600, "d": 86400}


def parse_duration(text: str) -> float:
    match = re.fullmatch(r"([0-9]+\.?[0-9]*|\.[0-9]+) ?([smhd]?)", text.strip())
    if not match:
        raise ValueError(f"{text!r} is not a duration such as 30, 90s, 5m, 2h or 7d")
    return float(match[1]) * _UNITS[match[2]]


def format_duration(seconds: float) -> str:
    for unit in "dhm":
        if seconds >= 2 * _UNITS[unit]:
            return f"{seconds // _UNITS[unit]:.0f}{unit}"
    return f"{max(seconds, 0):.0f}s"
