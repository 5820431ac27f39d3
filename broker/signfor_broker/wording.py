"""What receipts say: a sentence for each kind of evidence, and the next action for each reason."""

from signfor.wire import Layer
from signfor_broker.message import LINK, MAILBOX
from signfor_broker.rules import Seen

_RECORDS = "receiver", "the receiver's records"
_QUEUE = "receiver", "the receiver's queue"
_POLICY = "receiver", "the receiver's receipts"
_BOX = "screen", "the pane's input box"
_ROUTE = "transport", "the hand-over"
_CLOCK = "broker", "the deadline"
_PEER = "peer", "calls by the addressee"
_TRIAGE = "operator", "a request to the broker"
_STORE = "broker", "the store"

# (kind, route or other variant): source, what was checked, what was observed
EVIDENCE: dict[tuple[Seen, str], tuple[str, str, str]] = {
    (Seen.INTENT, ""): (*_STORE, "The intent to hand over was committed"),
    (Seen.WITHHELD, ""): (*_ROUTE, "Nothing left, so the message waits again"),
    (Seen.ACCEPTED, ""): (*_ROUTE, "The route took it, which says nothing of the receiver"),
    (Seen.ACCEPTED, "mailbox"): ("broker", "the mailbox", "Stored; unchecked until it is acked"),
    (Seen.UNCONFIRMED, ""): (*_ROUTE, "It may or may not have arrived"),
    (Seen.REJECTED, ""): (*_ROUTE, "Rejected, and never delivered"),
    (Seen.CANCELLED, ""): (*_TRIAGE, "Cancelled before the receiver had it"),
    (Seen.SUPERSEDED, ""): (*_TRIAGE, "Withdrawn for a newer message"),
    (Seen.EXPIRED, ""): (*_CLOCK, "Expired before the receiver had it"),
    (Seen.POINTER, ""): (*_ROUTE, "A pointer to `signfor read` went in place of the body"),
    (Seen.HELD, ""): (*_POLICY, "Held for its owner's approval"),
    (Seen.REFUSED, ""): (*_POLICY, "Refused"),
    (Seen.DROPPED, ""): (*_POLICY, "Dropped"),
    (Seen.ENQUEUED, ""): (*_QUEUE, "In the receiver's in-memory queue"),
    (Seen.QUEUED, ""): (*_QUEUE, "In the receiver's durable queue"),
    (Seen.PAUSED, ""): (*_QUEUE, "The queue is paused"),
    (Seen.SAVED, ""): (*_QUEUE, "The thread is only saved, not running"),
    (Seen.RESUMED, ""): (*_QUEUE, "The queue is being served"),
    (Seen.VANISHED, ""): (*_QUEUE, "Its queue row vanished and no record followed"),
    (Seen.IN_HISTORY, ""): (*_RECORDS, "In the conversation"),
    (Seen.MODEL_FAILED, ""): (*_RECORDS, "The model did not answer"),
    (Seen.ANSWERED, ""): (*_RECORDS, "The model answered with it in context"),
    (Seen.GONE, ""): ("receiver", "the receiver's process", "The receiver has exited"),
    (Seen.RESET, ""): (*_RECORDS, "The receiver left that conversation before answering"),
    (Seen.UNREADABLE, ""): (*_RECORDS, "Could not check"),
    (Seen.READABLE, ""): (*_RECORDS, "They can be read again"),
    (Seen.STAGED, ""): (*_BOX, "Our text is typed and not submitted"),
    (Seen.CLEARED, ""): (*_BOX, "Our text is not there, which proves nothing more"),
    (Seen.RETURNED, ""): (*_BOX, "Our text came back after it was submitted"),
    (Seen.REMEDY_INTENDED, ""): (*_STORE, "The one extra Enter was committed"),
    (Seen.REMEDY_CLEARED, ""): (*_BOX, "The extra Enter cleared it"),
    (Seen.REMEDY_STILL_STAGED, ""): (*_BOX, "Our text stayed after the extra Enter"),
    (Seen.REMEDY_REFUSED, ""): (*_BOX, "An extra Enter was not safe, and none was pressed"),
    (Seen.READ, ""): (*_PEER, "The addressee fetched the body"),
    (Seen.ACKED, ""): (*_PEER, "Acknowledged"),
    (Seen.REPLIED, ""): (*_PEER, "The addressee replied"),
    (Seen.COMPLETED, ""): (*_TRIAGE, "The result was accepted"),
    (Seen.DISMISSED, ""): (*_TRIAGE, "Dismissed from the audit"),
    (Seen.REOPENED, ""): (*_STORE, "Back in the audit, for another reason than was dismissed"),
    (Seen.RESENT, ""): (*_TRIAGE, "Sent again as a new message"),
    (Seen.REDACTED, ""): (*_TRIAGE, "The body was erased"),
    (Seen.WINDOW_CLOSED, ""): ("window", _RECORDS[1], "The window ended with no further evidence"),
    (Seen.WINDOW_CLOSED, "mailbox"): ("window", _PEER[1], "The window ended with no ack or reply"),
    (Seen.WINDOW_CLOSED, "unreadable"): (
        "window",
        _RECORDS[1],
        "The window ended, and they could not be read",
    ),
    (Seen.LAPSED, ""): (*_CLOCK, "It was not seen to be consumed in time"),
    (Seen.WAITING, ""): ("broker", "whether the way is clear", "Waiting"),
    (Seen.STUCK, ""): (*_CLOCK, "Still not handed over"),
    (Seen.OVERDUE, ""): (*_CLOCK, "No reply came in time"),
    (Seen.BRAKED, ""): (*_STORE, "Held by the loop brake"),
    (Seen.RELEASED, ""): (*_TRIAGE, "Released from the loop brake"),
    (Seen.ACCEPTED, "link"): (
        "link",
        "the answer of the other host",
        "Its broker has committed it. The effect is unchecked until its evidence comes back",
    ),
    (Seen.WINDOW_CLOSED, "link"): (
        "window",
        "the evidence from the other host",
        "The window ended with no further evidence",
    ),
    (Seen.RELAYED, ""): (*_STORE, "On that host"),
    (Seen.WAITS_THERE, ""): (*_STORE, "On that host"),
    (Seen.LEFT_THERE, ""): (*_STORE, "On that host"),
    (Seen.RECALLED, ""): (*_TRIAGE, "The other host is being asked to withdraw it"),
    (Seen.RECALL_FAILED, ""): ("link", "the answer of the other host", "It could not be withdrawn"),
}

