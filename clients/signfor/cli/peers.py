"""list, whoami, register, unregister, doctor and token."""

import os
import sys
from argparse import ArgumentParser, Namespace
from contextlib import suppress
from typing import Any

from signfor.cli.broker import Broker, given
from signfor.cli.output import show, table
from signfor.errors import SignforError, bad_input
from signfor.goals import NOT_KNOWN
from signfor.locate import segment


def _agent_lines(agents: list[Any]) -> list[str]:
    if not agents:
        return ["No peers are registered, and no agents were found."]
    rows = [
        (a["name"], a["address"], a["state"], a["status"], a["backlog"], ",".join(a["groups"]), a["folder"])
        for a in agents
    ]
    return table([("NAME", "ADDRESS", "STATE", "STATUS", "WAITING", "GROUPS", "FOLDER"), *rows])


def run_list(args: Namespace) -> int:
    show(args, Broker(args.acting_as).whole_list("/v1/peers"), lambda page: _agent_lines(page["items"]))
    return 0


def run_whoami(args: Namespace) -> int:
    identity = Broker(args.acting_as).call("GET", "/v1/whoami")
    show(args, identity, _identity_lines)
    return 0 if identity["name"] else 3


def _identity_lines(identity: Any) -> list[str]:
    if not identity["name"]:
        return ["You have no identity: your messages cannot be answered. Use --as NAME, or set SIGNFOR_PEER."]
    return [
        f"Name: {identity['name']} ({identity['identity']})",
        f"Address: {identity['address'] or 'none; `signfor register` makes a mailbox'}",
    ]


def add_register(parser: ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME")
    parser.add_argument(
        "address", nargs="?", metavar="ADDRESS", help="such as claude:bob or tmux:%%3; none: a mailbox"
    )
    parser.add_argument("--group", action="append", help="a group for broadcasts; repeatable")
    parser.add_argument(
        "--tmux-socket", metavar="PATH", help="the pane's tmux server (default: the one you are in)"
    )
    parser.add_argument("--prompt", metavar="REGEX", help="how another program's input line starts")


def run_register(args: Namespace) -> int:
    tmux_socket = args.tmux_socket
    if not tmux_socket and (args.address or "").startswith("tmux:"):
        tmux_socket = os.environ.get("TMUX", "").rsplit(",", 2)[0]
    request = given(
        address=args.address,
        groups=args.group,
        tmux_socket=os.path.abspath(tmux_socket) if tmux_socket else None,
        prompt=args.prompt,
    )
    agent = Broker(args.acting_as).call("PUT", f"/v1/peers/{segment(args.name)}", request)
    show(args, agent, lambda agent: [_registered(agent)])
    if args.prompt:
        with suppress(SignforError):
            screen = Broker(args.acting_as).call("GET", f"/v1/peers/{segment(args.name)}/screen")
            if screen["state"] == "unknown_screen":
                print(
                    "--prompt matches no input row now, so mail will wait. See `signfor capture`.",
                    file=sys.stderr,
                )
    return 0


def _registered(agent: Any) -> str:
    where = "a mailbox" if agent["route"] == "mailbox" else f"{agent['address']} ({agent['state']})"
    return f"Registered {agent['name']}: {where}"


def add_unregister(parser: ArgumentParser) -> None:
    parser.add_argument("name", metavar="NAME")


def run_unregister(args: Namespace) -> int:
    agent = Broker(args.acting_as).call("DELETE", f"/v1/peers/{segment(args.name)}")
    show(args, agent, lambda agent: [f"Forgot {agent['name']}. Its messages stay."])
    return 0


def run_doctor(args: Namespace) -> int:
    broker = Broker(args.acting_as)
    broker.call("GET", "/healthz")
    page = broker.whole_list("/v1/doctor")
    show(args, page, _doctor_lines)
    return NOT_KNOWN if any(finding["evidence_readable"] is False for finding in page["items"]) else 0


def _doctor_lines(page: Any) -> list[str]:
    evidence = {True: "readable", False: "UNREADABLE", None: "none"}
    rows = [
        (f["address"], f["route"], f["version"], evidence[f["evidence_readable"]], f["fix"])
        for f in page["items"]
    ]
    found = (
        table([("AGENT", "ROUTE", "VERSION", "EVIDENCE", "TO FIX"), *rows])
        if rows
        else ["No agents were found."]
    )
    return ["The broker runs, and its store can be written.", *found]


def add_token(parser: ArgumentParser) -> None:
    parser.add_argument("action", choices=("issue", "list", "revoke"))
    parser.add_argument("name", nargs="?", metavar="PEER", help="the peer; to revoke, also a token's id")


def run_token(args: Namespace) -> int:
    broker = Broker(args.acting_as)
    if (args.action == "list") != (args.name is None):
        raise bad_input("issue and revoke take a peer, and list takes none.", "See `signfor token --help`.")
    if args.action == "issue":
        show(args, broker.call("POST", "/v1/tokens", {"peer": args.name}), lambda issued: [issued["token"]])
        return 0
    page = (
        broker.call("DELETE", f"/v1/tokens/{segment(args.name)}")
        if args.name
        else broker.whole_list("/v1/tokens")
    )
    heading = "REVOKED" if args.name else "ID", "PEER", "ISSUED"
    show(
        args,
        page,
        lambda page: table([heading, *((t["token_id"], t["peer"], t["created_at"]) for t in page["items"])]),
    )
    return 0
