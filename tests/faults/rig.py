"""A rig whose broker runs under the launcher."""

import contextlib
import http.client
import os
import signal

from tests.faults.launcher import Clock, Launched
from tests.support import Rig, eventually

BROKEN_OFF = (OSError, http.client.HTTPException)
"""What a request raises when the broker dies."""


class FaultRig(Rig):
    def __init__(self):
        super().__init__()
        self.clock = Clock()
        self.constants = {}
        """Shortens waits that have no setting, as in `{"watcher._LOOK_TIMEOUT": 1}`."""

    def launch(self, *, crash_at=None, descriptors=0, **settings):
        """Start the broker without waiting for it. `crash_at` is the `last` and `first` of `Steps`."""
        assert self.broker is None, "the broker is already running"
        self._last_start = ((), {"descriptors": descriptors} | settings)
        variables = {f"SIGNFOR_{key.upper()}": str(value) for key, value in settings.items()}
        self.broker = Launched(self, self.env | variables, crash_at, descriptors, self.constants)

    def start(self, **options):
        self.launch(**options)

        def answers():
            if (code := self.broker.poll()) is not None:
                raise ChildProcessError(f"the broker exited with {code}:\n{self.log[-6000:]}")
            with contextlib.suppress(*BROKEN_OFF):
                return self.get("/v1/broker").ok()  # Unlike /healthz, it commits nothing.

        eventually(answers, what="a running broker", interval=0.005)
        return self

    def refusal(self, **options):
        """What a broker says that must not start."""
        before = len(self.log)
        self.launch(**options)
        broker, self.broker = self.broker, None
        code, said = broker.wait(30), self.log[before:]
        assert code not in (0, 1, 70) and "Traceback" not in said, (code, said)
        return said

    @contextlib.contextmanager
    def frozen(self):
        os.kill(self.broker.pid, signal.SIGSTOP)
        try:
            yield
        finally:
            os.kill(self.broker.pid, signal.SIGCONT)

    @property
    def steps(self):
        """Those of the last run that had a `crash_at`."""
        return (self.root / "steps").read_text().splitlines()
