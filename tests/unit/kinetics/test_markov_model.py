"""Transition counts and connectivity checks."""

import numpy as np
import pytest

from kinemol import KinemolError
from kinemol.kinetics.markov_model import ReversibleMSM, count_transitions, estimate_connected_msm


def test_transitions_do_not_span_replicas():
    state_paths = [np.array([0, 0, 0]), np.array([1, 1, 1]), np.array([0])]
    assert count_transitions(state_paths, lag_frames=2, state_count=2).tolist() == [[1, 0], [0, 1]]


def test_disconnected_states_and_insufficient_data_are_reported():
    state_paths = [np.repeat([0, 1, 0, 1], 50), np.repeat([2, 0], [40, 10])]
    model, notes = estimate_connected_msm(state_paths, lag_frames=1, state_count=3)
    assert model.populations[2] == 0
    assert "1 of 3 states, with 16.0%" in notes[0]
    assert "Too little data" in notes[1]


def test_irreversible_transition_is_rejected():
    with pytest.raises(KinemolError, match="never leave a state and come back"):
        estimate_connected_msm([np.repeat([0, 1], 50)], lag_frames=1, state_count=2)


def test_counts_without_recurrence_are_refused():
    with pytest.raises(KinemolError, match="no transition returns"):
        ReversibleMSM(np.array([[0.0, 3.0], [0.0, 0.0]]), 1)
