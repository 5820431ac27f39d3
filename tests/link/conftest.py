import pytest

from tests.support.nats import Nats


@pytest.fixture
def nats():
    with Nats() as server:
        yield server


@pytest.fixture
def laptop(nats):
    """The host `laptop`, with the mailbox `lead`."""
    rig = nats.host("laptop")
    rig.register("lead")
    return rig


@pytest.fixture
def build(nats):
    """The host `build-1`, with the mailbox `qa`."""
    rig = nats.host("build-1")
    rig.register("qa")
    return rig
