"""Selecting the protein residues of a file, and assigning their atoms to the 14 slots."""

from typing import NamedTuple

import numpy as np

from kinemol.io.residue_records import ModelRecords, ResidueRecord
from kinemol.io.structure_parser import ParsedStructureFile
from kinemol.protein import nomenclature, periodic_boundaries
from kinemol.protein.geometry import compute_chiral_volume
from kinemol.protein.residue_constants import RESIDUE_TYPE_BY_NAME, THREE_LETTER_CODES
from kinemol.protein.residue_frames import find_d_residues
from kinemol.utils.arrays import Array
from kinemol.utils.errors import KinemolError
from kinemol.utils.text import format_label_counts

PEPTIDE_BOND_MAX_ANGSTROM = 2.0
# The slots of the prochiral centre, its parent atom and its two methyl carbons.
_PROCHIRAL_SLOTS = {"VAL": (4, 1, 5, 6), "LEU": (5, 4, 6, 7)}


class ResidueSelection(NamedTuple):
    """The residues of a model, by class.

    Attributes:
        protein_residues: The amino acids with a complete backbone.
        aatype: Their residue types.
        other_residues: Ligands, ions and nucleotides.
    """

    protein_residues: list[ResidueRecord]
    aatype: Array
    other_residues: list[ResidueRecord]


def find_peptide_bonds(nitrogen_xyz: Array, carbon_xyz: Array, box: Array | None) -> Array:
    """Return whether each residue is bonded to its predecessor. Geometry decides this, never the numbering.

    Args:
        nitrogen_xyz: The backbone N atoms in Å, with shape (residues, 3).
        carbon_xyz: The backbone C atoms, of the same shape.
        box: The (3, 3) periodic box in Å, or None.
    """
    bond_vectors = nitrogen_xyz[1:] - carbon_xyz[:-1]
    if box is not None:
        bond_vectors = periodic_boundaries.apply_minimum_image(bond_vectors, box)
    return np.append(False, np.linalg.norm(bond_vectors, axis=1) <= PEPTIDE_BOND_MAX_ANGSTROM)


def select_protein_residues(
    parsed_file: ParsedStructureFile, records: ModelRecords, box: Array | None, notes: list[str]
) -> ResidueSelection:
    """Separate the protein from other molecules.

    A hetero group with a backbone is protein only if it is bonded into a chain: SAH or a free glutamate is a ligand.

    Args:
        parsed_file: The file, for its name and its list of modified residues.
        records: The residues of its model.
        box: The (3, 3) periodic box in Å, or None.
        notes: Receives notes on the residues that were dropped or read as another type.

    Raises:
        KinemolError: If there is no protein, most residues lack backbone atoms, or a residue appears twice.
    """
    declared_parents = {entry.res_id.name: entry.parent_comp_id for entry in parsed_file.models.mod_residues}
    parent_by_name = {
        name: nomenclature.get_parent_residue_name(name, declared_parents)
        for name in {residue.name for residue in records.residues}
    }
    chain_member_ids = _find_chain_member_ids(records, box)
    protein_residues = []
    incomplete_residues = []
    other_residues = []
    for residue in records.residues:
        is_standard = parent_by_name[residue.name] is not None and not residue.is_hetero
        if id(residue) in chain_member_ids or (is_standard and _has_backbone(residue)):
            protein_residues.append(residue)
        elif is_standard:
            incomplete_residues.append(residue)
        else:
            other_residues.append(residue)

    if len(incomplete_residues) > len(protein_residues):
        raise KinemolError(
            f"{parsed_file.name} has only Cα atoms, or lacks N, CA or C in most residues.",
            "kinemol needs the backbone: give a full-atom model, or rebuild one first (for example with PULCHRA).",
        )
    if not protein_residues:
        contents = format_label_counts(residue.name for residue in other_residues)[:120] or "only solvent"
        raise KinemolError(f"{parsed_file.name} has no protein. It holds {contents}.")
    if incomplete_residues:
        labels = ", ".join(residue.label for residue in incomplete_residues)
        notes.append(f"Dropped for lack of N, CA or C: {labels}.")

    type_names = []
    substitutions = []
    for residue in protein_residues:
        if any(atom_name.startswith("CA#") for atom_name in residue.atom_indices):
            raise KinemolError(
                f"{parsed_file.name}: residue {residue.label} appears twice.",
                "Give each chain a unique id, or end it with TER.",
            )
        # An unknown residue stays in the chain, truncated at its Cβ.
        type_name = parent_by_name[residue.name] or ("ALA" if "CB" in residue.atom_indices else "GLY")
        type_names.append(type_name)
        if type_name != residue.name:
            substitutions.append(f"{residue.label} as {type_name}")
    if substitutions:
        notes.append(f"Read {', '.join(substitutions)}.")
    return ResidueSelection(
        protein_residues, np.array([RESIDUE_TYPE_BY_NAME[name] for name in type_names]), other_residues
    )


