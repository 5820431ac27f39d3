"""What crosses the API about terminal panes."""

from typing import Literal

from msgspec import Struct


class Capture(Struct):
    """A registered pane's screen now. It is never stored."""

    to: str
    address: str
    state: Literal["ready", "draft", "staged", "dialog", "copy_mode", "busy", "offline", "unknown_screen"]
    """`ready`: a message would be typed now. `draft`: the box holds a person's text, `staged`: ours."""
    screen: str
