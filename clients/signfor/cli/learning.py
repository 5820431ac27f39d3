"""episodes, outcome and rules."""

import os
from argparse import ArgumentParser, Namespace
from datetime import UTC, datetime, timedelta
from typing import Any

from signfor.cli.broker import Broker, given, message_path
from signfor.cli.files import read_text
from signfor.cli.options import add_duration, add_id, add_paging
from signfor.cli.output import more, print_error, quoted, show, table
from signfor.errors import SignforError, bad_input
from signfor.locate import segment
from signfor.text import labelled, one_line

_FILTERS = {
    "provider": "claude, codex, opencode, tmux, mailbox or link",
    "target": "the receiver, as receipts name it",
    "sender": "the sender, as receipts name it",
    "transport_status": "only this transport status",
    "delivery_status": "only this delivery status",
    "effect_status": "only this effect status",
    "layer": "the failing layer",
    "reason": "why it failed, such as held",
    "health": "healthy, failed or unknown",
}
_PARTS = "do", "expected_evidence", "if_missing", "do_not_infer", "stop"
# Each action of `rules`: what it acts on, and the options that it takes.
_ACTIONS = {
    "propose": ("FILE", ()),
    "check": ("NAME", ("limit",)),
    "approve": ("NAME", ("version",)),
    "retire": ("NAME", ("reason",)),
    "list": ("", ("state", "limit", "cursor")),
    "show": ("NAME", ()),
}
_SET_BY_AGENTS = (
    "AI_AGENT", "CLAUDECODE", "CLAUDE_CODE_MESSAGING_SOCKET", "CODEX_THREAD_ID", "GEMINI_CLI",
    "OPENCODE", "OPENCODE_PID",
)  # fmt: skip
_SCAN_TIME = 300
"""Seconds that the broker may take over a pass through all its messages."""


def _read(path: str, **query: Any) -> Any:
    return Broker().call("GET", path, waits=_SCAN_TIME, **query)


def _signed(args: Namespace, path: str, **body: object) -> Any:
    """--as goes in the body: in the header it would hide the agent that we run in."""
    in_agent = any(map(os.environ.get, _SET_BY_AGENTS))
    request = given(**body, acting_as=args.acting_as, in_agent=in_agent)
    return Broker().call("POST", path, request, waits=_SCAN_TIME)


def add_episodes(parser: ArgumentParser) -> None:
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--summary", action="store_true", help="group failures, and say where each fix belongs")
    form.add_argument("--bodies", action="store_true", help="include the text of the messages")
    for name, help in _FILTERS.items():
        parser.add_argument(f"--{name.replace('_', '-')}", help=help)
    add_duration(parser, "--newer-than", "only messages at most this old")
    add_paging(parser)


def run_episodes(args: Namespace) -> int:
    filters = {name: getattr(args, name) for name in _FILTERS}
    if args.newer_than is not None:
        filters["since"] = (datetime.now(UTC) - timedelta(seconds=args.newer_than)).isoformat()
    if not args.summary:
        page = _read("/v1/episodes", limit=args.limit, cursor=args.cursor, bodies=args.bodies, **filters)
        show(args, page, lambda page: [*(_episode_lines(page["items"]) or ["No episodes."]), *more(page)])
    elif args.limit is not None or args.cursor:
        raise bad_input("A summary has no pages.", "Leave out --limit and --cursor.")
    else:
        show(args, _read("/v1/episodes/summary", **filters), _summary_lines)
    return 0


def _episode_lines(episodes: list[Any]) -> list[str]:
    if not episodes:
        return []
    columns = "MESSAGE PROVIDER TARGET TRANSPORT DELIVERY EFFECT RESENDS REPLIES HEALTH LAYER REASON"
    fields = (
        "message_id", "provider", "target", "transport_status", "delivery_status", "effect_status",
        "resends", "replies", "health", "layer", "reason",
    )  # fmt: skip
    header, *rows = table([columns.split(), *([episode[field] for field in fields] for episode in episodes)])
    lines = [header]
    for row, episode in zip(rows, episodes, strict=True):
        lines.append(row)
        if outcome := episode["outcome"]:
            by = one_line(f"by {outcome['by']}{'' if outcome['by_operator'] else '; a belief, not evidence'}")
            lines += [
                labelled(f"  {key} ({by})", outcome[key]) for key in ("result", "correction") if outcome[key]
            ]
        if episode["body"] is not None:
            lines += quoted(episode["body"])
    return lines


def _summary_lines(summary: Any) -> list[str]:
    counts = ", ".join(f"{count} {health}" for health, count in summary["by_health"].items())
    lines = [f"Episodes: {summary['episodes']} ({counts})"]
    for group in summary["groups"]:
        lines += [
            "",
            "{count} x {layer} / {reason} / {provider} ({proven} proven)".format_map(group),
            f"  The fix belongs {group['fix_belongs']}.",
            f"  First: {group['first_id']}  Last: {group['last_id']}",
        ]
    return lines


def add_outcome(parser: ArgumentParser) -> None:
    add_id(parser)
    parser.add_argument("result", nargs="?", metavar="RESULT", help="succeeded, failed or abandoned")
    parser.add_argument("--correction", metavar="TEXT", help="what should have happened; the operator only")
    parser.add_argument("--layer", help="where it failed (default: the receipt's layer, or task_semantics)")
    parser.add_argument("--clear", action="store_true", help="forget what was recorded before")


