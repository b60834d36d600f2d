"""Evaluation protocols, ensemble comparison and forecast baselines."""
