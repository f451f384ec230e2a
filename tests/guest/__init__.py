"""Scenarios that need a whole machine. They run with `tests/run --guest`."""
