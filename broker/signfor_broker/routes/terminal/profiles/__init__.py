"""One profile for each agent. A new agent is one more file and one more entry here."""

from signfor_broker.routes.terminal.profiles.base import Profile
from signfor_broker.routes.terminal.profiles.claude import Claude
from signfor_broker.routes.terminal.profiles.codex import Codex
from signfor_broker.routes.terminal.profiles.gemini import Gemini
from signfor_broker.routes.terminal.profiles.opencode import OpenCode

AGENTS: dict[str, Profile] = {profile.name: profile for profile in (Claude(), Codex(), Gemini(), OpenCode())}
