"""The record that every trajectory reader yields, and its size."""

from collections.abc import Iterator
from typing import NamedTuple

from kinemol.utils.arrays import Array


class TrajectoryChunk(NamedTuple):
    """Consecutive frames of one replica.

    Attributes:
        xyz: Coordinates in Å, with shape (frames, atoms, 3).
        boxes: Cell vectors in Å, one per row, with shape (frames, 3, 3). None if the source has no periodic box.
        times_ps: Time stamps with shape (frames,). Zero if the source has none.
        forces: Forces in kcal/mol/Å, with shape (frames, atoms, 3). None if absent or not requested.
    """

    xyz: Array
    boxes: Array | None
    times_ps: Array
    forces: Array | None = None


def iterate_slices(start: int, stop: int, max_length: int) -> Iterator[slice]:
    """Yield consecutive slices of at most `max_length` indices that cover `range(start, stop)`."""
    for slice_start in range(start, stop, max_length):
        yield slice(slice_start, min(slice_start + max_length, stop))
