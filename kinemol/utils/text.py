"""Formatting values for messages."""

from collections import Counter
from collections.abc import Iterable


def format_label_counts(labels: Iterable[str]) -> str:
    """Join the distinct `labels` with commas, each with its count if it repeats, as in "HEM (×2), ZN"."""
    return ", ".join(label if count == 1 else f"{label} (×{count})" for label, count in Counter(labels).items())
