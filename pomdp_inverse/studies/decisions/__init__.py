"""From rewards back to decisions: the set of rewards that explain a policy, and what it recommends."""
