"""capture and submit."""

from argparse import ArgumentParser, Namespace

from signfor.cli.broker import Broker, message_path
from signfor.cli.options import add_goal, add_id
from signfor.cli.output import exit_code, result_lines, show
from signfor.goals import NOT_KNOWN, SEND_WAIT, STAGED
from signfor.locate import segment


def add_capture(parser: ArgumentParser) -> None:
    parser.add_argument("to", metavar="TO", help="a peer that is a tmux pane")


def run_capture(args: Namespace) -> int:
    capture = Broker(args.acting_as).call("GET", f"/v1/peers/{segment(args.to)}/screen")
    show(
        args,
        capture,
        lambda c: [*c["screen"].split("\n"), "", f"Pane: {c['to']} ({c['address']})", f"State: {c['state']}"],
    )
    return 0


def add_submit(parser: ArgumentParser) -> None:
    add_id(parser)
    add_goal(parser, SEND_WAIT)


def run_submit(args: Namespace) -> int:
    broker = Broker(args.acting_as)
    receipt = broker.call("POST", message_path(args.id, "submit"), {})
    if args.wait and exit_code(receipt, args.until) == NOT_KNOWN:
        path = message_path(receipt["message_id"])
        receipt = broker.call("GET", path, waits=args.wait, wait=args.wait, until=args.until)
    show(args, receipt, result_lines)
    if receipt["effect_status"] == "staged":
        return STAGED
    return exit_code(receipt, args.until if args.wait else "stored")
