"""The terminal route: look at a registered tmux pane, paste, look again, and submit."""

from signfor_broker.routes.terminal.route import TerminalRoute

__all__ = ["TerminalRoute"]
