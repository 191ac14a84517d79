"""From a policy to the rewards that make it the best."""
