import re
import sys
from pathlib import Path

from tests.support import REPO


def test_the_demo_shows_three_outcomes_and_cleans_up(bare_rig):
    result = bare_rig.run(sys.executable, "-m", "tests.demo", cwd=REPO)
    assert result.code == 0, result
    receipts, audit = result.out.split("== What became")[1].split("== The audit")
    assert re.findall(r"^Effect: (\w+)", receipts, re.MULTILINE) == ["replied", "consumed", "unchecked"]
    assert "tester" in audit
    assert "accepted_unverified" in audit
    assert not Path(re.search(r"temporary home (\S+)\.", result.out)[1]).parent.exists()
