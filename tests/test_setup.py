"""`signfor setup` and people's own files. tests/agents/test_setup.py runs it on the real agents."""

import json
import tomllib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from signfor import jsonc
from tests.support import SIGNFOR
from tests.support.interfaces import code

GEMINI = ".gemini/settings.json"
SETTINGS = """\
// { "mcpServers": {} } 你好
{
  "url": "https://example.test/*a*/", /* why */
  "mcpServers": { // mine
    "other": {"command": "a", "env": {"KEY": "$SECRET"}}
  },
}
"""


def write(rig, name, content):
    path = rig.home / name
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def server_in(path):
    return jsonc.loads(path.read_text())["mcpServers"]["signfor"]


def test_a_first_setup_makes_the_file_and_says_what_it_allows(bare_rig):
    path = bare_rig.home / GEMINI
    assert bare_rig.cli("setup", "gemini", "--dry-run").out.startswith("Would change")
    assert bare_rig.cli("setup", "gemini", "--remove").out.startswith("Unchanged")
    assert not path.exists()
    shown = bare_rig.cli("setup", "gemini").out
    assert f"+ SIGNFOR_HOME={bare_rig.signfor_home} {SIGNFOR} mcp" in shown
    assert "from outside its sandbox" in shown
    server = {"command": SIGNFOR, "args": ["mcp"], "env": {"SIGNFOR_HOME": str(bare_rig.signfor_home)}}
    assert json.loads(path.read_text()) == {"mcpServers": {"signfor": server}}


@pytest.mark.parametrize(("mark", "line_end"), [("", "\n"), ("\ufeff", "\r\n")])
def test_comments_variables_the_mode_and_a_link_all_survive(bare_rig, mark, line_end):
    text = SETTINGS.replace("\n", line_end)
    kept = write(bare_rig, "dotfiles/gemini.json", mark + text)
    kept.chmod(0o600)
    (bare_rig.folder("home/.gemini") / "settings.json").symlink_to(kept)
    changed = [bare_rig.cli("setup", "gemini", "--json", env={"SECRET": "s"}).json["changed"] for _ in "12"]
    assert (changed, server_in(kept)["command"]) == ([True, False], SIGNFOR)
    assert bare_rig.cli("setup", "gemini", "--remove").code == 0
    assert (kept.read_bytes().decode(), kept.stat().st_mode & 0o777) == (text, 0o600)


def test_the_entry_follows_the_broker_and_never_holds_the_token(bare_rig):
    path = bare_rig.home / GEMINI
    bare_rig.cli("setup", "gemini", "--as", "qa", env={"SIGNFOR_HOME": "rigs/a=b c"})
    assert server_in(path)["env"] == {"SIGNFOR_HOME": f"{bare_rig.home}/rigs/a=b c"}
    assert server_in(path)["args"] == ["mcp", "--as", "qa"]
    remote = {"SIGNFOR_HOME": "", "SIGNFOR_URL": "http://127.0.0.1:1", "SIGNFOR_TOKEN": "hunter2"}
    shown = bare_rig.cli("setup", "gemini", env=remote).out
    assert server_in(path)["env"] == {"SIGNFOR_URL": remote["SIGNFOR_URL"]}
    assert ("needs SIGNFOR_TOKEN" in shown, "hunter2" in shown) == (True, False)


def test_a_restriction_that_the_user_added_is_never_dropped(bare_rig):
    text = f'[mcp_servers.signfor]\ncommand = "{SIGNFOR}"\nargs = ["mcp"]\ndisabled_tools = ["send"]\n'
    path = write(bare_rig, bare_rig.codex_home / "config.toml", text)
    assert bare_rig.cli("setup", "codex", env={"SIGNFOR_HOME": ""}).out.startswith("Unchanged")
    moved = bare_rig.cli("setup", "codex")
    assert (moved.code, "disabled_tools" in moved.err) == (2, True)
    assert tomllib.loads(path.read_text()) == tomllib.loads(text)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"a": 1,\n"b"', "line 2"),
        ("{}".encode("utf-16"), "not UTF-8"),
        ("[]", "does not list MCP servers"),
        ('{"mcpServers": null}', "does not list MCP servers"),
        ('{"mcpServers": {"signfor": {"command": "my-own"}}}', "another program"),
    ],
)
def test_a_file_that_setup_cannot_take_is_named_and_left_alone(bare_rig, content, cause):
    path = write(bare_rig, GEMINI, content)
    before = path.read_bytes()
    for options in (), ("--remove",):
        result = bare_rig.cli("setup", "gemini", *options)
        assert (result.code, cause in result.err, str(path) in result.err) == (2, True, True)
    assert path.read_bytes() == before


def test_an_agent_that_is_missing_or_fails_is_an_error(bare_rig):
    env = {"PATH": str(bare_rig.folder("home/bin"))}
    assert "not on the PATH" in bare_rig.cli("setup", "claude", env=env).err
    for script in "echo locked >&2; exit 1", "exit 0":
        write(bare_rig, "bin/claude", f"#!/bin/sh\n{script}\n").chmod(0o755)
        assert code(bare_rig.cli("setup", "claude", "--json", env=env).json) == "setup_failed"


TEXT = st.text('a"\\/*,{}: \n', max_size=5)
VALUES = st.recursive(TEXT | st.integers(), lambda inner: st.lists(inner) | st.dictionaries(TEXT, inner))
GAPS = st.sampled_from(["", " ", "\n", '// "x", }\n', "/* , { */", "\r\n"])


@given(st.dictionaries(TEXT, VALUES, max_size=4), st.booleans(), st.data())
def test_an_edit_changes_one_member_and_keeps_every_comment(members, last_comma, data):
    def gap():
        return data.draw(GAPS)

    def comments(text):
        return text.count('// "x", }'), text.count("/* , { */")

    listed = ",".join(f"{gap()}{json.dumps(key)}: {json.dumps(v)}{gap()}" for key, v in members.items())
    text = f"{gap()}{{{listed}{',' if members and last_comma else ''}{gap()}}}{gap()}"
    grown = jsonc.added(text, ["mcp", "new"], [1])
    assert (jsonc.loads(grown), comments(grown)) == (members | {"mcp": {"new": [1]}}, comments(text))
    for key in members:
        shrunk = jsonc.removed(text, [key])
        rest = {other: value for other, value in members.items() if other != key}
        assert (jsonc.loads(shrunk), comments(shrunk)) == (rest, comments(text))
