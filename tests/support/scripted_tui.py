"""A scripted program in a real tmux pane, for what real agents do not do on demand.

tui = ScriptedTui(rig, "qa", swallow=1)
tui.register()
rig.send("qa", "hello")
eventually(lambda: tui.submitted)

The options are those of `Script` in tui_program.py, and `tui.set(dialog=True)` changes them while it runs.
"""

import json
import os
import shlex
import sys
from pathlib import Path

import psutil

from tests.support import eventually, need

PROGRAM = Path(__file__).with_name("tui_program.py")
PROMPT = "> "


class TmuxServer:
    """A server of the rig's own. The one named `default` is where the rig's broker looks by itself."""

    def __init__(self, rig, name="default"):
        need("tmux")
        self.rig = rig
        self.socket = rig.folder(f"tmux/tmux-{os.getuid()}") / name
        rig.cleanup.callback(self.kill)

    def __call__(self, *args, input=""):
        done = self.rig.run("tmux", "-u", "-f", "/dev/null", "-S", self.socket, *args, input=input)
        assert done.code == 0, f"tmux {args}: {done.err}"
        return done.out

    def new_pane(self, name, *command, cols=80, rows=24):
        return self(
            "new-session", "-d", "-P", "-F", "#{pane_id}", "-s", name, "-x", cols, "-y", rows, *command
        ).strip()

    @property
    def process(self):
        return psutil.Process(int(self("display-message", "-p", "#{pid}")))

    def kill(self):
        self.rig.run("tmux", "-S", self.socket, "kill-server")
        eventually(
            lambda: (
                "no server" in (err := self.rig.run("tmux", "-S", self.socket, "ls").err) or "No such" in err
            )
        )


class ScriptedTui:
    def __init__(self, rig, name="tui", *, tmux=None, in_shell=False, **script):
        """With `in_shell`, the pane shows a shell when the program ends."""
        self.rig, self.name = rig, name
        self.tmux = tmux or TmuxServer(rig)
        self._folder = rig.folder(f"tui/{self.tmux.socket.name}-{name}")
        self._log = self._folder / "log"
        self._log.write_text("")
        command = [sys.executable, "-I", "-S", str(PROGRAM), str(self._folder), json.dumps(script)]
        self.id = self.tmux.new_pane(name, *(["bash", "--norc", "--noprofile"] if in_shell else command))
        if in_shell:
            self.tmux("send-keys", "-t", self.id, "-l", shlex.join(command) + "\r")
        self.pid = eventually(lambda: self.events("started"), what="the program's start")[0]
        eventually(lambda: "scripted" in self.screen())

    def register(self, name=None, prompt=PROMPT):
        return self.rig.register(
            name or self.name, f"tmux:{self.id}", prompt=prompt, tmux_socket=str(self.tmux.socket)
        )

    def set(self, **changes):
        """Change its script or its state, and wait until that is drawn."""
        done = len(self.events("set"))
        with open(self._folder / "control", "w") as control:
            print(json.dumps(changes), file=control)
        eventually(lambda: len(self.events("set")) > done, what="the change")

    def kill(self):
        os.kill(self.pid, 9)

    def screen(self):
        return self.tmux("capture-pane", "-p", "-t", self.id)

    @property
    def env(self):
        """What a command that it starts would see."""
        return {"TMUX": f"{self.tmux.socket},{self.tmux.process.pid},0", "TMUX_PANE": self.id}

    def events(self, kind):
        lines = self._log.read_text().split("\n")[:-1]
        return [value for name, value in map(json.loads, lines) if name == kind]

    @property
    def pastes(self):
        return self.events("paste")

    @property
    def enters(self):
        return len(self.events("enter"))

    @property
    def submitted(self):
        return self.events("submit")

    @property
    def reached_dialog(self):
        """Every paste and key that came while its dialog was open."""
        return self.events("into_dialog")

    @property
    def box(self):
        return self.events("box")[-1]
