import contextlib

import pytest

from tests.lab import Lab
from tests.lab.truth import TruthTable
from tests.support import Rig

TRUTH = TruthTable()


@pytest.fixture
def lab(bare_rig):
    """Starts real agents in the test's rig. Ask for `lab` before `rig` to put them on the broker's PATH."""
    return Lab(bare_rig)


@pytest.fixture(scope="module")
def shared_lab():
    """A lab and a running broker (`shared_lab.rig`) for agents that a module's tests share."""
    with Rig() as rig:
        lab = Lab(rig)
        rig.start()
        yield lab


@pytest.fixture
def truth():
    return TRUTH


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """A failure shows the screens and the broker's log, which are gone after the run."""
    report = yield
    if report.failed and report.when == "call":
        for lab in [value for value in item.funcargs.values() if isinstance(value, Lab)]:
            for pane in lab.panes:
                with contextlib.suppress(AssertionError):  # The test may have closed the pane.
                    report.sections.append((f"screen of {pane.name}", pane.screen()))
            report.sections.append(("end of the broker's log", lab.rig.log[-3000:]))
    return report


def pytest_terminal_summary(terminalreporter):
    if TRUTH.rows:
        terminalreporter.section("truth table")
        for line in TRUTH.lines():
            terminalreporter.write_line(line)
