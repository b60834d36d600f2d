"""Building missing atoms, and scoring rotamers by steric overlap."""

from itertools import product
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from kinemol.protein import residue_constants
from kinemol.protein.geometry import compute_dihedral, radians_to_sin_cos, sin_cos_to_radians
from kinemol.protein.residue_constants import CA, C, N
from kinemol.protein.residue_frames import (
    CHI1_GROUP,
    CHI1_INDEX,
    PSI_INDEX,
    ResidueFrames,
    build_atoms,
    compute_residue_frames,
    compute_torsions,
    find_d_residues,
)
from kinemol.utils.arrays import Array

ROTAMER_WELLS_RADIANS = np.radians([-65.0, 180.0, 62.0])  # staggered χ1, most frequent first
PROLINE_CHI_RADIANS = np.radians([22.0, -30.0])
_DISTAL_WELLS_RADIANS = ROTAMER_WELLS_RADIANS[[1, 0, 2]]  # χ2 to χ4 are most often trans
_PLANAR_WELLS_RADIANS = np.radians([90.0, -70.0, -20.0])  # the χ that rotates a ring, an amide or a carboxylate
_PLANAR_CHI_INDEX_BY_NAME = {"ASN": 1, "ASP": 1, "GLN": 2, "GLU": 2, "HIS": 1, "PHE": 1, "TRP": 1, "TYR": 1}
_TERMINAL_PSI_RADIANS = np.radians(140.0)
_CLASH_DISTANCE_ANGSTROM = 3.4
_NEIGHBOUR_RESIDUE_CUTOFF_ANGSTROM = 18
_WELL_RANK_PENALTY = 0.1  # Å²


class _RotamerCandidates(NamedTuple):
    xyz: Array  # (rotamers, mobile atoms, 3)
    penalties: Array  # (rotamers,), larger for less frequent ones
    mobile_mask: Array  # (14,) the slots to build


def compute_steric_overlap(
    xyz: Array, residue_indices: Array, environment_tree: KDTree, environment_residue_indices: Array
) -> Array:
    """Return the summed squared overlap in Å² of each atom with its eight nearest atoms, except its residue's.

    Args:
        xyz: The atoms in Å, with shape (..., 3).
        residue_indices: The residue of each, with shape (...).
        environment_tree: The surrounding atoms.
        environment_residue_indices: The residue of each surrounding atom.
    """
    distances, neighbours = environment_tree.query(xyz, k=8, distance_upper_bound=_CLASH_DISTANCE_ANGSTROM)
    is_other_residue = np.append(environment_residue_indices, -1)[neighbours] != residue_indices[..., None]
    return (np.maximum(_CLASH_DISTANCE_ANGSTROM - distances, 0) ** 2 * is_other_residue).sum(axis=-1)


def build_missing_atoms(
    xyz: Array, is_present: Array, aatype: Array, is_bonded_to_previous: Array, ligand_xyz: Array
) -> Array:
    """Return `xyz` with its missing atoms built. Observed χ are kept; the others take the rotamer of least overlap.

    Args:
        xyz: Coordinates in Å, with shape (residues, 14, 3).
        is_present: The (residues, 14) mask of the observed atoms, which must include N, CA and C.
        aatype: The residue types.
        is_bonded_to_previous: Whether each residue has a peptide bond to its predecessor.
        ligand_xyz: Other atoms to avoid, with shape (atoms, 3).
    """
    xyz = xyz.copy()
    is_present = is_present.copy()
    residue_frames = compute_residue_frames(xyz)
    torsions = compute_torsions(xyz, aatype, is_bonded_to_previous)
    torsions[:, PSI_INDEX] = _compute_psi_without_oxygen(xyz, is_bonded_to_previous)
    is_required = residue_constants.ATOM_MASK[aatype]
    is_d_residue = find_d_residues(xyz, is_present)
    is_chi_independent = residue_constants.ATOM_RIGID_GROUPS[aatype] < CHI1_GROUP
    is_missing_backbone = is_required & ~is_present & is_chi_independent
    xyz[is_missing_backbone] = build_atoms(residue_frames, torsions, aatype)[is_missing_backbone]
    is_present |= is_missing_backbone

    candidates_by_residue = {}
    for index in np.flatnonzero((is_required & ~is_present).any(axis=1)):
        residue_frame = ResidueFrames(residue_frames.rotation[index, None], residue_frames.origin[index, None])
        candidates = _enumerate_rotamers(
            residue_frame, torsions[index], aatype[index], is_present[index], is_d_residue[index]
        )
        candidates_by_residue[index] = candidates
        is_present[index, candidates.mobile_mask] = False
    for _ in range(2):  # in the second pass, each side chain also avoids those that were built after it
        for index, candidates in candidates_by_residue.items():
            calpha_distances = np.linalg.norm(residue_frames.origin - residue_frames.origin[index], axis=1)
            is_nearby = is_present & (calpha_distances < _NEIGHBOUR_RESIDUE_CUTOFF_ANGSTROM)[:, None]
            overlaps = compute_steric_overlap(
                candidates.xyz,
                np.full(candidates.xyz.shape[:2], index),
                KDTree(np.concatenate([xyz[is_nearby], ligand_xyz])),
                np.append(np.nonzero(is_nearby)[0], np.full(len(ligand_xyz), -1)),
            )
            costs = overlaps.sum(axis=1) + candidates.penalties
            xyz[index, candidates.mobile_mask] = candidates.xyz[costs.argmin()]
            is_present[index, candidates.mobile_mask] = True
    return xyz


