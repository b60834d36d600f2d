"""Reading a structure with only the atoms that its file has, or as a Cα trace."""

import numpy as np

from kinemol.io.chain_assignment import assign_chain_ids
from kinemol.io.residue_records import ModelRecords, ResidueRecord, collect_residue_records
from kinemol.io.structure_parser import ParsedStructureFile, parse_structure_file
from kinemol.io.structure_reader import StructureLike, build_structure
from kinemol.protein import nomenclature, periodic_boundaries
from kinemol.protein.partial_structure import CALPHA_SLOT_MASK, CalphaTrace, PartialStructure
from kinemol.protein.residue_constants import CA, RESIDUE_TYPE_BY_NAME
from kinemol.protein.structure import Structure

_MAX_BONDED_CALPHA_DISTANCE_ANGSTROM = 4.6


def read_calpha_trace(source: StructureLike) -> CalphaTrace:
    """Read the Cα atoms of `source`, which needs no other atoms. See `read_structure` for formats and errors."""
    return CalphaTrace.from_structure(read_partial_structure(source), CALPHA_SLOT_MASK)


def read_partial_structure(source: StructureLike) -> PartialStructure:
    """Read the atoms that `source` has, as a `CalphaTrace` if most residues lack N or C.

    See `read_structure` for formats and errors.
    """
    if isinstance(source, Structure):
        return source if isinstance(source, PartialStructure) else PartialStructure.from_structure(source)
    parsed_file = parse_structure_file(source)
    if len(parsed_file.models) > 0:
        records = collect_residue_records(parsed_file.models[0], parsed_file.name)
        residues = [
            residue
            for residue in records.residues
            if "CA" in residue.atom_indices and nomenclature.get_parent_residue_name(residue.name, {})
        ]
        backbone_count = sum({"N", "C"} <= residue.atom_indices.keys() for residue in residues)
        if 2 * backbone_count < len(residues):
            return _build_calpha_trace(parsed_file, records, residues)
    return PartialStructure.from_structure(build_structure(parsed_file))


def _build_calpha_trace(
    parsed_file: ParsedStructureFile, records: ModelRecords, residues: list[ResidueRecord]
) -> CalphaTrace:
    file_atom_indices = np.full((len(residues), 14), -1)
    file_atom_indices[:, CA] = [residue.atom_indices["CA"] for residue in residues]
    calpha_xyz = periodic_boundaries.unwrap_coordinates(
        records.xyz[file_atom_indices[:, CA]],
        np.array([residue.chain_part_index for residue in residues]),
        parsed_file.boxes_angstrom[0],
        gather_molecules=False,
    )
    xyz = np.zeros((len(residues), 14, 3))
    xyz[:, CA] = calpha_xyz
    calpha_distances = np.linalg.norm(np.diff(calpha_xyz, axis=0), axis=1)
    is_bonded_to_previous = np.append(False, calpha_distances < _MAX_BONDED_CALPHA_DISTANCE_ANGSTROM)
    notes = list(records.notes)
    chain_ids = assign_chain_ids(residues, is_bonded_to_previous, notes)
    parent_names = [str(nomenclature.get_parent_residue_name(residue.name, {})) for residue in residues]
    return CalphaTrace(
        name=parsed_file.name,
        xyz_angstrom=xyz,
        aatype=np.array([RESIDUE_TYPE_BY_NAME[name] for name in parent_names]),
        chain_ids=chain_ids,
        residue_numbers=np.array([residue.number for residue in residues]),
        insertion_codes=np.array([residue.insertion_code for residue in residues]),
        is_bonded_to_previous=is_bonded_to_previous,
        assembly_ids=np.zeros(len(residues), dtype=int),
        file_atom_indices=file_atom_indices,
        file_atom_count=len(records.xyz),
        notes=tuple(notes),
    )
