"""The divergence between two ensembles' torsion distributions."""

import numpy as np
from scipy.spatial.distance import jensenshannon

from kinemol.protein.geometry import sin_cos_to_radians
from kinemol.utils.arrays import Array


def _compute_joint_histograms(radians: Array, bin_count: int) -> Array:
    """Bin angles of shape (frame, residue, torsion) into counts of shape (residue, bin_count ** torsion_count)."""
    _, residue_count, torsion_count = radians.shape
    bin_indices = (np.mod(radians, 2 * np.pi) / (2 * np.pi) * bin_count).astype(int) % bin_count
    cell_count = bin_count**torsion_count
    cell_indices = np.ravel_multi_index(tuple(np.moveaxis(bin_indices, -1, 0)), (bin_count,) * torsion_count)
    flat_indices = cell_indices + cell_count * np.arange(residue_count)
    return np.bincount(flat_indices.ravel(), minlength=cell_count * residue_count).reshape(residue_count, cell_count)


def compute_torsion_jsd(
    first_sin_cos: Array, second_sin_cos: Array, torsion_mask: Array, torsion_indices: list[int], bin_count: int = 12
) -> float:
    """Return the Jensen-Shannon divergence in nats of each residue's joint histogram, averaged over residues.

    Args:
        first_sin_cos: The torsions of one ensemble, with shape (frame_count, residue_count, 7, 2).
        second_sin_cos: Those of the other ensemble.
        torsion_mask: Which torsions exist, with shape (residue_count, 7).
        torsion_indices: The torsions of the joint histogram. Residues that lack one are skipped.
        bin_count: Bins per torsion.
    """
    residue_mask = torsion_mask[:, torsion_indices].all(axis=1)
    counts = [
        _compute_joint_histograms(sin_cos_to_radians(sin_cos[:, residue_mask][:, :, torsion_indices]), bin_count)
        for sin_cos in (first_sin_cos, second_sin_cos)
    ]
    return float((jensenshannon(*counts, axis=1) ** 2).mean())
