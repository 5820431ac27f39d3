"""audit: show, export, verify or triage what needs attention."""

import csv
import json
import re
import sys
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable
from datetime import UTC, datetime
from typing import Any

from signfor.cli.broker import Broker, given
from signfor.cli.options import add_duration, add_paging
from signfor.cli.output import advice_lines, brief, more, show
from signfor.durations import format_duration
from signfor.errors import bad_input
from signfor.goals import NOT_KNOWN
from signfor.text import one_line

_PAGE = 1000
_BULK_WAIT = 60
_VERIFY_WINDOW = 5.0
_COLUMNS = (
    "message_id",
    "created_at",
    "sender",
    "to",
    "route",
    "transport_status",
    "delivery_status",
    "effect_status",
)
_ATTENTION = ("reason", "layer", "next_action")


def add_audit(parser: ArgumentParser) -> None:
    parser.add_argument("--status", help="only this transport, delivery or effect status")
    parser.add_argument("--reason", help="only this reason for attention")
    parser.add_argument("--peer", "--to", help="only messages to this peer")
    add_duration(parser, "--older-than", "only messages at least this old")
    add_paging(parser)
    form = parser.add_mutually_exclusive_group()
    form.add_argument(
        "--format", choices=("text", "json", "jsonl", "csv"), help="jsonl and csv hold every match"
    )
    for name in "jsonl", "csv":
        form.add_argument(
            f"--{name}", dest="format", action="store_const", const=name, help=f"--format {name}"
        )
    action = parser.add_argument_group("act on every match").add_mutually_exclusive_group()
    action.add_argument("--verify", action="store_true", help="look for evidence once more, sending nothing")
    action.add_argument("--dismiss", metavar="WHY", help="take them out of the audit")
    action.add_argument("--cancel", metavar="WHY", help="withdraw those that have not arrived")
    action.add_argument("--resend", metavar="WHY", help="send them again to --resend-to")
    parser.add_argument("--resend-to", metavar="ADDRESS")
    add_duration(parser, "--window", "how long --verify looks", _VERIFY_WINDOW)


def run_audit(args: Namespace) -> int:
    broker = Broker(args.acting_as)
    args.json = args.json or args.format == "json"
    filters: dict[str, Any] = given(
        status=args.status, reason=args.reason, peer=args.peer, older_than=args.older_than
    )
    if bool(args.resend_to) != (args.resend is not None):
        raise bad_input("--resend and --resend-to go together.", "Give both.")
    if args.verify:
        _verify(args, broker, filters)
    for action in "dismiss", "cancel", "resend":
        if (why := getattr(args, action)) is not None:
            if args.format in ("jsonl", "csv"):
                raise bad_input(f"--{action} has no {args.format} form.", "Use --json.")
            result = _triage(args, broker, filters, given(action=action, reason=why, to=args.resend_to))
            show(args, result, _triage_lines)
            return NOT_KNOWN if result["skipped"] else 0
    if args.format in ("jsonl", "csv"):
        pages = _pages(args, broker, "GET", None, filters)
        count = _export((receipt for page in pages for receipt in page["items"]), args.format)
    else:
        page = broker.call("GET", "/v1/audit", limit=args.limit, cursor=args.cursor, **filters)
        show(args, page, _audit_lines)
        count = page["total"]
    return NOT_KNOWN if count else 0


def _pages(
    args: Namespace, broker: Broker, method: str, body: dict[str, Any] | None, filters: dict[str, Any]
) -> Iterable[Any]:
    """Every page, or with --limit only the first."""
    for page in broker.pages(
        method, "/v1/audit", body, waits=_BULK_WAIT, limit=args.limit or _PAGE, cursor=args.cursor, **filters
    ):
        yield page
        if args.limit:
            return
        if body:
            body["through"] = page["through"]


def _triage(args: Namespace, broker: Broker, filters: dict[str, Any], request: dict[str, object]) -> Any:
    result: dict[str, list[Any]] = {"items": [], "skipped": []}
    for page in _pages(args, broker, "POST", request, filters):
        for part in result:
            result[part] += page[part]
    return result


