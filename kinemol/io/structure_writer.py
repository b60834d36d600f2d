"""Writing one conformation as PDB or mmCIF, with the chains and numbering of the input."""

import textwrap
from pathlib import Path

import gemmi
import numpy as np

from kinemol.protein.nomenclature import iterate_unused_chain_ids
from kinemol.protein.residue_constants import THREE_LETTER_CODES
from kinemol.protein.structure import GAP_END_MARK, LOW_CONFIDENCE_MARK, Structure
from kinemol.utils.arrays import Array

MARKED_OCCUPANCY = 0.5
_MAX_PDB_B_FACTOR = 999.99
_REMARK_WIDTH = 68
_ELEMENT_BY_SYMBOL = {symbol: gemmi.Element(symbol) for symbol in "CNOS"}


class StructureWriter:
    """A writer of conformations of one structure.

    B-factors are 8π²/3 × RMSF². Marked residues have an occupancy of 0.5, and REMARK lines list them.

    Args:
        structure: The topology.
        rmsf_angstrom: The RMSF with shape (atoms,).
    """

    def __init__(self, structure: Structure, rmsf_angstrom: Array) -> None:
        self._structure = structure
        self._b_factors = 8 * np.pi**2 / 3 * rmsf_angstrom**2
        unused_ids = iterate_unused_chain_ids(structure.chains)
        self._pdb_chain_ids = {chain: next(unused_ids) for chain in structure.chains if len(chain.encode()) > 1}

    def list_pdb_overflows(self) -> list[str]:
        """Describe the values that the fixed-width columns of the PDB format cannot hold."""
        structure = self._structure
        overflows = []
        if self._pdb_chain_ids:
            renamings = ", ".join(f"{chain} as {pdb_chain}" for chain, pdb_chain in self._pdb_chain_ids.items())
            overflows.append(f"long chain names ({renamings})")
        if structure.residue_numbers.min() < -999 or structure.residue_numbers.max() > 9999:
            overflows.append("residue numbers beyond four columns")
        if len(self._b_factors) + structure.segment_ids[-1] >= 99999:  # each TER record also takes a serial number
            overflows.append("more than 99,999 atoms")
        if self._b_factors.max() > _MAX_PDB_B_FACTOR:
            overflows.append("B-factors above 999.99 (clipped)")
        if _exceeds_pdb_columns(structure.atoms_angstrom):
            overflows.append("coordinates beyond eight columns")
        return overflows

    def write(self, stem: Path, atoms_angstrom: Array) -> None:
        """Write (atoms, 3) `atoms_angstrom` to `stem`.pdb, and also to `stem`.cif if the PDB format overflows."""
        self.write_pdb(stem.with_suffix(".pdb"), atoms_angstrom)
        if self.list_pdb_overflows():
            self.write_cif(stem.with_suffix(".cif"), atoms_angstrom)

    def write_pdb(self, path: Path, atoms_angstrom: Array) -> None:
        """Write (atoms, 3) `atoms_angstrom` to `path`, with TER at each gap so that readers do not bond across it."""
        structure = self._structure
        if _exceeds_pdb_columns(atoms_angstrom):
            atoms_angstrom = atoms_angstrom - structure.atoms_angstrom.mean(axis=0)
        b_factors = np.minimum(self._b_factors, _MAX_PDB_B_FACTOR)
        models = self._build_gemmi_structure(atoms_angstrom, b_factors, self._pdb_chain_ids, split_at_gaps=True)
        remarks = []
        for mark in (LOW_CONFIDENCE_MARK, GAP_END_MARK):
            residue_ranges = structure.format_residue_ranges(structure.residue_marks == mark)
            if residue_ranges:
                text = f"{mark} (occupancy {MARKED_OCCUPANCY:.2f}): {' '.join(residue_ranges)}"
                remarks += [f"REMARK 999 {line}" for line in textwrap.wrap(text, _REMARK_WIDTH)]
        models.raw_remarks = remarks
        path.write_text(models.make_pdb_string(gemmi.PdbWriteOptions(cryst1_record=False)), encoding="utf-8")

    def write_cif(self, path: Path, atoms_angstrom: Array) -> None:
        """Write (atoms, 3) `atoms_angstrom` to `path` as mmCIF."""
        models = self._build_gemmi_structure(atoms_angstrom, self._b_factors, {}, split_at_gaps=False)
        models.setup_entities()
        output_groups = gemmi.MmcifOutputGroups(True, cell=False, symmetry=False, auth_all=True)
        path.write_text(models.make_mmcif_document(output_groups).as_string(), encoding="utf-8")

    def _build_gemmi_structure(
        self, xyz: Array, b_factors: Array, renamed_chain_ids: dict[str, str], *, split_at_gaps: bool
    ) -> gemmi.Structure:
        structure = self._structure
        model = gemmi.Model(1)
        atom_values = zip(xyz.tolist(), b_factors.tolist(), strict=True)
        previous_chain_id = None
        for index, chain_id in enumerate(structure.chain_ids.tolist()):
            if chain_id != previous_chain_id or (split_at_gaps and not structure.is_bonded_to_previous[index]):
                chain = model.add_chain(gemmi.Chain(renamed_chain_ids.get(chain_id, chain_id)))
            previous_chain_id = chain_id
            residue = gemmi.Residue()
            residue.name = THREE_LETTER_CODES[structure.aatype[index]]
            residue.het_flag = "A"
            residue.entity_type = gemmi.EntityType.Polymer
            insertion_code = str(structure.insertion_codes[index]) or " "
            residue.seqid = gemmi.SeqId(int(structure.residue_numbers[index]), insertion_code)
            occupancy = MARKED_OCCUPANCY if structure.residue_marks[index] else 1.0
            for atom_name, (position, b_factor) in zip(structure.get_atom_names(index), atom_values, strict=False):
                atom = gemmi.Atom()
                atom.name = atom_name
                atom.element = _ELEMENT_BY_SYMBOL[atom_name[0]]
                atom.pos = gemmi.Position(*position)
                atom.b_iso = b_factor
                atom.occ = occupancy
                residue.add_atom(atom)
            chain.add_residue(residue)
        models = gemmi.Structure()
        models.name = "kinemol"
        models.add_model(model)
        return models


def _exceeds_pdb_columns(xyz: Array) -> bool:
    return bool(xyz.min() < -999.99 or xyz.max() > 9999.99)
