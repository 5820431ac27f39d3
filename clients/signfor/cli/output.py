"""Print receipts, messages and errors. Nothing printed here can act on a terminal."""

from __future__ import annotations

import json
import re
import sys

from signfor.goals import default_goal, outcome
from signfor.text import inert, labelled, one_line

TYPE_CHECKING = False
if TYPE_CHECKING:
    from argparse import Namespace
    from collections.abc import Callable, Iterable, Sequence
    from typing import Any

    from signfor.errors import SignforError


def show(args: Namespace, answer: Any, as_text: Callable[[Any], Iterable[str]]) -> None:
    if args.json:
        print(json.dumps(answer, indent=2))
    else:
        # Only `labelled` may go on in further, indented lines. Any other line break is in a user's text.
        print(inert("\n".join(re.sub("\n(?!    )", "\u240a", line) for line in as_text(answer))))
    # What follows, such as an ack, must not happen for output that never left.
    sys.stdout.flush()


def print_error(error: SignforError, *, as_json: bool) -> None:
    if as_json:
        print(json.dumps(error.as_json(), indent=2))
    print(one_line(f"signfor: {error} [{error.code}]"), file=sys.stderr)


def exit_code(receipt: Any, goal: str | None) -> int:
    statuses = receipt["transport_status"], receipt["delivery_status"], receipt["effect_status"]
    reason = receipt["attention"]["reason"] if receipt["attention"] else ""
    return outcome(goal or default_goal(receipt["route"]), *statuses, reason)


def table(rows: Sequence[Sequence[object]]) -> list[str]:
    cells = [[one_line("-" if cell in (None, "") else str(cell)) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def more(page: Any) -> list[str]:
    if not page["next_cursor"]:
        return []
    return [f"Shown: {len(page['items'])} of {page['total']}. Go on with --cursor {page['next_cursor']}"]


def receipt_lines(receipt: Any) -> list[str]:
    sender = receipt["sender"] and f"{receipt['sender']} ({receipt['sender_identity']})"
    waiting = f" (waiting for: {receipt['waiting_for']})" if receipt["waiting_for"] else ""
    attention = receipt["attention"]
    dismissed = ", dismissed" if receipt.get("dismissed") else ""
    fields = {
        "Message": receipt["message_id"],
        "From": sender,
        "To": f"{receipt['to']} ({receipt['route']})",
        "In reply to": receipt["in_reply_to"],
        "Resend of": receipt["resend_of"],
        "Reply address": receipt["reply_to"]
        or "none, so it cannot be answered (see `signfor register` and --as)",
        "Reply by": receipt.get("reply_deadline"),
        "Verified": "yes" if receipt["verified"] else "no",
        "Transport": receipt["transport_status"] + waiting,
        "Delivery": receipt["delivery_status"],
        "Effect": receipt["effect_status"],
        "Pointer": receipt.get("pointer") and "yes: the agent was told to read the body with `signfor read`",
        "Remedy": receipt["remedy"],
        "Attention": attention and f"{attention['reason']} ({attention['layer']}){dismissed}",
        "Next": attention and attention["next_action"],
        "Warning": receipt.get("warning"),
    }
    return [f"{label}: {one_line(value)}" for label, value in fields.items() if value] + advice_lines(
        attention
    )


def advice_lines(attention: Any) -> list[str]:
    return [
        labelled(f"Rule {rule['rule']} (by {rule['author']}, approved by {rule['approver']})", rule["do"])
        for rule in (attention or {}).get("advice", ())
    ]


def evidence_line(evidence: Any) -> str:
    locator = f" [{evidence['locator']}]" if evidence["locator"] else ""
    return one_line(f"{evidence['at']}  {evidence['source']}: {evidence['observed']}{locator}")


def result_lines(receipt: Any) -> list[str]:
    """A receipt with its latest evidence."""
    return [*receipt_lines(receipt), f"Evidence: {evidence_line(receipt['evidence'][-1])}"]


def brief(receipt: Any) -> str:
    state = (
        receipt["delivery_status"]
        if receipt["transport_status"] == "accepted"
        else receipt["transport_status"]
    )
    return f"{state}, {receipt['effect_status']}"


def message_lines(receipt: Any) -> list[str]:
    """The body is set off, so that it cannot pass for a header or for another message."""
    lines = [
        one_line(f"[{receipt['message_id']}] {receipt['sender'] or '(unidentified)'} -> {receipt['to']}"),
        f"  at {receipt['created_at']}  ({brief(receipt)})",
    ]
    for field in "in_reply_to", "resend_of", "supersedes", "reply_deadline":
        if receipt.get(field):
            lines.append(f"  {field}: {receipt[field]}")
    for name, value in {**receipt.get("delegation", {}), **receipt.get("report", {})}.items():
        lines.append(labelled(f"  {name.replace('_', ' ')}", value))
    if "body" not in receipt:
        return [*lines, f"  ({receipt.get('warning', 'the body was erased')})"]
    return lines + quoted(receipt["body"])


def quoted(text: str) -> list[str]:
    return [f"  | {line}" for line in inert(text).removesuffix("\n").split("\n")]
