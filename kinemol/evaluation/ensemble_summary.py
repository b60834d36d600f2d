"""The statistics that a report shows of an ensemble, computed from a bounded subset of its frames."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import mdtraj
import numpy as np
from scipy.linalg import eigh
from scipy.spatial.distance import pdist, squareform

from kinemol.data.replicas import ReplicaSet
from kinemol.io.partial_structure_reader import read_partial_structure
from kinemol.metrics.observables import compute_native_contact_fraction, compute_radius_of_gyration
from kinemol.protein import residue_constants
from kinemol.protein.rmsf import RMSFAccumulator
from kinemol.protein.structure import Structure
from kinemol.protein.superposition import superpose_coordinates
from kinemol.utils.arrays import Array, select_evenly_spaced_indices

VIEWER_FRAME_COUNT = 40
CALPHA_CONTACT_CUTOFF_ANGSTROM = 8.0
_MAX_FRAME_COUNT = 1000
_MAX_MODE_COUNT = 10
_MAX_CONTACT_DISTANCE_COUNT = 10_000_000
_MAX_MAP_RESIDUE_COUNT = 300


class PrincipalComponents(NamedTuple):
    """The largest collective motions of the Cα atoms, in order of decreasing variance."""

    variance_fractions: Array  # (modes,)
    amplitudes_angstrom: Array  # (modes, residues): the standard deviation of each residue along each mode
    projections_angstrom: Array  # (frames, modes), scaled so that distance is RMSD


@dataclass(frozen=True, eq=False)
class EnsembleSummary:
    """A subset of an ensemble's frames, in Å and superposed on `structure`.

    Attributes:
        structure: The topology and native coordinates.
        calpha_xyz: Cα coordinates, with shape (frames, residues, 3).
        viewer_frames: At most `VIEWER_FRAME_COUNT` frames, with shape (frames, atoms, 3).
        rmsf_angstrom: Root-mean-square fluctuation of each Cα.
    """

    structure: Structure
    calpha_xyz: Array
    viewer_frames: Array
    rmsf_angstrom: Array

    @classmethod
    def from_frames(cls, structure: Structure, frames: Array) -> EnsembleSummary:
        """Summarize at most 1,000 evenly spaced `frames` of `structure`, in Å with shape (frames, residues, 14, 3)."""
        calpha_indices = structure.atom_index[:, residue_constants.CA]
        atom_xyz = frames[select_evenly_spaced_indices(len(frames), _MAX_FRAME_COUNT)][:, structure.atom_mask]
        atom_xyz = superpose_coordinates(
            atom_xyz, structure.atoms_angstrom, calpha_indices[structure.superposition_mask]
        )
        calpha_xyz = atom_xyz[:, calpha_indices]
        accumulator = RMSFAccumulator(structure.xyz_angstrom[:, residue_constants.CA])
        accumulator.update(calpha_xyz)
        viewer_frames = atom_xyz[select_evenly_spaced_indices(len(atom_xyz), VIEWER_FRAME_COUNT)]
        return cls(structure, calpha_xyz, viewer_frames, accumulator.rmsf)

    @classmethod
    def from_ensemble(cls, ensemble: EnsembleSummary | mdtraj.Trajectory) -> EnsembleSummary:
        """Return `ensemble` if it is a summary, or summarize a trajectory superposed on its first frame."""
        if isinstance(ensemble, EnsembleSummary):
            return ensemble
        subset = ensemble[select_evenly_spaced_indices(len(ensemble), _MAX_FRAME_COUNT)]
        replicas = ReplicaSet(subset, read_partial_structure(ensemble))
        return cls.from_frames(replicas.structure, np.concatenate(list(replicas.iterate_all_chunks())))

    @property
    def radius_of_gyration_angstrom(self) -> Array:
        """The Cα radius of gyration of each frame."""
        return compute_radius_of_gyration(self.calpha_xyz)

    @property
    def native_contact_fractions(self) -> Array:
        """The fraction of the contacts of `structure` that each frame retains."""
        return compute_native_contact_fraction(self.calpha_xyz, self.structure.xyz_angstrom[:, residue_constants.CA])

    @property
    def map_stride(self) -> int:
        """The residue stride of `contact_frequencies` and `cross_correlations`, which bounds both to 300 rows."""
        return math.ceil(len(self.structure) / _MAX_MAP_RESIDUE_COUNT)

    @property
    def contact_frequencies(self) -> Array:
        """The fraction of frames in which two Cα atoms are in contact, for every `map_stride`-th residue."""
        frame_count = max(10, min(200, _MAX_CONTACT_DISTANCE_COUNT // len(self.structure) ** 2))
        frames = self.calpha_xyz[select_evenly_spaced_indices(len(self.calpha_xyz), frame_count), :: self.map_stride]
        contact_counts = sum(pdist(xyz) < CALPHA_CONTACT_CUTOFF_ANGSTROM for xyz in frames)
        return squareform(contact_counts / len(frames)) + np.eye(frames.shape[1])

    @cached_property
    def _displacements(self) -> Array:
        return self.calpha_xyz - self.calpha_xyz.mean(axis=0)

    @property
    def cross_correlations(self) -> Array:
        """The correlation between the displacements of two Cα atoms, for every `map_stride`-th residue."""
        by_residue = self._displacements[:, :: self.map_stride].swapaxes(0, 1).reshape(-1, 3 * len(self.calpha_xyz))
        normalized = by_residue / (np.linalg.norm(by_residue, axis=1, keepdims=True) + 1e-9)
        return normalized @ normalized.T

    @cached_property
    def principal_components(self) -> PrincipalComponents:
        """Up to ten principal components, computed from the smaller of the two Gram matrices."""
        displacements = self._displacements.reshape(len(self.calpha_xyz), -1).astype(float)
        has_more_frames = len(displacements) >= displacements.shape[1]
        gram = displacements.T @ displacements if has_more_frames else displacements @ displacements.T
        _, eigenvectors = eigh(gram, subset_by_index=(max(0, len(gram) - _MAX_MODE_COUNT), len(gram) - 1))
        eigenvectors = eigenvectors[:, ::-1]
        axes = eigenvectors if has_more_frames else displacements.T @ eigenvectors
        axes = axes / (np.linalg.norm(axes, axis=0) + 1e-12)
        projections = displacements @ axes
        residue_norms = np.linalg.norm(axes.T.reshape(axes.shape[1], -1, 3), axis=-1)
        return PrincipalComponents(
            variance_fractions=(projections**2).sum(axis=0) / (gram.trace() + 1e-12),
            amplitudes_angstrom=residue_norms * projections.std(axis=0)[:, None],
            projections_angstrom=projections / len(self.structure) ** 0.5,
        )
