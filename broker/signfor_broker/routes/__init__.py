"""The push routes: one module or folder for each kind of receiver."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from signfor_broker.routes.base import Route


def route_types() -> list[type["Route"]]:
    found = []
    for module, name in (
        ("claude", "ClaudeRoute"),
        ("codex", "CodexRoute"),
        ("opencode", "OpenCodeRoute"),
        ("terminal", "TerminalRoute"),
    ):
        try:
            found.append(getattr(import_module(f"signfor_broker.routes.{module}"), name))
        except (ImportError, AttributeError):
            continue
    return found
