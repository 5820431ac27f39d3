"""`signfor setup` on the real agents. test_conversations.py shows that they can then use the tools."""

import json
import tomllib

import pytest

from signfor import jsonc
from tests.support import SIGNFOR

# Each agent's file as a person might have it: another server, a secret by reference, strict settings.
FILES = {
    "claude": (
        "home/.claude.json",
        '{"mine": 1, "mcpServers": {"other": {"command": "true", "env": {"KEY": "${MOCK_API_KEY}"}}}}',
    ),
    "codex": (
        "codex/config.toml",
        '# mine\nsandbox_mode = "read-only" # on purpose\n\n[mcp_servers.other]\ncommand = "true"\n',
    ),
    "gemini": (
        "home/.gemini/settings.json",
        '{\n  // mine\n  "security": {"folderTrust": {"enabled": false}},\n'
        '  "mcpServers": {"other": {"command": "true", "env": {"KEY": "$MOCK_API_KEY"}}}\n}\n',
    ),
    "opencode": (
        "home/.config/opencode/opencode.jsonc",
        '{\n  "$schema": "https://opencode.ai/config.json",\n  // mine\n  "permission": {"bash": "ask"},\n'
        '  "mcp": {"other": {"type": "local", "command": ["true"], "enabled": false},},\n}\n',
    ),
}


@pytest.mark.parametrize("kind", FILES)
def test_setup_adds_the_server_once_and_remove_leaves_the_users_file_as_it_was(lab, kind):
    name, written = FILES[kind]
    path = lab.rig.root / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(written)

    def setup(*options, **env):
        result = lab.rig.run(SIGNFOR, "setup", kind, *options, env=lab.env | env)
        assert result.code == 0, result
        return result.out

    def listed():
        result = lab.run(kind, "mcp", "list")
        return result.out + result.err

    shown = setup(SIGNFOR_HOME="/old/place")
    assert all(part in shown for part in (str(path), f"{SIGNFOR} mcp", "from outside its sandbox"))
    assert "- SIGNFOR_HOME=/old/place" in setup()
    once = path.read_text()
    assert str(lab.rig.signfor_home) in once
    assert (setup().startswith("Unchanged"), path.read_text()) == (True, once)
    assert f"{SIGNFOR}" in listed()
    parse = tomllib.loads if kind == "codex" else jsonc.loads
    if kind != "claude":  # Which also keeps its own state in that file.
        assert parse(once).keys() == parse(written).keys()

    assert setup("--remove").startswith("Changed")
    assert setup("--remove").startswith("Unchanged")
    assert "other" in (after := listed())
    assert "signfor" not in after
    if kind == "claude":
        assert json.loads(path.read_text()).items() >= json.loads(written).items()
        settings = lab.rig.claude_config / "settings.json"
        assert not settings.exists() or json.loads(settings.read_text()) == {}
    else:
        assert path.read_text() == written
