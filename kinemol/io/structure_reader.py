"""Reading the protein of a structure file, with notes on everything that was dropped or repaired."""

import os
from collections.abc import Sequence

import mdtraj
import numpy as np

from kinemol.io import assemblies, protein_residues
from kinemol.io.chain_assignment import assign_chain_ids
from kinemol.io.ligand_detection import find_bound_ligands
from kinemol.io.plddt import read_plddt
from kinemol.io.residue_records import ResidueRecord, collect_residue_records
from kinemol.io.structure_parser import ParsedStructureFile, parse_structure_file
from kinemol.protein import periodic_boundaries, sidechains
from kinemol.protein.residue_constants import ATOM_MASK, CA, C, N
from kinemol.protein.structure import LOW_CONFIDENCE_MARK, LOW_CONFIDENCE_PLDDT, Structure
from kinemol.utils.arrays import Array
from kinemol.utils.errors import InvalidParameterError, KinemolError

type StructureLike = str | os.PathLike[str] | mdtraj.Trajectory | Structure

_UNWRAP_TOLERANCE_ANGSTROM = 1e-3


def read_structure(
    source: StructureLike,
    *,
    chains: str | Sequence[str] | None = None,
    assembly: int | str | None = None,
    apo: bool = False,
) -> Structure:
    """Read the protein in the first model of `source`, and build its missing heavy atoms.

    Args:
        source: A PDB, mmCIF or GRO file (gzipped or not), a PDB id, an mdtraj trajectory or a `Structure`.
        chains: The protein chains to keep, such as "A,B". All by default.
        assembly: The biological assembly to build, including its symmetry copies.
        apo: Whether to remove bound ligands, metals and nucleic acids.

    Returns:
        The structure. Its `notes` list what was dropped or repaired.

    Raises:
        KinemolError: If the input is empty, truncated or not finite, or lacks a protein, `chains` or `assembly`.
    """
    if not isinstance(source, Structure):
        structure = build_structure(parse_structure_file(source), assembly)
    elif assembly is None:
        structure = source
    else:
        raise InvalidParameterError(
            f"Assembly {assembly} can be built only from a file, not from a Structure.",
            "Pass $assembly to the first call of read_structure.",
            parameter="assembly",
        )
    if chains is not None:
        structure = structure.select_chains(chains)
    return structure.remove_ligands() if apo else structure


def build_structure(parsed_file: ParsedStructureFile, assembly: int | str | None = None) -> Structure:
    """Interpret the first model of `parsed_file`, or its biological `assembly`. See `read_structure` for the errors."""
    if len(parsed_file.models) == 0:
        raise KinemolError(f"{parsed_file.name} holds no atoms.", "Give a PDB, mmCIF or GRO file.")
    box = None
    if assembly is None:
        model = parsed_file.models[0]
        if periodic_boundaries.is_valid_box(parsed_file.boxes_angstrom[0]):
            box = parsed_file.boxes_angstrom[0]
    else:
        model = assemblies.build_assembly(parsed_file.models, str(assembly), parsed_file.name)
    records = collect_residue_records(model, parsed_file.name)
    notes = list(records.notes)
    if parsed_file.model_count > 1:
        notes.insert(0, f"Used the first of {parsed_file.model_count} models.")

    residues, aatype, other_residues = protein_residues.select_protein_residues(parsed_file, records, box, notes)
    file_atom_indices = protein_residues.assign_atom_slots(residues, aatype, notes)
    is_present = file_atom_indices >= 0
    xyz = records.xyz[file_atom_indices] * is_present[..., None]
    is_bonded_to_previous = protein_residues.find_peptide_bonds(xyz[:, N], xyz[:, C], box)

    is_periodic = parsed_file.is_simulation
    if box is not None and _unwrap_in_place(xyz, is_present, is_bonded_to_previous, box, parsed_file.is_simulation):
        is_periodic = True
        notes.append("Made the protein whole across the periodic box.")
    chain_ids = assign_chain_ids(residues, is_bonded_to_previous, notes)
    ligands = find_bound_ligands(other_residues, records.xyz, xyz[is_present], box if is_periodic else None, notes)

    protein_residues.swap_misnamed_methyls(xyz, file_atom_indices, aatype)
    incomplete_indices = np.flatnonzero((is_present != ATOM_MASK[aatype]).any(axis=1))
    if len(incomplete_indices):
        ligand_xyz = np.concatenate([np.empty((0, 3)), *(ligand.xyz_angstrom for ligand in ligands)])
        xyz = sidechains.build_missing_atoms(xyz, is_present, aatype, is_bonded_to_previous, ligand_xyz)
        notes.append(f"Built the missing atoms of {', '.join(residues[index].label for index in incomplete_indices)}.")

    structure = Structure(
        name=parsed_file.name,
        xyz_angstrom=xyz,
        aatype=aatype,
        chain_ids=chain_ids,
        residue_numbers=np.array([residue.number for residue in residues]),
        insertion_codes=np.array([residue.insertion_code for residue in residues]),
        is_bonded_to_previous=is_bonded_to_previous,
        assembly_ids=_assign_assembly_ids(parsed_file, residues, assembly, notes),
        file_atom_indices=file_atom_indices,
        file_atom_count=len(records.xyz),
        plddt=read_plddt(parsed_file, records.b_factors[file_atom_indices[:, CA]], xyz[:, CA]),
        ligands=ligands,
    )
    return structure.append_notes(*notes, *_describe_irregularities(structure))


