"""verify, cancel, dismiss, resend, complete and release."""

from argparse import ArgumentParser, Namespace
from typing import Any

from signfor.cli.broker import Broker, given, message_path
from signfor.cli.options import add_duration, add_goal, add_id
from signfor.cli.output import exit_code, result_lines, show
from signfor.goals import SEND_WAIT


def _act(args: Namespace, action: str, **body: object) -> Any:
    return Broker(args.acting_as).call("POST", message_path(args.id, action), given(**body))


def _done(args: Namespace, receipt: Any) -> int:
    show(args, receipt, result_lines)
    return 0


def _await_goal(args: Namespace, receipt: Any) -> Any:
    if not args.wait:
        return receipt
    path = message_path(receipt["message_id"])
    later = Broker(args.acting_as).call("GET", path, waits=args.wait, wait=args.wait, until=args.until)
    return later | given(warning=receipt.get("warning"))


def add_verify(parser: ArgumentParser) -> None:
    add_id(parser)
    add_goal(parser, SEND_WAIT)
    add_duration(parser, "--window", "how long the broker looks")


def run_verify(args: Namespace) -> int:
    args.until = args.until or "verified"
    receipt = _await_goal(args, _act(args, "verify", window=args.window))
    _done(args, receipt)
    return exit_code(receipt, args.until)


def add_cancel(parser: ArgumentParser) -> None:
    add_id(parser)
    parser.add_argument("--reason", required=True, help="why; kept with your name")


add_dismiss = add_cancel


def run_cancel(args: Namespace) -> int:
    return _done(args, _act(args, "cancel", reason=args.reason))


def run_dismiss(args: Namespace) -> int:
    return _done(args, _act(args, "dismiss", reason=args.reason))


def add_resend(parser: ArgumentParser) -> None:
    add_id(parser)
    parser.add_argument("--to", help="another receiver")
    parser.add_argument("--reason", help="why; kept with your name")
    add_goal(parser, SEND_WAIT)


def run_resend(args: Namespace) -> int:
    receipt = _await_goal(args, _act(args, "resend", to=args.to, reason=args.reason))
    _done(args, receipt)
    return exit_code(receipt, args.until if args.wait else "stored")


def add_complete(parser: ArgumentParser) -> None:
    add_id(parser)
    parser.add_argument("--evidence", required=True, help="what shows that the result is right")


def run_complete(args: Namespace) -> int:
    return _done(args, _act(args, "complete", evidence=args.evidence))


add_release = add_id


def run_release(args: Namespace) -> int:
    return _done(args, _act(args, "release"))
