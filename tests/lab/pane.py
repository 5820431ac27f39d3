"""A tmux pane with a shell in it, used as a person would."""

import re
import time

import psutil

from tests.support import eventually


class Pane:
    def __init__(self, lab, name, *, env=None, cols=80, rows=24):
        self.lab, self.name = lab, name
        variables = [f"-e{key}={value}" for key, value in ({"PS1": "$ "} | (env or {})).items()]
        self.id, shell_pid = lab.tmux(
            *("new-session", "-d", "-P", "-F", "#{pane_id} #{pane_pid}", "-s", name, *variables),
            *("-x", cols, "-y", rows, "-c", lab.project, "bash", "--norc", "--noprofile"),
        ).split()
        self.shell = psutil.Process(int(shell_pid))

    def screen(self, *, colours=False):
        return self.lab.tmux("capture-pane", "-p", *(["-e"] if colours else []), "-t", self.id)

    def show(self, tmux_format):
        """The value of a tmux format, such as `#{pane_title}`."""
        return self.lab.tmux("display-message", "-p", "-t", self.id, tmux_format).rstrip("\n")

    def wait_for(self, pattern, *, gone=False, timeout=60):
        """Return the screen once the regular expression is on it (or, with `gone`, is not)."""

        def look():
            screen = self.screen()
            assert bool(re.search(pattern, screen, re.MULTILINE)) != gone, f"{pattern!r}, {gone=}:\n{screen}"
            return [screen]

        return eventually(look, timeout=timeout, interval=0.1)[0]

    def press(self, *keys):
        """Keys by their tmux names: Enter, Escape, Up, C-c."""
        for key in keys:
            self.lab.tmux("send-keys", "-t", self.id, key)
            time.sleep(0.1)  # Keys that come faster than a hand's are taken for a paste or a sequence.

    def type(self, text):
        """Put text into the input, without submitting it, and wait until the screen has changed."""
        before = self.screen()
        self.lab.tmux("load-buffer", "-b", "person", "-", input=text)
        self.lab.tmux("paste-buffer", "-p", "-d", "-b", "person", "-t", self.id)
        eventually(lambda: self.screen() != before, what="the typed text")
        time.sleep(0.3)  # Gemini CLI takes an Enter right after a paste for a newline.

    def enter(self, text):
        """Type a line and press Enter."""
        self.type(text)
        self.press("Enter")

    def kill(self):
        """kill -9 whatever runs in the pane. The shell stays."""
        end(self.shell.children(recursive=True))


def end(processes):
    for process in processes:
        try:
            process.kill()
        except psutil.NoSuchProcess:
            continue
    psutil.wait_procs(processes, timeout=10)