_VERIFY = "`signfor verify {id}`"

ATTENTION: dict[str, tuple[Layer, str]] = {
    "accepted_unverified": (
        "receiver_evidence",
        f"Look again with {_VERIFY}, and look at {{to}} itself. It may have arrived.",
    ),
    "unconfirmed": ("transport", f"It may have arrived. Find out with {_VERIFY} before anything else."),
    "staged": (
        "transport",
        "Look at the pane with `signfor capture {to}`. Submit or clear the text there.",
    ),
    "held": (
        "inbound_policy",
        'The owner of {to} can approve it in that Claude Code, or set "crossSessionInbound": "accept" in its'
        " settings.json, which also releases it.",
    ),
    "refused": (
        "inbound_policy",
        "{to} or its owner declined it. Ask the owner (see crossSessionInbound), or choose another receiver.",
    ),
    "dropped": (
        "transport",
        "It did not reach the model. Remove the cause that the evidence names, then"
        " decide if it is still needed.",
    ),
    "not_sent": (
        "transport",
        "It never left. Remove the cause that the evidence names, then decide if it is still needed.",
    ),
    "stuck_pending": (
        "transport",
        "It waits for {to} (blocker: {blocker}) and goes by itself once that clears."
        " If {to} has exited, register it"
        " again or use `signfor resend {id} --to ADDRESS`; or withdraw it with `signfor cancel {id}`.",
    ),
    "loop_brake": (
        "task_semantics",
        "These agents keep waking each other. Read `signfor thread {id}`, then"
        " `signfor release {id}` or cancel it.",
    ),
    "not_consumed": (
        "receiver_evidence",
        f"{{to}} has it, but was not seen to take it in. Check that the agent and its"
        f" model work, then {_VERIFY}.",
    ),
    "queue_paused": (
        "inbound_policy",
        "A person stopped {to}. Its queue moves again after their next turn.",
    ),
    "thread_saved": (
        "addressing",
        "The thread is saved and not running. It gets this when someone resumes it.",
    ),
    "vanished": (
        "inbound_policy",
        f"It left the queue of {{to}} without a record, as when a hook blocks it."
        f" Check its hooks, then {_VERIFY}.",
    ),
    "receiver_gone": (
        "addressing",
        "{to} exited before it finished with this. Check what it had done before you"
        " give the work to another.",
    ),
    "receiver_reset": (
        "task_semantics",
        "{to} was cleared or rewound before it answered, so it has forgotten this."
        " Check what it had done before you ask again.",
    ),
    "evidence_unreadable": (
        "receiver_evidence",
        f"The records of {{to}} could not be read, so nothing is known."
        f" Run `signfor doctor`, then {_VERIFY}.",
    ),
    "reply_overdue": (
        "task_semantics",
        "No reply by the deadline. `signfor status {id}` shows how far it got; ask {to} how the work stands.",
    ),
}

ELSEWHERE = " {to} is on another host, and `signfor doctor` here shows the link."

MAILED = {
    "accepted_unverified": "It is still in the mailbox of {to}, not acked. Check that its reader runs"
    " and acks.",
}


_RETRACTABLE = {("queue_paused", "codex"), ("thread_saved", "codex")}


def next_action(
    reason: str, message_id: str, to: str, route: str, waiting_for: str, *, enter_unspent: bool = False
) -> str:
    action = (route == MAILBOX and MAILED.get(reason)) or ATTENTION[reason][1]
    if (reason, route) in _RETRACTABLE:
        action += " `signfor cancel {id}` retracts it."
    if (reason, route) == ("staged", "tmux") and enter_unspent:
        action += " `signfor submit {id}` presses the key if that is safe."
    if route == LINK:
        action += ELSEWHERE
    return action.format(id=message_id, to=to, blocker=waiting_for or "see the evidence")
