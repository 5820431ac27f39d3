"""What the manual says becomes of messages, written without the broker's code. Times are elapsed seconds."""

from dataclasses import dataclass, field

WINDOW, MAILBOX_WINDOW, FOLLOW_UP, STUCK_AFTER, EXPIRES_IN = 1500, 2500, 3500, 1500, 6500
AGENT = "agent"
DELIVERY = {
    "answered": "verified_in_thread_history",
    "in_history": "verified_in_thread_history",
    "acked": "verified_acknowledged",
    "replied": "verified_acknowledged",
    "refused": "refused",
    "dropped": "dropped",
    "enqueued": "verified_enqueued",
    "held": "held",
}
"""The first that was seen counts."""


@dataclass
class Mail:
    id: str
    sender: str
    to: str
    created: int
    expires: int | None
    reply_by: int | None
    transport: str = "pending"
    seen: set = field(default_factory=set)
    left: bool = False
    """Handed to the agent, or returned by an inbox call."""
    cancelled: bool = False
    window_ends: int | None = None
    window_ended: bool = False
    followed_up: bool = False

    @property
    def delivery(self):
        if self.transport == "not_sent":
            return "not_checked"
        for kind, status in DELIVERY.items():
            if kind in self.seen:
                return status
        if self.window_ended:
            return "accepted_unverified" if self.transport == "accepted" else "unverified"
        return "verifying" if self.window_ends else "not_checked"

    @property
    def effect(self):
        if "replied" in self.seen:
            return "replied"
        return "consumed" if self.seen & {"answered", "acked"} else "unchecked"

    @property
    def is_over(self):
        return (
            self.effect != "unchecked"
            or self.delivery in ("refused", "dropped")
            or self.transport == "not_sent"
        )

    @property
    def can_be_withdrawn(self):
        return not self.left and not self.is_over

    def needs_attention(self, now):
        if self.transport == "not_sent":
            return not self.cancelled
        if self.effect == "replied":
            return False
        if self.reply_by and self.reply_by <= now:
            return True
        if self.effect == "consumed":
            return False
        if self.transport == "pending":
            return self.created + STUCK_AFTER <= now
        if self.delivery.startswith("verified_"):
            return self.window_ended and "lapsed" in self.seen
        return self.transport == "unconfirmed" or self.delivery not in ("verifying", "not_checked")

    def hand_over(self, transport, now):
        if not (self.window_ends or self.window_ended or transport == "not_sent"):
            self.window_ends = now + (WINDOW if self.to == AGENT else MAILBOX_WINDOW)
        if self.transport != "accepted":
            self.transport = transport

    def see(self, kind, now):
        self.hand_over("accepted", now)
        self.seen.add(kind)
        if self.is_over:
            self.window_ends, self.window_ended = None, True
        elif self.window_ends and not self.followed_up:
            self.window_ends, self.window_ended, self.followed_up = now + FOLLOW_UP, True, True

    def withdraw(self):
        self.transport, self.window_ends = "not_sent", None

    def age(self, now):
        if self.expires and self.expires <= now and self.can_be_withdrawn:
            self.withdraw()
        if self.window_ends and self.window_ends <= now:
            self.window_ends, self.window_ended = None, True
            if self.delivery.startswith("verified_"):
                self.seen.add("lapsed")


class Model:
    def __init__(self):
        self.now, self.mail, self.handed_over = 0, [], []
        self.agent = "accepts"
        self.hanging = None

    def send(self, message_id, sender, to, expires_in=None, reply_within=None):
        expires_in = expires_in or (to == AGENT and EXPIRES_IN)
        deadlines = (self.now + seconds if seconds else None for seconds in (expires_in, reply_within))
        self.mail.append(mail := Mail(message_id, sender, to, self.now, *deadlines))
        if to != AGENT:
            mail.hand_over("accepted", self.now)
        return mail

    def restart(self):
        if self.hanging:
            self.hanging.hand_over("unconfirmed", self.now)
        self.hanging = None

    def settle(self):
        for mail in self.mail:
            mail.age(self.now)
            if mail.transport == "pending" and self.agent != "is busy" and not self.hanging:
                mail.left = True
                self.handed_over.append(mail.id)
                if self.agent == "hangs":
                    mail.transport, self.hanging = "sending", mail
                else:
                    outcomes = {"accepts": "accepted", "hangs up": "unconfirmed", "rejects": "not_sent"}
                    mail.hand_over(outcomes[self.agent], self.now)

    def inbox(self, name):
        return [mail for mail in self.mail if mail.to == name and not mail.is_over]
