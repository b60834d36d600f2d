"""Scoring forecasts of a time series, whose errors are correlated from frame to frame."""

from dataclasses import dataclass, replace

import numpy as np

from kinemol.utils.arrays import Array

PREDICTION_INTERVAL_LEVEL = 0.9
_RESAMPLE_COUNT = 2000
_MIN_BLOCK_COUNT = 4


def block_bootstrap_means(errors: Array, block_frames: int, seed: int = 0) -> Array:
    """Return the means of 2,000 block-bootstrap resamples of `errors`, with shape (resamples, methods).

    Args:
        errors: Errors with shape (frames, methods). All methods are resampled with the same blocks.
        block_frames: Block length, which is reduced if it gives fewer than four blocks.
        seed: Seed of the resampling.
    """
    block_count = min(len(errors), max(_MIN_BLOCK_COUNT, len(errors) // block_frames))
    block_means = np.array([block.mean(axis=0) for block in np.array_split(errors, block_count)])
    probabilities = np.full(block_count, 1 / block_count)
    draw_counts = np.random.default_rng(seed).multinomial(block_count, probabilities, _RESAMPLE_COUNT)
    return draw_counts @ block_means / block_count


def compute_effective_rank(latents: Array) -> float:
    """Return the effective rank (Roy and Vetterli, 2007) of `latents`, with shape (frames, dimensions).

    It is the exponential of the entropy of the normalized singular values, and is 1 for a collapsed latent.
    """
    singular_values = np.linalg.svd(latents - latents.mean(axis=0), compute_uv=False) + 1e-12
    probabilities = singular_values / singular_values.sum()
    return float(np.exp(-(probabilities * np.log(probabilities)).sum()))


@dataclass(frozen=True)
class ConformalIntervals:
    """Split conformal intervals whose scale is linear in the forecast, so that a folded state has narrow intervals.

    Attributes:
        intercept: Intercept of the scale of each observable.
        slope: Slope of the scale of each observable.
        floor: Minimum scale of each observable.
        quantiles: Lower and upper quantile of the scaled residuals.
    """

    intercept: Array
    slope: Array
    floor: Array
    quantiles: Array

    @classmethod
    def calibrate(
        cls, fit_forecasts: Array, fit_targets: Array, calibration_forecasts: Array, calibration_targets: Array
    ) -> ConformalIntervals:
        """Fit intervals at `PREDICTION_INTERVAL_LEVEL`. Every argument has shape (frames, observables).

        Args:
            fit_forecasts: Forecasts on which the scale is regressed.
            fit_targets: Their observed values.
            calibration_forecasts: Forecasts of other frames, whose scaled residuals set the quantiles.
            calibration_targets: Their observed values.
        """
        absolute_errors = np.abs(fit_targets - fit_forecasts)
        mean_forecast = fit_forecasts.mean(axis=0)
        centred_forecasts = fit_forecasts - mean_forecast
        regularized_variance = centred_forecasts.var(axis=0) + 0.05 * fit_targets.var(axis=0) + 1e-12
        slope = (centred_forecasts * absolute_errors).mean(axis=0) / regularized_variance
        mean_error = absolute_errors.mean(axis=0) + 1e-9
        uncalibrated = cls(mean_error - slope * mean_forecast, slope, mean_error / 2, np.ones(2))
        residuals = (calibration_targets - calibration_forecasts) / uncalibrated._compute_scale(calibration_forecasts)
        levels = [(1 - PREDICTION_INTERVAL_LEVEL) / 2, (1 + PREDICTION_INTERVAL_LEVEL) / 2]
        return replace(uncalibrated, quantiles=np.quantile(residuals, levels))

    def _compute_scale(self, forecasts: Array) -> Array:
        return np.maximum(self.intercept + self.slope * forecasts, self.floor)

    def __call__(self, forecasts: Array) -> tuple[Array, Array]:
        """Return the lower and upper bounds for `forecasts` with shape (frames, observables)."""
        scale = self._compute_scale(forecasts)
        return forecasts + self.quantiles[0] * scale, forecasts + self.quantiles[1] * scale

    def compute_coverage(self, forecasts: Array, targets: Array) -> float:
        """Return the fraction of `targets` that lie within the intervals of `forecasts`."""
        lower_bounds, upper_bounds = self(forecasts)
        return float(((lower_bounds <= targets) & (targets <= upper_bounds)).mean())
