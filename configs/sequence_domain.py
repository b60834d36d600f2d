"""The sequences that a trained model accepts."""

from collections.abc import Sequence

MIN_TRANSFERABLE_SEQUENCE_COUNT = 20  # a model trained on fewer accepts only its training sequences


def infer_sequence_domain(sequences: Sequence[str]) -> list[str] | None:
    """Return the distinct training `sequences`, or None (any sequence) if there are enough for transfer."""
    distinct_sequences = sorted(set(sequences))
    return None if len(distinct_sequences) >= MIN_TRANSFERABLE_SEQUENCE_COUNT else distinct_sequences
