"""The real broker, wrapped so that a test can kill it at an exact step, move its clock or limit it.

Each run is forked from a server that has imported the broker, so a restart costs milliseconds.
"""

import functools
import multiprocessing.util
import os
import pkgutil
import resource
import signal
import sqlite3
import sys
import tempfile
import time
from unittest import mock

FORKS = multiprocessing.get_context("forkserver")


@functools.cache
def _preload():
    from signfor_broker import api

    # The server's socket must outlast a rig, which TMPDIR may lie in.
    with mock.patch.object(tempfile, "tempdir", "/tmp"):
        multiprocessing.util.get_temp_dir()
    endpoints = [module.name for module in pkgutil.iter_modules(api.__path__, f"{api.__name__}.")]
    # Each fork runs the caller's script again, short of its main block.
    runner = ["pytest"] if "pytest" in sys.modules else []
    FORKS.set_forkserver_preload([__name__, "signfor_broker.__main__", "uvloop", *endpoints, *runner])


class Clock:
    """The broker's clocks, as seconds ahead of the true ones. A change applies at once."""

    def __init__(self):
        self._wall, self._slept = FORKS.RawValue("d"), FORKS.RawValue("d")

    def set_by(self, seconds):
        self._wall.value += seconds

    def sleep(self, seconds):
        """As in a suspend: the wall and boot clocks go on, and timers stand still."""
        self._slept.value += seconds

    def install(self):
        true_ns, true_clock = time.time_ns, time.clock_gettime
        time.time_ns = lambda: true_ns() + int((self._wall.value + self._slept.value) * 1e9)
        time.time = lambda: time.time_ns() / 1e9
        time.clock_gettime = lambda id: true_clock(id) + self._slept.value * (id == time.CLOCK_BOOTTIME)


class Steps:
    """Writes down each step, and ends the process with SIGKILL at the one numbered `last`.

    The count starts at the first step named `first`, if that is given.
    """

    def __init__(self, path, last, first):
        self._file = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
        self._left, self._awaited = last, first

    def take(self, name):
        os.write(self._file, f"{name}\n".encode())
        if self._awaited not in (None, name):
            return
        self._awaited = None
        self._left -= 1
        if not self._left:
            os.kill(os.getpid(), signal.SIGKILL)

    def around(self, owner, method, name):
        inner = getattr(owner, method)

        async def wrapped(*args, **kwargs):
            self.take(f"before {name}")
            result = await inner(*args, **kwargs)
            self.take(f"after {name}")
            return result

        setattr(owner, method, wrapped)

    def install(self):
        from signfor_broker.routes.base import Receiver
        from signfor_broker.routes.terminal.pane import Pane

        take = self.take

        class Connection(sqlite3.Connection):
            def commit(self):
                take("before commit")
                super().commit()
                take("after commit")

        sqlite3.connect = functools.partial(sqlite3.connect, factory=Connection)
        for receiver in Receiver.__subclasses__():
            self.around(receiver, "hand_over", "hand-over")
        self.around(Pane, "paste", "paste")
        self.around(Pane, "press_submit", "key")


def _run(rig_root, env, log_path, clock, crash_at, descriptors, constants):
    from signfor_broker.__main__ import main

    os.environ.clear()
    os.environ.update(env)
    os.chdir(env["HOME"])
    log = os.open(log_path, os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(log, 1)
    os.dup2(log, 2)
    clock.install()
    if crash_at:
        Steps(rig_root / "steps", *crash_at).install()
    if descriptors:
        resource.setrlimit(resource.RLIMIT_NOFILE, (descriptors, descriptors))
    for name, value in constants.items():
        module, _, constant = f"signfor_broker.{name}".rpartition(".")
        assert hasattr(sys.modules[module], constant)
        setattr(sys.modules[module], constant, value)
    sys.exit(main({}))


class Launched:
    """As much of `subprocess.Popen` as a rig uses."""

    def __init__(self, rig, env, *faults):
        _preload()
        arguments = rig.root, env, rig.log_path, rig.clock, *faults
        self._process = FORKS.Process(target=_run, args=arguments, daemon=True)
        self._process.start()
        self.pid, self.kill, self.terminate = self._process.pid, self._process.kill, self._process.terminate

    def poll(self):
        return self._process.exitcode

    def wait(self, timeout=None):
        self._process.join(timeout)
        if self.poll() is None:
            self.kill()
            raise TimeoutError(f"the broker did not end in {timeout} s")
        return self.poll()
