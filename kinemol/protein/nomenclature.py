"""The residue and atom names of force fields and of the Protein Data Bank."""

import string
from collections.abc import Container, Iterator
from itertools import product

import gemmi

from kinemol.protein.residue_constants import (
    ATOM_SLOT_BY_NAME,
    ONE_LETTER_CODES,
    RESIDUE_TYPE_BY_NAME,
    THREE_LETTER_CODES,
)

_VARIANT_NAMES_BY_PARENT = {
    "ARG": "ARN ARGN",
    "ASP": "ASH ASPH ASPP AS4",
    "CYS": "CYX CYM CYS2 CYSH CYN CAS",
    "GLU": "GLH GLUH GLUP GL4",
    "HIS": "HID HIE HIP HSD HSE HSP HISD HISE HISH HISA HISB HISP HIS1",
    "LYS": "LYN LYP LYSH LYSN LSN",
    "TYR": "TYM",
}
_PARENT_BY_NAME = {name: name for name in THREE_LETTER_CODES} | {
    variant: parent for parent, variants in _VARIANT_NAMES_BY_PARENT.items() for variant in variants.split()
}
# Selenocysteine (U) and pyrrolysine (O) are read as cysteine and lysine.
_PARENT_BY_LETTER = dict(zip(ONE_LETTER_CODES, THREE_LETTER_CODES, strict=True)) | {"U": "CYS", "O": "LYS"}
_BACKBONE_ATOM_ALIASES = {"OT1": "O", "O1": "O", "OC1": "O", "OCT1": "O", "OT": "O"}
_SIDE_CHAIN_ATOM_ALIASES = {("ILE", "CD"): "CD1", ("MET", "SE"): "SD", ("CYS", "SE"): "SG"}

TERMINAL_OXYGEN_NAMES = {"OXT", "OT2", "O2", "OC2", "OCT2"}
CAP_RESIDUE_NAMES = {"ACE", "NME", "NMA", "NH2", "NHE", "NAC", "FOR"}
WATER_RESIDUE_NAMES = {
    *("HOH", "DOD", "H2O", "WAT", "SOL"),
    *("TIP", "TIP3", "TIP4", "TIP5", "TP3", "T3P", "T4P", "SPC", "OPC"),
}
# Buffers, precipitants, cryoprotectants and counter-ions, which are in the sample but not in the biological system.
ADDITIVE_RESIDUE_NAMES = {
    *("GOL", "EDO", "PEG", "PGE", "PG4", "1PE", "P6G", "MPD", "MRD", "DMS", "IPA", "EOH", "BME", "TRS", "MES", "EPE"),
    *("SO4", "NO3", "ACT", "ACY", "FMT", "SCN", "IOD", "BR", "CL", "CL-", "CLA", "NA+", "SOD", "K+", "POT"),
}


def get_parent_residue_name(residue_name: str, declared_parents: dict[str, str]) -> str | None:
    """Return the standard amino acid that `residue_name` is a variant of, or None if there is none.

    Args:
        residue_name: An upper-case residue name.
        declared_parents: The file's mapping from modified residues to their parents.
    """
    name = declared_parents.get(residue_name, residue_name)
    if name in _PARENT_BY_NAME:
        return _PARENT_BY_NAME[name]
    if len(name) == 4 and name[0] in "NC" and name[1:] in _PARENT_BY_NAME:  # AMBER's terminal residues
        return _PARENT_BY_NAME[name[1:]]
    residue_info = gemmi.find_tabulated_residue(name)
    if residue_info is None or not residue_info.is_amino_acid():
        return None
    return _PARENT_BY_LETTER.get(residue_info.one_letter_code.upper())


def get_atom_slot(residue_name: str, atom_name: str) -> int | None:
    """Return the slot, from 0 to 13, of `atom_name` in the standard residue `residue_name`, or None if it has none."""
    atom_name = _SIDE_CHAIN_ATOM_ALIASES.get((residue_name, atom_name), atom_name)
    atom_name = _BACKBONE_ATOM_ALIASES.get(atom_name, atom_name)
    return ATOM_SLOT_BY_NAME[RESIDUE_TYPE_BY_NAME[residue_name]].get(atom_name)


def is_hydrogen(atom: gemmi.Atom, residue: gemmi.Residue) -> bool:
    """Return whether `atom` is a hydrogen of the polyatomic `residue`.

    The name also counts, because gemmi reads a left-justified HG as mercury if the element column is empty.
    """
    return len(residue) > 1 and (atom.is_hydrogen() or atom.name.upper().lstrip(string.digits).startswith("H"))


def iterate_unused_chain_ids(used_ids: Container[str]) -> Iterator[str]:
    """Yield the chain ids of one character, and then of two, that are not in `used_ids`."""
    alphabet = string.ascii_uppercase + string.ascii_lowercase + string.digits
    candidates = (*alphabet, *map("".join, product(alphabet, repeat=2)))
    return (chain_id for chain_id in candidates if chain_id not in used_ids)
