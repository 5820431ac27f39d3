"""A real nats-server on loopback, with the accounts of deploy/, and brokers that it joins.

with Nats() as nats:
    laptop, build = nats.host("laptop"), nats.host("build-1")
    build.register("qa")
    laptop.send("qa@build-1", "run the suite")
"""

import shutil
import socket

from tests.support import need
from tests.support.rig import REPO, Rig, eventually, free_port

HOSTS = ("laptop", "build-1", "build-2")


class Nats:
    """`config` is a file to use instead. `accounts=False` lets in any host, with no password."""

    def __init__(self, *, accounts=True, config=None, env=None):
        self._program = need("nats-server")
        self._scratch = scratch = Rig()
        self.port = free_port()
        self.storage = scratch.root / "storage"
        self.log_path = scratch.root / "nats.log"
        self.process = None
        self._config = config or (REPO / "deploy" / "nats-accounts.conf" if accounts else None)
        passwords = {f"{host.upper().replace('-', '_')}_PASSWORD": self.password(host) for host in HOSTS}
        self._env = passwords | (env or {})

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self._scratch.close()
            raise

    def __exit__(self, *_):
        self._scratch.close()

    def start(self):
        options = ["-a", "127.0.0.1", "-p", self.port, "-js", "-sd", self.storage, "-l", self.log_path]
        config = ["-c", self._config] if self._config else []
        self.process = self._scratch.spawn(self._program, *config, *options, env=self._env)

        def listens():
            if self.process.poll() is not None:
                raise RuntimeError(f"nats-server exited with {self.process.returncode}")
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", self.port)) == 0

        eventually(listens, what="a listening nats-server")
        return self

    def kill(self, *, wipe=False):
        self.process.kill()
        self.process.wait()
        if wipe:
            shutil.rmtree(self.storage)

    @staticmethod
    def password(host):
        return f"secret-of-{host}"

    def url(self, host, scheme="nats"):
        login = f"{host}:{self.password(host)}@" if self._config else ""
        return f"{scheme}://{login}127.0.0.1:{self.port}"

    def rig(self):
        """A rig that is not started, and closes with the server."""
        return self._scratch.cleanup.enter_context(Rig())

    def host(self, name, rig=None, **settings):
        """Start a broker as this host, in a new rig or the one given."""
        return (rig or self.rig()).start(**{"nats": self.url(name), "host": name} | settings)
