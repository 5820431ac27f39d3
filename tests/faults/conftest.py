import pytest

from tests.faults.rig import FaultRig


@pytest.fixture
def bare_rig():
    with FaultRig() as rig:
        rig.constants = {
            "deadlines._LONGEST_SLEEP": 0.1,
            "routes.terminal.box._SECONDS_TO_CLEAR": 0.2,
            "store.database.LOCK_PATIENCE": 0.2,
        }
        yield rig
