"""Divergences, against closed forms."""

import numpy as np
import pytest

from kinemol.metrics.divergences import compute_2d_kl_divergence, compute_js_divergence, compute_kl_divergence


def test_js_divergence_of_disjoint_histograms_is_one_bit():
    assert compute_js_divergence(np.array([1, 0]), np.array([0, 3]), base=2) == pytest.approx(1)


def test_kl_divergence_normalizes_counts():
    assert compute_kl_divergence(np.array([1, 1]), np.array([1, 3])) == pytest.approx(0.5 * np.log(4 / 3))


def test_2d_kl_divergence_of_shifted_gaussians():
    rng = np.random.default_rng(0)
    reference = rng.normal(size=(200_000, 2))
    shifted = rng.normal([0.5, 0], size=(200_000, 2))
    assert compute_2d_kl_divergence(reference, shifted) == pytest.approx(0.125, abs=0.01)
