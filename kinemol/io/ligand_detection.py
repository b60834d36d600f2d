"""Finding the molecules of a file that are bound to its protein."""

from itertools import groupby

import numpy as np
from scipy.spatial import KDTree

from kinemol.io.residue_records import ResidueRecord
from kinemol.protein import periodic_boundaries
from kinemol.protein.structure import Ligand, is_ligand_in_contact
from kinemol.utils.arrays import Array
from kinemol.utils.text import format_label_counts


def find_bound_ligands(
    residues: list[ResidueRecord], file_xyz: Array, protein_xyz: Array, box: Array | None, notes: list[str]
) -> tuple[Ligand, ...]:
    """Return the molecules in contact with the protein. The nucleotides of one chain are one molecule.

    Args:
        residues: The residues that are not protein.
        file_xyz: The coordinates of all atoms of the file in Å, with shape (atoms, 3).
        protein_xyz: The coordinates of the protein's atoms in Å, with shape (protein atoms, 3).
        box: The (3, 3) periodic box in Å. If given, each molecule moves to its image nearest the protein.
        notes: Receives notes that list the bound and the dropped molecules.
    """
    protein_tree = KDTree(protein_xyz)
    bound_ligands = []
    unbound_labels = []
    for _, group in groupby(residues, _get_molecule_key):
        molecule = list(group)
        xyz = file_xyz[[atom_index for residue in molecule for atom_index in residue.atom_indices.values()]]
        if box is not None:
            molecule_ids = np.zeros(len(xyz), dtype=int)
            xyz = periodic_boundaries.unwrap_coordinates(xyz, molecule_ids, box, gather_molecules=False)
            xyz += periodic_boundaries.find_nearest_image_shifts(xyz[None], protein_xyz[None], box[None])
        first_residue = molecule[0]
        is_polymer = len(molecule) > 1
        label = first_residue.label
        if is_polymer:
            label = f"nucleic acid chain {first_residue.chain_id} ({len(molecule)} residues)"
        atom_residue_indices = np.repeat(range(len(molecule)), [len(residue.atom_indices) for residue in molecule])
        ligand = Ligand(label, first_residue.chain_id, xyz, atom_residue_indices)
        if is_ligand_in_contact(protein_tree, ligand):
            bound_ligands.append(ligand)
        else:
            unbound_labels.append(label if is_polymer else first_residue.name)
    if unbound_labels:
        notes.append(f"Dropped molecules that do not touch the protein: {format_label_counts(unbound_labels)}.")
    if bound_ligands:
        bound_labels = format_label_counts(ligand.label for ligand in bound_ligands)
        notes.append(f"Not protein, and left out of the written coordinates: {bound_labels}.")
    return tuple(bound_ligands)


def _get_molecule_key(residue: ResidueRecord) -> tuple[int, int]:
    has_ribose = "C3'" in residue.atom_indices or "C3*" in residue.atom_indices
    is_nucleotide = has_ribose and (not residue.is_hetero or "OP1" in residue.atom_indices)
    return residue.chain_part_index, 0 if is_nucleotide else id(residue)
