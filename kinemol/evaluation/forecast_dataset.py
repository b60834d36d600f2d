"""The frames, horizon and time splits on which every forecaster is fitted and scored."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Protocol

import numpy as np
import torch

from kinemol.data.calpha_dataset import CalphaDataset
from kinemol.data.time_splits import FrameBlocks, split_frames_in_time
from kinemol.kinetics.linear_modes import estimate_autocorrelation_time
from kinemol.metrics.observables import compute_pair_distances
from kinemol.modeling.chain_geometry import compute_signed_volumes
from kinemol.modeling.moljepa.decoder import gather_pair_distances, get_all_pair_indices
from kinemol.utils.arrays import Array, select_evenly_spaced_indices
from kinemol.utils.errors import InvalidParameterError, KinemolError

DISTANCES_PER_CHUNK = 1 << 21
_MIN_DISTANCE_STD_ANGSTROM = 1e-3
_MAX_RESIDUE_FRAME_COUNT = 1_500_000  # frames × residues; larger inputs are strided as far as the horizon allows
_MIN_STRIDED_FRAME_COUNT = 500  # of the longest replica
_AUTOCORRELATION_RESIDUE_COUNT = 12


class _StandardizedDistances(NamedTuple):
    values: Array
    mean: Array
    std: Array


class GeometryDecoder(NamedTuple):
    """A least-squares map from coordinates to `ForecastDataset.compute_geometry`."""

    coefficients: Array  # (1 + coordinates, geometry); the first row is the intercept
    residual_std: Array  # (geometry,)


@dataclass(frozen=True, eq=False)
class ForecastDataset:
    """One protein's frames with a forecast horizon.

    Attributes:
        xyz: Cα coordinates of the concatenated replicas in Å, with shape (frames, residues, 3).
        frame_counts: Length of each replica.
        timestep_ns: Time between frames.
        horizon_frames: Forecast horizon.
        fit_blocks: The frames on which forecasters are fitted.
        tuning_blocks: The frames on which their hyperparameters are selected.
    """

    xyz: Array
    frame_counts: Sequence[int]
    timestep_ns: float
    horizon_frames: int
    fit_blocks: FrameBlocks
    tuning_blocks: FrameBlocks

    @cached_property
    def _distances(self) -> _StandardizedDistances:
        distances = compute_pair_distances(self.xyz)
        fit_distances = distances[self.fit_blocks.frame_indices]
        mean = fit_distances.mean(axis=0, dtype=float)
        std = fit_distances.std(axis=0, dtype=float)
        if std.max() < _MIN_DISTANCE_STD_ANGSTROM:
            raise KinemolError("The frames do not differ, so there is nothing to forecast.")
        std = np.maximum(std, _MIN_DISTANCE_STD_ANGSTROM)
        return _StandardizedDistances(((distances - mean) / std).astype(np.float32), mean, std)

    @property
    def standardized_distances(self) -> Array:
        """The (frames, pairs) distances of `select_distance_pairs`, standardized on `fit_blocks`."""
        return self._distances.values

    @property
    def distance_mean(self) -> Array:
        """The mean of each distance on `fit_blocks`, in Å."""
        return self._distances.mean

    @property
    def distance_std(self) -> Array:
        """The standard deviation of each distance on `fit_blocks`, in Å."""
        return self._distances.std

    def compute_errors(self, forecaster: Forecaster, blocks: FrameBlocks) -> Array:
        """Return the mean squared error of the standardized distances of `forecaster` from each start in `blocks`."""
        start_indices = blocks.get_start_indices(self.horizon_frames)
        targets = self.standardized_distances[start_indices + self.horizon_frames]
        return ((forecaster.predict_distances(start_indices) - targets) ** 2).mean(axis=1)

    def compute_geometry(self, frame_indices: Array) -> Array:
        """Return the values that determine the structure of `frame_indices`: all distances, then signed volumes."""
        xyz = torch.from_numpy(self.xyz[frame_indices])
        distances = gather_pair_distances(xyz, get_all_pair_indices(xyz.shape[1]))
        return torch.cat([distances, compute_signed_volumes(xyz)], dim=1).double().numpy()

    def iterate_index_chunks(self, frame_indices: Array) -> Iterator[Array]:
        """Split `frame_indices` into chunks of about `DISTANCES_PER_CHUNK` residue pairs."""
        chunk_count = 1 + len(frame_indices) * self.xyz.shape[1] ** 2 // DISTANCES_PER_CHUNK
        return iter(np.array_split(frame_indices, min(len(frame_indices), chunk_count)))

    def fit_geometry_decoder(self, coordinates: Array) -> GeometryDecoder:
        """Regress the geometry on `coordinates`, with shape (frames, coordinates), over `fit_blocks`."""
        inputs = np.column_stack([np.ones(len(coordinates)), coordinates])
        fit_indices = self.fit_blocks.frame_indices
        cross_products = np.zeros(1)
        square_sums = np.zeros(1)
        for chunk_indices in self.iterate_index_chunks(fit_indices):
            geometry = self.compute_geometry(chunk_indices)
            cross_products = cross_products + inputs[chunk_indices].T @ geometry
            square_sums = square_sums + (geometry**2).sum(axis=0)
        gram = inputs[fit_indices].T @ inputs[fit_indices]
        coefficients = np.linalg.pinv(gram, 1e-9, hermitian=True) @ cross_products
        residual_square_sums = np.maximum(square_sums - (coefficients * cross_products).sum(axis=0), 0)
        return GeometryDecoder(coefficients, np.sqrt(residual_square_sums / len(fit_indices)))


class Forecaster(Protocol):
    """Predicts the expected frame one horizon after given frames of a `ForecastDataset`."""

    def predict_distances(self, start_indices: Array, /) -> Array:
        """Return the expected `ForecastDataset.standardized_distances` for each of `start_indices`."""

    def predict_geometry(self, start_indices: Array, /) -> Array:
        """Return the expected `ForecastDataset.compute_geometry` for each of `start_indices`."""


class ForecastProblem(NamedTuple):
    """The result of `build_forecast_dataset`."""

    dataset: ForecastDataset
    test_blocks: FrameBlocks  # the frames on which skill is reported
    last_frame_indices: Array  # of each replica


def _select_stride(data: CalphaDataset, horizon_frames: int) -> int:
    """Return the largest frame stride that the size of `data` calls for and that divides `horizon_frames`."""
    frame_count, residue_count, _ = data.xyz.shape
    max_stride = min(
        max(1, frame_count * residue_count // _MAX_RESIDUE_FRAME_COUNT),
        max(1, max(len(replica.xyz) for replica in data.replicas) // _MIN_STRIDED_FRAME_COUNT),
        horizon_frames,
    )
    return max(stride for stride in range(1, max_stride + 1) if horizon_frames % stride == 0)


def build_forecast_dataset(data: CalphaDataset, horizon_ns: float) -> ForecastProblem:
    """Split `data` in time for forecasts at `horizon_ns`. Rounding the horizon appends a note to `data.notes`.

    Raises:
        InvalidParameterError: If `horizon_ns` is shorter than the time step or not finite.
        KinemolError: If the replicas are too short for the horizon.
    """
    timestep_ns = data.timestep_ns
    if not 0.999 * timestep_ns <= horizon_ns < np.inf:
        raise InvalidParameterError(
            f"The horizon must be at least the {timestep_ns:g} ns between frames, not {horizon_ns:g} ns.",
            parameter="horizon_ns",
        )
    horizon_frames = round(horizon_ns / timestep_ns)
    rounded_horizon_ns = horizon_frames * timestep_ns
    if not np.isclose(rounded_horizon_ns, horizon_ns):
        data.notes.append(
            f"Rounded the horizon of {horizon_ns:g} ns to {rounded_horizon_ns:g} ns, a whole number of frames."
        )
    # Validates the horizon before striding, so that an error refers to the user's frames.
    split_frames_in_time([len(replica.xyz) for replica in data.replicas], horizon_frames, timestep_ns)
    stride = _select_stride(data, horizon_frames)
    replicas = [replica.xyz[(len(replica.xyz) - 1) % stride :: stride] for replica in data.replicas]
    frame_counts = [len(xyz) for xyz in replicas]
    horizon_frames //= stride
    timestep_ns *= stride
    residue_indices = select_evenly_spaced_indices(replicas[0].shape[1], _AUTOCORRELATION_RESIDUE_COUNT)
    autocorrelation_frames = estimate_autocorrelation_time(
        [compute_pair_distances(xyz[:, residue_indices]) for xyz in replicas]
    )
    fit_blocks, tuning_blocks, test_blocks = split_frames_in_time(
        frame_counts, horizon_frames, timestep_ns, autocorrelation_frames
    )
    dataset = ForecastDataset(
        np.concatenate(replicas), frame_counts, timestep_ns, horizon_frames, fit_blocks, tuning_blocks
    )
    return ForecastProblem(dataset, test_blocks, np.cumsum(frame_counts) - 1)
