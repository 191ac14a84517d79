"""Solving: row generation, the forward check, and the rule for `optimal`."""