def _unwrap_in_place(
    xyz: Array, is_present: Array, is_bonded_to_previous: Array, box: Array, is_simulation: bool
) -> bool:
    """Unwrap the (residues, 14, 3) `xyz`, and return whether any atom moved.

    The chains of a crystal keep their positions. A chain that crosses the box shows that the file is no crystal.
    """
    atoms = xyz[is_present]
    segment_ids = np.cumsum(~is_bonded_to_previous)[np.nonzero(is_present)[0]]
    joined_atoms = periodic_boundaries.unwrap_coordinates(atoms, segment_ids, box, gather_molecules=False)
    crosses_box = not np.allclose(joined_atoms, atoms, atol=_UNWRAP_TOLERANCE_ANGSTROM)
    if not crosses_box and not is_simulation:
        return False
    gathered_atoms = periodic_boundaries.unwrap_coordinates(atoms, segment_ids, box, gather_molecules=True)
    if np.allclose(gathered_atoms, atoms, atol=_UNWRAP_TOLERANCE_ANGSTROM):
        return False
    xyz[is_present] = gathered_atoms
    return True


def _assign_assembly_ids(
    parsed_file: ParsedStructureFile, residues: list[ResidueRecord], assembly: int | str | None, notes: list[str]
) -> Array:
    if assembly is not None:
        notes.append(f"Built assembly {assembly}.")
        return np.zeros(len(residues), dtype=int)
    symmetry_assemblies = assemblies.list_symmetry_assemblies(parsed_file.models)
    if symmetry_assemblies:
        notes.append(f"Assembly {symmetry_assemblies[0]} has symmetry copies; the assembly option builds them.")
    chain_ids = np.array([residue.chain_id for residue in residues])
    subchain_ids = np.array([residue.subchain for residue in residues])
    return assemblies.assign_assembly_ids(parsed_file.models, chain_ids, subchain_ids)


def _describe_irregularities(structure: Structure) -> list[str]:
    """Return notes on gaps, covalently joined chains, D-residues and low pLDDT."""
    xyz = structure.xyz_angstrom
    chain_ids = structure.chain_ids
    notes = [
        f"Gap between {structure.format_residue_label(index - 1)} and {structure.format_residue_label(index)} "
        f"({np.linalg.norm(xyz[index, N] - xyz[index - 1, C]):.1f} Å): not bonded, and both ends are marked."
        for index in structure.gap_indices
    ]
    for index in np.flatnonzero(structure.is_bonded_to_previous & (chain_ids != np.roll(chain_ids, 1))):
        notes.append(
            f"Chains {chain_ids[index - 1]} and {chain_ids[index]} are one covalent chain: "
            "they keep their ids and stay bonded."
        )
    if structure.is_d_residue.any():
        labels = ", ".join(map(structure.format_residue_label, np.flatnonzero(structure.is_d_residue).tolist()))
        notes.append(f"Cα has the D configuration, which is kept, in {labels}.")
    if structure.plddt is not None:
        is_low_confidence = structure.residue_marks == LOW_CONFIDENCE_MARK
        note = (
            f"Read the B-factor column as pLDDT: {is_low_confidence.sum()} residues are below {LOW_CONFIDENCE_PLDDT:g}"
        )
        if is_low_confidence.any():
            note += f", and are marked ({', '.join(structure.format_residue_ranges(is_low_confidence))})"
        notes.append(f"{note}.")
    return notes
