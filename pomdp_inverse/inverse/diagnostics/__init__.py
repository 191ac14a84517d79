"""Further questions about a solved program: ranges, duals, conflicts and repairs."""
