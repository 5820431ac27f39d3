"""The conformance cases on the real agents, through their own routes and through tmux."""

import pytest

from tests.conformance import *  # noqa: F403
from tests.conformance import Subject
from tests.lab import Lab
from tests.lab.pane import end
from tests.support import Rig, eventually

NATIVE = {
    "claude": lambda agent: "claude:bob",
    "codex": lambda agent: f"codex:{agent.thread_id}",
    "opencode": lambda agent: f"opencode:{agent.model.requests[-1].session}",
}
SUBJECTS = [(kind, kind) for kind in NATIVE] + [("tmux", kind) for kind in (*NATIVE, "gemini")]


class RealAgent(Subject):
    def __init__(self, lab, route, kind):
        super().__init__(lab.rig)
        self.lab, self.route = lab, route
        self.agent = getattr(lab, kind)("bob")
        self.agent.say("hello")
        eventually(lambda: self.agent.model.times("hello"))
        self.rig.register("qa", f"tmux:{self.agent.id}" if route == "tmux" else NATIVE[kind](self.agent))

    def taken_in(self):
        return self.agent.model.answered_text()

    def pause(self):
        self.agent.say("[[hold]]")

    def resume(self):
        self.agent.model.release()

    def end(self):
        self.agent.kill()
        end([process for process in self.lab.processes() if process.name() == "codex"])  # Its daemon.


@pytest.fixture(scope="module", params=SUBJECTS, ids="-".join)
def subject(request):
    with Rig() as rig:
        lab = Lab(rig)
        rig.start()
        for name in "lead", "docs":
            rig.register(name)
        yield RealAgent(lab, *request.param)
