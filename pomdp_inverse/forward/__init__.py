"""From rewards to values and best policies."""