def run_outcome(args: Namespace) -> int:
    if args.result not in (None, "succeeded", "failed", "abandoned"):
        raise bad_input(f"{args.result[:80]!r} is not a result.", "Give succeeded, failed or abandoned.")
    path = message_path(args.id, "outcome")
    episode = _signed(
        args, path, result=args.result, correction=args.correction, layer=args.layer, clear=args.clear
    )
    show(args, episode, lambda episode: _episode_lines([episode]))
    return 0


def add_rules(parser: ArgumentParser) -> None:
    parser.add_argument("action", choices=_ACTIONS)
    parser.add_argument(
        "subject", nargs="?", metavar="FILE|NAME", help="a TOML file to propose, or a rule's name"
    )
    parser.add_argument("--version", type=int, metavar="N", help="approve: the version that you read")
    parser.add_argument("--reason", help="retire: why; kept with your name")
    parser.add_argument("--state", help="list: only proposed, checked, approved or retired rules")
    add_paging(parser)


def run_rules(args: Namespace) -> int:
    subject, allowed = _ACTIONS[args.action]
    options: dict[str, Any] = given(**{o: getattr(args, o) for _, names in _ACTIONS.values() for o in names})
    incomplete = args.action == "retire" and not args.reason
    if bool(subject) != (args.subject is not None) or options.keys() - allowed or incomplete:
        usage = [f"--{name} …" if name == "reason" else f"[--{name} …]" for name in allowed]
        form = " ".join(filter(None, ["signfor rules", args.action, subject, *usage]))
        raise bad_input(f"The arguments do not fit `rules {args.action}`.", f"Use `{form}`.", "bad_usage")
    if args.action == "list":
        show(args, _read("/v1/rules", **options), _list_lines)
    elif args.action == "propose":
        show(args, _signed(args, "/v1/rules", toml=read_text(args.subject)), rule_lines)
    elif args.action == "show":
        show(args, _read(f"/v1/rules/{segment(args.subject)}"), _report_lines)
    else:
        answer = _signed(args, f"/v1/rules/{segment(args.subject)}/{args.action}", **options)
        show(args, answer, _replay_lines if args.action == "check" else rule_lines)
        if answer.get("refusal"):
            print_error(refusal := SignforError(**answer["refusal"]), as_json=False)
            return refusal.exit_code
    return 0


def rule_lines(rule: Any) -> list[str]:
    approval = f", approved by {rule['approver']}" if rule["approver"] else ""
    state = "" if rule["state"] == "approved" else f": {rule['state']}"
    condition = " AND ".join(f"{field} = {value}" for field, value in rule["condition"].items())
    return [
        one_line(f"Rule {rule['name']} (version {rule['version']} by {rule['author']}{approval}){state}"),
        labelled("  When", rule["when"]),
        one_line(f"  Condition: {condition}"),
        *(labelled(f"  {part.replace('_', ' ').capitalize()}", rule[part]) for part in _PARTS),
    ]


def _list_lines(page: Any) -> list[str]:
    fields = "name", "version", "state", "author", "approver"
    rows = [[rule[field] for field in fields] for rule in page["items"]]
    return [*table([[field.upper() for field in fields], *rows]), *more(page)] if rows else ["No rules."]


def _replay_lines(replay: Any) -> list[str]:
    lines = []
    for title, name in (
        ("Fires on target failures", "target_failures"),
        ("Fires on healthy episodes", "healthy_fired"),
        ("Stays quiet on healthy episodes", "healthy_quiet"),
    ):
        total, items = replay[name]["total"], replay[name]["items"]
        cut = f" (the newest {len(items)} follow; see --limit)" if len(items) < total else ""
        lines += [f"{title}: {total}{cut}", *_brief_lines(items)]
    rule = replay["rule"]
    verdict = "failed" if replay["refusal"] else "passed"
    return [
        *lines,
        f"Fires on other episodes: {replay['others_fired']}",
        one_line(f"Check {verdict}: {rule['name']} (version {rule['version']}, state: {rule['state']})."),
    ]


def _brief_lines(episodes: list[Any]) -> list[str]:
    rows = [[e["message_id"], e["target"], e["reason"] or e["effect_status"]] for e in episodes]
    return [f"  {row}" for row in table(rows)]


def _report_lines(report: Any) -> list[str]:
    lines = [*rule_lines(report["rule"]), "", "Cites:", *_brief_lines(report["cited"]), "", "History:"]
    for change in report["history"]:
        line = "  {at}  version {version} {action} by {by}".format_map(change)
        lines.append(one_line(line if change["action"] == "proposed" else f"{line}: {change['detail']}"))
    periods = (
        {"before": report["before"], "after": report["after"]}
        if report["after"]
        else {"so far": report["before"]}
    )
    counts = "healthy", "failed", "fired"
    rows = [
        [name, p["episodes"], *(_share(p[c], p["episodes"]) for c in counts)] for name, p in periods.items()
    ]
    return [*lines, "", *table([["OUTCOMES", "EPISODES", *map(str.upper, counts)], *rows])]


def _share(count: int, total: int) -> str:
    return f"{count} ({count / total:.0%})" if total else "0"
