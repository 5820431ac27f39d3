"""send, reply, ask, broadcast and gather."""

from __future__ import annotations

import contextlib
import os
import sys
import time

from signfor.cli.broker import Broker, given
from signfor.cli.files import read_text
from signfor.cli.options import add_duration, add_goal, add_id
from signfor.cli.output import brief, exit_code, message_lines, result_lines, show, table
from signfor.errors import OutcomeUnknown, SignforError, bad_input
from signfor.goals import ASK_WAIT, MAX_WAIT, MET, NOT_KNOWN, ONE_OFF, PARTIAL, SEND_WAIT
from signfor.ids import new_id
from signfor.locate import segment

TYPE_CHECKING = False
if TYPE_CHECKING:
    from argparse import ArgumentParser, Namespace
    from typing import Any

_REPORT = {
    "scope": "what you looked at",
    "result": "what you found or did",
    "evidence": "what shows it, such as the output of `signfor observe`",
    "unknowns": "what you could not establish",
    "next_action": "what you ask for next",
}


def _add_message(parser: ArgumentParser, wait: float | None = SEND_WAIT) -> None:
    parser.add_argument(
        "text", nargs="?", metavar="TEXT", help="the text, or - to read it from standard input"
    )
    parser.add_argument("--file", metavar="F", help="read the text from this UTF-8 file")
    parser.add_argument("--reply-to", metavar="ADDRESS", help="where replies go (default: the sender)")
    parser.add_argument("--supersedes", metavar="ID", help="withdraw that message, if it is still waiting")
    parser.add_argument("--traceparent", help="a W3C trace context, which replies inherit")
    parser.add_argument("--expects-reply", action="store_true", help="put it in the audit if no reply comes")
    add_goal(parser, wait)
    add_duration(parser, "--deadline", "expect a reply within this time")
    add_duration(parser, "--window", "how long the broker looks for evidence")
    add_duration(parser, "--wait-for-idle", "in a pane, first wait this long for a busy agent")
    add_duration(parser, "--expires-in", "withdraw it if it has not left by then")


def _add_single(parser: ArgumentParser, wait: float | None = SEND_WAIT) -> None:
    _add_message(parser, wait)
    parser.add_argument(
        "--id", dest="message_id", metavar="UUID", help="its id; repeating a send with it is safe"
    )


def _add_parent(parser: ArgumentParser) -> None:
    parser.add_argument("--in-reply-to", metavar="ID", help="the message that this answers")


def add_send(parser: ArgumentParser, wait: float | None = SEND_WAIT) -> None:
    parser.add_argument("to", metavar="TO", help="a peer, or an address such as claude:NAME")
    _add_single(parser, wait)
    _add_parent(parser)


def add_reply(parser: ArgumentParser) -> None:
    add_id(parser)
    _add_single(parser)
    report = parser.add_argument_group("a structured report (what is left out reads unknown)")
    for name, help in _REPORT.items():
        report.add_argument(f"--{name.replace('_', '-')}", metavar="TEXT", help=help)
    report.add_argument(
        "--premise", choices=("true", "false", "unknown"), help="whether the peer's claim holds"
    )


def add_ask(parser: ArgumentParser) -> None:
    add_send(parser, None)
    parser.add_argument("--boundary", metavar="TEXT", help="what the worker may and may not touch")
    parser.add_argument("--send-back", metavar="TEXT", help="what the answer must hold")


def add_broadcast(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--to", action="append", default=[], metavar="ADDRESS", help="a recipient; repeatable"
    )
    parser.add_argument("--group", action="append", default=[], help="every peer of this group; repeatable")
    parser.add_argument(
        "--confirm-count", type=int, metavar="N", help="how many recipients; without it, preview"
    )
    _add_message(parser)
    _add_parent(parser)


