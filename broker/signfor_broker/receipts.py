"""The one receipt that every interface renders, and the sentences in it."""

from collections.abc import Callable, Sequence
from functools import lru_cache

from signfor.errors import SignforError
from signfor.goals import default_goal, outcome
from signfor.wire import Advice, Attention, Evidence, Problem, Receipt, Window
from signfor_broker.actor import Actor
from signfor_broker.clock import rfc3339
from signfor_broker.message import Message, Note, parse_trail
from signfor_broker.rules import Seen, bits, verdict
from signfor_broker.store.rows import Rows
from signfor_broker.wording import ATTENTION, EVIDENCE, next_action

BODY_BUDGET = 8 << 20
"""A page ends early, with a cursor, rather than hold more text than this."""

_FLAGS = bits(Seen.POINTER, Seen.DISMISSED, Seen.REDACTED)


def _no_advice(message: Message) -> list[Advice]:
    return []


class Receipts:
    def __init__(self, rows: Rows) -> None:
        self._rows = rows
        self.advise: Callable[[Message], list[Advice]] = _no_advice
        """Approved rules plug in here. Only messages that need attention are passed to it."""

    def of(self, message: Message) -> Receipt:
        transport, delivery, effect, verified, remedy, reason, _ = verdict(message.facts)
        created_at, windows, evidence = _history(message.created, message.route, message.trail)
        receipt = Receipt(
            message.id,
            message.sender or None,
            message.recipient,
            message.reply_to or None,
            message.in_reply_to or None,
            message.thread or message.id,
            None,
            message.route,
            created_at,
            transport,
            delivery,
            effect,
            verified,
            message.waiting_for or None,
            remedy,
            self._attention(message, reason) if reason else None,
            windows,
            evidence,
            "claimed" if message.sender else None,
        )
        if message.facts & _FLAGS:
            receipt.pointer = message.has(Seen.POINTER)
            receipt.dismissed = message.has(Seen.DISMISSED)
            receipt.redacted = message.has(Seen.REDACTED)
        if message.options:
            details = message.details
            if details.observed:
                receipt.sender_identity = "observed"
            receipt.resend_of = details.resend_of or None
            receipt.supersedes = details.supersedes or None
            receipt.broadcast_id = details.broadcast_id or None
            receipt.traceparent = details.traceparent or None
            receipt.reply_deadline = rfc3339(details.reply_by) if details.reply_by else None
            receipt.expires_at = rfc3339(details.expires_at) if details.expires_at else None
        return receipt

    def with_bodies(self, messages: Sequence[Message], reader: Actor | None = None) -> list[Receipt]:
        """May return only the first ones: see `BODY_BUDGET`."""
        receipts = []
        for message, body in zip(messages, self._rows.bodies(messages, BODY_BUDGET), strict=False):
            receipts.append(receipt := self.of(message))
            if reader and not reader.may_read(message):
                receipt.warning = "The text is withheld: this message was not delivered to you."
                continue
            receipt.body = body
            if message.options:
                receipt.delegation, receipt.report = message.details.delegation, message.details.report
        return receipts

    def with_body(self, message: Message, reader: Actor | None = None) -> Receipt:
        return self.with_bodies([message], reader)[0]

    def answer(self, message: Message, *, with_body: bool = True) -> Receipt | None:
        """The addressee's first reply."""
        noted = message.last(Seen.REPLIED)
        reply = noted and self._rows.get(noted.locator)
        # Another host's evidence could cite any message.
        if not reply or reply.in_reply_to != message.id:
            return None
        if with_body:
            return self.with_body(reply)
        receipt = self.of(reply)
        receipt.report = reply.details.report
        receipt.warning = f"The answers are too long to show at once. Use `signfor read {reply.id}`."
        return receipt

    def _attention(self, message: Message, reason: str) -> Attention:
        action = next_action(
            reason,
            message.id,
            message.recipient,
            message.route,
            message.waiting_for,
            enter_unspent=not message.has(Seen.REMEDY_INTENDED),
        )
        return Attention(reason, ATTENTION[reason][0], action, self.advise(message))


def exit_code(message: Message, goal: str | None) -> int:
    state = message.verdict
    return outcome(goal or default_goal(message.route), *state[:3], state.reason)


def problem(error: SignforError) -> Problem:
    return Problem(error.code, error.fact, error.consequence, error.action)


def _history(created: int, route: str, trail: str) -> tuple[str, tuple[Window, ...], tuple[Evidence, ...]]:
    # The messages of one batch have the same short trail, so they share its rendering.
    return (_render_cached if len(trail) < 400 else _render)(created, route, trail)


def _render(created: int, route: str, trail: str) -> tuple[str, tuple[Window, ...], tuple[Evidence, ...]]:
    created_at = rfc3339(created)
    windows: list[Window] = []
    evidence = []
    notes = parse_trail(trail)
    if not notes or notes[0].kind != Seen.ACCEPTED:
        observed = "Stored. The effect is unchecked until the receiver shows one."
        evidence.append(Evidence(created_at, "broker", "the store", observed, None, "stored"))
    for note in notes:
        if note.kind in (Seen.WINDOW_OPENED, Seen.FOLLOW_UP_OPENED):
            assert note.data
            windows.append(Window(rfc3339(note.at), rfc3339(note.at + note.data["ms"]), None))
        elif note.kind == Seen.WINDOW_CLOSED:
            last = windows.pop()
            windows.append(Window(last.opened_at, last.deadline, note.detail))  # type: ignore[arg-type]
            ran_out = rfc3339(note.at) >= last.deadline
            if note.detail == "unreadable" or (note.detail == "unverified" and ran_out):
                variant = "unreadable" if note.detail == "unreadable" else route
                evidence.append(_evidence(Note(note.kind, note.at), variant))
        else:
            evidence.append(_evidence(note, route))
    return created_at, tuple(windows), tuple(evidence)


_render_cached = lru_cache(maxsize=256)(_render)


def _evidence(note: Note, variant: str) -> Evidence:
    source, checked, observed = EVIDENCE.get((note.kind, variant)) or EVIDENCE[note.kind, ""]
    return Evidence(
        rfc3339(note.at),
        note.source or source,
        note.checked or checked,
        f"{observed}: {note.detail}" if note.detail else f"{observed}.",
        note.locator or None,
        note.kind.name.lower(),
    )
