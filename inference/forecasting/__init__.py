"""Forecasts from a MolJEPA-World, and their comparison with baselines."""
