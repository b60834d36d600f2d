"""Datasets, the training loop that all models share, and one objective per model."""
