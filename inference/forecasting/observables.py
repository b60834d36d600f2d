"""The observables of a forecast in Å, with calibrated prediction intervals."""

import numpy as np

from kinemol.data.time_splits import FrameBlocks
from kinemol.evaluation.forecast_dataset import ForecastDataset, Forecaster
from kinemol.metrics import forecast_skill
from kinemol.metrics.observables import compute_radius_of_gyration
from kinemol.protein.partial_structure import CalphaTrace
from kinemol.protein.residue_pairs import select_distance_pairs
from kinemol.utils.arrays import Array

_MAX_CALIBRATION_STARTS = 5000


class ObservablePredictor:
    """Predicts the radius of gyration and then the scored distances, in Å. The radius is regressed on the distances.

    Args:
        dataset: The frames and the horizon. Its fit and tuning blocks calibrate the intervals.
        forecaster: The source of the predicted distances.

    Attributes:
        intervals: Maps predicted observables to the bounds of their prediction intervals.
    """

    def __init__(self, dataset: ForecastDataset, forecaster: Forecaster) -> None:
        self._dataset = dataset
        self._forecaster = forecaster
        fit_starts = self._subsample_start_indices(dataset.fit_blocks)
        tuning_starts = self._subsample_start_indices(dataset.tuning_blocks)
        fit_targets = self.measure_observables(fit_starts + dataset.horizon_frames)
        fit_distances = self._predict_distances_angstrom(fit_starts)
        self._radius_coefficients = np.linalg.lstsq(_build_radius_features(fit_distances), fit_targets[:, 0])[0]
        self.intervals = forecast_skill.ConformalIntervals.calibrate(
            self._prepend_radius(fit_distances),
            fit_targets,
            self.predict_observables(tuning_starts),
            self.measure_observables(tuning_starts + dataset.horizon_frames),
        )

    def _subsample_start_indices(self, blocks: FrameBlocks) -> Array:
        start_indices = blocks.get_start_indices(self._dataset.horizon_frames)
        return start_indices[:: 1 + len(start_indices) // _MAX_CALIBRATION_STARTS]

    def _predict_distances_angstrom(self, start_indices: Array) -> Array:
        standardized_distances = self._forecaster.predict_distances(start_indices)
        return self._dataset.distance_mean + self._dataset.distance_std * standardized_distances

    def _prepend_radius(self, distances: Array) -> Array:
        return np.column_stack([_build_radius_features(distances) @ self._radius_coefficients, distances])

    def predict_observables(self, start_indices: Array) -> Array:
        """Return the expected observables one horizon after `start_indices`, (starts, observables)."""
        return self._prepend_radius(self._predict_distances_angstrom(start_indices))

    def measure_observables(self, frame_indices: Array) -> Array:
        """Return the true observables of the frames at `frame_indices`, (frames, observables)."""
        dataset = self._dataset
        distances = dataset.distance_mean + dataset.distance_std * dataset.standardized_distances[frame_indices]
        return np.column_stack([compute_radius_of_gyration(dataset.xyz[frame_indices]), distances])

    def compute_coverage(self, start_indices: Array) -> float:
        """Return the fraction of true values within the intervals of the forecasts from `start_indices`."""
        targets = self.measure_observables(start_indices + self._dataset.horizon_frames)
        return self.intervals.compute_coverage(self.predict_observables(start_indices), targets)


def _build_radius_features(distances: Array) -> Array:
    """Return an intercept and the root mean square of each row of `distances`."""
    return np.column_stack([np.ones(len(distances)), np.sqrt((distances**2).mean(axis=1))])


def list_observable_names(trace: CalphaTrace) -> list[str]:
    """Return the label of each column of `ObservablePredictor`'s results, with the residue labels of `trace`."""
    first_indices, second_indices = select_distance_pairs(len(trace))
    names = ["radius of gyration"]
    for first, second in zip(first_indices.tolist(), second_indices.tolist(), strict=True):
        names.append(f"distance {trace.format_residue_label(first)} to {trace.format_residue_label(second)}")
    return names
