"""Sampling time-lagged frames."""

import numpy as np

from kinemol.training.moljepa.dataset import sample_start_indices


def test_starts_are_exactly_those_whose_pair_stays_in_one_replica():
    frame_counts = [5, 3, 9]
    replica_indices = np.repeat([0, 1, 2], frame_counts)
    lags = np.repeat([1, 4], 3000)
    start_indices = sample_start_indices(frame_counts, lags, np.random.default_rng(0))
    for lag in (1, 4):
        expected = {index for index in range(17 - lag) if replica_indices[index] == replica_indices[index + lag]}
        assert set(start_indices[lags == lag]) == expected
