"""Whether the episodes that a rule cites are enough to propose it."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from signfor.errors import bad_input
from signfor.wire_learning import Episode
from signfor_broker.learning.standing import SENDER_ERRORS
from signfor_broker.store.rows import Rows

Kind = tuple[str | None, str | None]
"""A failure's layer and reason."""

_ENOUGH = "Cite two or more proven failures of one layer and reason, or one at the authorization layer."


def admit(rows: Rows, cited: Sequence[Episode]) -> set[Kind]:
    """Return the kinds of failure that the rule has earned the right to address."""
    incidents = defaultdict[Kind, set[str]](set)
    for episode in cited:
        if episode.health == "failed":
            incidents[episode.layer, episode.reason].add(_first_attempt(rows, episode))
    if kinds := {kind for kind, ids in incidents.items() if len(ids) > 1 or kind[0] == "authorization"}:
        return kinds
    left_out = Counter(_why_not(episode) for episode in cited if episode.health != "failed")
    causes = "".join(f" Not counted ({count}): {why}." for why, count in left_out.items())
    if not incidents:
        raise bad_input(f"No cited episode is a proven failure.{causes}", _ENOUGH, "no_evidence")
    once = ", ".join(f"{layer}/{reason}" for layer, reason in incidents)
    resent = " A message and its resends are one incident." if any(e.resend_of for e in cited) else ""
    raise bad_input(
        f"The rule cites a single incident of {once}.{resent}{causes}", _ENOUGH, "single_incident"
    )


def _first_attempt(rows: Rows, episode: Episode) -> str:
    first, earlier = episode.message_id, episode.resend_of
    while earlier and earlier != episode.message_id:
        message = rows.get(first := earlier)
        earlier = message.details.resend_of if message else None
    return first


def _why_not(episode: Episode) -> str:
    if episode.outcome and episode.outcome.result == "failed":
        return "that it failed is only an agent's belief"
    if episode.health == "healthy":
        return "it is healthy"
    if episode.reason in SENDER_ERRORS:
        return f"{episode.reason} is a sender-side error, which counts only for addressing and transport"
    return f"{episode.reason or episode.delivery_status} alone shows no failure"
