"""watch: follow events, and go on from the same place when the broker comes back."""

import http.client
import json
import sys
import time
from argparse import ArgumentParser, Namespace
from contextlib import suppress
from typing import Any

from signfor.cli.broker import Broker
from signfor.cli.output import brief
from signfor.errors import SignforError
from signfor.sse import KEEPALIVE, START_HEADER
from signfor.text import one_line

_PASSING = ("no_broker", "outcome_unknown", "overloaded", "store_unavailable")
_GAPS = {
    "pruned": "Events after {after} and up to {id} were pruned, and cannot be shown.",
    "unknown_id": "This store has no event {after}, as after a restore. Going on after {id}.",
}


def add_watch(parser: ArgumentParser) -> None:
    parser.add_argument("--after", type=int, metavar="EVENT", help="start after this event; 0 replays all")
    parser.add_argument("--peer", help="only messages from or to this peer")


def run_watch(args: Namespace) -> int:
    broker, after, connected = Broker(args.acting_as), args.after, False
    if args.peer is not None:
        try:
            broker.call("GET", "/v1/audit", peer=args.peer, limit=1)
        except SignforError as error:
            # A misspelt name must not pass for a quiet one. One that only ever sent is a name too.
            if (
                error.code == "unknown_address"
                and not broker.call("GET", "/v1/messages", sender=args.peer, limit=1)["total"]
            ):
                raise
    while True:
        try:
            target = broker.location.target("/v1/events", {"after": after})
            stream = broker.open("GET", target, timeout=4 * KEEPALIVE)
        except SignforError as error:
            if not connected or error.code not in _PASSING:
                raise
        else:
            after, connected = stream.headers[START_HEADER], True
            print(f"Watching events after {after}.", file=sys.stderr)
            with stream:
                while line := _next_line(stream):
                    if line.startswith(b"data: "):
                        event = json.loads(line.removeprefix(b"data: "))
                        _show(args, event)
                        after = event["id"]
            print("The connection ended. Waiting for the broker; no event will be skipped.", file=sys.stderr)
        time.sleep(0.5)


def _next_line(stream: http.client.HTTPResponse) -> bytes | None:
    with suppress(OSError, http.client.HTTPException):
        if (line := stream.readline()).endswith(b"\n"):
            return line
    return None


def _show(args: Namespace, event: Any) -> None:
    if "gap" in event:
        text = _GAPS[event["gap"]].format(**event)
    elif args.peer in (None, event["sender"], event["to"]):
        attention = f"  needs attention: {event['attention']}" if event["attention"] else ""
        route = f"{event['sender'] or '-'} -> {event['to']}"
        text = f"{event['id']}  {event['at']}  {event['message_id']}  {route}  {brief(event)}{attention}"
    else:
        return
    print(json.dumps(event) if args.json else one_line(text), flush=True)
