"""Crashes and faults of the machine, injected from outside the product. tests/soak shares the means."""
