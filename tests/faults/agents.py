"""Each kind of fake agent as a registered peer, with what it really got and answered."""

import re

from signfor.ids import ID_PATTERN
from tests.support.fake_claude import FakeClaude
from tests.support.fake_codex import FakeCodex
from tests.support.fake_opencode import FakeOpenCode
from tests.support.scripted_tui import ScriptedTui


def _ids(texts):
    """An envelope shows its own id first."""
    return [re.search(ID_PATTERN, text)[0] for text in list(texts)]


class Claude:
    def __init__(self, rig, name):
        self.name, self.fake = name, FakeClaude(rig, name)
        rig.register(name, f"claude:{name}")

    def arrived(self):
        return [message.id for message in list(self.fake.received)]

    def answered(self):
        return [message.id for message in list(self.fake.answered)]


class Codex:
    def __init__(self, rig, name):
        self.name, self.fake = name, FakeCodex(rig).thread()
        rig.register(name, self.fake.address)

    def arrived(self):
        return _ids([*self.fake.answered, *self.fake.queued.values()])

    def answered(self):
        return _ids(self.fake.answered)


class OpenCode:
    def __init__(self, rig, name):
        self.name, self.fake = name, FakeOpenCode(rig, folder=name)
        rig.register(name, self.fake.address)

    def arrived(self):
        return _ids(request["parts"][0]["text"] for request in self.fake.requests)

    def answered(self):
        return _ids(self.fake.answered)


class Terminal:
    def __init__(self, rig, name):
        self.name, self.fake = name, ScriptedTui(rig, name)
        self.fake.register()

    def arrived(self):
        return _ids(paste for paste in self.fake.pastes if "[signfor message" in paste)

    def answered(self):
        return []
