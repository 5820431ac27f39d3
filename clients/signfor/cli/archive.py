"""search, redact and backup."""

import os
import sys
from argparse import ArgumentParser, Namespace
from typing import Any

from signfor.cli.broker import Broker, given, message_path
from signfor.cli.options import add_id, add_paging
from signfor.cli.output import brief, more, result_lines, show
from signfor.text import one_line

_WHOLE_STORE = 3600
"""Seconds allowed for work that reads or rewrites all of the store."""
_BEFORE, _EXCERPT = 40, 160


def add_search(parser: ArgumentParser) -> None:
    parser.add_argument("words", nargs="+", metavar="WORD", help="a body must hold all of them")
    add_paging(parser)


def run_search(args: Namespace) -> int:
    broker, words = Broker(args.acting_as), " ".join(args.words)
    while True:
        page = broker.call("GET", "/v1/search", q=words, limit=args.limit, cursor=args.cursor)
        if not page["unindexed"]:
            break
        print(f"Indexing: {page['unindexed']} messages to go.", file=sys.stderr)
    show(args, page, lambda page: _search_lines(page, words.split()[0]))
    return 0


def _search_lines(page: Any, word: str) -> list[str]:
    lines = []
    for receipt in page["items"]:
        body = " ".join(receipt["body"].split())
        start = max(body.lower().find(word.lower()) - _BEFORE, 0)
        excerpt = f"{'…' * bool(start)}{body[start : start + _EXCERPT]}{'…' * (len(body) > start + _EXCERPT)}"
        route = f"{receipt['sender'] or '-'} -> {receipt['to']}"
        lines += [
            one_line(f"{receipt['message_id']}  {receipt['created_at']}  {route}  {brief(receipt)}"),
            one_line(f"  | {excerpt}"),
        ]
    return [*lines, *more(page)] or ["No message matches."]


def add_redact(parser: ArgumentParser) -> None:
    add_id(parser)
    parser.add_argument("--reason", help="why; kept with your name")


def run_redact(args: Namespace) -> int:
    path, request = message_path(args.id, "redact"), given(reason=args.reason)
    show(args, Broker(args.acting_as).call("POST", path, request, waits=_WHOLE_STORE), result_lines)
    return 0


def add_backup(parser: ArgumentParser) -> None:
    parser.add_argument("path", metavar="FILE", help="a new file, on the broker's machine")


def run_backup(args: Namespace) -> int:
    request = {"path": os.path.abspath(args.path)}
    done = Broker(args.acting_as).call("POST", "/v1/backup", request, waits=_WHOLE_STORE)
    show(args, done, lambda done: [f"Copied the store to {done['path']}. Messages: {done['messages']}."])
    return 0
