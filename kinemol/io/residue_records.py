"""Listing the heavy atoms of a model by residue, without solvent or alternate locations."""

from collections import defaultdict
from dataclasses import dataclass, field

import gemmi
import numpy as np

from kinemol.protein import nomenclature
from kinemol.utils.arrays import Array
from kinemol.utils.errors import KinemolError
from kinemol.utils.text import format_label_counts

MAX_COORDINATE_ANGSTROM = 1e5
_DROPPED_CATEGORY_BY_RESIDUE_NAME = {
    **dict.fromkeys(nomenclature.WATER_RESIDUE_NAMES, "water"),
    **dict.fromkeys(nomenclature.CAP_RESIDUE_NAMES, "caps"),
    **dict.fromkeys(nomenclature.ADDITIVE_RESIDUE_NAMES, "buffer molecules and counter-ions"),
}


@dataclass
class ResidueRecord:
    """The heavy atoms of one residue in one conformer.

    Attributes:
        name: The upper-case residue name.
        chain_id: The author chain id, which may be empty.
        chain_part_index: The index of its run of residues in the file. Each TER or new chain id starts a run.
        subchain: The mmCIF `label_asym_id`.
        number: The author residue number.
        insertion_code: The insertion code, or "".
        is_hetero: Whether its atoms are HETATM records.
        atom_indices: Atom name -> index among the model's atoms. A duplicate name gets the suffix "#index".
    """

    name: str
    chain_id: str
    chain_part_index: int
    subchain: str
    number: int
    insertion_code: str
    is_hetero: bool
    atom_indices: dict[str, int] = field(default_factory=dict)

    @property
    def label(self) -> str:
        """The residue in the author's numbering, such as A:LYS56B."""
        return f"{self.chain_id}:{self.name}{self.number}{self.insertion_code}".removeprefix(":")


@dataclass
class ModelRecords:
    """The contents of one model.

    Attributes:
        residues: The residues that were kept.
        xyz: The coordinates of every atom in Å, dropped ones included, with shape (atoms, 3).
        b_factors: The B-factor of every atom.
        notes: Descriptions of what was dropped.
    """

    residues: list[ResidueRecord]
    xyz: Array
    b_factors: Array
    notes: list[str]


def collect_residue_records(model: gemmi.Model, file_name: str) -> ModelRecords:
    """Keep the first conformer of each residue of `model`, and drop water, caps, additives and hydrogens.

    Raises:
        KinemolError: If the model of the file `file_name` has no atoms, or a coordinate is not finite or too large.
    """
    records: list[ResidueRecord] = []
    atom_rows: list[list[float]] = []  # x, y, z and B-factor
    dropped_names_by_category: dict[str, list[str]] = defaultdict(list)
    hydrogen_count = 0
    altloc_labels: list[str] = []
    for chain_part_index, chain in enumerate(model):
        previous_seqid = None
        for residue in chain:
            first_atom_index = len(atom_rows)
            atom_rows.extend([*atom.pos.tolist(), atom.b_iso] for atom in residue)
            name = residue.name.strip().upper()
            if name in _DROPPED_CATEGORY_BY_RESIDUE_NAME:
                dropped_names_by_category[_DROPPED_CATEGORY_BY_RESIDUE_NAME[name]].append(name)
                continue
            altlocs = [atom.altloc for atom in residue if atom.has_altloc()]
            if altlocs and residue.seqid == previous_seqid:  # another residue type at the same position
                altloc_labels.append(records[-1].label)
                continue
            previous_seqid = residue.seqid
            heavy_atoms = [
                (atom_index, atom)
                for atom_index, atom in enumerate(residue, first_atom_index)
                if not nomenclature.is_hydrogen(atom, residue)
            ]
            hydrogen_count += len(residue) - len(heavy_atoms)
            record = ResidueRecord(
                name=name,
                chain_id=chain.name.strip(),
                chain_part_index=chain_part_index,
                subchain=residue.subchain,
                number=residue.seqid.num or 0,
                insertion_code=residue.seqid.icode.strip(),
                is_hetero=residue.het_flag == "H",
                atom_indices=_index_atoms_by_name(heavy_atoms, altlocs),
            )
            if len(set(altlocs)) > 1:
                altloc_labels.append(record.label)
            if record.atom_indices:
                records.append(record)
    if not atom_rows:
        raise KinemolError(f"{file_name} holds no atoms.", "Give a PDB, mmCIF or GRO file.")
    atom_table = np.array(atom_rows)
    xyz = atom_table[:, :3]
    _validate_coordinates(xyz, file_name)

    notes = [
        f"Dropped {category}: {format_label_counts(names)}." for category, names in dropped_names_by_category.items()
    ]
    if hydrogen_count:
        notes.append(f"Dropped {hydrogen_count} hydrogens.")
    if altloc_labels:
        notes.append(f"Kept the first alternate location of {', '.join(dict.fromkeys(altloc_labels))}.")
    return ModelRecords(records, xyz, np.nan_to_num(atom_table[:, 3]), notes)


def _index_atoms_by_name(indexed_atoms: list[tuple[int, gemmi.Atom]], altlocs: list[str]) -> dict[str, int]:
    """Map names to atom indices. The first conformer has priority; later ones supply only the atoms that it lacks."""
    if altlocs:
        indexed_atoms = sorted(indexed_atoms, key=lambda entry: entry[1].altloc not in ("\0", altlocs[0]))
    atom_indices: dict[str, int] = {}
    for atom_index, atom in indexed_atoms:
        name = atom.name.strip().upper()
        if name in atom_indices and not altlocs:
            name = f"{name}#{atom_index}"
        atom_indices.setdefault(name, atom_index)
    return atom_indices


def _validate_coordinates(xyz: Array, file_name: str) -> None:
    is_valid = (np.abs(xyz) < MAX_COORDINATE_ANGSTROM).all(axis=1)
    if not is_valid.all():
        raise KinemolError(
            f"{file_name}: atom {is_valid.argmin() + 1} has a coordinate that is not finite, or is beyond "
            f"{MAX_COORDINATE_ANGSTROM:,.0f} Å."
        )
