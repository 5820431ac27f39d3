"""Starts the real agents in a rig's scratch home, on the rig's own tmux server."""

import json
import os
import shlex
import shutil
from pathlib import Path

import psutil

from tests.lab.model import Model
from tests.lab.pane import Pane, end
from tests.support import REPO, eventually, free_port

INSTALLED = REPO / ".agents/node_modules/.bin"
CONFIGS = Path(__file__).parent / "configs"
ANTHROPIC_KEY = "sk-ant-dummy-00000000000000000000"


def require_isolation():
    isolated = os.environ.get("LAB_NETWORK") == os.readlink("/proc/self/ns/net")
    if not isolated or [name for name, link in psutil.net_if_stats().items() if link.isup] != ["lo"]:
        raise RuntimeError("Real agents run only in a network namespace of their own: use tests/agents/run")


def write_once(path, content):
    """A file that the test wrote beforehand wins."""
    if not path.exists():
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content))


class Agent(Pane):
    """A real agent in a pane. When it exits, the pane shows a shell."""

    def __init__(self, lab, name, model, command, ready, **pane):
        super().__init__(lab, name, **pane)
        self.model, self.command, self.ready = model, command, ready
        self.launch()

    def launch(self, *more_args):
        """Start the agent in this pane (again), and wait for its prompt."""
        line = shlex.join([*self.command, *more_args])
        self.lab.tmux("send-keys", "-t", self.id, "-l", f"clear; {line}\r")
        eventually(self.shell.children, what=f"the start of {self.name}")
        self.wait_for(self.ready, timeout=120)

    def say(self, text):
        """Submit a prompt as a person, and wait until the model has it."""
        before = len(self.model.requests)
        self.enter(text)
        eventually(lambda: any(text in r.text for r in self.model.requests[before:]), what=f"{text!r}")


class Claude(Agent):
    def launch(self, *more_args):
        super().launch(*more_args)
        self.wait_until("idle")

    @property
    def entry(self):
        """Its registry entry."""

        def read():
            for process in self.shell.children():
                path = self.lab.rig.claude_config / "sessions" / f"{process.pid}.json"
                try:
                    return json.loads(path.read_text())
                except (FileNotFoundError, ValueError):
                    continue

        return eventually(read, what=f"the registry entry of {self.name}")

    def wait_until(self, status):
        eventually(lambda: self.entry.get("status") == status, what=f"{self.name} being {status}", timeout=60)


class Codex(Agent):
    @property
    def thread_id(self):
        """The thread on the screen. The pane's title has the start of its id, its lock the whole."""

        def find():
            title = self.show("#{pane_title}")
            locks = (self.lab.rig.codex_home / "thread-writer-locks").glob("*-*.lock")
            return next((lock.stem for lock in locks if lock.stem[:29] in title), None)

        return eventually(find, what=f"the thread of {self.name}")


