"""Converting a `Structure` and its coordinates to an mdtraj trajectory."""

import mdtraj

from kinemol.protein.bonds import find_bond_pairs
from kinemol.protein.partial_structure import CalphaTrace
from kinemol.protein.residue_constants import THREE_LETTER_CODES
from kinemol.protein.structure import Structure
from kinemol.utils.arrays import Array


def to_mdtraj_trajectory(
    structure: Structure, atoms_angstrom: Array, *, chain_per_segment: bool = False
) -> mdtraj.Trajectory:
    """Build a trajectory with no bond across a gap. Each residue's mark becomes its mdtraj `segment_id`.

    Args:
        structure: The topology.
        atoms_angstrom: Coordinates with shape (frames, atoms, 3).
        chain_per_segment: Whether each unbroken backbone segment is a chain, which mdtraj's DSSP assumes.
    """
    topology = mdtraj.Topology()
    atoms = []
    chain_keys = structure.segment_ids if chain_per_segment else structure.chain_ids
    for residue_index, residue_type in enumerate(structure.aatype):
        if residue_index == 0 or chain_keys[residue_index] != chain_keys[residue_index - 1]:
            chain = topology.add_chain(str(structure.chain_ids[residue_index]))
        residue = topology.add_residue(
            THREE_LETTER_CODES[residue_type],
            chain,
            int(structure.residue_numbers[residue_index]),
            str(structure.residue_marks[residue_index]),
        )
        for atom_name in structure.get_atom_names(residue_index):
            atoms.append(topology.add_atom(atom_name, mdtraj.element.get_by_symbol(atom_name[0]), residue))
    bond_indices = structure.bond_indices if isinstance(structure, CalphaTrace) else find_bond_pairs(structure)
    for first_atom, second_atom in bond_indices.tolist():
        topology.add_bond(atoms[first_atom], atoms[second_atom])
    return mdtraj.Trajectory(atoms_angstrom / 10, topology)
