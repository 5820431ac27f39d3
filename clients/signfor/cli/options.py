"""Options that several commands take."""

import argparse

from signfor.durations import parse_duration
from signfor.goals import GOALS, MAX_WAIT


def duration(text: str) -> float:
    try:
        seconds = parse_duration(text)
    except ValueError as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    if seconds > 3650 * 86400:
        raise argparse.ArgumentTypeError(f"{text!r} is over ten years")
    return seconds


def _wait(text: str) -> float:
    if (seconds := duration(text)) > MAX_WAIT:
        raise argparse.ArgumentTypeError("a wait lasts an hour at most; the broker carries on after it")
    return seconds


def add_duration(parser: argparse.ArgumentParser, flag: str, help: str, default: float | None = None) -> None:
    suffix = f" (default {default:g})" if default else ""
    parser.add_argument(
        flag, type=_wait if flag == "--wait" else duration, metavar="S", default=default, help=help + suffix
    )


def add_goal(parser: argparse.ArgumentParser, wait: float | None) -> None:
    add_duration(parser, "--wait", "how long to wait for the goal; 0 does not wait", wait)
    goal = parser.add_mutually_exclusive_group()
    goal.add_argument("--until", choices=GOALS, help="the goal (default verified, or stored for a mailbox)")
    goal.add_argument(
        "--verify", dest="until", action="store_const", const="consumed", help="--until consumed"
    )


def add_id(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", metavar="ID", help="a message's id, or a unique start of it")


def add_paging(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--limit", type=int, metavar="N", help="how many to show, up to 1000 (default 100)")
    parser.add_argument("--cursor", help="go on from an earlier page")
