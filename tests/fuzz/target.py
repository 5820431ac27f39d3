"""What a fuzz target is, and a mutator that keeps most inputs valid JSON."""

import json
import random
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import msgspec

from signfor_broker.envelope import header

OURS = "01a00000-0000-7000-8000-00000000000a"
OTHER = "01a00000-0000-7000-8000-00000000000b"
CANARY = "private-words"
"""Stands for a body. No evidence may repeat it."""

_DEEP = "deeply nested"
_WORDS = [
    *(OURS, OTHER, header(OURS), header(OTHER), "[signfor end]", "[signfor body]", CANARY, _DEEP),
    *("", " ", "\n", "\0", "\x1b[2J", "\u200b", "\u2028", "\ud83d", "🙂", "@", "@build-1", "{}", "..", "*"),
    *("0001-01-01T00:00:00", "9999-12-31T23:59:59-23:59", "x" * 5000),
]
_VALUES = [None, True, False, 0, 1, -1, 2**45, 2**63, -(2**63), 10**30, 0.001, 1e308, [], {}, [None], *_WORDS]


class Target(NamedTuple):
    seeds: Callable[[], list[bytes]]
    check: Callable[[bytes], object]
    """Raises on a fault. Returns something true if the input got as far as a claim."""
    is_json: bool = True


def as_lines(*records):
    return b"".join(json.dumps(record).encode() + b"\n" for record in records)


def parsed(line):
    with suppress(ValueError, RecursionError):
        return json.loads(line)
    return None


def at(value, *path):
    """A part of a record, or None wherever the shape is another."""
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def holds_header(value, message_id):
    return header(message_id) in json.dumps(value)


def check_storable(observation):
    assert CANARY not in msgspec.json.encode(observation).decode()


def mutate_text(data, chance: random.Random):
    text, place = data.decode(errors="replace"), chance.randrange(len(data) + 1)
    return (text[:place] + chance.choice(_WORDS) + text[place:]).encode(errors="replace")


def mutate_records(data, chance: random.Random):
    """Move a record, or drop, graft or replace one value in it."""
    records = [record for record in map(parsed, data.splitlines()) if record]
    slots = list(_slots(records))
    if not slots:
        return data
    holder, key = chance.choice(slots)
    other, other_key = chance.choice(slots)
    graft = json.loads(json.dumps(other[other_key]))
    match chance.randrange(7):
        case 0:
            records.insert(chance.randrange(len(records)), chance.choice(records))
        case 1:
            del records[chance.randrange(len(records))]
        case 2:
            del holder[key]
        case 3:
            holder[key] = graft
        case 4 if isinstance(holder[key], str):
            place = chance.randrange(len(holder[key]) + 1)
            holder[key] = holder[key][:place] + chance.choice(_WORDS) + holder[key][place:]
        case 5 if type(holder[key]) is int:
            holder[key] = chance.randrange(64)
        case _:
            holder[key] = chance.choice(_VALUES)
    return as_lines(*records).replace(json.dumps(_DEEP).encode(), b"[" * 3000 + b"]" * 3000)


def _slots(value, depth=0):
    if isinstance(value, dict | list) and depth < 12:
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from _slots(value[key], depth + 1)
