"""Claude Code: found by its registry, reached by its inbox socket, proved by its transcript and receipts."""

from signfor_broker.routes.claude.route import ClaudeRoute

__all__ = ["ClaudeRoute"]
