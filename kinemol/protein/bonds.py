"""The covalent graph of a structure's heavy atoms, with its ideal lengths, angles and fixed dihedrals.

Values within a residue come from the residue table; those of the backbone are Engh and Huber's (Acta Cryst. A47, 392).
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy import sparse

from kinemol.protein.geometry import compute_dihedral, normalize_vectors, radians_to_sin_cos
from kinemol.protein.residue_constants import ATOM_NAMES, CA, PRO, C, N
from kinemol.protein.residue_frames import CHI1_INDEX, OMEGA_INDEX, ResidueFrames, build_atoms
from kinemol.protein.sidechains import PROLINE_CHI_RADIANS
from kinemol.protein.structure import Structure
from kinemol.utils.arrays import Array

# Atom names -> (ideal value, standard deviation), in Å and degrees. + marks an atom of the next residue.
BACKBONE_BONDS = {"N CA": (1.458, 0.019), "CA C": (1.525, 0.021), "C O": (1.231, 0.020), "C +N": (1.329, 0.014)}
BACKBONE_ANGLES = {
    "N CA C": (111.2, 2.8),
    "CA C O": (120.8, 1.7),
    "CA C +N": (116.2, 2.0),
    "O C +N": (123.0, 1.6),
    "C +N +CA": (121.7, 1.8),
}
# The backbone, the proline ring and disulfides.
_TABULATED_LENGTHS_ANGSTROM = {
    **{atom_names: length for atom_names, (length, _) in BACKBONE_BONDS.items()},
    "N CD": 1.473,
    "SG SG": 2.04,
}
_TABULATED_ANGLES_DEGREES = {
    **{atom_names: angle for atom_names, (angle, _) in BACKBONE_ANGLES.items()},
    "CA N CD": 112.0,
    "C N CD": 126.3,
    "N CD CG": 103.2,
    "CB SG SG": 104.0,
}
_AMIDE_BOND_ANGSTROM = 1.33
_MAX_BOND_LENGTH_ANGSTROM = 1.9
_TRIGONAL_DEGREES = 120.0
_TETRAHEDRAL_DEGREES = 109.5


@dataclass(frozen=True)
class BondedTerms:
    """The ideal covalent geometry. Atom indices refer to `Structure.atoms_angstrom`.

    Attributes:
        bond_indices: Bonded atoms, with shape (bonds, 2).
        bond_lengths_angstrom: The ideal length of each bond.
        angle_indices: Atom triples with the vertex in the middle, with shape (angles, 3).
        angle_spans_angstrom: The ideal distance between the outer atoms of each angle.
        dihedral_indices: The dihedrals that keep groups planar and centres chiral, with shape (dihedrals, 4).
        dihedral_sin_cos: Their ideal sine and cosine, with shape (dihedrals, 2).
        exclusion_matrix: True for atoms up to three bonds apart, with shape (atoms, atoms).
    """

    bond_indices: Array
    bond_lengths_angstrom: Array
    angle_indices: Array
    angle_spans_angstrom: Array
    dihedral_indices: Array
    dihedral_sin_cos: Array
    exclusion_matrix: sparse.csr_array


class _IdealAtoms(NamedTuple):
    names: Array
    residue_indices: Array
    xyz: Array  # (atoms, 3), with each residue at the origin

    def is_intra_residue(self, atom_tuples: Array) -> Array:
        """Return whether all atoms of each row of `atom_tuples` are in one residue."""
        return (self.residue_indices[atom_tuples] == self.residue_indices[atom_tuples[:, :1]]).all(axis=1)


def find_bond_pairs(structure: Structure) -> Array:
    """Return the (bonds, 2) atom indices of the bonds of `structure`: within residues, peptide, then cross-links."""
    ideal_xyz = _build_ideal_residues(structure, np.pi)
    atom_index = structure.atom_index
    is_close = np.linalg.norm(ideal_xyz[:, :, None] - ideal_xyz[:, None], axis=-1) < _MAX_BOND_LENGTH_ANGSTROM
    is_bonded = is_close & structure.atom_mask[:, :, None] & structure.atom_mask[:, None]
    residue_indices, first_slots, second_slots = np.nonzero(np.triu(is_bonded, 1))
    bonded_residues = np.flatnonzero(structure.is_bonded_to_previous)
    return np.concatenate(
        [
            np.column_stack([atom_index[residue_indices, first_slots], atom_index[residue_indices, second_slots]]),
            np.column_stack([atom_index[bonded_residues - 1, C], atom_index[bonded_residues, N]]),
            structure.crosslinks,
        ]
    )


def build_bonded_terms(structure: Structure) -> BondedTerms:
    """Return the ideal covalent geometry of `structure`. Its cis peptide bonds and D-residues are preserved."""
    atoms = _IdealAtoms(
        names=ATOM_NAMES[structure.aatype][structure.atom_mask],
        residue_indices=structure.atom_residue_indices,
        xyz=_build_ideal_residues(structure, np.pi)[structure.atom_mask],
    )
    atom_count = len(atoms.names)
    bonds = find_bond_pairs(structure)
    directed_bonds = np.concatenate([bonds, bonds[:, ::-1]])
    graph = sparse.csr_array(
        (np.ones(len(directed_bonds), dtype=bool), tuple(directed_bonds.T)), shape=(atom_count, atom_count)
    )
    directed_angles = _extend_paths(directed_bonds, graph)
    angles = directed_angles[directed_angles[:, 0] < directed_angles[:, 2]]

    dihedrals = np.concatenate(
        [_select_rigid_dihedrals(structure, atoms, _extend_paths(directed_angles, graph)), _find_impropers(graph)]
    )
    dihedral_sin_cos = np.where(
        atoms.is_intra_residue(dihedrals)[:, None], compute_dihedral(*atoms.xyz[dihedrals.T]), [0.0, -1.0]
    )
    omega_dihedrals, omega_sin_cos = _build_omega_terms(structure)
    return BondedTerms(
        bond_indices=bonds,
        bond_lengths_angstrom=_compute_bond_lengths(atoms, bonds),
        angle_indices=angles,
        angle_spans_angstrom=_compute_angle_spans(atoms, angles, neighbour_counts=np.diff(graph.indptr)),
        dihedral_indices=np.concatenate([dihedrals, omega_dihedrals]),
        dihedral_sin_cos=np.concatenate([dihedral_sin_cos, omega_sin_cos]),
        exclusion_matrix=graph + graph @ (graph + graph @ graph),
    )


def _build_ideal_residues(structure: Structure, chi_radians: float) -> Array:
    """Build each residue at the origin with ideal geometry, with every χ except proline's set to `chi_radians`."""
    residue_count = len(structure)
    torsions = np.full((residue_count, 7), chi_radians)
    torsions[structure.aatype == PRO, CHI1_INDEX : CHI1_INDEX + 2] = PROLINE_CHI_RADIANS
    residue_frames = ResidueFrames(np.tile(np.eye(3), (residue_count, 1, 1)), np.zeros((residue_count, 3)))
    return build_atoms(residue_frames, radians_to_sin_cos(torsions), structure.aatype, structure.is_d_residue)


