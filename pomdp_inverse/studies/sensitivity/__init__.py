"""Imputed rewards under perturbed probabilities (section 5.2)."""
