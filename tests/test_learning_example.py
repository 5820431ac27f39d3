"""The worked example in docs/learning.md, run from the page itself."""

import re
import shlex

from tests.support import REPO
from tests.support.fake_claude import FakeClaude

PAGE = (REPO / "docs" / "learning.md").read_text(encoding="utf-8")


def test_three_held_messages_become_advice_on_the_fourth(team):
    bob = FakeClaude(team, "bob", mode="hold")
    (rule,) = re.findall(r"```toml\n(.*?)```", PAGE, re.DOTALL)
    (team.home / "held.toml").write_text(rule, encoding="utf-8")
    session = "".join(re.findall(r"```console\n(.*?)```", PAGE, re.DOTALL))
    steps = [step.split("\n", 1) for step in re.split(r"^\$ signfor ", session, flags=re.MULTILINE)[1:]]
    assert len(steps) == session.count("$ ") > 0

    for command, shown in steps:
        result = team.cli(*shlex.split(command))
        printed = result.out + result.err
        assert re.fullmatch(".*".join(map(re.escape, shown.split("…"))), printed, re.DOTALL), (
            command,
            printed,
        )
        for receipt in team.messages(to="claude:bob"):
            team.wait_for(receipt["message_id"], delivery_status="held")

    assert len(bob.received) == len(bob.held) == 4
    assert "Tell the user which session holds it" in team.cli("guide").out
