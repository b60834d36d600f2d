"""The persistence, AR(1) and linear TICA baselines. Each implements `Forecaster` for one `ForecastDataset`."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from kinemol.evaluation.forecast_dataset import DISTANCES_PER_CHUNK, ForecastDataset
from kinemol.kinetics.linear_modes import RelaxationModes, select_tica_modes
from kinemol.utils.arrays import Array


@dataclass(frozen=True)
class PersistenceForecaster:
    """Predicts that nothing changes."""

    dataset: ForecastDataset

    def predict_distances(self, start_indices: Array) -> Array:
        """Return the standardized distances of the frames `start_indices`."""
        return self.dataset.standardized_distances[start_indices]

    def predict_geometry(self, start_indices: Array) -> Array:
        """Return the geometry of the frames `start_indices`."""
        return self.dataset.compute_geometry(start_indices)


def compute_autocorrelation(instantaneous: Array, lagged: Array) -> Array:
    """Return the correlation of each column of the centred `instantaneous` and `lagged`, both (pairs, features).

    The estimate assumes reversible dynamics without oscillation, so it is symmetrized and clipped at zero.
    """
    square_sums = (instantaneous**2 + lagged**2).sum(axis=0)
    return (2 * (instantaneous * lagged).sum(axis=0) / (square_sums + 1e-12)).clip(min=0)


@dataclass(frozen=True)
class AR1Forecaster:
    """Predicts that each value decays towards its mean by its own autocorrelation at the horizon."""

    dataset: ForecastDataset

    @cached_property
    def _fit_start_indices(self) -> Array:
        return self.dataset.fit_blocks.get_start_indices(self.dataset.horizon_frames)

    @cached_property
    def _distance_autocorrelations(self) -> Array:
        distances = self.dataset.standardized_distances
        fit_indices = self._fit_start_indices
        return compute_autocorrelation(distances[fit_indices], distances[fit_indices + self.dataset.horizon_frames])

    def predict_distances(self, start_indices: Array) -> Array:
        """Return the expected standardized distances one horizon after the frames `start_indices`."""
        return self.dataset.standardized_distances[start_indices] * self._distance_autocorrelations

    def predict_geometry(self, start_indices: Array) -> Array:
        """Return the expected geometry one horizon after the frames `start_indices`."""
        dataset = self.dataset
        mean_geometry = dataset.fit_geometry_decoder(np.zeros((len(dataset.xyz), 0))).coefficients
        stride = 1 + len(self._fit_start_indices) * mean_geometry.size // (8 * DISTANCES_PER_CHUNK)
        fit_indices = self._fit_start_indices[::stride]
        autocorrelations = compute_autocorrelation(
            dataset.compute_geometry(fit_indices) - mean_geometry,
            dataset.compute_geometry(fit_indices + dataset.horizon_frames) - mean_geometry,
        )
        return mean_geometry + autocorrelations * (dataset.compute_geometry(start_indices) - mean_geometry)


class TICAForecaster:
    """Predicts that each TICA mode of the distances in `dataset` decays at its own rate."""

    def __init__(self, dataset: ForecastDataset) -> None:
        self._dataset = dataset
        distances = dataset.standardized_distances
        self.modes: RelaxationModes = select_tica_modes(
            distances, dataset.fit_blocks, dataset.tuning_blocks, dataset.horizon_frames
        )
        self._coordinates = distances @ self.modes.projection
        self._decay_factors = self.modes.compute_decay_factors(dataset.horizon_frames)
        fit_indices = dataset.fit_blocks.frame_indices
        self._distance_decoder = self._coordinates[fit_indices].T @ distances[fit_indices] / len(fit_indices)

    def predict_distances(self, start_indices: Array) -> Array:
        """Return the expected standardized distances one horizon after the frames `start_indices`."""
        return (self._coordinates[start_indices] * self._decay_factors) @ self._distance_decoder

    def predict_geometry(self, start_indices: Array) -> Array:
        """Return the expected geometry one horizon after the frames `start_indices`."""
        coefficients = self._dataset.fit_geometry_decoder(self._coordinates).coefficients
        return coefficients[0] + (self._coordinates[start_indices] * self._decay_factors) @ coefficients[1:]
