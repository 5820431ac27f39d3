import compileall
import os
import platform
import sqlite3
import sys
from importlib import import_module

from tests.support import REPO

PARTS = "rates", "interfaces", "scale", "watching", "hosts", "agents"

if unknown := set(sys.argv[1:]) - set(PARTS):
    sys.exit(f"No such benchmark: {', '.join(unknown)}. There are: {', '.join(PARTS)}")
for folder in "broker", "clients":
    compileall.compile_dir(REPO / folder, quiet=1)
print(f"{os.cpu_count()} cores, Python {platform.python_version()}, SQLite {sqlite3.sqlite_version}")
for part in sys.argv[1:] or PARTS:
    import_module(f"tests.bench.{part}").run()
