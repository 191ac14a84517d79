"""Solving: row generation, the forward check, the rule for `optimal`, and chains of objectives."""
