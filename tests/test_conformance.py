"""Every route passes the conformance cases, on fakes. tests/agents runs them on the real agents."""

import pytest

from tests.conformance import *  # noqa: F403
from tests.conformance import Subject
from tests.support import Rig
from tests.support.fake_claude import FakeClaude
from tests.support.fake_codex import FakeCodex
from tests.support.fake_opencode import FakeOpenCode
from tests.support.scripted_tui import ScriptedTui


class Mailbox(Subject):
    route, keeps_records = "mailbox", False

    def __init__(self, rig):
        super().__init__(rig)
        rig.register("qa")
        self.reads, self.seen = True, {}

    def taken_in(self):
        for receipt in self.rig.inbox("qa") if self.reads else ():
            if (message_id := receipt["message_id"]) not in self.seen:
                self.seen[message_id] = self.rig.cli("read", message_id, "--as", "qa").out
        return "\n".join(self.seen.values())

    def pause(self):
        self.reads = False

    def resume(self):
        self.reads = True

    end = pause


class Claude(Subject):
    route = "claude"

    def __init__(self, rig):
        super().__init__(rig)
        self.agent = FakeClaude(rig, "bob")
        rig.register("qa", "claude:bob")

    def taken_in(self):
        return "\n".join(message.body for message in self.agent.answered)

    def pause(self):
        self.agent.mode = "enqueue"

    def resume(self):
        self.agent.mode = "consume"
        self.agent.finish_turn()

    def end(self):
        self.agent.kill()


class Codex(Subject):
    route = "codex"

    def __init__(self, rig):
        super().__init__(rig)
        self.thread = FakeCodex(rig).thread()
        rig.register("qa", self.thread.address)

    def taken_in(self):
        return "\n".join(self.thread.answered)

    def pause(self):
        self.thread.mode = "queue"

    def resume(self):
        self.thread.mode = "consume"
        self.thread.drain()

    def end(self):
        self.pause()
        self.thread.kill()


class OpenCode(Subject):
    route = "opencode"

    def __init__(self, rig):
        super().__init__(rig)
        self.agent = FakeOpenCode(rig)
        rig.register("qa", self.agent.address)

    def taken_in(self):
        return "\n".join(self.agent.answered)

    def pause(self):
        self.agent.mode = "queue"

    def resume(self):
        self.agent.mode = "consume"
        self.agent.answer()

    def end(self):
        self.agent.kill()


class Terminal(Subject):
    route, keeps_records = "tmux", False

    def __init__(self, rig):
        super().__init__(rig)
        self.tui = ScriptedTui(rig, "qa", in_shell=True)
        self.tui.register()

    def taken_in(self):
        return "\n".join(self.tui.submitted)

    def pause(self):
        self.tui.set(dialog=True)

    def resume(self):
        self.tui.set(dialog=False)

    def end(self):
        self.tui.kill()


@pytest.fixture(scope="module", params=[Mailbox, Claude, Codex, OpenCode, Terminal])
def subject(request):
    with Rig() as rig:
        rig.start()
        for name in "lead", "docs":
            rig.register(name)
        yield request.param(rig)
