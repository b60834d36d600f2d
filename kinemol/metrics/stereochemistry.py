"""Stereochemical quality: backbone bonds and angles, clashes and Ramachandran statistics."""

import numpy as np

from kinemol.kernels.close_pairs import sweep_close_pairs
from kinemol.protein import residue_constants
from kinemol.protein.bonds import BACKBONE_ANGLES, BACKBONE_BONDS, find_bond_pairs
from kinemol.protein.geometry import normalize_vectors, sin_cos_to_radians
from kinemol.protein.partial_structure import CalphaTrace
from kinemol.protein.residue_frames import compute_phi_psi
from kinemol.protein.structure import Structure
from kinemol.utils.arrays import Array

RAMACHANDRAN_BIN_COUNT = 36
_HEAVY_ATOM_CLASH_ANGSTROM = 2.0
_CALPHA_CLASH_ANGSTROM = 3.0
_COLUMN_WIDTH_ANGSTROM = 12.0
_MAX_SINGLE_COLUMN_ATOM_COUNT = 20_000
_RAMACHANDRAN_BASINS = {  # ranges of φ and ψ in degrees, modulo 360
    "alpha": ((-180, -20), (-120, 50)),
    "beta": ((-180, -20), (50, 240)),
    "left": ((20, 120), (-40, 110)),
}


def _gather_backbone_atoms(structure: Structure, atoms_angstrom: Array, term: str) -> list[Array]:
    """Return (frames, occurrences, 3) for each atom name in `term`, such as "C +N". "+" denotes the next residue."""
    residue_indices = np.flatnonzero(structure.is_bonded_to_previous) - 1 if "+" in term else np.arange(len(structure))
    slots = residue_constants.ATOM_SLOT_BY_NAME[residue_constants.GLY]
    coordinates = []
    for atom_name in term.split():
        residue_offset = 1 if atom_name.startswith("+") else 0
        atom_indices = structure.atom_index[residue_indices + residue_offset, slots[atom_name.removeprefix("+")]]
        coordinates.append(atoms_angstrom[:, atom_indices])
    return coordinates


def compute_backbone_rmsz(structure: Structure, atoms_angstrom: Array) -> tuple[float, float]:
    """Return the root-mean-square Z-scores of the backbone bonds and angles, against Engh and Huber's values.

    `atoms_angstrom` holds frames of `structure`, with shape (frames, atoms, 3).
    """
    bond_z_scores = []
    for term, (ideal_angstrom, std_angstrom) in BACKBONE_BONDS.items():
        start_xyz, end_xyz = _gather_backbone_atoms(structure, atoms_angstrom, term)
        bond_z_scores.append((np.linalg.norm(start_xyz - end_xyz, axis=-1) - ideal_angstrom) / std_angstrom)
    angle_z_scores = []
    for term, (ideal_degrees, std_degrees) in BACKBONE_ANGLES.items():
        start_xyz, vertex_xyz, end_xyz = _gather_backbone_atoms(structure, atoms_angstrom, term)
        cosines = (normalize_vectors(start_xyz - vertex_xyz) * normalize_vectors(end_xyz - vertex_xyz)).sum(axis=-1)
        angle_z_scores.append((np.degrees(np.arccos(cosines.clip(-1, 1))) - ideal_degrees) / std_degrees)
    bond_rmsz = np.sqrt((np.hstack(bond_z_scores) ** 2).mean())
    angle_rmsz = np.sqrt((np.hstack(angle_z_scores) ** 2).mean())
    return float(bond_rmsz), float(angle_rmsz)


def _count_close_pairs(xyz: Array, limit_angstrom: float) -> int:
    """Count the pairs in (3, atoms) within `limit_angstrom`, with a bounded number of candidates for each atom.

    Atoms are sorted into columns parallel to x. A key is the x coordinate plus the offset of the atom's column.
    """
    keys = xyz[0]
    key_offsets = np.zeros(1)
    if xyz.shape[1] > _MAX_SINGLE_COLUMN_ATOM_COUNT:
        y_index, z_index = np.floor(xyz[1:] / max(_COLUMN_WIDTH_ANGSTROM, limit_angstrom))
        z_stride = np.ptp(xyz[0]) + 3 * limit_angstrom
        y_stride = z_stride * (np.ptp(z_index) + 2)
        keys = xyz[0] + y_index * y_stride + z_index * z_stride
        key_offsets = np.array([0, z_stride, y_stride - z_stride, y_stride, y_stride + z_stride])
    order = keys.argsort()
    return sweep_close_pairs(xyz.take(order, axis=1), keys[order], key_offsets, limit_angstrom)


