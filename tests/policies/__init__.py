"""Seeded random NetworkPolicies, and what an outside analyser says of them."""
