"""The Cα view of a dataset, in memory and with forces."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from kinemol.data import timesteps
from kinemol.data.calpha_replicas import ArrayUnits, CalphaReplica, read_calpha_replicas
from kinemol.data.dataset import TrajectoryDataset
from kinemol.data.discovery import DatasetSpec
from kinemol.data.replicas import resolve_topology
from kinemol.io.partial_structure_reader import read_calpha_trace
from kinemol.protein.partial_structure import CalphaTrace
from kinemol.utils.arrays import Array
from kinemol.utils.errors import KinemolError, MissingParameterError


@dataclass(frozen=True, eq=False)
class CalphaDataset(TrajectoryDataset):
    """The Cα atoms of the MD replicas of one protein at one temperature.

    Attributes:
        name: The name of the protein.
        trace: The topology.
        temperature_kelvin: The temperature, or None if unknown.
        replicas: The replicas, each in time order.
        timestep_override_ns: A time step that takes precedence over the time stamps.
        notes: Descriptions of the data that was ignored or overridden. Reading `timestep_ns` may add one.
    """

    kind = "md"

    name: str
    trace: CalphaTrace
    temperature_kelvin: float | None
    replicas: list[CalphaReplica]
    timestep_override_ns: float | None = None
    notes: list[str] = field(default_factory=list)

    @cached_property
    def xyz(self) -> Array:
        """The coordinates of all replicas in Å, with shape (frames, residues, 3)."""
        return np.concatenate([replica.xyz for replica in self.replicas])

    @cached_property
    def forces(self) -> Array:
        """The forces in kcal/mol/Å, with the shape of `xyz`. NaN in the replicas without forces."""
        return np.concatenate(
            [
                np.full_like(replica.xyz, np.nan) if replica.forces is None else replica.forces
                for replica in self.replicas
            ]
        )

    @property
    def has_forces(self) -> bool:
        """Whether any replica has forces."""
        return any(replica.forces is not None for replica in self.replicas)

    @property
    def residue_count(self) -> int:
        return len(self.trace)

    @property
    def frame_count(self) -> int:
        return sum(len(replica.xyz) for replica in self.replicas)

    @property
    def summary(self) -> dict[str, object]:
        return super().summary | {"forces": self.has_forces}

    @cached_property
    def timestep_ns(self) -> float:
        """The time between frames. See `timesteps.infer_timestep_ns` for the errors."""
        sequence = self.trace.sequence
        metadata = [
            timesteps.ReplicaMetadata.from_chunks(replica.name, sequence, [(replica.xyz, replica.times_ps)])
            for replica in self.replicas
        ]
        timestep_ns, notes = timesteps.infer_timestep_ns(metadata, self.timestep_override_ns)
        self.notes.extend(notes)
        return timestep_ns


def load_calpha_datasets(
    specs: Sequence[DatasetSpec], units: ArrayUnits, for_training: bool = True
) -> list[CalphaDataset]:
    """Load the Cα view of each spec of kind "md". Other kinds have no time order, and are skipped.

    Args:
        specs: The datasets to load.
        units: The units of array files.
        for_training: Whether to require the temperature and read the forces.

    Raises:
        MissingParameterError: If a required temperature or unit is missing, or a temperature is not positive.
        KinemolError: If no spec is of kind "md", or a file is invalid.
    """
    datasets = [_load_dataset(spec, units, for_training) for spec in specs if spec.kind == "md"]
    if not datasets:
        raise KinemolError("This model needs MD trajectories.")
    return datasets


def _load_dataset(spec: DatasetSpec, units: ArrayUnits, for_training: bool) -> CalphaDataset:
    temperature_kelvin = spec.temperature_kelvin
    is_missing = temperature_kelvin is None and for_training
    is_invalid = temperature_kelvin is not None and not 0 < temperature_kelvin < math.inf
    if is_missing or is_invalid:
        raise MissingParameterError(
            f"The temperature of {spec.name} is not known.",
            "Give it in kelvin with $temperature_kelvin.",
            parameter="temperature_kelvin",
        )
    trace = read_calpha_trace(resolve_topology(spec.sources, spec.topology))
    replicas = read_calpha_replicas(spec.sources, trace, units, temperature_kelvin if for_training else None)
    notes = [*spec.notes, *(note for replica in replicas for note in replica.notes)]
    return CalphaDataset(spec.name, trace, temperature_kelvin, replicas, spec.timestep_ns, notes)
