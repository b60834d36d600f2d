"""Linear forecasts: slow modes with individual decay rates, whose hyperparameters are selected on held-out frames."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import eigh

from kinemol.data.time_splits import FrameBlocks
from kinemol.kinetics.tica import solve_tica_eigenproblem
from kinemol.utils.arrays import Array

_COMPONENT_COUNTS = (2, 4, 8, 16, 32, 64)
_MODE_COUNTS = (1, 2, 4, 7, 16)
_LAG_FRACTIONS_OF_HORIZON = (1 / 16, 1 / 4, 1 / 2, 1)
_MIN_FRAMES_PER_COMPONENT = 5


def estimate_autocorrelation_time(replicas: Sequence[Array]) -> int:
    """Return the lag in frames at which the autocorrelation of `replicas`, each (frames, features), falls below 1/e.

    If it never does, the result is the length of the longest replica.
    """
    mean = np.concatenate(replicas).mean(axis=0)
    max_frame_count = max(map(len, replicas))
    power_spectrum = sum(
        (np.abs(np.fft.rfft(replica - mean, 2 * max_frame_count, axis=0)) ** 2).sum(axis=1) for replica in replicas
    )
    autocovariance = np.fft.irfft(power_spectrum)[:max_frame_count]
    return int(np.append(autocovariance < autocovariance[0] / np.e, True).argmax())


def compute_whitened_principal_axes(centred_features: Array, max_count: int = _COMPONENT_COUNTS[-1]) -> Array:
    """Return up to `max_count` principal axes of `centred_features`, which is (frames, features).

    The result is (features, components), in order of decreasing variance and scaled to project to unit variance.
    """
    feature_count = centred_features.shape[1]
    covariance = centred_features.T @ centred_features / len(centred_features)
    variances, axes = eigh(covariance, subset_by_index=(max(0, feature_count - max_count), feature_count - 1))
    is_retained = variances > 1e-5 * variances[-1]
    return (axes[:, is_retained] / np.sqrt(variances[is_retained]))[:, ::-1]


@dataclass(frozen=True)
class RelaxationModes:
    """Uncorrelated coordinates of unit variance, the slowest first.

    Attributes:
        projection: Maps centred features to modes, with shape (features, modes).
        rates_per_frame: Exponential decay rate of each mode.
    """

    projection: Array
    rates_per_frame: Array

    def compute_decay_factors(self, horizon_frames: float) -> Array:
        """Return the factor by which the expected value of each mode decays over `horizon_frames`."""
        return np.exp(-self.rates_per_frame * horizon_frames)

    def select_slowest(self, mode_count: int) -> RelaxationModes:
        """Return the first `mode_count` modes."""
        return RelaxationModes(self.projection[:, :mode_count], self.rates_per_frame[:mode_count])


def fit_relaxation_modes(projected_blocks: Sequence[Array], axes: Array, lag_frames: int) -> RelaxationModes:
    """Fit TICA at `lag_frames` and return the modes with an eigenvalue above 0.01.

    Args:
        projected_blocks: Contiguous blocks of centred features multiplied by `axes`, each (frames, components).
        axes: The basis, with shape (features, components).
        lag_frames: TICA lag time.
    """
    _, eigenvalues, eigenvectors = solve_tica_eigenproblem(projected_blocks, lag_frames)
    order = np.argsort(-eigenvalues)[: (eigenvalues > 0.01).sum()]
    rates_per_frame = -np.log(eigenvalues[order].clip(max=1 - 1e-6)) / lag_frames
    return RelaxationModes(axes @ eigenvectors[:, order], rates_per_frame)


def score_mode_candidates(
    features: Array,
    observables: Array,
    bases: Sequence[Array],
    fit_blocks: FrameBlocks,
    tuning_blocks: FrameBlocks,
    horizon_frames: int,
) -> Iterator[tuple[float, RelaxationModes]]:
    """Fit TICA for each combination of basis, lag and mode count.

    Args:
        features: Centred inputs, with shape (frames, features).
        observables: Forecast targets, with shape (frames, observables).
        bases: Candidate bases, each with shape (features, components).
        fit_blocks: Frames on which the modes and their decoder are fitted.
        tuning_blocks: Frames on which the error is measured.
        horizon_frames: Forecast horizon.

    Yields:
        The mean squared forecast error on `tuning_blocks`, and the modes.
    """
    start_indices = tuning_blocks.get_start_indices(horizon_frames)
    fit_indices = fit_blocks.frame_indices
    cross_covariance = features[fit_indices].T @ observables[fit_indices] / len(fit_indices)
    inputs = features[start_indices].astype(np.float64)
    targets = observables[start_indices + horizon_frames]
    # These moments give the squared error of any linear forecast without evaluating it on each frame.
    input_gram = inputs.T @ inputs
    input_target_product = inputs.T @ targets
    target_square_sum = float((targets.astype(np.float64) ** 2).sum())
    feature_blocks = [block.astype(np.float64) for block in fit_blocks.slice_blocks(features)]
    lags = sorted({max(1, round(fraction * horizon_frames)) for fraction in _LAG_FRACTIONS_OF_HORIZON})
    for axes in bases:
        projected_blocks = [block @ axes for block in feature_blocks]
        for lag_frames in lags:
            modes = fit_relaxation_modes(projected_blocks, axes, lag_frames)
            for mode_count in sorted({min(count, len(modes.rates_per_frame)) for count in _MODE_COUNTS}):
                candidate = modes.select_slowest(mode_count)
                encoder = candidate.projection * candidate.compute_decay_factors(horizon_frames)
                decoder = candidate.projection.T @ cross_covariance
                forecast_square_sum = ((encoder.T @ input_gram @ encoder) * (decoder @ decoder.T)).sum()
                cross_term = ((encoder.T @ input_target_product) * decoder).sum()
                yield (target_square_sum + forecast_square_sum - 2 * cross_term) / targets.size, candidate


def build_nested_bases(axes: Array, frame_count: int) -> list[Array]:
    """Return growing column prefixes of `axes`, (features, components), that `frame_count` frames can support."""
    max_count = min(axes.shape[1], max(1, frame_count // _MIN_FRAMES_PER_COMPONENT))
    component_counts = sorted({min(count, max_count) for count in _COMPONENT_COUNTS})
    return [axes[:, :count] for count in component_counts]


def select_tica_modes(
    observables: Array, fit_blocks: FrameBlocks, tuning_blocks: FrameBlocks, horizon_frames: int
) -> RelaxationModes:
    """Return the best candidate of `score_mode_candidates` on the principal components of `observables`.

    `observables` is standardized and has shape (frames, observables).
    """
    axes = compute_whitened_principal_axes(observables[fit_blocks.frame_indices].astype(np.float64))
    bases = build_nested_bases(axes, len(fit_blocks.frame_indices))
    candidates = score_mode_candidates(observables, observables, bases, fit_blocks, tuning_blocks, horizon_frames)
    _, best_modes = min(candidates, key=lambda candidate: candidate[0])
    return best_modes
