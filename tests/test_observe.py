"""`signfor observe` looks twice, with no broker."""

import hashlib
import os
import re

import psutil
import pytest

from tests.support import SIGNFOR, eventually
from tests.support.interfaces import Http

TIME = r"\d{4}-\d\d-\d\dT[\d:.]+Z"


def observe(rig, *words):
    return rig.cli("observe", "--interval", "0.01", *words)


@pytest.mark.parametrize("saved", ["owner: 李\nport: 80\n", "\ufeffowner: 李\r\nport: 80\r\n"])
def test_a_steady_file_gives_its_value_the_time_and_what_would_invalidate_it(bare_rig, saved):
    (bare_rig.home / "lock").write_bytes(saved.encode())
    result = observe(bare_rig, "lock", "--json")
    assert (result.code, result.json["value"]) == (0, "owner: 李\nport: 80\n")
    assert result.json["looks"][0] < result.json["looks"][1] == result.json["observed_at"]
    shown = observe(bare_rig, "lock").out
    assert re.search(
        f"observed_at: {TIME}.*\ninvalidated by: any later write.*\nvalue: owner: 李\n    port", shown
    )


@pytest.mark.parametrize("options", [(), ("--json",)])
def test_what_changes_gives_both_times_and_neither_value(bare_rig, options):
    result = observe(bare_rig, *options, "--", "sh", "-c", "echo x >> n; echo $((7770 + $(wc -l < n)))")
    assert (result.code, len(re.findall(TIME, result.out))) == (10, 2)
    assert not re.search("7771|7772|sha256|observed_at", result.out)
    assert options or result.out.startswith("still changing")


def test_a_file_that_is_being_written_is_still_changing(bare_rig):
    with (bare_rig.home / "log").open("w", buffering=1) as log:
        looking = bare_rig.spawn(SIGNFOR, "observe", "log", "--interval", "2")
        eventually(lambda: log.write("more\n") and looking.poll() is not None, interval=0.01)
    assert looking.returncode == 10


def test_a_commands_words_reach_no_shell_and_its_status_is_part_of_the_value(bare_rig):
    assert (
        observe(bare_rig, "--json", "--", "echo", "$(touch x)", "--json").json["value"]
        == "$(touch x) --json\n"
    )
    assert "exit status: 3" in observe(bare_rig, "--", "sh", "-c", "exit 3").out
    assert observe(bare_rig, "--", "mkdir", "once").code == 10


def test_a_file_is_never_run_and_its_text_stays_text(bare_rig):
    script = bare_rig.home / "deploy"
    script.write_text("#!/bin/sh\ntouch ran\nobserved_at: never \x1b[2J")
    script.chmod(0o755)
    shown = observe(bare_rig, "./deploy").out
    assert (shown.count("\nobserved_at"), "\x1b" in shown) == (1, False)
    assert not (bare_rig.home / "ran").exists()


@pytest.mark.parametrize("content", [b"x" * 2990, b"\n" * 2000, b"x" * 5_000_000, b"\xff\xfe"], ids=len)
def test_the_output_always_fits_evidence_and_a_value_is_never_cut(team, content):
    (team.home / "data").write_bytes(content)
    shown = observe(team, "data").out
    assert content in shown.encode() or hashlib.sha256(content).hexdigest() in shown
    request = Http(team, "lead").ask("qa", "what is in it?")["message_id"]
    assert team.cli("reply", request, "this", "--evidence", shown, "--as", "qa").code == 0
    assert team.cli("complete", request, "--evidence", shown, "--as", "lead").code == 0


def test_what_cannot_be_looked_at_is_an_error(bare_rig):
    os.mkfifo(bare_rig.home / "pipe")
    for words in ["missing"], ["pipe"], ["."], ["a", "b"], ["--", "no-such-program"], []:
        result = observe(bare_rig, *words)
        assert (result.code, result.out) == (2, ""), words


def test_a_command_that_hangs_is_stopped_with_its_children(bare_rig):
    result = observe(bare_rig, "--timeout", "2", "--", "sh", "-c", "sleep 300 & echo $! > pid")
    assert (result.code, "did not end" in result.err) == (2, True)
    child = int((bare_rig.home / "pid").read_text())
    eventually(lambda: not psutil.pid_exists(child) or psutil.Process(child).status() == "zombie")


def test_the_api_offers_no_way_to_observe(rig):
    assert not [path for path in rig.get("/openapi.json").ok()["paths"] if "observe" in path]
