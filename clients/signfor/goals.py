"""Whether a receipt meets what its sender waits for. The broker's waits and the exit codes share this."""

GOALS = ("stored", "verified", "consumed", "replied")
SEND_WAIT, ASK_WAIT, MAX_WAIT = 5.0, 60.0, 3600
ONE_OFF = "one-off"
"""The group of the mailboxes that `ask` makes for a caller with no identity."""
MET, STAGED, NOT_DELIVERED, PARTIAL, NOT_KNOWN = 0, 1, 4, 5, 10


def default_goal(route: str) -> str:
    return "stored" if route == "mailbox" else "verified"


def outcome(goal: str, transport: str, delivery: str, effect: str, reason: str) -> int:
    """Return the exit code. `reason` is that of the receipt's attention, or ""."""
    if transport == "not_sent" or delivery in ("refused", "dropped"):
        return NOT_DELIVERED
    if goal == "stored" or effect in ("replied", "completed") or (effect == "consumed" and goal != "replied"):
        return MET
    if effect == "staged":
        return STAGED
    # Nothing will take a message from a queue that is paused or whose thread is not loaded.
    if (
        goal == "verified"
        and delivery.startswith("verified_")
        and reason not in ("queue_paused", "thread_saved")
    ):
        return MET
    return NOT_KNOWN
