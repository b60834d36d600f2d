"""The per-frame observables that the ensemble metrics use, computed one chunk of frames at a time."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import mdtraj
import numpy as np

from kinemol.metrics import observables
from kinemol.protein import residue_constants
from kinemol.protein.partial_structure import PartialStructure
from kinemol.protein.rmsf import RMSFAccumulator
from kinemol.protein.superposition import superpose_coordinates
from kinemol.utils.arrays import Array

_MASS_BY_ELEMENT = {symbol: mdtraj.element.get_by_symbol(symbol).mass for symbol in "CNOS"}


@dataclass(frozen=True, eq=False)
class EnsembleObservables:
    """The observables of a sequence of frames.

    Attributes:
        calpha_xyz: Cα coordinates in Å, superposed on the anchor, with shape (frames, residues, 3).
        series: One value per frame for "rg" (Å), "ssf", "fnc", "gdt_ts" and "rmsd" (Å). NaN if it is undefined.
        heavy_atom_rmsf: Fluctuations of all heavy atoms, if the calculator tracks them.
    """

    calpha_xyz: Array = field(repr=False)
    series: dict[str, Array] = field(repr=False)
    heavy_atom_rmsf: RMSFAccumulator | None = None

    def __len__(self) -> int:
        return len(self.calpha_xyz)

    def select_frames(self, frame_indices: Array | slice) -> Self:
        """Return the observables of `frame_indices`, without `heavy_atom_rmsf`, which is not stored per frame."""
        series = {name: values[frame_indices] for name, values in self.series.items()}
        return replace(self, calpha_xyz=self.calpha_xyz[frame_indices], series=series, heavy_atom_rmsf=None)

    @classmethod
    def concatenate(cls, parts: Sequence[EnsembleObservables]) -> EnsembleObservables:
        """Join `parts` along the frame axis. `heavy_atom_rmsf` is retained only if every part has it."""
        series = {name: np.concatenate([part.series[name] for part in parts]) for name in parts[0].series}
        accumulators = [part.heavy_atom_rmsf for part in parts if part.heavy_atom_rmsf is not None]
        heavy_atom_rmsf = RMSFAccumulator.merge(accumulators) if len(accumulators) == len(parts) else None
        return cls(np.concatenate([part.calpha_xyz for part in parts]), series, heavy_atom_rmsf)

    @cached_property
    def rmsf_angstrom(self) -> Array:
        """The root-mean-square fluctuation of each Cα about its mean position."""
        return np.sqrt(self.calpha_xyz.var(axis=0, dtype=float).sum(axis=-1))


@dataclass(frozen=True, eq=False)
class ObservableCalculator:
    """Computes `EnsembleObservables` from atom14 frames.

    Attributes:
        structure: The residues and atoms to measure.
        anchor_xyz: The frame to superpose on, in Å, with shape (residues, 14, 3).
        native_calpha_xyz: The native structure, in Å, with shape (residues, 3).
        tracks_heavy_atom_rmsf: Whether to accumulate the fluctuations of all heavy atoms.
        is_mass_weighted: Whether the radius of gyration weights atoms by mass instead of equally.
    """

    structure: PartialStructure
    anchor_xyz: Array
    native_calpha_xyz: Array
    tracks_heavy_atom_rmsf: bool = False
    is_mass_weighted: bool = True

    @cached_property
    def _atom_weights(self) -> Array | None:
        if not self.is_mass_weighted:
            return None
        elements = residue_constants.ATOM_ELEMENTS[self.structure.aatype][self.structure.atom_mask]
        return np.array([_MASS_BY_ELEMENT[symbol] for symbol in elements])

    def __call__(self, frames: Array) -> EnsembleObservables:
        """Return the observables of `frames`, in Å with shape (frames, residues, 14, 3)."""
        atom_mask = self.structure.atom_mask
        calpha_xyz = np.ascontiguousarray(frames[:, :, residue_constants.CA])
        atom_xyz = frames.reshape(len(frames), -1, 3).take(np.flatnonzero(atom_mask), axis=1)
        rmsd, gdt_ts = observables.compute_rmsd_and_gdt_ts(calpha_xyz, self.native_calpha_xyz)
        if atom_mask[:, : residue_constants.O + 1].all():
            secondary_structure_fraction = observables.compute_secondary_structure_fraction(self.structure, frames)
        else:
            secondary_structure_fraction = np.full_like(rmsd, np.nan)
        series = {
            "rg": observables.compute_radius_of_gyration(atom_xyz, self._atom_weights),
            "ssf": secondary_structure_fraction,
            "fnc": observables.compute_native_contact_fraction(calpha_xyz, self.native_calpha_xyz),
            "gdt_ts": gdt_ts,
            "rmsd": rmsd,
        }
        heavy_atom_rmsf = None
        if self.tracks_heavy_atom_rmsf:
            anchor_atom_xyz = self.anchor_xyz[atom_mask]
            heavy_atom_rmsf = RMSFAccumulator(anchor_atom_xyz)
            heavy_atom_rmsf.update(superpose_coordinates(atom_xyz, anchor_atom_xyz))
        superposed_calpha_xyz = superpose_coordinates(calpha_xyz, self.anchor_xyz[:, residue_constants.CA])
        return EnsembleObservables(superposed_calpha_xyz, series, heavy_atom_rmsf)
