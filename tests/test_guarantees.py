"""docs/guarantees.md names real tests and the true limits."""

import re

from signfor import wire
from signfor_broker import directory, fanout, receipts, sending
from signfor_broker.api import connections, endpoints, transfers
from signfor_broker.config import Config
from tests.fuzz.__main__ import MODULES
from tests.support import REPO

PAGE = (REPO / "docs/guarantees.md").read_text(encoding="utf-8")
PROMISES, LIMITS, FUZZING = re.split("^## (?:Limits|Fuzzing)$", PAGE, flags=re.MULTILINE)
NAMED_TEST = re.compile(r"\[(\w+)\]\(\.\./(tests/\S+?\.py)\)")


def rows(text):
    return re.findall(r"^\| (.*) \|\n(?!\|-)", text, re.MULTILINE)


def test_every_promise_and_limit_names_a_test_and_every_named_test_exists():
    assert len(rows(PROMISES)) > 20
    assert [row for row in rows(PROMISES + LIMITS) if not NAMED_TEST.search(row)] == []
    for name, path in NAMED_TEST.findall(PAGE):
        source = (REPO / path).read_text(encoding="utf-8")
        assert re.search(rf"^((async )?def {name}\(|{name} = )", source, re.MULTILINE), (
            f"{path} has no {name}"
        )


def test_the_table_of_limits_has_the_brokers_own_figures():
    def figure(cell):
        number, _, unit = cell.partition(" ")
        return int(number.replace(",", "")) << {"KiB": 10, "MiB": 20}.get(unit, 0)

    config = Config(home="")
    stated = {cells[0]: figure(cells[1]) for cells in (row.split(" | ") for row in rows(LIMITS))}
    assert stated == {
        "Body": wire.MAX_BODY,
        "Request": wire.MAX_REQUEST,
        "Values in a request over 1 MiB": endpoints.MOST_VALUES,
        "Batch": wire.MAX_BATCH,
        "Page": wire.MAX_PAGE,
        "Name": directory.MAX_NAME,
        "Address or sender": directory.MAX_ADDRESS,
        "Reason or evidence": wire.Remark.__metadata__[0].max_length,
        "Report and terms together": sending.MAX_SECTIONS,
        "Wait": wire.WaitSeconds.__metadata__[0].le,
        "URL": connections.LONGEST_URL,
        "Header": connections.LONGEST_HEADER,
        "Backlog of one receiver (`max_backlog`)": config.max_backlog,
        "Requests in progress (`max_connections`)": config.max_connections,
        "Open connections": 2 * config.max_connections,
        "Request bodies in memory": transfers.UPLOAD_BUDGET,
        "Answers not yet read": transfers.ANSWER_BUDGET,
        "Stalled upload or answer": transfers.STALLED,
        "Text in one page or gather": receipts.BODY_BUDGET,
        "Requests held by all gathers": fanout.MOST_GATHERED,
    }


def test_every_fuzz_target_is_described():
    assert {name for row in rows(FUZZING) for name in re.findall(r"`(\w+)`", row.split(" | ")[0])} == set(
        MODULES
    )
