"""The distribution of the sampled frame pairs."""

import numpy as np
import pytest

from kinemol.training.marsfm.dataset import FramePairSampler

TRANSITION_MATRIX = np.array([[0.9, 0.1, 0, 0], [0.3, 0.5, 0.2, 0], [0, 0.6, 0.4, 0], [0, 0, 0, 0]])
INITIAL_STATE = 2
STATE_PATH = np.append(INITIAL_STATE, np.random.default_rng(0).permutation(np.repeat([0, 1, 2, 3], [90, 30, 10, 5])))


def sample_states(pair_mode, batch_count):
    """Return the start states and the target states, each with shape (batch_count, 48)."""
    sampler = FramePairSampler(pair_mode, STATE_PATH, TRANSITION_MATRIX)
    rng = np.random.default_rng(0)
    start_indices, target_indices = zip(*[sampler.sample_pairs(48, 1, rng) for _ in range(batch_count)], strict=True)
    return STATE_PATH[np.array(start_indices)], STATE_PATH[np.array(target_indices)[..., 0]]


def normalise_rows(matrix):
    return matrix / matrix.sum(axis=1, keepdims=True)


@pytest.mark.parametrize(
    ("pair_mode", "weights"), [("equilibrium", TRANSITION_MATRIX), ("paper", TRANSITION_MATRIX + TRANSITION_MATRIX.T)]
)
def test_pairs_follow_matrix_and_avoid_disconnected_states(pair_mode, weights):
    counts = np.zeros((4, 4))
    np.add.at(counts, sample_states(pair_mode, 2000), 1)
    assert counts[3].sum() == 0
    np.testing.assert_allclose(normalise_rows(counts[:3]), normalise_rows(weights[:3]), atol=0.03)


def test_paper_batch_has_two_sources_with_two_destinations_of_twelve_pairs():
    start_states, target_states = (states.reshape(50, 2, 2, 12) for states in sample_states("paper", 50))
    assert (start_states == start_states[..., :1]).all()
    assert (target_states == target_states[..., :1]).all()
    assert (start_states[:, 0] == INITIAL_STATE).all()
    assert (start_states[:, 1] != INITIAL_STATE).all()


def test_flipped_batch_has_initial_state_as_destination():
    start_states, target_states = (states.reshape(50, 2, 2, 12) for states in sample_states("flipped", 50))
    assert (target_states[:, 0] == INITIAL_STATE).all()
    assert set(start_states[:, 0].ravel()) == {1, 2}
