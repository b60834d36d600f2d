"""The reference's slow coordinates, and the Markov states and weights of the fast-folder protocol."""

from collections.abc import Sequence
from weakref import WeakKeyDictionary

import numpy as np

from kinemol.evaluation.observables import EnsembleObservables
from kinemol.kinetics.estimator import MSMEstimator
from kinemol.kinetics.lag_selection import estimate_lag_from_features
from kinemol.kinetics.markov_model import ReversibleMSM
from kinemol.metrics import folding
from kinemol.metrics.observables import compute_pair_distances
from kinemol.utils.arrays import Array

_TIC_COUNT = 4
_STATE_COUNT = 32


class ReferenceTICAProjection:
    """Four TICs of the reference's Cα pair distances, and 32 k-means states on them.

    All coordinates are Cα positions in Å with shape (frames, residues, 3).

    Args:
        replicas: Coordinates of each time-ordered reference replica.
        lag_frames: Lag time. None selects it from the implied timescales.

    Raises:
        KinemolError: If the replicas are too short or constant.
    """

    def __init__(self, replicas: Sequence[Array], lag_frames: int | None) -> None:
        features = [compute_pair_distances(calpha_xyz) for calpha_xyz in replicas]
        self.lag_frames = lag_frames or estimate_lag_from_features(features)
        self._estimate = MSMEstimator(self.lag_frames, _STATE_COUNT, dimension_count=_TIC_COUNT).fit(features)
        self._tics_cache: WeakKeyDictionary[EnsembleObservables, Array] = WeakKeyDictionary()

    def project_cached(self, observables: EnsembleObservables) -> Array:
        """Return the (frames, 4) TICs of `observables`, cached for its lifetime because a reference is reused."""
        if observables not in self._tics_cache:
            self._tics_cache[observables] = self._estimate.project(compute_pair_distances(observables.calpha_xyz))
        return self._tics_cache[observables]

    def assign_states(self, calpha_xyz: Array) -> Array:
        """Return the state index of each frame of `calpha_xyz`."""
        return self._estimate.assign_states(compute_pair_distances(calpha_xyz))

    def compute_reference_weights(self) -> Array:
        """Return the stationary weight of each frame of the concatenated reference replicas."""
        return _compute_frame_weights(np.concatenate(self._estimate.state_paths), self._estimate.model.populations)

    def compute_weights_from_starts(
        self, calpha_xyz: Array, start_calpha_xyz: Array, successor_slices: Sequence[slice]
    ) -> Array:
        """Return the stationary weight of each frame of an ensemble that was sampled from many starts.

        Args:
            calpha_xyz: All frames of the ensemble.
            start_calpha_xyz: The starting structures.
            successor_slices: For each start, the frames that are one model step from it. These transitions define
                the Markov state model.
        """
        states = self.assign_states(calpha_xyz)
        counts = np.zeros((_STATE_COUNT, _STATE_COUNT))
        for start_state, successors in zip(self.assign_states(start_calpha_xyz), successor_slices, strict=True):
            counts[start_state] += np.bincount(states[successors], minlength=_STATE_COUNT)
        return _compute_frame_weights(states, ReversibleMSM(counts, lag_frames=1).populations)

    def compute_native_state_metrics(
        self,
        observables: EnsembleObservables,
        weights: Array,
        native_calpha_xyz: Array,
        temperature_kelvin: float | None,
    ) -> dict[str, float]:
        """Describe the state that contains the native structure.

        Args:
            observables: The frames of one side.
            weights: Weight of each frame.
            native_calpha_xyz: The native structure, with shape (residues, 3).
            temperature_kelvin: Temperature for ΔG, or None if it is unknown.

        Returns:
            The state's population and ΔG, and the mean and standard deviation of RMSD, FNC and GDT-TS over its
            frames. Undefined values are NaN.
        """
        native_state = self.assign_states(native_calpha_xyz[None])[0]
        is_native = self._estimate.discretizer(self.project_cached(observables)) == native_state
        population = float(weights[is_native].sum() / weights.sum())
        metrics = {"native_population": population, "delta_g_kcal_per_mol": np.nan}
        if temperature_kelvin and 0 < population < 1:
            metrics["delta_g_kcal_per_mol"] = folding.compute_folding_free_energy(population, temperature_kelvin)
        for name, unit_suffix in {"rmsd": "_angstrom", "fnc": "", "gdt_ts": ""}.items():
            values = observables.series[name][is_native] if is_native.any() else np.full(1, np.nan)
            metrics[f"{name}{unit_suffix}"] = float(values.mean())
            metrics[f"{name}_spread{unit_suffix}"] = float(values.std())
        return metrics


def _compute_frame_weights(states: Array, populations: Array) -> Array:
    """Divide the population of each state equally among its frames."""
    return populations[states] / np.bincount(states)[states]


def resample_indices_by_weight(weights: Array) -> Array:
    """Return `len(weights)` frame indices by systematic resampling, each repeated in proportion to its weight."""
    quantiles = (np.arange(len(weights)) + 0.5) / len(weights)
    return np.searchsorted(np.cumsum(weights) / weights.sum(), quantiles)
