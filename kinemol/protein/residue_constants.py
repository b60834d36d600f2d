"""The twenty residue types as arrays indexed by type: atom slots, rigid groups and ideal geometry.

A residue has 14 atom slots: N, CA, C, O, CB, then the rest of its side chain. residues.json names its source.
"""

import json
from importlib.resources import files

import numpy as np

_RESIDUE_TABLE = json.loads(files("kinemol.protein").joinpath("residues.json").read_text(encoding="utf-8"))

ONE_LETTER_CODES: str = _RESIDUE_TABLE["order"]
THREE_LETTER_CODES: list[str] = sorted(
    _RESIDUE_TABLE["residues"], key=lambda name: _RESIDUE_TABLE["residues"][name]["index"]
)
RESIDUE_TYPE_BY_NAME = {name: index for index, name in enumerate(THREE_LETTER_CODES)}
N, CA, C, O, CB = range(5)  # noqa: E741
GLY = RESIDUE_TYPE_BY_NAME["GLY"]
PRO = RESIDUE_TYPE_BY_NAME["PRO"]

ATOM_NAMES = np.array([_RESIDUE_TABLE["residues"][name]["atom14_names"] for name in THREE_LETTER_CODES])
ATOM_MASK = ATOM_NAMES != ""
ATOM_ELEMENTS = ATOM_NAMES.astype("U1")
ATOM_SLOT_BY_NAME = [{str(name): slot for slot, name in enumerate(names) if name} for names in ATOM_NAMES]

ATOM_RIGID_GROUPS = np.zeros((20, 14), dtype=np.intp)  # the rigid group of each slot
ATOM_LOCAL_POSITIONS = np.zeros((20, 14, 3))  # in Å, in the frame of that group
RIGID_GROUP_FRAMES = np.tile(np.eye(4), (20, 8, 1, 1))  # the transform of each group to its parent at torsion 0
CHI_ATOM_SLOTS = np.zeros((20, 4, 4), dtype=np.intp)  # the four slots that define each χ
CHI_MASK = np.zeros((20, 4), dtype=bool)  # whether each χ exists
CHI_SYMMETRY_MASK = np.zeros((20, 4), dtype=bool)  # whether each χ has a period of π


def _fill_geometry_tables() -> None:
    for residue_type, name in enumerate(THREE_LETTER_CODES):
        entry = _RESIDUE_TABLE["residues"][name]
        ATOM_RIGID_GROUPS[residue_type, ATOM_MASK[residue_type]] = entry["atom_group"]
        ATOM_LOCAL_POSITIONS[residue_type, ATOM_MASK[residue_type]] = entry["atom_position"]
        RIGID_GROUP_FRAMES[residue_type, : len(entry["default_frames"]), :3] = entry["default_frames"]
        CHI_SYMMETRY_MASK[residue_type] = entry["chi_pi_periodic"]
        for chi_index, atom_names in enumerate(entry["chi_atoms"]):
            CHI_ATOM_SLOTS[residue_type, chi_index] = [ATOM_SLOT_BY_NAME[residue_type][atom] for atom in atom_names]
            CHI_MASK[residue_type, chi_index] = True


_fill_geometry_tables()
