"""The program behind `ScriptedTui`: an input box in raw mode that logs all it receives."""

import codecs
import json
import os
import select
import signal
import sys
import time
import tty
from dataclasses import dataclass

PASTE_START, PASTE_END = "\x1b[200~", "\x1b[201~"
DIALOG = "Allow this command?\n  1. Yes\n  2. No"


@dataclass
class Script:
    box: str = ""
    suffix: str = ""
    """Shown after the box's text, as if a person had typed on."""
    dialog: bool = False
    swallow: int = 0
    """How many more Enters do nothing."""
    burst: float = 0
    """An Enter within this many seconds of a paste is a newline."""
    compacting: bool = False
    """It says so above its prompt, and discards all input."""
    echo: bool = True
    """Whether what was submitted stays on the screen, after the same prompt."""
    on_paste: dict | None = None
    on_enter: dict | None = None
    """Changes that take effect once, right after the next paste or Enter."""


class Program:
    def __init__(self, folder, script):
        self.script, self.history, self.pasted_at = script, "", 0
        self.log_file = os.open(f"{folder}/log", os.O_WRONLY | os.O_APPEND)
        if not os.path.exists(f"{folder}/control"):
            os.mkfifo(f"{folder}/control")
        self.control = os.open(f"{folder}/control", os.O_RDWR)

    def log(self, kind, value=None):
        os.write(self.log_file, f"{json.dumps([kind, value])}\n".encode())

    def draw(self):
        script = self.script
        rows = ["scripted", *([f"> {self.history}", "ok"] if self.history and script.echo else [])]
        rows += ["Compacting…"] * script.compacting
        rows.append(DIALOG if script.dialog else f"> {script.box}{script.suffix}")
        sys.stdout.write("\x1b[H\x1b[2J" + "\n".join(rows).replace("\n", "\r\n"))
        sys.stdout.flush()
        self.log("box", script.box)

    def take(self, text, *, pasted):
        script, enter = self.script, text == "\r" and not pasted
        self.log("paste" if pasted else "enter" if enter else "key", text.replace("\r", "\n"))
        if script.dialog:
            self.log("into_dialog", text)
        elif script.compacting:
            pass
        elif not enter or time.monotonic() - self.pasted_at < script.burst:
            script.box += text.replace("\r", "\n")
        elif script.swallow:
            script.swallow -= 1
        elif script.box:
            self.log("submit", script.box)
            self.history, script.box = script.box, ""
        if pasted:
            self.pasted_at = time.monotonic()
        if pasted or enter:
            trigger = "on_paste" if pasted else "on_enter"
            vars(script).update({trigger: None} | (getattr(script, trigger) or {}))

    def take_the_terminal(self, *_):
        tty.setraw(0)
        sys.stdout.write("\x1b[?2004h")
        self.draw()

    def run(self):
        self.take_the_terminal()
        signal.signal(signal.SIGCONT, self.take_the_terminal)
        self.log("started", os.getpid())
        decoder, pending = codecs.getincrementaldecoder("utf-8")(), ""
        with open(self.control) as control:
            while True:
                if control in select.select([0, control], [], [])[0]:
                    vars(self.script).update(json.loads(control.readline()))
                    self.draw()
                    self.log("set")
                elif data := os.read(0, 1 << 16):
                    pending = self.consume(pending + decoder.decode(data))
                    if not pending:
                        self.draw()
                else:
                    return

    def consume(self, pending):
        """Return what is left: the start of a paste whose end has yet to come."""
        while pending and not PASTE_START.startswith(pending):
            if not pending.startswith(PASTE_START):
                self.take(pending[0], pasted=False)
                pending = pending[1:]
            elif PASTE_END in pending:
                text, _, pending = pending.removeprefix(PASTE_START).partition(PASTE_END)
                self.take(text, pasted=True)
            else:
                break
        return pending


if __name__ == "__main__":
    Program(sys.argv[1], Script(**json.loads(sys.argv[2]))).run()
