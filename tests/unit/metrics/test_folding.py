"""The threshold between the folded and unfolded states."""

import numpy as np
import pytest

from kinemol.metrics.folding import find_folding_threshold


def test_threshold_is_density_minimum_between_modes():
    rng = np.random.default_rng(0)
    fnc = np.concatenate([rng.normal(0.3, 0.06, 3000), rng.normal(0.9, 0.06, 3000)])
    assert find_folding_threshold(fnc, (0.45, 0.9)) == pytest.approx(0.6, abs=0.03)


def test_threshold_defaults_without_minimum_in_range():
    fnc = np.random.default_rng(0).normal(0.3, 0.06, 3000)
    assert find_folding_threshold(fnc, (0.55, 0.9)) == 0.7
