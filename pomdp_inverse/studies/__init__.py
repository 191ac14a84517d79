"""Studies: many solves."""
