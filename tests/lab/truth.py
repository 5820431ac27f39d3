"""The truth table: signfor's verdict on a message, beside what the mock model's log says."""

from typing import NamedTuple


class Row(NamedTuple):
    agent: str
    situation: str
    verdict: str
    model: str


def verdict_of(receipt):
    statuses = [receipt[f"{axis}_status"] for axis in ("transport", "delivery", "effect")]
    notes = [receipt.get("waiting_for"), (receipt.get("attention") or {}).get("reason")]
    return " / ".join(statuses) + "".join(f" ({note})" for note in notes if note and note not in statuses)


class TruthTable:
    def __init__(self):
        self.rows = []

    def __call__(self, agent, situation, receipt, mark):
        """Record a row, and fail on a verdict that the log refutes. `mark` stands once in the body."""
        times = agent.model.times(mark)
        unanswered = "got it, no answer" if agent.model.saw(mark) else "never got it"
        log = {0: unanswered, 1: "answered once"}.get(times, f"answered {times} times")
        row = Row(agent.command[0], situation, verdict_of(receipt), log)
        self.rows.append(row)
        assert times <= 1, row
        if receipt["effect_status"] == "consumed":
            assert times == 1, row
        if receipt["transport_status"] in ("pending", "not_sent"):
            assert not agent.model.saw(mark), row
        if receipt["delivery_status"] in ("held", "refused", "dropped"):
            assert not agent.model.saw(mark), row

    def lines(self):
        rows = [Row("Agent", "Situation", "signfor's verdict", "The model's log"), *self.rows]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
