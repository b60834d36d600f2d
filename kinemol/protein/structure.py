"""The in-memory representation of a protein structure."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.spatial import KDTree

from kinemol.protein import residue_constants
from kinemol.protein.crosslinks import find_crosslinks
from kinemol.protein.residue_frames import (
    ResidueFrames,
    compute_residue_frames,
    compute_torsions,
    find_d_residues,
    get_torsion_mask,
)
from kinemol.utils.arrays import Array
from kinemol.utils.errors import InvalidParameterError
from kinemol.utils.text import format_label_counts

LOW_CONFIDENCE_PLDDT = 70.0
CONTACT_CUTOFF_ANGSTROM = 4.5
LOW_CONFIDENCE_MARK = "low_confidence"
GAP_END_MARK = "gap_end"
_ASSEMBLY_SEPARATION_ANGSTROM = 50


@dataclass(frozen=True, eq=False)
class Ligand:
    """A bound molecule that is not protein: a ligand, an ion or a strand of nucleic acid.

    Attributes:
        label: The name for messages.
        chain_id: Its chain in the file.
        xyz_angstrom: The heavy atoms, with shape (atoms, 3).
        atom_residue_indices: The residue of each atom within the molecule, counted from 0.
    """

    label: str
    chain_id: str
    xyz_angstrom: Array
    atom_residue_indices: Array


class ComplexAtoms(NamedTuple):
    """The atoms of a protein, followed by those of its ligands.

    Attributes:
        xyz_angstrom: Coordinates with shape (atoms, 3).
        residue_indices: The residue of each atom. Ligand residues are numbered after the protein's.
        host_residue_indices: The residue of each protein atom, and the protein residue nearest to each ligand.
    """

    xyz_angstrom: Array
    residue_indices: Array
    host_residue_indices: Array


@dataclass(frozen=True, eq=False)
class Structure:
    """One conformation with every heavy atom present. The first axis of each array is the residues, in file order.

    Attributes:
        name: The file name, for messages.
        xyz_angstrom: Coordinates with shape (residues, 14, 3). Unused slots are zero.
        aatype: The residue types, as indices into `residue_constants.THREE_LETTER_CODES`.
        chain_ids: The chain ids.
        residue_numbers: The author's residue numbers.
        insertion_codes: The insertion codes, or "".
        is_bonded_to_previous: Whether each residue has a peptide bond to its predecessor.
        assembly_ids: Equal for the residues of one biological assembly.
        file_atom_indices: The (residues, 14) index of each atom in the file. -1 if it was built or the slot is unused.
        file_atom_count: The number of atoms in the file, including hydrogens and solvent.
        plddt: The confidence from 0 to 100 of a predicted model, and otherwise None.
        ligands: The bound molecules.
        notes: Descriptions of what was dropped or repaired.
    """

    name: str
    xyz_angstrom: Array = field(repr=False)
    aatype: Array = field(repr=False)
    chain_ids: Array = field(repr=False)
    residue_numbers: Array = field(repr=False)
    insertion_codes: Array = field(repr=False)
    is_bonded_to_previous: Array = field(repr=False)
    assembly_ids: Array = field(repr=False)
    file_atom_indices: Array = field(repr=False)
    file_atom_count: int = field(repr=False)
    plddt: Array | None = field(default=None, repr=False)
    ligands: tuple[Ligand, ...] = field(default=(), repr=False)
    notes: tuple[str, ...] = ()

    def __len__(self) -> int:
        return len(self.aatype)

    @property
    def chains(self) -> list[str]:
        """The distinct chain ids in file order."""
        return list(dict.fromkeys(self.chain_ids.tolist()))

    @property
    def sequence(self) -> str:
        """The concatenated one-letter sequence of all chains."""
        return "".join(residue_constants.ONE_LETTER_CODES[residue_type] for residue_type in self.aatype)

    @property
    def sequences(self) -> dict[str, str]:
        """The one-letter sequence of each chain id."""
        letters = np.array(list(self.sequence))
        return {chain: "".join(letters[self.chain_ids == chain]) for chain in self.chains}

    @cached_property
    def atom_mask(self) -> Array:
        """The (residues, 14) mask of the used slots."""
        return residue_constants.ATOM_MASK[self.aatype]

    @cached_property
    def atoms_angstrom(self) -> Array:
        """The (atoms, 3) coordinates of the used slots, in the atom order of every output."""
        return self.xyz_angstrom[self.atom_mask]

    @cached_property
    def atom_index(self) -> Array:
        """The (residues, 14) index of each slot in `atoms_angstrom`, or -1 if it is unused."""
        return np.where(self.atom_mask, np.cumsum(self.atom_mask).reshape(-1, 14) - 1, -1)

    @cached_property
    def atom_residue_indices(self) -> Array:
        """The residue index of each atom."""
        return np.nonzero(self.atom_mask)[0]

    @cached_property
    def frames(self) -> ResidueFrames:
        """The backbone frame of each residue."""
        return compute_residue_frames(self.xyz_angstrom)

    @cached_property
    def torsions(self) -> Array:
        """The (residues, 7, 2) sine and cosine of ω, φ, ψ and χ1 to χ4. An undefined torsion is (0, 0)."""
        return self.compute_torsions(self.xyz_angstrom)

    @cached_property
    def is_d_residue(self) -> Array:
        """Whether each residue is a D-amino acid."""
        return find_d_residues(self.xyz_angstrom, self.atom_mask)

    @cached_property
    def atoms_with_ligands(self) -> ComplexAtoms:
        """The atoms of the protein and of its ligands."""
        xyz = [self.atoms_angstrom]
        residue_indices = [self.atom_residue_indices]
        host_residue_indices = [self.atom_residue_indices]
        protein_tree = KDTree(self.atoms_angstrom)
        for ligand in self.ligands:
            distances, nearest_atoms = protein_tree.query(ligand.xyz_angstrom)
            host_residue = self.atom_residue_indices[nearest_atoms[distances.argmin()]]
            xyz.append(ligand.xyz_angstrom)
            residue_indices.append(residue_indices[-1][-1] + 1 + ligand.atom_residue_indices)
            host_residue_indices.append(np.full(len(nearest_atoms), host_residue))
        return ComplexAtoms(np.concatenate(xyz), np.concatenate(residue_indices), np.concatenate(host_residue_indices))

    @property
    def segment_ids(self) -> Array:
        """The index of each residue's unbroken backbone segment."""
        return np.cumsum(~self.is_bonded_to_previous) - 1

    @property
    def gap_indices(self) -> Array:
        """The indices of the residues that follow a gap within a chain."""
        return 1 + np.flatnonzero(~self.is_bonded_to_previous[1:] & (self.chain_ids[1:] == self.chain_ids[:-1]))

    @cached_property
    def residue_marks(self) -> Array:
        """`LOW_CONFIDENCE_MARK` or `GAP_END_MARK` for each residue whose motion is unreliable, and "" for the rest."""
        marks = np.full(len(self), "", dtype="U14")
        marks[np.concatenate([self.gap_indices - 1, self.gap_indices])] = GAP_END_MARK
        if self.plddt is not None:
            marks[self.plddt < LOW_CONFIDENCE_PLDDT] = LOW_CONFIDENCE_MARK
        return marks

    @property
    def superposition_mask(self) -> Array:
        """The residues that superposition uses: the unmarked ones, or all if fewer than three are unmarked."""
        is_unmarked = self.residue_marks == ""
        return is_unmarked if is_unmarked.sum() >= 3 else np.ones_like(is_unmarked)

    @cached_property
    def crosslinks(self) -> Array:
        """The (links, 2) atom indices of disulfides, and of amide bonds that close a ring or join side chains."""
        return find_crosslinks(self.atoms_angstrom, self.atom_mask, self.aatype, self.is_bonded_to_previous)

    def get_atom_names(self, residue_index: int) -> list[str]:
        """Return the PDB names of the atoms of the residue `residue_index`, in slot order."""
        return residue_constants.ATOM_NAMES[self.aatype[residue_index], self.atom_mask[residue_index]].tolist()

    def compute_torsions(self, xyz: Array) -> Array:
        """Return the `torsions` of the conformations `xyz`, with shape (..., residues, 14, 3)."""
        torsion_mask = get_torsion_mask(self.aatype, self.is_bonded_to_previous)
        return compute_torsions(xyz, self.aatype, self.is_bonded_to_previous) * torsion_mask[..., None]

    def to_atom14(self, atoms: Array) -> Array:
        """Scatter (..., atoms, 3) `atoms` to (..., residues, 14, 3), with zeros in the unused slots."""
        padding = np.zeros((*atoms.shape[:-2], 1, 3), dtype=atoms.dtype)  # selected by the index -1
        return np.concatenate([atoms, padding], axis=-2).take(self.atom_index, axis=-2)

    def format_residue_label(self, residue_index: int) -> str:
        """Format the residue `residue_index` in the author's numbering, such as A:LYS56B."""
        residue_name = residue_constants.THREE_LETTER_CODES[self.aatype[residue_index]]
        residue_id = f"{self.residue_numbers[residue_index]}{self.insertion_codes[residue_index]}"
        return f"{self.chain_ids[residue_index]}:{residue_name}{residue_id}"

    def format_residue_ranges(self, residue_mask: Array) -> list[str]:
        """Format the contiguous ranges of the boolean `residue_mask`, such as ["A:1-61", "A:335"]."""
        continues_range = residue_mask[1:] & residue_mask[:-1] & (self.chain_ids[1:] == self.chain_ids[:-1])
        first_indices = np.flatnonzero(residue_mask & ~np.append(False, continues_range))
        last_indices = np.flatnonzero(residue_mask & ~np.append(continues_range, False))
        residue_ids = np.char.add(self.residue_numbers.astype(str), self.insertion_codes)
        return [
            f"{self.chain_ids[first]}:{residue_ids[first]}" + (f"-{residue_ids[last]}" if last > first else "")
            for first, last in zip(first_indices, last_indices, strict=True)
        ]

    def append_notes(self, *notes: str) -> Self:
        """Return a copy with `notes` appended."""
        return replace(self, notes=(*self.notes, *notes))

    def select_residues(self, selection: Array) -> Self:
        """Return the residues of `selection`, a mask or ordered indices. Only consecutive residues stay bonded."""
        indices = np.arange(len(self))[selection]
        return replace(
            self,
            xyz_angstrom=self.xyz_angstrom[indices],
            aatype=self.aatype[indices],
            chain_ids=self.chain_ids[indices],
            residue_numbers=self.residue_numbers[indices],
            insertion_codes=self.insertion_codes[indices],
            is_bonded_to_previous=self.is_bonded_to_previous[indices] & (np.diff(indices, prepend=-2) == 1),
            assembly_ids=self.assembly_ids[indices],
            file_atom_indices=self.file_atom_indices[indices],
            plddt=None if self.plddt is None else self.plddt[indices],
        )

    def select_chains(self, chains: str | Sequence[str]) -> Self:
        """Return the protein `chains`, such as "A,B" or ["A", "B"], with their ligands.

        An id without an exact match is compared case-insensitively.

        Raises:
            InvalidParameterError: If `chains` is empty, or has an id that is not a protein chain.
        """
        selected_chains = self._resolve_chain_ids(chains)
        dropped_chains = [chain for chain in self.chains if chain not in selected_chains]
        if not dropped_chains:
            return self
        is_selected = np.isin(self.chain_ids, selected_chains)
        protein_tree = KDTree(self.atoms_angstrom[is_selected[self.atom_residue_indices]])
        ligands = tuple(
            ligand
            for ligand in self.ligands
            if ligand.chain_id not in dropped_chains and is_ligand_in_contact(protein_tree, ligand)
        )
        note = f"Left out on request: chain {', '.join(dropped_chains)}, with its ligands."
        return replace(self.select_residues(is_selected), ligands=ligands).append_notes(note)

    def separate_assemblies(self) -> Structure:
        """Return a copy that is centred on the origin, with its assemblies at least 50 Å apart along x."""
        xyz, _, host_residue_indices = self.atoms_with_ligands
        _, assembly_ranks = np.unique(self.assembly_ids, return_inverse=True)
        spacing = np.ptp(xyz[:, 0]) + _ASSEMBLY_SEPARATION_ANGSTROM
        xyz = xyz + np.outer(assembly_ranks[host_residue_indices], [spacing, 0, 0])
        xyz = xyz - xyz[self.atom_index[:, residue_constants.CA]].mean(axis=0)
        atom_counts = [len(self.atoms_angstrom), *(len(ligand.xyz_angstrom) for ligand in self.ligands)]
        protein_xyz, *ligand_coordinates = np.split(xyz, np.cumsum(atom_counts)[:-1])
        ligands = tuple(
            replace(ligand, xyz_angstrom=ligand_xyz)
            for ligand, ligand_xyz in zip(self.ligands, ligand_coordinates, strict=True)
        )
        return replace(self, xyz_angstrom=self.to_atom14(protein_xyz), ligands=ligands)

    def remove_ligands(self, reason: str = "Removed on request") -> Structure:
        """Return the protein without ligands, metals and nucleic acids, with a note that starts with `reason`."""
        if not self.ligands:
            return self
        labels = format_label_counts(ligand.label for ligand in self.ligands)
        return replace(self, ligands=()).append_notes(f"{reason}: {labels}.")

    def _resolve_chain_ids(self, chains: str | Sequence[str]) -> list[str]:
        requested_ids = chains.replace(",", " ").replace(";", " ").split() if isinstance(chains, str) else chains
        available_ids = self.chains
        id_by_casefold = {chain.casefold(): chain for chain in available_ids}
        resolved_ids = [
            chain if chain in available_ids else id_by_casefold.get(chain.casefold(), chain) for chain in requested_ids
        ]
        unknown_ids = [chain for chain in resolved_ids if chain not in available_ids]
        if unknown_ids or not resolved_ids:
            raise InvalidParameterError(
                f"{self.name} has no protein chain {', '.join(unknown_ids) or 'without a name'}. "
                f"Its protein chains are {', '.join(available_ids)}.",
                parameter="chains",
            )
        return resolved_ids


def is_ligand_in_contact(protein_tree: KDTree, ligand: Ligand) -> bool:
    """Return whether an atom of `ligand` is within `CONTACT_CUTOFF_ANGSTROM` of an atom in `protein_tree`."""
    distances, _ = protein_tree.query(ligand.xyz_angstrom, distance_upper_bound=CONTACT_CUTOFF_ANGSTROM)
    return bool(np.isfinite(distances).any())
