"""One protein's replicas with a time step, a lag time and classical features."""

from collections.abc import Callable

import numpy as np

from kinemol.data.replicas import ReplicaSet
from kinemol.kinetics.lag_selection import convert_lag_to_frames, estimate_lag_from_features, validate_frame_counts
from kinemol.metrics import observables
from kinemol.protein.structure import Structure
from kinemol.utils.arrays import Array
from kinemol.utils.errors import KinemolError

_CLASSICAL_FEATURIZERS: dict[str, list[Callable[[Structure, Array], Array]]] = {
    "tica": [observables.compute_calpha_distance_features],
    "tica-torsions": [observables.compute_backbone_torsion_features],
    "rg-ssf": [observables.compute_heavy_atom_radius_of_gyration, observables.compute_secondary_structure_fraction],
}


class KineticDataset:
    """One protein's replicas with a validated time step and lag.

    Args:
        replicas: Time-ordered trajectories.
        timestep_ns: Time between frames. None reads it from the files.
        lag_ns: Lag time, which is rounded to whole frames. None selects it from the implied timescales.

    Raises:
        KinemolError: If the protein has fewer than three bonded residues, or the data do not support the lag.
    """

    def __init__(self, replicas: ReplicaSet, timestep_ns: float | None, lag_ns: float | None) -> None:
        if replicas.structure.is_bonded_to_previous.sum() < 2:
            raise KinemolError(
                f"{replicas.structure.name} is too short: kinetics requires three residues, excluding caps."
            )
        self.replicas = replicas
        self._classical_features: dict[str, list[Array]] = {}
        self.timestep_ns, self.notes = replicas.infer_timestep_ns(timestep_ns)
        self.is_lag_estimated = lag_ns is None
        if lag_ns is None:
            self.lag_frames = self._estimate_lag_frames()
        else:
            self.lag_frames = convert_lag_to_frames(lag_ns, self.timestep_ns, replicas.frame_counts)
        self.lag_ns = float(f"{self.lag_frames * self.timestep_ns:.9g}")
        if lag_ns is not None and not np.isclose(lag_ns, self.lag_ns):
            self.notes.append(f"Rounded the lag of {lag_ns:g} ns to {self.lag_ns:g} ns, a whole number of frames.")
        short_replica_names = [
            name
            for name, frame_count in zip(replicas.names, replicas.frame_counts, strict=True)
            if frame_count <= self.lag_frames
        ]
        if short_replica_names:
            self.notes.append(
                f"These replicas are no longer than the lag and have no transitions: {', '.join(short_replica_names)}."
            )

    def _estimate_lag_frames(self) -> int:
        """Estimate the lag from distances and torsions, which are cheap and favour none of the learned features."""
        validate_frame_counts(self.replicas.frame_counts)  # before featurizing
        distances = self.compute_classical_features("tica")
        torsions = self.compute_classical_features("tica-torsions")
        return estimate_lag_from_features([np.hstack(pair) for pair in zip(distances, torsions, strict=True)])

    def compute_classical_features(self, name: str) -> list[Array]:
        """Return the cached (frames, features) of each replica. `name` is "tica", "tica-torsions" or "rg-ssf"."""

        def featurize_chunk(frames: Array) -> Array:
            structure = self.replicas.structure
            return np.column_stack([featurizer(structure, frames) for featurizer in _CLASSICAL_FEATURIZERS[name]])

        if name not in self._classical_features:
            self._classical_features[name] = self.replicas.map_chunks(featurize_chunk)
        return self._classical_features[name]

    def split_by_replica(self, values: Array) -> list[Array]:
        """Split `values`, whose first axis runs over the frames of all replicas, into one array per replica."""
        return np.split(values, np.cumsum(self.replicas.frame_counts)[:-1])
