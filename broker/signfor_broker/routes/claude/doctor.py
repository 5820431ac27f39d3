"""What `doctor` says of each Claude Code."""

import os

from signfor.wire import Finding
from signfor_broker.routes.claude.reader import Reader
from signfor_broker.routes.claude.records import LOOK_BACK
from signfor_broker.routes.claude.registry import CHILD_ADVICE, Session
from signfor_broker.routes.claude.transcript import Transcript
from signfor_broker.routes.tail import size_of

TESTED_VERSION = "2.1.358"


def examine(sessions: list[tuple[str, Session]], unreadable: list[str]) -> list[Finding]:
    findings = [
        Finding(address=path, route="claude", evidence_readable=False, fix=_unknown("This registry entry"))
        for path in unreadable
    ]
    for address, session in sessions:
        flaw = _transcript_flaw(session.transcript())
        findings.append(
            Finding(
                address=address,
                route="claude",
                version=session.version,
                evidence_readable=not flaw,
                fix=flaw or _inbox_flaw(session),
            )
        )
    return findings


def _unknown(what: str) -> str:
    return f"{what} is unreadable or in an unknown format. The tested Claude Code is {TESTED_VERSION}."


def _transcript_flaw(path: str) -> str | None:
    try:
        reader = Reader(path, max(0, size_of(path) - LOOK_BACK), Transcript())
        reader.read()
    except OSError as error:
        return f"Let the broker read {path}: {error.strerror}."
    return _unknown(f"{path} ({reader.flaw[1]})") if reader.flaw else None


def _inbox_flaw(session: Session) -> str | None:
    if session.state() == "unknown":
        return "It runs where the broker cannot see its process. Run a broker beside it."
    if not session.messaging_socket_path or not os.path.exists(session.messaging_socket_path):
        return "It has no inbox socket. Restart it without --bare, or register its tmux pane."
    if session.runs_the_broker():
        return f"Mail for it waits: {CHILD_ADVICE}."
    if session.peer_protocol != 1:
        return _unknown("Its peer protocol")
    return None
