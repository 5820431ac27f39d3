"""What the tests, the demo and the benchmarks share. Only `need` imports pytest."""

import os
import shutil

from tests.support.rig import REPO, SIGNFOR, Reply, Result, Rig, eventually, free_port, ids

__all__ = [
    "CALLER_ENV",
    "REPO",
    "SIGNFOR",
    "Reply",
    "Result",
    "Rig",
    "eventually",
    "free_port",
    "ids",
    "in_ci",
    "need",
]

# Taken before conftest.py moves HOME. For installers, which need it to reach a registry; never for signfor.
CALLER_ENV = dict(os.environ)


def in_ci():
    return os.environ.get("CI") == "true"


def need(program):
    """Return the program's path. Without it the test skips, or fails in CI."""
    import pytest

    path = shutil.which(program) or shutil.which(program, path="/usr/sbin:/sbin")
    if path is None:
        (pytest.fail if in_ci() else pytest.skip)(f"{program} is not installed")
    return path
