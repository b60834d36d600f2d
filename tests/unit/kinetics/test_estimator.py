"""The MSM estimator, on a noisy two-state process with known kinetics."""

import numpy as np
import pytest

from kinemol.kinetics.estimator import MSMEstimator
from kinemol.utils.errors import InvalidParameterError

SWITCH_PROBABILITY = 0.05


@pytest.fixture(scope="module")
def true_states():
    return np.cumsum(np.random.default_rng(0).random(20_000) < SWITCH_PROBABILITY) % 2


@pytest.fixture(scope="module")
def features(true_states):
    """The state in one column, and noise of far greater variance in the other two."""
    noise = np.random.default_rng(1).normal(scale=[0.05, 10, 10], size=(len(true_states), 3))
    return noise + np.outer(true_states, [1, 0, 0])


@pytest.fixture(scope="module")
def estimate(features):
    return MSMEstimator(lag_frames=1, state_count=2, dimension_count=1).fit(np.split(features, 2))


def test_estimate_recovers_states(estimate, true_states):
    assert np.mean(np.concatenate(estimate.state_paths) == true_states) in (0, 1)  # up to relabelling


def test_estimate_recovers_timescale(estimate):
    assert estimate.model.timescales_frames[0] == pytest.approx(-1 / np.log(1 - 2 * SWITCH_PROBABILITY), rel=0.1)


def test_new_features_are_assigned_like_fitted_features(estimate, features):
    assert estimate.project(features[:100]).shape == (100, 1)
    np.testing.assert_array_equal(estimate.assign_states(features[:100]), estimate.state_paths[0][:100])


def test_clustering_is_deferred_until_states_are_accessed():
    estimate = MSMEstimator(lag_frames=1, state_count=3).fit_coordinates([np.array([[0.0], [1.0], [0.0]])])
    with pytest.raises(InvalidParameterError, match="2 distinct frames for 3 states"):
        _ = estimate.state_paths
