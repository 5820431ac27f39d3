"""The store's files. Never open one beside SQLite: closing it would drop SQLite's locks."""

import os


def database_path(home: str) -> str:
    return os.path.join(home, "signfor.db")


def size_of(path: str) -> int:
    try:
        return os.path.getsize(path)
    except FileNotFoundError:
        return 0