def _triage_lines(result: Any) -> list[str]:
    return [
        *(
            f"{r['message_id']}  {r['to']}  {brief(r)}  {r.get('warning', '')}".rstrip()
            for r in result["items"]
        ),
        *(f"{skip['message_id']}  skipped: {skip['error']['fact']}" for skip in result["skipped"]),
        f"Done: {len(result['items'])}. Skipped: {len(result['skipped'])}.",
    ]


def _verify(args: Namespace, broker: Broker, filters: dict[str, Any]) -> None:
    request = {"action": "verify", "window": args.window}
    looking = [
        r["message_id"] for page in _pages(args, broker, "POST", request, filters) for r in page["items"]
    ]
    total, cleared, reported = len(looking), 0, ""
    # Some have a longer window open already, which this does not sit out.
    give_up = time.monotonic() + args.window + 1
    while looking:
        still_open = []
        last_round = time.monotonic() >= give_up
        for start in range(0, len(looking), _PAGE):
            asked = {"message_ids": looking[start : start + _PAGE], "wait": 0 if start or last_round else 1}
            for receipt in broker.call("POST", "/v1/receipts", asked, waits=1)["items"]:
                if not receipt["attention"]:
                    cleared += 1
                elif receipt["windows"] and not receipt["windows"][-1]["outcome"] and not last_round:
                    still_open.append(receipt["message_id"])
        looking = still_open
        progress = f"Checked {total - len(looking)} of {total}; {cleared} no longer need attention."
        if progress != reported:
            print(reported := progress, file=sys.stderr)


def _export(receipts: Iterable[Any], form: str) -> int:
    writer = csv.writer(sys.stdout)
    if form == "csv":
        writer.writerow((*_COLUMNS, *_ATTENTION))
    count = 0
    for receipt in receipts:
        count += 1
        if form == "csv":
            cells = [receipt[name] for name in _COLUMNS] + [receipt["attention"][name] for name in _ATTENTION]
            writer.writerow(map(spreadsheet_text, cells))
        else:
            print(json.dumps(receipt))
    return count


def spreadsheet_text(cell: str | None) -> str:
    """Keep a spreadsheet from running a cell as a formula, also where it splits cells at semicolons."""
    text = one_line(cell or "")
    return re.sub(r"(^|;)(?=[\s\"]*[=+\-@＝＋－＠])", r"\1'", text)


def _age(timestamp: str) -> str:
    return format_duration((datetime.now(UTC) - datetime.fromisoformat(timestamp)).total_seconds())


def _audit_lines(page: Any) -> list[str]:
    if not page["total"]:
        return ["Nothing needs attention."]
    shown: dict[tuple[str, str], list[Any]] = {}
    for receipt in page["items"]:
        shown.setdefault((receipt["to"], receipt["attention"]["reason"]), []).append(receipt)
    lines = [
        f"Needing attention: {page['total']} ({', '.join(f'{n} {r}' for r, n in page['by_reason'].items())})"
    ]
    for group in page["groups"]:
        alarm = "  ** RUNNING, BUT HAS STOPPED RECEIVING **" if group["stopped_receiving"] else ""
        at = group["last_verified_at"]
        last = f"{_age(at)} ago, at {at} ({group['last_verified_id']})" if at else "never"
        lines += [
            "",
            f"{group['peer']} ({group['peer_state']}): {group['count']} {group['reason']}{alarm}",
            f"  Layer: {group['layer']}. Oldest: {_age(group['oldest_at'])}. Last verified: {last}.",
        ]
        receipts = shown.get((group["peer"], group["reason"]), [])
        lines.append(f"  Next: {group['next_action']}")
        if receipts:
            lines += (f"  {line}" for line in advice_lines(receipts[0]["attention"]))
        else:
            lines.append(f"    {group['oldest_id']}  is the oldest; the group is not on this page")
        lines += [
            f"    {r['message_id']}  {_age(r['created_at']):>4}  from {r['sender'] or '-'}  {brief(r)}"
            for r in receipts
        ]
    return [*lines, *more(page)]