def count_clashes(
    structure: Structure, atoms_angstrom: Array, limit_angstrom: float = _HEAVY_ATOM_CLASH_ANGSTROM
) -> Array:
    """Return the number of non-bonded pairs closer than `limit_angstrom` in each frame of `atoms_angstrom`.

    `atoms_angstrom` holds frames of `structure`, with shape (frames, atoms, 3).
    """
    bonds = structure.bond_indices if isinstance(structure, CalphaTrace) else find_bond_pairs(structure)
    frames = np.ascontiguousarray(atoms_angstrom.swapaxes(1, 2), dtype=float)
    is_bond_close = np.square(frames[..., bonds[:, 0]] - frames[..., bonds[:, 1]]).sum(axis=1) < limit_angstrom**2
    return np.array([_count_close_pairs(xyz, limit_angstrom) for xyz in frames]) - is_bond_close.sum(axis=1)


def _bin_torsions(sin_cos: Array) -> Array:
    turns = (sin_cos_to_radians(sin_cos) + np.pi) / (2 * np.pi)
    return (turns * RAMACHANDRAN_BIN_COUNT).astype(int) % RAMACHANDRAN_BIN_COUNT


def compute_ramachandran_histogram(structure: Structure, frames: Array) -> Array:
    """Return the (φ, ψ) counts of the non-glycine residues of `structure`, in 10° bins from −180°.

    `frames` has shape (frames, residues, 14, 3).
    """
    bonded_indices = np.flatnonzero(structure.is_bonded_to_previous)
    has_both_torsions = np.diff(bonded_indices) == 1
    is_counted = has_both_torsions & (structure.aatype[bonded_indices[:-1]] != residue_constants.GLY)
    phi, psi = compute_phi_psi(frames, structure.is_bonded_to_previous)
    cell_indices = _bin_torsions(phi)[:, :-1] * RAMACHANDRAN_BIN_COUNT + _bin_torsions(psi)[:, 1:]
    counts = np.bincount(cell_indices[:, is_counted].ravel(), minlength=RAMACHANDRAN_BIN_COUNT**2)
    return counts.reshape(RAMACHANDRAN_BIN_COUNT, -1)


def _compute_basin_fractions(histogram: Array) -> dict[str, float]:
    """Return the fraction of a Ramachandran `histogram` in each basin, and outside all of them."""
    bin_centres_degrees = (np.arange(RAMACHANDRAN_BIN_COUNT) + 0.5) * 360 / RAMACHANDRAN_BIN_COUNT - 180
    fractions = {}
    for name, ranges in _RAMACHANDRAN_BASINS.items():
        phi_mask, psi_mask = ((bin_centres_degrees - start) % 360 < stop - start for start, stop in ranges)
        fractions[name] = float(histogram[np.ix_(phi_mask, psi_mask)].sum() / histogram.sum())
    return fractions | {"outside": max(0, 1 - sum(fractions.values()))}


def compute_geometry_metrics(structure: Structure, atoms_angstrom: Array) -> dict[str, float | None]:
    """Return the Cα spacing, clash, RMSZ and Ramachandran metrics. Those that require missing atoms are None.

    `atoms_angstrom` holds frames of `structure`, with shape (frames, atoms, 3).
    """
    calpha_xyz = atoms_angstrom[:, structure.atom_index[:, residue_constants.CA]]
    bonded_indices = np.flatnonzero(structure.is_bonded_to_previous)
    spacings_angstrom = np.linalg.norm(calpha_xyz[:, bonded_indices] - calpha_xyz[:, bonded_indices - 1], axis=-1)
    is_calpha_trace = isinstance(structure, CalphaTrace)
    clash_limit_angstrom = _CALPHA_CLASH_ANGSTROM if is_calpha_trace else _HEAVY_ATOM_CLASH_ANGSTROM
    metrics: dict[str, float | None] = {
        "ca_spacing_angstrom": float(spacings_angstrom.mean()),
        "ca_spacing_spread_angstrom": float(spacings_angstrom.std()),
        "clashes_per_frame": float(count_clashes(structure, atoms_angstrom, clash_limit_angstrom).mean()),
        "bond_rmsz": None,
        "angle_rmsz": None,
        **{f"ramachandran_{name}": None for name in (*_RAMACHANDRAN_BASINS, "outside")},
    }
    if is_calpha_trace:
        return metrics
    if structure.atom_mask[:, residue_constants.O].all():
        metrics["bond_rmsz"], metrics["angle_rmsz"] = compute_backbone_rmsz(structure, atoms_angstrom)
    histogram = compute_ramachandran_histogram(structure, structure.to_atom14(atoms_angstrom))
    if histogram.any():
        metrics |= {f"ramachandran_{name}": value for name, value in _compute_basin_fractions(histogram).items()}
    return metrics