def add_gather(parser: ArgumentParser) -> None:
    parser.add_argument("ids", nargs="+", metavar="ID", help="of a request or a broadcast")
    add_duration(parser, "--wait", f"how long to wait (default: to the reply deadline, {ASK_WAIT:g} at most)")
    quorum = parser.add_mutually_exclusive_group()
    quorum.add_argument("--quorum", type=int, metavar="N", help="how many answers are enough (default all)")
    quorum.add_argument("--any", dest="quorum", action="store_const", const=1, help="--quorum 1")
    quorum.add_argument(
        "--all", dest="quorum", action="store_const", const=None, help="wait for every answer"
    )


def _text(args: Namespace) -> str:
    if (args.text is None) == (args.file is None):
        raise bad_input("The text is missing, or given twice.", "Give one of TEXT, --file F, or - for stdin.")
    if args.text not in (None, "-"):
        return str(args.text)
    return read_text("-" if args.file is None else args.file)


def _message(args: Namespace, body: str, **fields: object) -> dict[str, object]:
    return given(
        body=body,
        reply_to=args.reply_to,
        supersedes=args.supersedes,
        traceparent=args.traceparent,
        expects_reply=args.expects_reply or None,
        reply_within=args.deadline,
        window=args.window,
        wait_for_idle=args.wait_for_idle,
        expires_in=args.expires_in,
        **fields,
    )


def _send(args: Namespace, broker: Broker, message: dict[str, object]) -> int:
    # Choosing the id here lets us name it when no answer comes.
    message["message_id"] = message_id = new_id() if args.message_id is None else args.message_id
    try:
        receipt = broker.call(
            "POST", "/v1/messages", message, waits=args.wait, wait=args.wait, until=args.until
        )
    except KeyboardInterrupt:
        raise OutcomeUnknown.about(message_id, OutcomeUnknown("the wait was interrupted")) from None
    except SignforError as error:
        raise OutcomeUnknown.about(message_id, error) if error.code == "outcome_unknown" else error from None
    show(args, receipt, _with_answer)
    if "reply" in receipt:
        _ack_printed(broker, [receipt["reply"]])
    return exit_code(receipt, args.until if args.wait else "stored")


def _with_answer(receipt: Any) -> list[str]:
    lines = result_lines(receipt)
    if "reply" in receipt:
        return [*lines, "", *message_lines(receipt["reply"])]
    if "reply_deadline" in receipt and exit_code(receipt, "replied") == NOT_KNOWN:
        lines.append(f"No reply yet. To wait for it: signfor gather {receipt['message_id']}")
    return lines


def _ack_printed(broker: Broker, replies: list[Any]) -> None:
    """An answer that was printed for its addressee need not wait in the mailbox. Others' mail stays."""
    if ids := [reply["message_id"] for reply in replies if reply["route"] == "mailbox" and "body" in reply]:
        with contextlib.suppress(SignforError):
            broker.call("POST", "/v1/inbox/-/ack", {"message_ids": ids})


def run_send(args: Namespace) -> int:
    return _send(
        args, Broker(args.acting_as), _message(args, _text(args), to=args.to, in_reply_to=args.in_reply_to)
    )


def run_reply(args: Namespace) -> int:
    report = given(**{name: getattr(args, name) for name in (*_REPORT, "premise")})
    body = args.result if args.result and args.text is None and args.file is None else _text(args)
    return _send(
        args, Broker(args.acting_as), _message(args, body, in_reply_to=args.id, report=report or None)
    )


def run_ask(args: Namespace) -> int:
    args.until = args.until or "replied"
    if args.wait is None:
        args.wait = min(args.deadline or ASK_WAIT, MAX_WAIT)
    delegation = given(boundary=args.boundary, send_back=args.send_back)
    message = _message(args, _text(args), to=args.to, in_reply_to=args.in_reply_to, delegation=delegation)
    broker = Broker(args.acting_as)
    try:
        return _send(args, broker, message)
    except SignforError as error:
        # Someone who named themselves wrongly wants to hear of it, not to be given another name.
        if error.code != "missing_reply_address" or args.acting_as or os.environ.get("SIGNFOR_PEER"):
            raise
    name = f"ask-{(args.message_id or new_id())[-12:]}"
    _forget_used_mailboxes(broker)
    broker.call("PUT", f"/v1/peers/{name}", {"groups": [ONE_OFF]})
    print(f"The answer goes to the one-off mailbox {name}: signfor inbox --as {name}", file=sys.stderr)
    return _send(args, Broker(name), message)