class Lab:
    """Each of claude, codex, gemini and opencode takes a name, the agent's own arguments, and
    `cols`, `rows` and `env` for the pane. Everything ends when the rig closes.
    """

    def __init__(self, rig):
        require_isolation()
        self.rig, self.panes, self._models = rig, [], {}
        self.project = rig.folder("home/project")
        rig.run("git", "init", "-q", self.project)  # Codex asks for trust only in a repository.
        tools = rig.folder("bin")
        for program in [*INSTALLED.iterdir(), Path(shutil.which("node"))]:
            (tools / program.name).symlink_to(program.resolve())
        rig.env["PATH"] = f"{tools}:{rig.env['PATH']}"
        # tmux's default under the rig's TMUX_TMPDIR, so the rig's broker needs no --tmux-socket.
        self.tmux_socket = rig.folder(f"tmux/tmux-{os.getuid()}") / "default"
        self.env = {"LAB_ROOT": str(rig.root), "SHELL": "/bin/bash", "MOCK_API_KEY": "dummy"}
        rig.cleanup.callback(self._close)

    def tmux(self, *args, input=""):
        done = self.run("tmux", "-u", "-f", "/dev/null", "-S", self.tmux_socket, *args, input=input)
        assert done.code == 0, f"tmux {args}: {done.err}"
        return done.out

    def run(self, *argv, **options):
        """Run a command, such as `codex queue`, in the agents' environment."""
        return self.rig.run(*argv, env=self.env, cwd=self.project, **options)

    def model(self, key):
        """One mock for each Claude Code and Gemini CLI; one for all of `codex`, one for all of `opencode`."""
        if key not in self._models:
            self._models[key] = Model()
        return self._models[key]

    def claude(self, name="claude", *args, settings=None, **pane):
        """`settings` are this session's own, as with --settings."""
        config, model = self.rig.claude_config, self.model(f"claude:{name}")
        answered_dialogs = {
            "hasCompletedOnboarding": True,
            "hasSeenAutoDefaultNudge": True,
            "theme": "dark",
            "customApiKeyResponses": {"approved": [ANTHROPIC_KEY[-20:]], "rejected": []},
            "projects": {str(self.project): {"hasTrustDialogAccepted": True}},
        }
        write_once(config / ".claude.json", answered_dialogs)
        write_once(
            config / "settings.json",
            {"permissions": {"defaultMode": "default"}, "skipDangerousModePermissionPrompt": True},
        )
        env = {
            "CLAUDE_CONFIG_DIR": config,
            "ANTHROPIC_API_KEY": ANTHROPIC_KEY,
            "ANTHROPIC_BASE_URL": model.url,
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": 1,
            "DISABLE_AUTOUPDATER": 1,
        }
        own_settings = ["--settings", json.dumps(settings)] if settings else []
        command = ["claude", "--name", name, *own_settings, *args]
        return self._start(Claude, name, model, command, "❯", env, pane)

    def codex(self, name="codex", *args, daemon=True, trusted=True, **pane):
        """With `trusted=False` it stops at the trust dialog."""
        home, model = self.rig.codex_home, self.model("codex")
        config = (CONFIGS / "codex.toml").read_text().replace("MOCK_URL", model.url)
        trust = f'\n[projects."{self.project}"]\ntrust_level = "trusted"\n'
        write_once(home / "config.toml", config + (trust if trusted else ""))
        write_once(home / "app-server-daemon/settings.json", {"updater": {"autoUpdateEnabled": False}})
        package = home / "packages/app-server-daemon/current"
        if not package.exists():  # Else the first daemon of each home copies 400 MB here.
            package.parent.mkdir(parents=True)
            package.symlink_to(next(INSTALLED.parent.glob("@openai/codex-*/vendor/*")))
        command = ["codex", *([] if daemon else ["--no-daemon"]), *args]
        return self._start(
            Codex, name, model, command, "mock-model.* · " if trusted else "[Tt]rust", {}, pane
        )

    def gemini(self, name="gemini", *args, trusted=True, **pane):
        config, model = self.rig.home / ".gemini", self.model(f"gemini:{name}")
        write_once(config / "settings.json", (CONFIGS / "gemini.json").read_text())
        if trusted:
            write_once(config / "trustedFolders.json", {str(self.project): "TRUST_FOLDER"})
        env = {"GEMINI_API_KEY": "dummy", "GOOGLE_GEMINI_BASE_URL": model.url}
        ready = "Type your message" if trusted else "Do you trust"
        return self._start(Agent, name, model, ["gemini", *args], ready, env, pane)

    def opencode(self, name="opencode", *args, listen=True, **pane):
        """Its HTTP server is on `.port`, unless `listen=False`. `touch` needs approval."""
        model, port = self.model("opencode"), free_port() if listen else None
        config = (CONFIGS / "opencode.json").read_text().replace("MOCK_URL", model.url)
        write_once(self.rig.home / ".config/opencode/opencode.json", config)
        disabled = "AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD", "CLAUDE_CODE"
        env = {f"OPENCODE_DISABLE_{feature}": 1 for feature in disabled} | {"npm_config_offline": "true"}
        command = ["opencode", *(["--port", str(port)] if listen else []), *args]
        agent = self._start(Agent, name, model, command, "mock-model", env, pane)
        agent.port = port
        return agent

    def _start(self, kind, name, model, command, ready, env, pane):
        agent = kind(self, name, model, command, ready, **pane | {"env": env | pane.get("env", {})})
        self.panes.append(agent)
        return agent

    def processes(self):
        """Every process that the lab started, Codex's daemon too, known by a variable they inherit."""
        everyone = psutil.process_iter(["environ"])
        ours = [p for p in everyone if (p.info["environ"] or {}).get("LAB_ROOT") == self.env["LAB_ROOT"]]
        parents = {process.pid for process in ours}
        return ours + [
            p for p in psutil.process_iter(["ppid"]) if p.info["ppid"] in parents and p.pid not in parents
        ]

    def _close(self):
        while processes := self.processes():
            end(processes)
        for model in self._models.values():
            model.close()
