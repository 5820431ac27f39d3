"""A real broker in a scratch folder, out of reach of the machine's own agents."""

import contextlib
import http.client
import json
import os
import shutil
import socket
import struct
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlencode

import psutil

REPO = Path(__file__).resolve().parents[2]
BIN = Path(sys.executable).parent
SIGNFOR = str(BIN / "signfor")
PATIENCE = 30  # Seconds. Only a failing test waits this long.


def eventually(check, *, timeout=PATIENCE, what=None, interval=0.05):
    """Call `check` until it returns something true, and return that. A failed `assert` means "not yet"."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            if value := check():
                return value
            failure = AssertionError(f"{what or 'the condition'} did not come about in {timeout} s")
        except AssertionError as error:
            failure = error
        if time.monotonic() > deadline:
            raise failure
        time.sleep(interval)


def ids(receipts):
    return [receipt["message_id"] for receipt in receipts]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@dataclass
class Result:
    """A finished command."""

    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.out.strip(), f"nothing was printed: {self}"
        return json.loads(self.out)


@dataclass
class Reply:
    """An HTTP response."""

    status: int
    text: str
    headers: http.client.HTTPMessage

    @property
    def json(self):
        return json.loads(self.text)

    def ok(self):
        """The JSON of a response that must have succeeded."""
        assert 200 <= self.status < 300, f"{self.status}: {self.text[:2000]}"
        return self.json

    def error(self, status):
        """The error of a response that must have failed with this status, and said why in full."""
        assert self.status == status, f"{self.status}: {self.text[:2000]}"
        error = self.json["error"]
        assert all(error[part] for part in ("code", "fact", "consequence", "action")), error
        return error


class UnixConnection(http.client.HTTPConnection):
    def __init__(self, path, timeout=2 * PATIENCE):
        super().__init__("localhost", timeout=timeout)
        self.path = str(path)

    def connect(self):
        self.sock = socket.socket(socket.AF_UNIX)
        self.sock.settimeout(self.timeout)
        self.sock.connect(self.path)


class Rig:
    """Owns a scratch folder, a cleared environment and every process started through it.

    with Rig() as rig:
        rig.start(window=1)
        rig.register("qa")
        message_id = rig.send("qa", "run the suite")["message_id"]
        rig.wait_for(message_id, transport_status="accepted")
    """

    def __init__(self, *, parent="/tmp"):
        # Not TMPDIR or pytest's tmp_path: a unix socket's path may have only 108 bytes.
        self.root = Path(tempfile.mkdtemp(prefix="sf-", dir=parent))
        self.home = self.folder("home")
        self.tmp = self.folder("tmp")
        self.run_dir = self.folder("run")
        self.claude_config = self.home / ".claude"
        self.codex_home = self.folder("codex")
        self.signfor_home = self.root / "signfor"  # The broker makes it.
        self.socket = self.signfor_home / "broker.sock"
        self.log_path = self.root / "broker.log"
        self.env = {
            "HOME": str(self.home),
            "TMPDIR": str(self.tmp),
            "XDG_RUNTIME_DIR": str(self.run_dir),
            "TMUX_TMPDIR": str(self.folder("tmux")),
            "CODEX_HOME": str(self.codex_home),
            "SIGNFOR_HOME": str(self.signfor_home),
            "PATH": f"{BIN}:/usr/local/bin:/usr/bin:/bin",
            "LANG": "C.UTF-8",
        }
        self.broker = None
        self.port = None
        self._last_start = ((), {})
        self.cleanup = contextlib.ExitStack()  # Undone, last first, when the rig closes.
        self.cleanup.callback(shutil.rmtree, self.root, ignore_errors=True)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        """End everything that the rig started, and fail if the broker logged a traceback."""
        with self.cleanup:
            self.stop()
            self._stop_detached_broker()
            log = self.log
        assert "Traceback (most recent call last)" not in log, (
            f"the broker logged a traceback:\n{log[-6000:]}"
        )

    def folder(self, name):
        path = self.root / name
        path.mkdir(mode=0o700, parents=True, exist_ok=True)
        return path

    # Processes

    def spawn(self, *argv, env=None, **options):
        """Start a process in the rig's environment, plus `env`. It is killed when the rig closes."""
        options = {"cwd": self.home, "stdin": subprocess.DEVNULL} | options
        process = subprocess.Popen([str(a) for a in argv], env=self.env | (env or {}), **options)
        self.cleanup.enter_context(process)
        self.cleanup.callback(process.kill)
        return process

    def run(self, *argv, input="", env=None, timeout=2 * PATIENCE, **options):
        """Run a command to its end. Line ends pass unchanged, in and out."""
        done = subprocess.run(
            [str(a) for a in argv],
            input=input.encode() if isinstance(input, str) else input,
            env=self.env | (env or {}),
            capture_output=True,
            timeout=timeout,
            **{"cwd": self.home} | options,
        )
        return Result(done.returncode, done.stdout.decode(), done.stderr.decode())

    def cli(self, *args, **options):
        return self.run(SIGNFOR, *args, **options)

    # The broker

    def start(self, *args, listen=False, env=None, command=(SIGNFOR,), **settings):
        """Run `signfor serve ARGS` until it answers. `window=1` sets SIGNFOR_WINDOW.

        `listen=True` adds TCP on `self.port`. `command` can put a wrapper, such as prlimit, in front.
        """
        assert self.broker is None, "the broker is already running"
        self._last_start = (args, {"listen": listen, "env": env, "command": command} | settings)
        if listen:
            self.port = self.port or free_port()
            args = (*args, "--listen", f"127.0.0.1:{self.port}")
        variables = {f"SIGNFOR_{key.upper()}": str(value) for key, value in settings.items()}
        with self.log_path.open("ab") as log:
            self.broker = self.spawn(
                *command, "serve", *args, env=variables | (env or {}), stdout=log, stderr=log
            )

        def answers():
            if self.broker.poll() is not None:
                raise RuntimeError(f"the broker exited with {self.broker.returncode}:\n{self.log[-6000:]}")
            with contextlib.suppress(OSError):
                return self.get("/healthz") and (not listen or self.get("/healthz", tcp=True))

        eventually(answers, what="a healthy broker")
        return self

    def stop(self):
        """Ask the broker to end, and return its exit code."""
        broker, self.broker = self.broker, None
        if broker is None:
            return None
        broker.terminate()
        return broker.wait(PATIENCE)

    def kill(self):
        """kill -9."""
        broker, self.broker = self.broker, None
        broker.kill()
        broker.wait()

    def restart(self, **settings):
        """Stop the broker if it runs, and start it as last time, with `settings` changed."""
        self.stop()
        args, options = self._last_start
        return self.start(*args, **options | settings)

    def broker_pid(self):
        """The pid behind this rig's socket, or None. Finds a broker that `signfor up` detached, too."""
        with socket.socket(socket.AF_UNIX) as probe:
            if probe.connect_ex(str(self.socket)) != 0:
                return None
            return struct.unpack("3i", probe.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]

    def _stop_detached_broker(self):
        pid = self.broker_pid()
        if pid and pid != os.getpid():  # A test may listen there itself, to play a broken broker.
            with contextlib.suppress(psutil.NoSuchProcess):
                psutil.Process(pid).kill()

    @property
    def log(self):
        """What every broker of this rig has logged."""
        paths = [self.log_path, *self.signfor_home.glob("*.log")]
        return "".join(path.read_text(errors="replace") for path in paths if path.exists())

    @property
    def token(self):
        return (self.signfor_home / "token").read_text().strip()

    @property
    def url(self):
        return f"http://127.0.0.1:{self.port}"

    # HTTP

    def connection(self, *, tcp=False):
        if tcp:
            return http.client.HTTPConnection("127.0.0.1", self.port, timeout=2 * PATIENCE)
        return UnixConnection(self.socket)

    def http(self, method, path, body=None, /, *, headers=None, tcp=False, **query):
        """One request. `body` is sent as JSON, or as it is if bytes. Other keywords make the query."""
        if body is not None:
            headers = {"Content-Type": "application/json"} | (headers or {})
            body = body if isinstance(body, bytes) else json.dumps(body).encode()
        if query:
            path = f"{path}?{urlencode(query, doseq=True)}"
        with contextlib.closing(self.connection(tcp=tcp)) as connection:
            # A server may answer an oversized request, and hang up, before it has all been written.
            with contextlib.suppress(BrokenPipeError):
                connection.request(method, path, body, headers or {})
            response = connection.getresponse()
            return Reply(response.status, response.read().decode(), response.headers)

    def get(self, path, /, **options):
        return self.http("GET", path, **options)

    def post(self, path, body=None, /, **options):
        return self.http("POST", path, {} if body is None else body, **options)

    def put(self, path, body=None, /, **options):
        return self.http("PUT", path, {} if body is None else body, **options)

    # Calls that must succeed. They return the API's JSON.

    def register(self, name, address=None, **fields):
        return self.put(f"/v1/peers/{name}", ({"address": address} if address else {}) | fields).ok()

    def send(self, to, body, **fields):
        """Store a message and return its receipt. `to` may be None in a reply."""
        return self.post("/v1/messages", ({"to": to} if to else {}) | {"body": body} | fields).ok()

    def status(self, message_id, **query):
        return self.get(f"/v1/messages/{message_id}", **query).ok()

    def messages(self, **filters):
        return self.get("/v1/messages", **{"limit": 1000} | filters).ok()["items"]

    def inbox(self, name, **query):
        return self.get(f"/v1/inbox/{name}", **query).ok()["items"]

    def ack(self, name, *message_ids):
        return self.post(f"/v1/inbox/{name}/ack", {"message_ids": message_ids}).ok()

    def audit(self, **query):
        return self.get("/v1/audit", **query).ok()

    def wait_for(self, message_id, *, timeout=PATIENCE, **expected):
        """Return the receipt once it has these fields. `reason=` stands for the attention's reason."""

        def matches():
            receipt = self.status(message_id)
            fields = receipt | {"reason": (receipt["attention"] or {}).get("reason")}
            found = {key: fields[key] for key in expected}
            assert found == expected, f"wanted {expected}, found {found} in {json.dumps(receipt)[:4000]}"
            return receipt

        return eventually(matches, timeout=timeout)

    # Python clients

    def client(self, name=None, **options):
        from signfor import Client

        return Client(name=name, home=self.signfor_home, **options)

    def async_client(self, name=None, **options):
        from signfor import AsyncClient

        return AsyncClient(name=name, home=self.signfor_home, **options)
