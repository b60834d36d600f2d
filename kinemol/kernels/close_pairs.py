"""Counting atom pairs within a cutoff."""

import numpy as np

from kinemol.kernels.jit import jit_kernel
from kinemol.utils.arrays import Array


@jit_kernel
def sweep_close_pairs(xyz: Array, keys: Array, key_offsets: Array, cutoff: float) -> int:
    """Count the atom pairs closer than `cutoff` by sweeping along the sorted keys.

    Args:
        xyz: Coordinates in the order of `keys`, with shape (3, atoms).
        keys: Ascending sort keys with shape (atoms,): the position along a grid column, plus the column's offset.
        key_offsets: The key offset of each neighbouring column. There is one sweep per offset.
        cutoff: The distance limit, in the unit of `xyz`.
    """
    x = xyz[0]
    y = xyz[1]
    z = xyz[2]
    pair_count = 0
    window = 1.001 * cutoff  # the margin covers rounding in `keys`
    for key_offset in key_offsets:
        start = 0
        end = 0
        for i in range(len(x)):
            while start < len(x) and (start <= i or keys[start] < keys[i] + key_offset - window):
                start += 1
            while end < len(x) and keys[end] < keys[i] + key_offset + window:
                end += 1
            for j in range(np.uint64(start), np.uint64(end)):
                pair_count += (x[j] - x[i]) ** 2 + (y[j] - y[i]) ** 2 + (z[j] - z[i]) ** 2 < cutoff * cutoff
    return pair_count
