"""Structures with a subset of their atoms: those that a file has, or only Cα."""

from dataclasses import fields, replace
from functools import cached_property
from typing import Self

import numpy as np

from kinemol.protein.residue_constants import CA
from kinemol.protein.structure import Structure
from kinemol.utils.arrays import Array

CALPHA_SLOT_MASK = np.arange(14) == CA


class PartialStructure(Structure):
    """A structure whose `atom_mask` excludes the atoms that were built, for readers, writers and metrics."""

    @cached_property
    def atom_mask(self) -> Array:
        """The (residues, 14) mask of the atoms that the file has."""
        return self.file_atom_indices >= 0

    @classmethod
    def from_structure(cls, structure: Structure, atom_mask: Array | bool = True) -> Self:
        """Keep the atoms of `structure` that are in its file and in `atom_mask`, which broadcasts to (residues, 14)."""
        field_values = {field.name: getattr(structure, field.name) for field in fields(Structure)}
        field_values["file_atom_indices"] = np.where(atom_mask, structure.file_atom_indices, -1)
        return cls(**field_values)


class CalphaTrace(PartialStructure):
    """A structure with only its Cα atoms."""

    @property
    def bond_indices(self) -> Array:
        """The (bonds, 2) indices of consecutive bonded residues."""
        return np.flatnonzero(self.is_bonded_to_previous)[:, None] + [-1, 0]

    @cached_property
    def calpha_only_topology(self) -> CalphaTrace:
        """The same trace as the topology of a file that holds only the Cα atoms."""
        return replace(self, file_atom_indices=self.atom_index, file_atom_count=len(self))