def _compute_psi_without_oxygen(xyz: Array, is_bonded_to_previous: Array) -> Array:
    """Return the (residues, 2) sine and cosine of ψ from the next residue's N, or a default at the end of a segment."""
    psi = np.tile(radians_to_sin_cos(_TERMINAL_PSI_RADIANS), (len(xyz), 1))
    residues = np.flatnonzero(is_bonded_to_previous) - 1
    psi[residues] = compute_dihedral(xyz[residues, N], xyz[residues, CA], xyz[residues, C], xyz[residues + 1, N])
    return psi


def _get_chi_wells(residue_type: int, chi_index: int) -> Array:
    if residue_type == residue_constants.PRO:
        return PROLINE_CHI_RADIANS[chi_index : chi_index + 1]
    if _PLANAR_CHI_INDEX_BY_NAME.get(residue_constants.THREE_LETTER_CODES[residue_type]) == chi_index:
        return _PLANAR_WELLS_RADIANS
    return ROTAMER_WELLS_RADIANS if chi_index == 0 else _DISTAL_WELLS_RADIANS


def _enumerate_rotamers(
    residue_frame: ResidueFrames, torsions: Array, residue_type: int, is_present: Array, is_d_residue: bool
) -> _RotamerCandidates:
    """Build every rotamer of one residue. Each χ after the first unobserved one also counts as unobserved."""
    mobile_mask = residue_constants.ATOM_MASK[residue_type] & ~is_present
    chi_options: list[Array] = []
    is_observed = True
    for chi_index in np.flatnonzero(residue_constants.CHI_MASK[residue_type]).tolist():
        is_observed &= bool(is_present[residue_constants.CHI_ATOM_SLOTS[residue_type, chi_index]].all())
        if is_observed:
            chi_options.append(sin_cos_to_radians(torsions[CHI1_INDEX + chi_index])[None])
        else:
            mobile_mask |= residue_constants.ATOM_RIGID_GROUPS[residue_type] == CHI1_GROUP + chi_index
            chi_options.append(_get_chi_wells(residue_type, chi_index))
    chi_combinations = np.array(list(product(*chi_options)))
    well_ranks = np.array(list(product(*(range(len(options)) for options in chi_options))))
    rotamer_torsions = np.tile(torsions, (len(chi_combinations), 1, 1, 1))
    rotamer_torsions[:, 0, CHI1_INDEX : CHI1_INDEX + len(chi_options)] = radians_to_sin_cos(chi_combinations)
    rotamer_xyz = build_atoms(residue_frame, rotamer_torsions, np.array([residue_type]), is_d_residue)
    return _RotamerCandidates(rotamer_xyz[:, 0, mobile_mask], _WELL_RANK_PENALTY * well_ranks.sum(axis=1), mobile_mask)
