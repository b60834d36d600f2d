"""The heavy-atom view of a dataset, read on demand."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

import numpy as np

from kinemol.data.dataset import TrajectoryDataset
from kinemol.data.discovery import DatasetSpec
from kinemol.data.replicas import ReplicaSet
from kinemol.io.structure_reader import read_structure
from kinemol.protein.residue_constants import CA
from kinemol.protein.rmsf import compute_rmsf
from kinemol.protein.structure import Structure
from kinemol.utils.arrays import Array
from kinemol.utils.errors import KinemolError
from kinemol.utils.tables import parse_number_cell, read_table

_RMSF_COLUMNS = ["temperature_k", "residue_index", "rmsf_nm"]


@dataclass(frozen=True, eq=False)
class HeavyAtomDataset(TrajectoryDataset):
    """The heavy-atom frames, or only the RMSF profile, of one protein at one temperature.

    Attributes:
        name: The name of the protein.
        kind: One of `discovery.DATASET_KINDS`.
        structure: The topology.
        temperature_kelvin: None if unknown, and for NMR models, whose variance is not thermal.
        replicas: The frames, or None if there is only an RMSF profile.
        rmsf_profile_angstrom: The Cα RMSF with shape (residues,), if there are no frames.
        timestep_ns: A time step that takes precedence over the time stamps.
    """

    name: str
    kind: str
    structure: Structure
    temperature_kelvin: float | None
    replicas: ReplicaSet | None = None
    rmsf_profile_angstrom: Array | None = field(default=None, repr=False)
    timestep_ns: float | None = None

    @property
    def notes(self) -> Sequence[str]:
        """Descriptions of what was dropped or repaired."""
        return self.structure.notes

    @property
    def residue_count(self) -> int:
        return len(self.structure)

    @property
    def frame_count(self) -> int:
        return 0 if self.replicas is None else sum(self.replicas.frame_counts)

    @cached_property
    def frames(self) -> Array | None:
        """The memory-mapped (frames, residues, 14, 3) coordinates of all replicas in Å, or None without replicas.

        Raises:
            KinemolError: If there is only one frame.
        """
        if self.replicas is None:
            return None
        frames = self.replicas.frames
        if len(frames) < 2:
            raise KinemolError(f"{self.name} has one conformation, and training needs an ensemble.")
        return frames

    def read_frames(self, indices: Array) -> Array:
        """Return `frames[indices]`. mdCATH files have random access, and so are never copied to the cache."""
        if self.replicas is not None and self.replicas.is_seekable:
            return self.replicas.read_frames(indices)
        assert self.frames is not None
        return self.frames[indices]

    @cached_property
    def rmsf_angstrom(self) -> Array | None:
        """The Cα RMSF with shape (residues,). None for snapshots, which are too few to estimate it."""
        if self.frames is None or self.kind == "md_snapshots":
            return self.rmsf_profile_angstrom
        return compute_rmsf(self.frames[:, :, CA])


def load_heavy_atom_datasets(specs: Sequence[DatasetSpec]) -> list[HeavyAtomDataset]:
    """Open the heavy-atom view of `specs`. A spec of kind "mdcath_rmsf" gives one dataset for each temperature.

    Raises:
        KinemolError: If a file is missing, or a topology or RMSF table is invalid.
    """
    datasets = []
    for spec in specs:
        if spec.kind == "mdcath_rmsf":
            datasets += _load_rmsf_datasets(spec.name, Path(str(spec.sources[0])))
            continue
        replicas = ReplicaSet(spec.sources, spec.topology)
        structure = replicas.structure.append_notes(*spec.notes)
        datasets.append(
            HeavyAtomDataset(
                spec.name, spec.kind, structure, spec.temperature_kelvin, replicas, timestep_ns=spec.timestep_ns
            )
        )
    return datasets


def _load_rmsf_datasets(name: str, structure_path: Path) -> list[HeavyAtomDataset]:
    """Load the median RMSF over replicas at each temperature, from the CSV file with the stem of `structure_path`."""
    structure = read_structure(structure_path)
    table_path = structure_path.with_suffix(".csv")
    rows = read_table(table_path, _RMSF_COLUMNS)
    table = np.array([[parse_number_cell(row[column], table_path) for column in _RMSF_COLUMNS] for row in rows])
    table = table.reshape(-1, len(_RMSF_COLUMNS))
    datasets = []
    for temperature_kelvin in np.unique(table[:, 0]).tolist():
        _, residue_indices, rmsf_nm = table[table[:, 0] == temperature_kelvin].T
        if set(residue_indices) != set(range(len(structure))) or not (rmsf_nm > 0).all():
            raise KinemolError(
                f"{table_path.name} must give a positive rmsf_nm for each residue_index from 0 to {len(structure) - 1}."
            )
        profile = 10 * np.array([np.median(rmsf_nm[residue_indices == index]) for index in range(len(structure))])
        datasets.append(
            HeavyAtomDataset(name, "mdcath_rmsf", structure, temperature_kelvin, rmsf_profile_angstrom=profile)
        )
    return datasets
