"""OpenCode, reached through the HTTP server of a process that listens."""

from signfor_broker.routes.opencode.route import OpenCodeRoute

__all__ = ["OpenCodeRoute"]
