"""What the broker and its readers agree on about /v1/events."""

KEEPALIVE = 15.0
"""An idle stream carries a comment this often."""

START_HEADER = "Signfor-Events-After"
"""The id that a stream starts after, from which a reader that has had no event yet can resume."""