def _forget_used_mailboxes(broker: Broker) -> None:
    """One-off mailboxes whose answer was taken over a day ago."""
    yesterday = time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(time.time() - 86400))
    for peer in broker.whole_list("/v1/peers")["items"]:
        if peer["groups"] == [ONE_OFF] and (peer["last_verified_at"] or yesterday) < yesterday:
            with contextlib.suppress(SignforError):
                broker.call("DELETE", f"/v1/peers/{segment(peer['name'])}")


def run_broadcast(args: Namespace) -> int:
    message = _message(args, _text(args), in_reply_to=args.in_reply_to)
    request = given(message=message, to=args.to, groups=args.group, confirm_count=args.confirm_count)
    result = Broker(args.acting_as).call(
        "POST", "/v1/broadcasts", request, waits=args.wait, wait=args.wait, until=args.until
    )
    show(args, result, _broadcast_lines)
    if not result["broadcast_id"]:
        return 2
    return MET if result["totals"]["met"] == len(result["items"]) else PARTIAL


def _broadcast_lines(result: Any) -> list[str]:
    count = len(result["recipients"])
    if not result["broadcast_id"]:
        names = [f"  {name}" for name in result["recipients"]]
        return [
            "Preview: nothing was stored. It would go to:",
            *names,
            f"To go ahead, add --confirm-count {count}",
        ]
    rows = [(r["to"], r["message_id"], "yes" if r["verified"] else "no", brief(r)) for r in result["items"]]
    totals = result["totals"]
    mailed = sum(r["route"] == "mailbox" and not r["verified"] for r in result["items"])
    counted = ", ".join(f"{totals[name]} {name}" for name in ("verified", "staged", "failed", "unknown"))
    return [
        f"Broadcast: {result['broadcast_id']}",
        *table([("TO", "MESSAGE", "VERIFIED", "STATE"), *rows]),
        f"Of {count}: {counted}.",
        *([f"Stored in mailboxes, and unknown until acked: {mailed}."] if mailed else []),
    ]


def run_gather(args: Namespace) -> int:
    broker = Broker(args.acting_as)
    request = given(ids=args.ids, wait=args.wait, quorum=args.quorum)
    result = broker.call("POST", "/v1/gather", request, waits=ASK_WAIT if args.wait is None else args.wait)
    show(args, result, _gather_lines)
    _ack_printed(broker, [answer["reply"] for answer in result["answers"]])
    return MET if result["met"] else PARTIAL


def _gather_lines(result: Any) -> list[str]:
    answers, silent, scope = result["answers"], result["silent"], result["scope"]
    lines = [f"Answered: {len(answers)} of {len(answers) + len(silent)} (needed: {result['quorum']})"]
    for answer in answers:
        lines += ["", *message_lines(answer["reply"])]
    if silent:
        rows = [
            (s["request"]["to"], s["why"], s["request"]["message_id"], brief(s["request"])) for s in silent
        ]
        lines += ["", *table([("SILENT", "WHY", "REQUEST", "STATE"), *rows])]
    if scope:
        lines.append("")
        for field, label in {
            "asked": "Asked",
            "answered": "Answered by",
            "silent": "Silent",
            "not_asked": "Known but not asked",
        }.items():
            lines.append(f"{label}: {', '.join(scope[field]) or 'nobody'}")
        lines.append(f"Not known to be alive when asked: {scope['not_known_alive']}")
    return [*lines, "", result["conclusion"]] if result["conclusion"] else lines
