"""Policies side by side: costs and effects, dominance, and the price that each implies."""
