"""Root-mean-square fluctuation."""

from collections.abc import Sequence

import numpy as np

from kinemol.protein.superposition import superpose_coordinates
from kinemol.utils.arrays import Array


class RMSFAccumulator:
    """The streaming RMSF of points about their means, over frames that are already superposed.

    Args:
        reference: Coordinates with shape (points, 3). They are subtracted first, to limit cancellation error.
    """

    def __init__(self, reference: Array) -> None:
        self._reference = reference
        self._frame_count = 0
        self._offset_sum = np.zeros(reference.shape)
        self._squared_offset_sum = np.zeros(reference.shape[:-1])

    def update(self, xyz: Array) -> None:
        """Add the frames `xyz`, with shape (frames, points, 3)."""
        offsets = xyz - self._reference
        self._frame_count += len(xyz)
        self._offset_sum += offsets.sum(axis=0)
        self._squared_offset_sum += np.einsum("fai,fai->a", offsets, offsets)

    @classmethod
    def merge(cls, accumulators: Sequence[RMSFAccumulator]) -> RMSFAccumulator:
        """Combine `accumulators`, which must have the same reference."""
        merged = cls(accumulators[0]._reference)
        for accumulator in accumulators:
            merged._frame_count += accumulator._frame_count
            merged._offset_sum += accumulator._offset_sum
            merged._squared_offset_sum += accumulator._squared_offset_sum
        return merged

    @property
    def rmsf(self) -> Array:
        """The RMSF with shape (points,), in the unit of the coordinates."""
        mean_offsets = self._offset_sum / self._frame_count
        variances = self._squared_offset_sum / self._frame_count - (mean_offsets**2).sum(axis=-1)
        return np.sqrt(np.maximum(variances, 0))


def compute_rmsf(xyz: Array) -> Array:
    """Return the (points,) RMSF of (frames, points, 3) `xyz`, after superposing every frame on the first."""
    accumulator = RMSFAccumulator(xyz[0].astype(np.float64))
    accumulator.update(superpose_coordinates(xyz, xyz[0]))
    return accumulator.rmsf
