"""The residue pairs whose distances serve as features."""

import numpy as np

from kinemol.utils.arrays import Array

MAX_DISTANCE_RESIDUES = 40


def select_distance_pairs(residue_count: int) -> tuple[Array, Array]:
    """Return the two indices of each non-adjacent pair, among at most 40 evenly spaced of `residue_count` residues."""
    sample_count = min(residue_count, MAX_DISTANCE_RESIDUES)
    residue_indices = np.unique(np.linspace(0, residue_count - 1, sample_count).round().astype(int))
    rows, columns = np.nonzero(residue_indices[:, None] + 1 < residue_indices)
    return residue_indices[rows], residue_indices[columns]
