"""Divergences and correlations between two distributions. The first argument is always the reference."""

import numpy as np
from scipy.special import rel_entr

from kinemol.utils.arrays import Array

_PROBABILITY_FLOOR = 1e-5


def compute_js_divergence(reference: Array, other: Array, *, base: float = np.e) -> float:
    """Return the Jensen-Shannon divergence (not its root) of the histograms `reference` and `other`.

    The histograms need not be normalized. `base` is the base of the logarithm.
    """
    reference = reference / reference.sum()
    other = other / other.sum()
    mixture = (reference + other) / 2
    return float((rel_entr(reference, mixture) + rel_entr(other, mixture)).sum() / (2 * np.log(base)))


def compute_kl_divergence(reference: Array, other: Array) -> float:
    """Return KL(`reference` ‖ `other`) in nats for two histograms. An empty bin of `other` has probability 1e-5."""
    other = np.where(other > 0, other / other.sum(), _PROBABILITY_FLOOR)
    return max(float(rel_entr(reference / reference.sum(), other / other.sum()).sum()), 0.0)


def compute_shared_histograms(reference: Array, other: Array, *, bins: int) -> tuple[Array, Array]:
    """Return the counts of the samples `reference` and `other` in `bins` equal bins that span both."""
    reference = reference.astype(float)
    other = other.astype(float)
    edges = np.histogram_bin_edges(np.concatenate([reference, other]), bins)
    return np.histogram(reference, edges)[0], np.histogram(other, edges)[0]


def compute_quantile_bin_edges(values: Array, bins: int) -> Array:
    """Return the edges of `bins` equal bins from the 0.1% quantile of `values` to the 99.9% quantile."""
    lower_bound, upper_bound = np.quantile(values, [0.001, 0.999])
    return np.linspace(lower_bound, upper_bound, bins + 1)


def compute_2d_kl_divergence(reference: Array, other: Array, *, bins: int = 15) -> float:
    """Return KL(`reference` ‖ `other`) in nats for samples with shape (frames, 2).

    The grid has `bins` bins per axis over the range of `reference`. Outliers fall in the end bins, and 1e-5 is added
    to the probability of every bin.
    """
    edges = np.array([compute_quantile_bin_edges(values, bins) for values in reference.T])

    def compute_probabilities(samples: Array) -> Array:
        counts, _ = np.histogramdd(samples.clip(edges[:, 0], edges[:, -1]), list(edges))
        return counts / len(samples) + _PROBABILITY_FLOOR

    return compute_kl_divergence(compute_probabilities(reference), compute_probabilities(other))


def compute_pearson_correlation(reference: Array, other: Array) -> float:
    """Return Pearson's r of `reference` and `other`, or NaN if either is constant or has fewer than three values."""
    is_defined = len(reference) > 2 and min(np.std(reference), np.std(other)) > 1e-5
    return float(np.corrcoef(reference, other)[0, 1]) if is_defined else np.nan
