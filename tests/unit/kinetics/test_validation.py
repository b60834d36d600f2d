"""The Chapman-Kolmogorov test."""

import numpy as np
import pytest

from kinemol.kinetics.markov_model import ReversibleMSM
from kinemol.kinetics.validation import run_chapman_kolmogorov_test


def test_chapman_kolmogorov_test_detects_non_markovian_process():
    state_paths = [np.tile(np.repeat([0, 1], 6), 200)]
    model = ReversibleMSM.from_state_paths(state_paths, lag_frames=3, state_count=2)
    assert run_chapman_kolmogorov_test(model, state_paths).rmse == pytest.approx(0.5 / 2**0.5, abs=0.01)