def _extend_paths(paths: Array, graph: sparse.csr_array) -> Array:
    """Append each neighbour of the last atom to each row of `paths`, except the atom that precedes it."""
    path_indices, next_atoms = graph[paths[:, -1]].nonzero()
    return np.column_stack([paths[path_indices], next_atoms])[next_atoms != paths[path_indices, -2]]


def _apply_tabulated_values(values: Array, atom_names: Array, table: dict[str, float]) -> None:
    """Overwrite the `values` whose row of `atom_names` matches a key of `table` in either direction."""
    for key, value in table.items():
        key_names = key.replace("+", "").split()
        values[(atom_names == key_names).all(axis=1) | (atom_names == key_names[::-1]).all(axis=1)] = value


def _compute_bond_lengths(atoms: _IdealAtoms, bonds: Array) -> Array:
    distances = np.linalg.norm(atoms.xyz[bonds[:, 0]] - atoms.xyz[bonds[:, 1]], axis=1)
    lengths = np.where(atoms.is_intra_residue(bonds), distances, _AMIDE_BOND_ANGSTROM)
    _apply_tabulated_values(lengths, atoms.names[bonds], _TABULATED_LENGTHS_ANGSTROM)
    return lengths


def _compute_angle_spans(atoms: _IdealAtoms, angles: Array, neighbour_counts: Array) -> Array:
    directions = normalize_vectors(atoms.xyz[angles[:, [0, 2]]] - atoms.xyz[angles[:, 1:2]])
    cosines = directions.prod(axis=1).sum(axis=1).clip(-1, 1)
    degrees = np.where(atoms.is_intra_residue(angles), np.degrees(np.arccos(cosines)), _TRIGONAL_DEGREES)
    _apply_tabulated_values(degrees, atoms.names[angles], _TABULATED_ANGLES_DEGREES)
    degrees[neighbour_counts[angles[:, 1]] > 3] = _TETRAHEDRAL_DEGREES  # a carboxyl carbon with a cross-link
    first_lengths = _compute_bond_lengths(atoms, angles[:, :2])
    second_lengths = _compute_bond_lengths(atoms, angles[:, 1:])
    return np.sqrt(
        first_lengths**2 + second_lengths**2 - 2 * first_lengths * second_lengths * np.cos(np.radians(degrees))
    )


def _select_rigid_dihedrals(structure: Structure, atoms: _IdealAtoms, directed_dihedrals: Array) -> Array:
    """Return the dihedrals within a residue that no χ changes, which are those of planar groups."""
    is_canonical = directed_dihedrals[:, 0] < directed_dihedrals[:, 3]
    is_proline = structure.aatype[atoms.residue_indices[directed_dihedrals[:, 0]]] == PRO
    dihedrals = directed_dihedrals[is_canonical & atoms.is_intra_residue(directed_dihedrals) & ~is_proline]
    rotated_xyz = _build_ideal_residues(structure, 1.0)[structure.atom_mask]
    changes = np.abs(compute_dihedral(*atoms.xyz[dihedrals.T]) - compute_dihedral(*rotated_xyz[dihedrals.T]))
    return dihedrals[changes.max(axis=1) < 1e-3]


def _find_impropers(graph: sparse.csr_array) -> Array:
    """Return an improper dihedral for each atom with three neighbours, which is either planar or chiral."""
    centres = np.flatnonzero(np.diff(graph.indptr) == 3)
    neighbours = graph.indices[graph.indptr[centres, None] + np.arange(3)]
    return np.column_stack([neighbours[:, :2], centres, neighbours[:, 2]])


def _build_omega_terms(structure: Structure) -> tuple[Array, Array]:
    """Return the atoms of each ω dihedral, and the sine and cosine of its cis or trans value."""
    bonded_residues = np.flatnonzero(structure.is_bonded_to_previous)
    previous_atoms = structure.atom_index[bonded_residues - 1]
    next_atoms = structure.atom_index[bonded_residues]
    dihedrals = np.column_stack([previous_atoms[:, CA], previous_atoms[:, C], next_atoms[:, N], next_atoms[:, CA]])
    is_cis = structure.torsions[bonded_residues, OMEGA_INDEX, 1] > 0
    return dihedrals, np.column_stack([np.zeros(len(is_cis)), np.where(is_cis, 1.0, -1.0)])
