"""What a user installs, outside the checkout, does the main job."""

import shutil
import subprocess
import sys

import pytest

from tests.support import CALLER_ENV, REPO, need
from tests.support.fake_claude import FakeClaude


def run(*argv, cwd):
    """pip needs the caller's own settings to reach its registry. signfor never runs this way."""
    done = subprocess.run([str(a) for a in argv], cwd=cwd, env=CALLER_ENV, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def copy_of_checkout(folder):
    """A repository of the files as they are now, committed or not."""
    git, source = need("git"), folder / "source"
    for name in run(git, "ls-files", "-z", "--cached", "--others", "--exclude-standard", cwd=REPO).split(
        "\0"
    ):
        if (REPO / name).is_file():
            (source / name).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(REPO / name, source / name)
    run(git, "init", cwd=source)
    run(git, "add", "--all", cwd=source)
    author = ("-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "commit.gpgsign=false")
    run(git, *author, "commit", "--no-verify", "--message", "Snapshot", cwd=source)
    return source


def wheel(source):
    run(sys.executable, "-m", "pip", "wheel", "--no-deps", "--wheel-dir", source.parent, source, cwd=source)
    [built] = source.parent.glob("signfor-*.whl")
    return built


def git_url(source):
    return f"git+{source.as_uri()}"


@pytest.mark.parametrize("package", [wheel, git_url])
def test_an_installed_copy_proves_delivery_and_audits_the_rest(bare_rig, package):
    rig, folder = bare_rig, bare_rig.folder("install")
    source, venv = copy_of_checkout(folder), folder / "venv"
    run(sys.executable, "-m", "venv", "--without-pip", venv, cwd=folder)
    pip = (sys.executable, "-m", "pip", "--python", venv / "bin/python", "install", "--no-compile")
    run(*pip, "--constraint", REPO / "tests/constraints.txt", package(source), cwd=folder)
    shutil.rmtree(source)
    rig.env["PATH"] = f"{venv}/bin:/usr/bin:/bin"
    signfor = venv / "bin/signfor"

    bob, _ = FakeClaude(rig, "bob"), FakeClaude(rig, "deaf", mode="ignore")
    assert rig.run(signfor, "up").code == 0
    sent = rig.run(signfor, "send", "claude:bob", "run the suite", "--verify", "--wait", "30", "--json")
    assert (sent.code, sent.json["effect_status"]) == (0, "consumed")
    assert any(str(bob.transcript.path) in (item["locator"] or "") for item in sent.json["evidence"])

    lost = rig.run(signfor, "send", "claude:deaf", "hello?", "--window", "0.2", "--wait", "0", "--json").json
    rig.wait_for(lost["message_id"], delivery_status="accepted_unverified")
    audit = rig.run(signfor, "audit", "--json")
    assert (audit.code, [item["message_id"] for item in audit.json["items"]]) == (10, [lost["message_id"]])
    assert rig.run(signfor, "down").code == 0

    [site] = venv.glob("lib/python*/site-packages")
    assert not [name for name in ("broker", "clients", "migrations", "tests") if (site / name).exists()]
