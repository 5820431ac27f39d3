"""The Codex CLI, reached through a thread's durable queue."""

from signfor_broker.routes.codex.route import CodexRoute

__all__ = ["CodexRoute"]
