"""Fitting a model's parameters to what has been observed."""
