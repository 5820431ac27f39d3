import re

import msgspec
import pytest

from signfor.errors import SignforError
from signfor_broker.config import Config, load_config
from tests.support import REPO

MANUAL = (REPO / "docs" / "configuration.md").read_text()


def load(home, written="", overrides=None, **environ):
    (home / "config.toml").write_bytes(written.encode() if isinstance(written, str) else written)
    return load_config(str(home), overrides or {}, environ)


def test_the_command_line_outranks_the_environment_which_outranks_the_file(tmp_path):
    written = 'window = "2m"\nhost = "file"\nretention = "30d"\nclaude_dirs = ["/a"]'
    config = load(
        tmp_path,
        written,
        {"host": "flag"},
        SIGNFOR_HOST="env",
        SIGNFOR_WINDOW="0",
        SIGNFOR_CODEX_DIRS="/b, /c",
    )
    assert (config.host, config.window, config.retention) == ("flag", 0, 30 * 86400)
    assert (config.claude_dirs, config.codex_dirs) == (("/a",), ("/b", "/c"))


def test_a_file_with_a_bom_and_crlf_reads_the_same(tmp_path):
    written = '# Ménage\nwindow = 7\nclaude_dirs = ["/名前"]\n'
    assert load(tmp_path, "\ufeff" + written.replace("\n", "\r\n")) == load(tmp_path, written)


@pytest.mark.parametrize(
    ("written", "named"),
    [
        ("windw = 5", "'windw'"),
        ("[broker]\nwindow = 5", "'broker'"),
        ('home = "/elsewhere"', "'home'"),
        ('window = "soon"', "window in"),
        ("window = -1", "window in"),
        ("window = true", "window in"),
        ("window = nan", "window in"),
        ('retention = "0d"', "retention in"),
        ("retention = 30", "needs a unit"),
        ("loop_hops = 1.5", "loop_hops in"),
        ('claude_dirs = "/a"', "claude_dirs in"),
        ('log_level = "loud"', "log_level in"),
        ("window = 5\nretention = 30d", "line 2"),
        ("window = 5".encode("utf-16"), "UTF-8"),
    ],
)
def test_a_wrong_key_or_value_is_named_with_its_file(tmp_path, written, named):
    with pytest.raises(SignforError) as refusal:
        load(tmp_path, written)
    assert named in refusal.value.fact and "config.toml" in refusal.value.fact


def test_a_wrong_variable_is_named(tmp_path):
    with pytest.raises(SignforError, match="SIGNFOR_MAX_BACKLOG"):
        load(tmp_path, SIGNFOR_MAX_BACKLOG="lots")


def test_the_broker_obeys_the_file(bare_rig):
    bare_rig.signfor_home.mkdir()
    (bare_rig.signfor_home / "config.toml").write_text("mailbox_window = 0")
    bare_rig.start().register("qa")
    assert bare_rig.send("qa", "hello")["delivery_status"] == "not_checked"


def test_the_manual_has_every_key_with_its_true_default_and_an_example_that_loads(tmp_path):
    documented = dict(re.findall(r"^\| `([a-z_]+)` \| (?:`(.*?)`|none) \|", MANUAL, re.M))
    assert {"home", *documented} == {field.name for field in msgspec.structs.fields(Config)}
    defaults = "\n".join(f"{key} = {value}" for key, value in documented.items() if value)
    assert load(tmp_path, defaults) == load(tmp_path)
    assert not any(getattr(load(tmp_path), key) for key, value in documented.items() if not value)
    assert load(tmp_path, re.search(r"```toml\n(.*?)```", MANUAL, re.S)[1]) != load(tmp_path)
