"""Per-frame observables.

Coordinates are in Å. `frames` has shape (frames, residues, 14, 3), `calpha_xyz` has shape (frames, residues, 3), and
a native or reference structure has shape (residues, 3). Results have one value or row per frame.
"""

import numpy as np
from scipy.spatial import KDTree
from scipy.special import expit

from kinemol.kernels import dssp
from kinemol.protein import residue_constants
from kinemol.protein.residue_frames import compute_phi_psi
from kinemol.protein.residue_pairs import select_distance_pairs
from kinemol.protein.structure import Structure
from kinemol.protein.superposition import superpose_coordinates
from kinemol.utils.arrays import Array

_DISTANCES_PER_CHUNK = 1 << 16  # keeps the temporaries in the CPU cache
_NATIVE_CONTACT_CUTOFF_ANGSTROM = 10.0
_MIN_SEQUENCE_SEPARATION = 4
_GDT_TS_CUTOFFS_ANGSTROM = (1, 2, 4, 8)


def compute_heavy_atom_radius_of_gyration(structure: Structure, frames: Array) -> Array:
    """Return the unweighted radius of gyration of the heavy atoms of `structure` in `frames`."""
    return compute_radius_of_gyration(frames[:, structure.atom_mask])


def compute_radius_of_gyration(xyz: Array, weights: Array | None = None) -> Array:
    """Return the radius of gyration of `xyz`, (frames, atoms, 3), with one of `weights` per atom or equal ones."""
    atom_count = xyz.shape[1]
    weights = (np.ones(atom_count) if weights is None else weights).astype(xyz.dtype)
    weights = weights / weights.sum()
    offsets = xyz.reshape(len(xyz), -1) - np.tile(weights @ xyz, atom_count)
    return np.sqrt(np.square(offsets, out=offsets) @ weights.repeat(3))


def compute_secondary_structure_fraction(structure: Structure, frames: Array) -> Array:
    """Return the fraction of the residues of `structure` that DSSP assigns to a helix or strand in `frames`."""
    backbone_xyz = np.moveaxis(frames[:, :, : residue_constants.O + 1], 1, -1)
    is_helix_or_strand = dssp.find_helix_and_strand_residues(
        np.ascontiguousarray(backbone_xyz, dtype=np.float32),
        structure.aatype == residue_constants.PRO,
        structure.segment_ids,
    )
    return is_helix_or_strand.mean(axis=1)


def compute_rmsd(calpha_xyz: Array, reference_xyz: Array) -> Array:
    """Return the RMSD of `calpha_xyz` from `reference_xyz` after superposition."""
    return compute_rmsd_and_gdt_ts(calpha_xyz, reference_xyz)[0]


def compute_rmsd_and_gdt_ts(calpha_xyz: Array, native_xyz: Array) -> tuple[Array, Array]:
    """Return the RMSD and GDT-TS of `calpha_xyz` after one least-squares superposition on `native_xyz`.

    GDT-TS is the mean of the fractions of Cα atoms within 1, 2, 4 and 8 Å of their native positions.
    """
    offsets = superpose_coordinates(calpha_xyz, native_xyz) - native_xyz.astype(calpha_xyz.dtype)
    squared_distances = np.square(offsets) @ np.ones(3, calpha_xyz.dtype)
    fractions = [(squared_distances <= cutoff**2).mean(axis=1) for cutoff in _GDT_TS_CUTOFFS_ANGSTROM]
    return np.sqrt(squared_distances.mean(axis=1)), np.mean(fractions, axis=0)


def _find_native_contacts(native_xyz: Array) -> tuple[Array, Array, Array]:
    """Return the two residue indices and the distance of each contact in `native_xyz`, in row-major order."""
    # The margin leaves pairs at the cutoff to the comparison below, which runs in the precision of `native_xyz`.
    pairs = KDTree(native_xyz).query_pairs(_NATIVE_CONTACT_CUTOFF_ANGSTROM + 1e-3, output_type="ndarray")
    first_indices, second_indices = pairs[np.argsort(pairs[:, 0] * len(native_xyz) + pairs[:, 1])].T
    distances = np.linalg.norm(native_xyz[first_indices] - native_xyz[second_indices], axis=-1)
    is_nonlocal = second_indices - first_indices >= _MIN_SEQUENCE_SEPARATION
    is_contact = is_nonlocal & (distances < _NATIVE_CONTACT_CUTOFF_ANGSTROM)
    return first_indices[is_contact], second_indices[is_contact], distances[is_contact]


def compute_native_contact_fraction(calpha_xyz: Array, native_xyz: Array) -> Array:
    """Return the fraction of the contacts of `native_xyz` that `calpha_xyz` retains, or NaN if there are none.

    A contact is a Cα pair within 10 Å and more than three residues apart. It is counted by a sigmoid that is 0.5 at
    1.2 times its native distance.
    """
    first_indices, second_indices, native_distances = _find_native_contacts(native_xyz)
    frame_count = len(calpha_xyz)
    if len(native_distances) == 0:
        return np.full(frame_count, np.nan)
    cutoffs = (1.2 * native_distances).astype(calpha_xyz.dtype)
    chunk_count = max(1, min(frame_count, 1 + frame_count * len(cutoffs) // _DISTANCES_PER_CHUNK))
    return np.concatenate(
        [
            expit(5 * (cutoffs - compute_distances(chunk, first_indices, second_indices))).mean(axis=1)
            for chunk in np.array_split(calpha_xyz, chunk_count)
        ]
    )


def compute_distances(xyz: Array, first_indices: Array, second_indices: Array) -> Array:
    """Return the (frames, pairs) distances between `first_indices` and `second_indices` of (frames, atoms, 3)."""
    transposed_xyz = np.ascontiguousarray(xyz.T)
    return np.sqrt(np.square(transposed_xyz[:, first_indices] - transposed_xyz[:, second_indices]).sum(axis=0)).T


def compute_pair_distances(calpha_xyz: Array) -> Array:
    """Return the (frames, pairs) distances in `calpha_xyz` of the residue pairs of `select_distance_pairs`."""
    first_indices, second_indices = select_distance_pairs(calpha_xyz.shape[1])
    chunks = np.array_split(calpha_xyz, 1 + len(calpha_xyz) * len(first_indices) // _DISTANCES_PER_CHUNK)
    return np.concatenate([compute_distances(chunk, first_indices, second_indices) for chunk in chunks])


def compute_calpha_distance_features(structure: Structure, frames: Array) -> Array:
    """Return `compute_pair_distances` of `frames`. `structure` is unused, and matches the other featurizers."""
    return compute_pair_distances(frames[:, :, residue_constants.CA])


def compute_backbone_torsion_features(structure: Structure, frames: Array) -> Array:
    """Return the sine and cosine in `frames` of each φ and ψ that spans a peptide bond of `structure`."""
    return np.concatenate(compute_phi_psi(frames, structure.is_bonded_to_previous), axis=1).reshape(len(frames), -1)
