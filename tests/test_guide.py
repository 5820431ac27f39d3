"""The text for an agent's instructions."""

from typing import get_args

from signfor import wire
from signfor.guidance import GUIDE
from tests.support.fake_claude import FakeClaude
from tests.support.learning import PARTS, held, rule_file


def test_the_guide_needs_no_broker_and_says_that_rules_are_missing(bare_rig):
    result = bare_rig.cli("guide")
    assert (result.code, result.out, "rules are left out" in result.err) == (0, GUIDE, True)


def test_the_guide_is_short_and_covers_every_status_that_makes_a_claim():
    statuses = {*get_args(wire.Transport), *get_args(wire.Delivery), *get_args(wire.Effect)}
    uncovered = {status for status in statuses if status not in GUIDE and not status.startswith("verified_")}
    assert uncovered == {"not_checked", "unchecked"}
    assert len(GUIDE) <= 2000


def test_only_approved_rules_follow_the_guide(team):
    FakeClaude(team, "bob", mode="hold")
    team.ack("qa", team.send("qa", "a healthy message")["message_id"])
    (team.home / "rule.toml").write_text(rule_file(held(team, 2)))
    for step in (
        ("propose", "rule.toml", "--as", "qa"),
        ("check", "holds"),
        ("approve", "holds"),
    ):
        assert team.cli("guide").out == GUIDE
        assert (result := team.cli("rules", *step)).code == 0, result
    shown = team.cli("guide").out
    assert shown.startswith(GUIDE)
    assert all(part in shown for part in (*PARTS.values(), "approved by"))
