import os
from pathlib import Path

import pytest

from tests.support import Rig, in_ci

pytest.register_assert_rewrite("tests.conformance")

AGENT_TESTS = Path(__file__).parent / "agents"
AGENT_VARIABLES = ("CLAUDE", "ANTHROPIC", "CODEX", "OPENAI", "OPENCODE", "GEMINI", "SIGNFOR", "TMUX", "XDG_")


def pytest_configure(config):
    config.addinivalue_line(
        "markers", "broker(*args, **settings): what the `rig` fixture passes to Rig.start"
    )


def pytest_ignore_collect(collection_path, config):
    """The real agents take an install and minutes, so their tests run only when named."""
    if collection_path == AGENT_TESTS:
        named = [(config.invocation_params.dir / arg.partition("::")[0]).resolve() for arg in config.args]
        return None if any(path.is_relative_to(AGENT_TESTS) for path in named) else True
    return None


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if in_ci() and reporter.stats.get("skipped") and session.exitstatus == pytest.ExitCode.OK:
        reporter.write_line("\nNothing may skip in CI.", red=True)
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.fixture(scope="session", autouse=True)
def away_from_real_agents():
    """Code that runs inside pytest must not find the user's own agents or broker either."""
    with Rig() as scratch, pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith(AGENT_VARIABLES)]:
            patch.delenv(name)
        for name in scratch.env.keys() - {"PATH"}:
            patch.setenv(name, scratch.env[name])
        yield


@pytest.fixture
def bare_rig():
    """A rig whose broker has not been started."""
    with Rig() as rig:
        yield rig


@pytest.fixture
def rig(bare_rig, request):
    """A rig with a running broker. `@pytest.mark.broker(window=1)` changes its settings."""
    mark = request.node.get_closest_marker("broker")
    return bare_rig.start(*mark.args, **mark.kwargs) if mark else bare_rig.start()


@pytest.fixture
def team(rig):
    """The rig, with the mailboxes `lead`, `qa` and `docs`."""
    for name in ("lead", "qa", "docs"):
        rig.register(name)
    return rig
