"""Detecting covalent bonds between residues, other than the peptide bonds of consecutive ones."""

import numpy as np
from scipy.spatial import KDTree

from kinemol.protein.residue_constants import ATOM_NAMES, RESIDUE_TYPE_BY_NAME
from kinemol.utils.arrays import Array

_MAX_DISULFIDE_ANGSTROM = 2.5
_AMIDE_BOND_ANGSTROM = 1.35
_AMIDE_TOLERANCE_ANGSTROM = 0.2
_GAMMA_CARBOXYL_TYPES = [RESIDUE_TYPE_BY_NAME["ASP"], RESIDUE_TYPE_BY_NAME["ASN"]]
_DELTA_CARBOXYL_TYPES = [RESIDUE_TYPE_BY_NAME["GLU"], RESIDUE_TYPE_BY_NAME["GLN"]]


def find_crosslinks(atoms_angstrom: Array, atom_mask: Array, aatype: Array, is_bonded_to_previous: Array) -> Array:
    """Return the (links, 2) atom indices of disulfides, and of amide bonds that close a ring or join side chains.

    The parameters are the attributes of a `Structure` with the same names.
    """
    atom_names = ATOM_NAMES[aatype][atom_mask]
    residue_indices = np.nonzero(atom_mask)[0]
    residue_types = aatype[residue_indices]
    is_n_terminal = ~is_bonded_to_previous[residue_indices]
    is_c_terminal = ~np.append(is_bonded_to_previous[1:], False)[residue_indices]
    is_amine = (atom_names == "NZ") | ((atom_names == "N") & is_n_terminal)
    is_carboxyl = (
        ((atom_names == "CG") & np.isin(residue_types, _GAMMA_CARBOXYL_TYPES))
        | ((atom_names == "CD") & np.isin(residue_types, _DELTA_CARBOXYL_TYPES))
        | ((atom_names == "C") & is_c_terminal)
    )

    pairs = KDTree(atoms_angstrom).query_pairs(_MAX_DISULFIDE_ANGSTROM, output_type="ndarray")
    pairs = pairs[np.lexsort(pairs.T[::-1])]
    distances = np.linalg.norm(atoms_angstrom[pairs[:, 0]] - atoms_angstrom[pairs[:, 1]], axis=1)
    has_amide_length = np.abs(distances - _AMIDE_BOND_ANGSTROM) < _AMIDE_TOLERANCE_ANGSTROM
    is_amide = (is_amine[pairs] & is_carboxyl[pairs[:, ::-1]]).any(axis=1) & has_amide_length
    is_disulfide = (atom_names[pairs] == "SG").all(axis=1)
    return pairs[(is_amide | is_disulfide) & (residue_indices[pairs[:, 0]] != residue_indices[pairs[:, 1]])]