def assign_atom_slots(residues: list[ResidueRecord], aatype: Array, notes: list[str]) -> Array:
    """Return the (residues, 14) file index of each atom of `residues`, or -1 if it is missing.

    Atoms that the residue types `aatype` lack are dropped, and listed in `notes`.
    """
    file_atom_indices = np.full((len(residues), 14), -1)
    descriptions = []
    for slot_atom_indices, residue, residue_type in zip(file_atom_indices, residues, aatype, strict=True):
        dropped_names = []
        for atom_name, atom_index in residue.atom_indices.items():
            slot = nomenclature.get_atom_slot(THREE_LETTER_CODES[residue_type], atom_name)
            if slot is None or slot_atom_indices[slot] >= 0:
                dropped_names.append(atom_name.partition("#")[0])
            else:
                slot_atom_indices[slot] = atom_index
        if dropped_names:
            phosphate_warning = " (the phosphate is lost)" if "P" in dropped_names else ""
            descriptions.append(f"{' '.join(dropped_names)} of {residue.label}{phosphate_warning}")
    if descriptions:
        notes.append(f"Dropped atoms beyond the standard residue: {'; '.join(descriptions)}.")
    return file_atom_indices


def swap_misnamed_methyls(xyz: Array, file_atom_indices: Array, aatype: Array) -> None:
    """Swap, in place, the two methyl groups of each valine or leucine whose names violate the IUPAC rule.

    Args:
        xyz: Coordinates with shape (residues, 14, 3).
        file_atom_indices: The result of `assign_atom_slots`.
        aatype: The residue types.
    """
    for residue_name, slots in _PROCHIRAL_SLOTS.items():
        volumes = compute_chiral_volume(*(xyz[:, slot] for slot in slots))
        volumes[find_d_residues(xyz, file_atom_indices >= 0)] *= -1
        has_all_atoms = (file_atom_indices[:, slots] >= 0).all(axis=1)
        misnamed_residues = np.flatnonzero(
            (aatype == RESIDUE_TYPE_BY_NAME[residue_name]) & has_all_atoms & (volumes > 0)
        )
        methyl_slots = np.array(slots[2:])
        for array in (xyz, file_atom_indices):
            array[misnamed_residues[:, None], methyl_slots] = array[misnamed_residues[:, None], methyl_slots[::-1]]


def _has_backbone(residue: ResidueRecord) -> bool:
    return {"N", "CA", "C"} <= residue.atom_indices.keys()


def _find_chain_member_ids(records: ModelRecords, box: Array | None) -> set[int]:
    """Return the `id` of each residue that has a peptide bond."""
    residues = list(filter(_has_backbone, records.residues))
    if not residues:
        return set()
    nitrogen_xyz = records.xyz[[residue.atom_indices["N"] for residue in residues]]
    carbon_xyz = records.xyz[[residue.atom_indices["C"] for residue in residues]]
    is_bonded_to_previous = find_peptide_bonds(nitrogen_xyz, carbon_xyz, box)
    is_bonded = is_bonded_to_previous | np.append(is_bonded_to_previous[1:], False)
    return {id(residues[residue_index]) for residue_index in np.flatnonzero(is_bonded)}
