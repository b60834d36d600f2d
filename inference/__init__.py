"""From a structure and frozen weights to results."""
