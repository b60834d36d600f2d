"""Mapping all-atom forces to Cα forces with the linear map of minimum variance (Krämer et al., 2023).

Every map that weights a bead's atom by 1 and the other beads' atoms by 0 has the same mean force, provided that atoms
joined by a constraint have equal weights. The remaining weights are fitted to cancel as much noise as possible.
"""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from kinemol.protein import periodic_boundaries
from kinemol.utils.arrays import Array, select_evenly_spaced_indices
from kinemol.utils.errors import KinemolError

_CUTOFF_ANGSTROM = 9.0
_MAX_BOND_LENGTH_ANGSTROM = 2.1
_MAX_CONSTRAINED_STD_ANGSTROM = 0.008  # the length of an unconstrained bond varies by 0.02 or more
_GEOMETRY_FRAME_COUNT = 30
_RIDGE_SAMPLE_COUNT = 3.0
_MIN_FRAMES_PER_WEIGHT = 10  # with fewer, the map would overfit and cancel part of the mean force


def fit_minimum_variance_force_map(
    xyz: Array, forces: Array, boxes: Array | None, bead_atom_indices: Array
) -> sparse.csr_array:
    """Fit the (beads, atoms) matrix that maps atomic forces to bead forces.

    Args:
        xyz: Coordinates in Å, with shape (frames, atoms, 3).
        forces: Forces of the same shape, in any unit.
        boxes: Cell vectors in Å, with shape (frames, 3, 3), or None.
        bead_atom_indices: The atom index of each bead.

    Raises:
        KinemolError: If constraints join two beads.
    """
    if boxes is not None and not periodic_boundaries.is_valid_box(boxes[0]):
        boxes = None
    frame_indices = select_evenly_spaced_indices(len(xyz), _GEOMETRY_FRAME_COUNT)
    force_map = sparse.lil_array((len(bead_atom_indices), xyz.shape[1]))

    def compute_offsets(frame_index: int, atoms: Array | slice, bead_atom: int) -> Array:
        offsets = xyz[frame_index, atoms] - xyz[frame_index, bead_atom]
        return offsets if boxes is None else periodic_boundaries.apply_minimum_image(offsets, boxes[frame_index])

    for bead_index, bead_atom in enumerate(bead_atom_indices.tolist()):
        distances = np.linalg.norm(compute_offsets(0, slice(None), bead_atom), axis=1)
        neighbours = np.flatnonzero(distances < _CUTOFF_ANGSTROM + _MAX_BOND_LENGTH_ANGSTROM)
        offsets = np.stack([compute_offsets(frame_index, neighbours, bead_atom) for frame_index in frame_indices])
        membership = _select_weighted_groups(
            offsets,
            is_bead=neighbours == bead_atom,
            is_other_bead=np.isin(neighbours, bead_atom_indices) & (neighbours != bead_atom),
            max_free_group_count=len(xyz) // _MIN_FRAMES_PER_WEIGHT,
        )
        is_weighted = membership.any(axis=0)
        membership = membership[:, is_weighted]
        weighted_atoms = neighbours[is_weighted]
        group_forces = np.tensordot(membership.astype(float), forces[:, weighted_atoms], (1, 1))
        force_map[bead_index, weighted_atoms] = (
            _fit_group_weights(group_forces.reshape(len(membership), -1)) @ membership
        )
    return force_map.tocsr()


def apply_force_map(force_map: sparse.csr_array, forces: Array) -> Array:
    """Map (frames, atoms, 3) `forces` to float32 (frames, beads, 3) with the (beads, atoms) `force_map`."""
    columns = forces.swapaxes(0, 1).reshape(forces.shape[1], -1)
    return (force_map @ columns).reshape(-1, len(forces), 3).swapaxes(0, 1).astype(np.float32)


def _select_weighted_groups(offsets: Array, is_bead: Array, is_other_bead: Array, max_free_group_count: int) -> Array:
    """Return the (groups, atoms) membership of the bead's constraint group, and then of the nearest free groups.

    `offsets` are the (frames, atoms, 3) positions of the neighbouring atoms relative to the bead.
    """
    group_ids = _assign_constraint_groups(offsets)
    bead_group = group_ids[is_bead][0]
    other_bead_groups = group_ids[is_other_bead]
    if bead_group in other_bead_groups:
        raise KinemolError(
            "This simulation constrained the backbone's bonds, so its forces give no Cα forces.",
            "Give the coordinates without forces, as XTC for example.",
        )
    distances = np.linalg.norm(offsets, axis=-1)
    distant_groups = group_ids[distances.max(axis=0) > _CUTOFF_ANGSTROM]  # includes the solvent
    excluded_groups = {bead_group, *other_bead_groups.tolist(), *distant_groups.tolist()}
    groups_by_distance = dict.fromkeys(group_ids[distances.mean(axis=0).argsort()].tolist())
    free_groups = [group for group in groups_by_distance if group not in excluded_groups]
    return np.array([bead_group, *free_groups[:max_free_group_count]])[:, None] == group_ids


def _assign_constraint_groups(xyz: Array) -> Array:
    """Return a group id for each atom of (frames, atoms, 3) `xyz`. Bonds of constant length join a group."""
    pairs = KDTree(xyz[0]).query_pairs(_MAX_BOND_LENGTH_ANGSTROM, output_type="ndarray")
    bond_lengths = np.linalg.norm(xyz[:, pairs[:, 0]] - xyz[:, pairs[:, 1]], axis=-1)
    constraints = pairs[bond_lengths.std(axis=0) < _MAX_CONSTRAINED_STD_ANGSTROM]
    atom_count = xyz.shape[1]
    graph = sparse.coo_array((np.ones(len(constraints)), tuple(constraints.T)), shape=(atom_count, atom_count))
    return connected_components(graph, directed=False)[1]


def _fit_group_weights(group_forces: Array) -> Array:
    """Minimise the mean square of `weights @ group_forces`, (groups, samples), with the first weight fixed at 1."""
    moments = group_forces @ group_forces.T
    ridge = np.diag(moments.diagonal()[1:] * _RIDGE_SAMPLE_COUNT / group_forces.shape[1] + 1e-9)
    return np.append(1, np.linalg.solve(moments[1:, 1:] + ridge, -moments[1:, 0]))
