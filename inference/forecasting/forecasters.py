"""Implementations of `Forecaster` on the world model, so that it is scored on the same observables as its baselines."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from scipy.optimize import nnls
from scipy.signal import lfilter
from torch import Tensor

from kinemol.evaluation.forecast_dataset import ForecastDataset, Forecaster
from kinemol.modeling.moljepa.model import MolJEPAWorld, prepare_coords
from kinemol.protein.residue_pairs import select_distance_pairs
from kinemol.utils.arrays import Array

_TIME_CONSTANTS_HORIZONS = (0.25, 1, 4)  # of the exponential moving averages
_HISTORY_TIME_CONSTANTS = 7  # older frames have under 0.1% of an average's weight


@dataclass(frozen=True)
class MolJEPAForecaster:
    """Advances the latent of a start frame by the dataset's horizon, and decodes it.

    Attributes:
        dataset: The frames and the horizon.
        model: The world model.
        latents: The latent of every frame of `dataset`, (frames, latent_dim).
    """

    dataset: ForecastDataset
    model: MolJEPAWorld
    latents: Tensor

    def predict_latents(self, start_indices: Array, /) -> Tensor:
        """Return the expected latents one horizon after `start_indices`, (starts, latent_dim)."""
        model_frames = self.dataset.horizon_frames * self.dataset.timestep_ns / self.model.config.step_ns
        return self.model.advance(self.latents[torch.from_numpy(start_indices)], model_frames)

    def predict_distances(self, start_indices: Array, /) -> Array:
        """Return the standardized scored distances one horizon after `start_indices`, (starts, scored_pairs)."""
        pairs = torch.from_numpy(np.stack(select_distance_pairs(self.dataset.xyz.shape[1]))).to(self.model.device)
        templates = prepare_coords(self.dataset.xyz[start_indices])
        decoded = self.model.decode(self.predict_latents(start_indices), templates, pairs)
        return (decoded.distances.cpu().numpy() - self.dataset.distance_mean) / self.dataset.distance_std

    def predict_geometry(self, start_indices: Array, /) -> Array:
        """Return all distances in Å and then the signed volumes, one horizon after `start_indices`."""
        templates = prepare_coords(self.dataset.xyz[start_indices])
        decoded = self.model.decode(self.predict_latents(start_indices), templates)
        return torch.cat([decoded.distances, decoded.signed_volumes], dim=1).cpu().numpy()


class DriftCorrectedForecaster:
    """Mixes a forecast with moving averages of the replica's history. A short run never returns to its early mean.

    The mixing weights are fitted on the tuning frames, where the model is out of sample. They are small if the run is
    stationary.

    Args:
        dataset: The frames and the horizon.
        base_forecaster: The forecaster to correct.

    Attributes:
        drift_weights: The non-negative weight of each moving average. Their sum is at most 1.
    """

    def __init__(self, dataset: ForecastDataset, base_forecaster: Forecaster) -> None:
        self._dataset = dataset
        self._base_forecaster = base_forecaster
        self._replica_offsets = np.cumsum([0, *dataset.frame_counts])
        self._decays = np.exp(-1 / (dataset.horizon_frames * np.array(_TIME_CONSTANTS_HORIZONS)))
        start_indices = dataset.tuning_blocks.get_start_indices(dataset.horizon_frames)
        base_distances = base_forecaster.predict_distances(start_indices)
        averages = [self._compute_moving_average(decay) for decay in self._decays]
        design_matrix = np.column_stack([(average[start_indices] - base_distances).ravel() for average in averages])
        residuals = dataset.standardized_distances[start_indices + dataset.horizon_frames] - base_distances
        weights, _ = nnls(design_matrix, residuals.ravel())
        self.drift_weights: Array = weights / max(1, weights.sum())
        self._weighted_averages: Any = sum(
            weight * average for weight, average in zip(self.drift_weights.tolist(), averages, strict=True)
        )

    def _compute_moving_average(self, decay: float) -> Array:
        """Return the bias-corrected exponential moving average of the distances within each replica."""
        averages = []
        for distances in np.split(self._dataset.standardized_distances, self._replica_offsets[1:-1]):
            total_weights = 1 - decay ** np.arange(1, len(distances) + 1)
            averages.append(lfilter([1 - decay], [1, -decay], distances, axis=0) / total_weights[:, None])
        return np.concatenate(averages, dtype=np.float32)

    def predict_distances(self, start_indices: Array, /) -> Array:
        """Return the standardized scored distances one horizon after `start_indices`, (starts, scored_pairs)."""
        base_distances = self._base_forecaster.predict_distances(start_indices)
        return (1 - self.drift_weights.sum()) * base_distances + self._weighted_averages[start_indices]

    def predict_geometry(self, start_indices: Array, /) -> Array:
        """Return all distances in Å and then the signed volumes, one horizon after `start_indices`."""
        geometry = (1 - self.drift_weights.sum()) * self._base_forecaster.predict_geometry(start_indices)
        if not self.drift_weights.any():
            return geometry
        history_frames = _HISTORY_TIME_CONSTANTS * _TIME_CONSTANTS_HORIZONS[-1] * self._dataset.horizon_frames
        for row, start_index in zip(geometry, start_indices.tolist(), strict=True):
            replica_offset = self._replica_offsets[self._replica_offsets <= start_index][-1]
            oldest_index = max(replica_offset, start_index - history_frames)
            kernels = self._decays[:, None] ** np.arange(start_index - oldest_index + 1)
            weights_by_age = self.drift_weights @ (kernels / kernels.sum(axis=1, keepdims=True))
            for frame_indices in self._dataset.iterate_index_chunks(np.arange(oldest_index, start_index + 1)):
                row += weights_by_age[start_index - frame_indices] @ self._dataset.compute_geometry(frame_indices)
        return geometry
