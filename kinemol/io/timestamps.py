"""Time stamps that mark generated frames, which have no physical time."""

import numpy as np

from kinemol.utils.arrays import Array

# The fractional part of the time stamps of sampled and coarse-grained frames. It is exact in float32, so files keep it.
SYNTHETIC_TIMESTAMP_FRACTION = 0.3125


def make_synthetic_timestamps(frame_indices: Array) -> Array:
    """Return the float32 time stamps in ps that mark the frames `frame_indices` as generated."""
    return (frame_indices + SYNTHETIC_TIMESTAMP_FRACTION).astype(np.float32)
