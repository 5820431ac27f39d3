"""Long runs: `python -m tests.soak`. tests/faults runs short ones."""
