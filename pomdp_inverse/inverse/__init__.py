"""State the inverse program (model.py), solve it (solve/), and explain the answer (explain/)."""
