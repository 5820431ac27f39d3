"""capture and submit."""

from argparse import ArgumentParser, Namespace

from signfor.cli.broker import Broker, message_path
from signfor.cli.options import add_id
from signfor.cli.output import result_lines, show
from signfor.goals import MET, STAGED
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


add_submit = add_id


def run_submit(args: Namespace) -> int:
    receipt = Broker(args.acting_as).call("POST", message_path(args.id, "submit"), {})
    show(args, receipt, result_lines)
    return STAGED if receipt["effect_status"] == "staged" else MET
