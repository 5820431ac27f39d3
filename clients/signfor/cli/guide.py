"""guide."""

import sys
from argparse import Namespace
from typing import Any

from signfor.cli.broker import Broker
from signfor.cli.learning import rule_lines
from signfor.cli.output import show
from signfor.errors import SignforError
from signfor.guidance import GUIDE
from signfor.text import one_line


def run_guide(args: Namespace) -> int:
    try:
        rules = Broker(args.acting_as).whole_list("/v1/rules", state="approved")["items"]
    except SignforError as error:
        # On stderr, since the guide is usually appended to an agent's instructions.
        print(one_line(f"signfor: the approved rules are left out. {error.fact}"), file=sys.stderr)
        rules = None
    show(args, {"guide": GUIDE, "rules": rules}, _lines)
    return 0


def _lines(result: Any) -> list[str]:
    rules = [line for rule in result["rules"] or () for line in ("", *rule_lines(rule))]
    guide = result["guide"].rstrip().split("\n")
    return [*guide, *(["", "## Rules approved for this rig", *rules] if rules else [])]
