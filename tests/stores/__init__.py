"""A store of each schema version, with what the API returned for it.

`python -m tests.stores` saves one of the newest version. Run it whenever a migration is added.
"""

import contextlib
import gzip
import json
import time
from pathlib import Path

from tests.support.history import database, query

FOLDER = Path(__file__).parent


def saved_versions():
    return sorted(int(path.stem) for path in FOLDER.glob("*.json"))


def paths(version):
    return FOLDER / f"{version}.db.gz", FOLDER / f"{version}.json"


def start_on(rig, version, saved_at):
    """With the clock at the time of saving, so that every deadline stands as it did."""
    rig.signfor_home.mkdir(mode=0o700)
    database(rig).write_bytes(gzip.decompress(paths(version)[0].read_bytes()))
    rig.clock.set_by(saved_at - time.time())
    return rig.start()


def events(rig):
    ((last,),) = query(rig, "SELECT max(id) FROM events")
    with contextlib.closing(rig.connection()) as connection:
        connection.request("GET", "/v1/events?after=0")
        found = []
        for line in connection.getresponse():
            if line.startswith(b"data: "):
                found.append(json.loads(line.removeprefix(b"data: ")))
                if found[-1]["id"] == last:
                    break
        return found


def answer(rig, request):
    """`request` is a path to GET, or a path and the JSON to POST."""
    path, _, body = request.partition(" ")
    if path == "/v1/events":
        return events(rig)
    return (rig.post(path, json.loads(body)) if body else rig.get(path)).ok()
