"""The interface that the heavy-atom and Cα views of a dataset share."""

from abc import ABC, abstractmethod


class TrajectoryDataset(ABC):
    """The conformations of one protein at one temperature.

    Attributes:
        name: The name of the protein.
        kind: One of `discovery.DATASET_KINDS`.
        temperature_kelvin: None if unknown, and for NMR models, whose variance is not thermal.
    """

    name: str
    kind: str
    temperature_kelvin: float | None

    @property
    @abstractmethod
    def residue_count(self) -> int:
        """The number of residues."""

    @property
    @abstractmethod
    def frame_count(self) -> int:
        """The total number of frames in all replicas."""

    @property
    def summary(self) -> dict[str, object]:
        """The description that run.json stores."""
        return {
            "name": self.name,
            "kind": self.kind,
            "residues": self.residue_count,
            "frames": self.frame_count,
            "temperature_kelvin": self.temperature_kelvin,
        }
