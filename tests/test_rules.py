"""The statuses are a pure function of the evidence."""

import re
from functools import reduce
from itertools import permutations
from typing import get_args

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from signfor.wire import Delivery, Effect, Transport
from signfor_broker.rules import ENDS, Seen, bits, verdict, with_fact
from signfor_broker.wording import ATTENTION, EVIDENCE
from tests.support import REPO

S = Seen
HANDED = S.INTENT, S.ACCEPTED, S.WINDOW_OPENED
histories = st.lists(st.sampled_from(Seen), max_size=14)
quick = settings(max_examples=500, derandomize=True, deadline=None)


def after(*kinds):
    return verdict(reduce(with_fact, kinds, 0))


CASES = [
    ((), "pending not_checked unchecked -"),
    ((S.INTENT,), "sending not_checked unchecked -"),
    ((S.INTENT, S.WITHHELD), "pending not_checked unchecked -"),
    ((S.STUCK,), "pending not_checked unchecked stuck_pending"),
    (HANDED, "accepted verifying unchecked -"),
    ((*HANDED, S.WINDOW_CLOSED), "accepted accepted_unverified unchecked accepted_unverified"),
    (
        (*HANDED, S.WINDOW_CLOSED, S.WINDOW_OPENED),
        "accepted accepted_unverified unchecked accepted_unverified",
    ),
    ((*HANDED, S.UNREADABLE, S.WINDOW_CLOSED), "accepted accepted_unverified unchecked evidence_unreadable"),
    (
        (S.INTENT, S.UNCONFIRMED, S.WINDOW_OPENED, S.WINDOW_CLOSED),
        "unconfirmed unverified unchecked unconfirmed",
    ),
    ((S.INTENT, S.UNCONFIRMED, S.ENQUEUED), "accepted verified_enqueued unchecked -"),
    ((S.ACKED,), "accepted verified_acknowledged consumed -"),
    ((S.INTENT, S.REPLIED), "accepted verified_acknowledged replied -"),
    ((*HANDED, S.HELD), "accepted held unchecked held"),
    ((*HANDED, S.HELD, S.REFUSED), "accepted refused unchecked refused"),
    ((*HANDED, S.HELD, S.ENQUEUED), "accepted verified_enqueued unchecked -"),
    ((*HANDED, S.ENQUEUED, S.DROPPED, S.GONE), "accepted dropped unchecked dropped"),
    ((*HANDED, S.QUEUED, S.VANISHED), "accepted accepted_unverified unchecked vanished"),
    ((*HANDED, S.QUEUED, S.PAUSED), "accepted verified_queued unchecked queue_paused"),
    ((*HANDED, S.QUEUED, S.CANCELLED), "not_sent not_checked unchecked -"),
    ((S.EXPIRED,), "not_sent not_checked unchecked not_sent"),
    ((*HANDED, S.IN_HISTORY, S.MODEL_FAILED), "accepted verified_in_thread_history unchecked not_consumed"),
    ((*HANDED, S.IN_HISTORY, S.MODEL_FAILED, S.ANSWERED), "accepted verified_in_thread_history consumed -"),
    (
        (*HANDED, S.CLEARED, S.WINDOW_CLOSED),
        "accepted accepted_unverified no_staged_residual accepted_unverified",
    ),
    ((*HANDED, S.STAGED), "accepted verifying staged staged"),
    ((*HANDED, S.POINTER, S.ANSWERED, S.ACKED), "accepted verified_in_thread_history unchecked -"),
    ((*HANDED, S.POINTER, S.READ), "accepted verified_acknowledged consumed -"),
    ((*HANDED, S.READ), "accepted verifying unchecked -"),
    ((*HANDED, S.ANSWERED, S.OVERDUE), "accepted verified_in_thread_history consumed reply_overdue"),
    ((*HANDED, S.ANSWERED, S.OVERDUE, S.REPLIED), "accepted verified_in_thread_history replied -"),
    ((*HANDED, S.REPLIED, S.COMPLETED), "accepted verified_acknowledged completed -"),
]


@pytest.mark.parametrize(("evidence", "expected"), CASES)
def test_evidence_gives_these_statuses(evidence, expected):
    state = after(*evidence)
    assert f"{state.transport} {state.delivery} {state.effect} {state.reason or '-'}" == expected


def test_text_that_came_back_to_the_box_is_not_verified_even_once_the_box_is_empty():
    returned = (*HANDED, S.IN_HISTORY, S.CLEARED, S.RETURNED)
    assert (after(*returned).effect, after(*returned).verified) == ("staged", False)
    assert not after(*returned, S.CLEARED).verified
    assert after(*returned, S.CLEARED, S.IN_HISTORY).verified


def test_receiver_evidence_means_the_same_in_any_order():
    evidence = S.ACCEPTED, S.HELD, S.ENQUEUED, S.IN_HISTORY, S.ANSWERED, S.WINDOW_CLOSED
    for count in range(1, len(evidence) + 1):
        assert {after(*order) for order in permutations(evidence[:count])} == {after(*evidence[:count])}


@quick
@given(histories, st.randoms())
def test_lasting_evidence_gives_the_same_verdict_in_any_order_and_when_repeated(history, random):
    reversible = reduce(int.__or__, ENDS.values(), bits(*ENDS)) & ~bits(S.ENQUEUED, S.QUEUED, S.IN_HISTORY)
    lasting = [kind for kind in history if not reversible >> kind & 1]
    assert after(*random.sample(lasting * 2, 2 * len(lasting))) == after(*lasting)


@quick
@given(histories)
def test_nothing_is_verified_or_consumed_without_the_receivers_word(history):
    state = after(*history)
    if state.verified:
        assert {S.ENQUEUED, S.QUEUED, S.IN_HISTORY, S.ANSWERED, S.ACKED, S.REPLIED, S.READ} & set(history)
        assert state.transport == "accepted"
    if state.effect == "consumed":
        assert {S.ANSWERED, S.ACKED, S.READ} & set(history)
    assert not state.reason or state.reason in ATTENTION


@quick
@given(histories)
def test_finding_nothing_lowers_no_status(history):
    before, later = after(*history), after(*history, S.WINDOW_OPENED, S.UNREADABLE, S.WINDOW_CLOSED)
    assert (later.transport, later.effect, later.verified) == (
        before.transport,
        before.effect,
        before.verified,
    )


@quick
@given(st.sampled_from([S.ANSWERED, S.ACKED, S.REPLIED]), histories)
def test_consumed_and_replied_never_fall(first, later):
    rank = ["consumed", "replied", "completed"].index
    # A pointer is noted with the hand-over, so it cannot follow consumption.
    later = [kind for kind in later if kind != S.POINTER]
    assert rank(after(*HANDED, first, *later).effect) >= rank(after(*HANDED, first).effect)


def test_nothing_ends_the_receivers_last_word():
    assert not any(ended & bits(S.ANSWERED, S.ACKED, S.REPLIED, S.COMPLETED) for ended in ENDS.values())


def test_every_kind_of_evidence_has_its_sentence():
    shown_as_windows = {S.WINDOW_OPENED, S.FOLLOW_UP_OPENED}
    assert {kind for kind, _ in EVIDENCE} == set(Seen) - shown_as_windows


def test_the_manual_explains_every_status_and_reason():
    explained = set(re.findall(r"`(\w+)`", (REPO / "docs" / "states.md").read_text()))
    assert {*get_args(Transport), *get_args(Delivery), *get_args(Effect), *ATTENTION} <= explained
