"""The real binary and API server, with nodes and agents that are only objects."""
