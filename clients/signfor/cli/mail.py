"""inbox, read, ack, status and thread."""

from __future__ import annotations

from signfor.cli.broker import Broker, message_path
from signfor.cli.options import add_duration, add_goal, add_id, add_paging
from signfor.cli.output import evidence_line, exit_code, message_lines, more, receipt_lines, show
from signfor.goals import SEND_WAIT
from signfor.guidance import NO_AUTHORITY
from signfor.locate import segment

TYPE_CHECKING = False
if TYPE_CHECKING:
    from argparse import ArgumentParser, Namespace
    from typing import Any


def add_inbox(parser: ArgumentParser) -> None:
    parser.add_argument("name", nargs="?", default="-", metavar="NAME", help="whose mail (default: your own)")
    add_duration(parser, "--wait", "how long to wait for mail", 0)
    add_paging(parser)


def run_inbox(args: Namespace) -> int:
    page = Broker(args.acting_as).call(
        "GET",
        f"/v1/inbox/{segment(args.name)}",
        waits=args.wait,
        wait=args.wait,
        limit=args.limit,
        cursor=args.cursor,
    )
    show(args, page, _inbox_lines)
    return 0


def _conversation(page: Any) -> list[str]:
    return [line for receipt in page["items"] for line in ("", *message_lines(receipt))][1:]


def _inbox_lines(page: Any) -> list[str]:
    if not page["items"]:
        return ["No mail."]
    return [
        *_conversation(page),
        "",
        *more(page),
        "It stays until you `signfor ack ID` or `signfor reply ID`.",
        NO_AUTHORITY,
    ]


add_read = add_thread = add_id


def run_read(args: Namespace) -> int:
    receipt = Broker(args.acting_as).call("POST", message_path(args.id, "read"))
    show(args, receipt, lambda receipt: [*message_lines(receipt), NO_AUTHORITY])
    return 0


def add_ack(parser: ArgumentParser) -> None:
    parser.add_argument("ids", nargs="+", metavar="ID")


def run_ack(args: Namespace) -> int:
    result = Broker(args.acting_as).call("POST", "/v1/inbox/-/ack", {"message_ids": args.ids})
    show(args, result, _ack_lines)
    return 2 if result["ignored"] else 0


def _ack_lines(result: Any) -> list[str]:
    ignored = [f"Not acknowledged, since it is another's or was withdrawn: {id}" for id in result["ignored"]]
    return [f"Acknowledged: {id}" for id in result["acked"]] + ignored


def add_status(parser: ArgumentParser) -> None:
    add_id(parser)
    add_goal(parser, None)


def run_status(args: Namespace) -> int:
    """A plain query exits 0. One that waits for a goal exits as `send` does."""
    wait = args.wait if args.wait is not None else SEND_WAIT if args.until else 0
    receipt = Broker(args.acting_as).call(
        "GET", message_path(args.id), waits=wait, wait=wait or None, until=args.until
    )
    show(args, receipt, _timeline)
    return exit_code(receipt, args.until) if wait or args.until else 0


def _timeline(receipt: Any) -> list[str]:
    entries = [
        (item["at"], f"{evidence_line(item)} (checked: {item['checked']})") for item in receipt["evidence"]
    ]
    for window in receipt["windows"]:
        at, outcome = window["opened_at"], window["outcome"] or "still open"
        entries.append((at, f"{at}  window: opened, to last until {window['deadline']} ({outcome})"))
    entries.sort(key=lambda entry: entry[0])
    return [*receipt_lines(receipt), "Timeline:", *(f"  {line}" for _, line in entries)]


def run_thread(args: Namespace) -> int:
    show(
        args, Broker(args.acting_as).whole_list("/v1/messages", thread_id=args.id, bodies=True), _conversation
    )
    return 0
