"""Sampling (start, target) pairs of frames. Frame indices run through all replicas of a protein."""

from typing import Self

import numpy as np

from kinemol.utils.arrays import Array

# The paper's values, per protein in a batch
_SOURCE_STATE_COUNT = 2
_DESTINATIONS_PER_SOURCE = 2


class FramePairSampler:
    """Samples the two frames of a pair from two Markov states. They need not be one lag apart or in one replica.

    Args:
        pair_mode: How the states are selected, with T the transition matrix.
            "independent": any two frames.
            "equilibrium": any frame, then a state from its row of T. Chains of such steps converge to the
            stationary populations.
            "paper": from the first frame's state and one other, by the rows of (T + Tᵀ)/2, which favours rare states.
            "flipped": as "paper", but the first frame's state is the destination.
        state_path: The Markov state of each frame, with shape (frames,).
        transition_matrix: T, with shape (states, states). Frames of a state whose row is zero are never sampled.
    """

    def __init__(self, pair_mode: str, state_path: Array, transition_matrix: Array) -> None:
        self._pair_mode = pair_mode
        self._starts_at_any_frame = pair_mode in ("independent", "equilibrium")
        self._state_path = state_path
        self._connected_states = np.flatnonzero(transition_matrix.any(axis=1))
        self._connected_frame_indices = np.flatnonzero(np.isin(state_path, self._connected_states))
        self._frame_indices_by_state = np.argsort(state_path, kind="stable")
        self._state_sizes = np.bincount(state_path, minlength=len(transition_matrix))
        self._state_offsets = self._state_sizes.cumsum() - self._state_sizes
        weights = transition_matrix if self._starts_at_any_frame else transition_matrix + transition_matrix.T
        self._cumulative_weights = weights.cumsum(axis=1)

    @classmethod
    def from_independent_frames(cls, frame_count: int) -> Self:
        """Return a sampler that pairs any two of `frame_count` frames."""
        return cls("independent", np.zeros(frame_count, dtype=int), np.ones((1, 1)))

    def _sample_next_states(self, markov_states: Array, rng: np.random.Generator) -> Array:
        rows = self._cumulative_weights[markov_states]
        return (rng.random((*markov_states.shape, 1)) * rows[..., -1:] >= rows).sum(axis=-1)

    def _sample_frame_indices(self, markov_states: Array, rng: np.random.Generator) -> Array:
        offsets = self._state_offsets[markov_states] + rng.integers(self._state_sizes[markov_states])
        return self._frame_indices_by_state[offsets]

    def sample_pairs(self, start_count: int, samples_per_start: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """Return start and target frame indices, with shapes (start_count,) and (start_count, samples_per_start)."""
        if self._starts_at_any_frame:
            start_indices = rng.choice(self._connected_frame_indices, start_count)
            start_states = np.tile(self._state_path[start_indices, None], samples_per_start)
            return start_indices, self._sample_frame_indices(self._sample_next_states(start_states, rng), rng)
        initial_state = self._state_path[self._connected_frame_indices[0]]
        second_state = rng.choice(self._connected_states[self._connected_states != initial_state])
        source_states = np.repeat([initial_state, second_state], _DESTINATIONS_PER_SOURCE)
        destination_states = self._sample_next_states(source_states, rng)
        if self._pair_mode == "flipped":  # the weights are symmetric, so a row also gives the incoming transitions
            source_states[:_DESTINATIONS_PER_SOURCE] = destination_states[:_DESTINATIONS_PER_SOURCE]
            destination_states[:_DESTINATIONS_PER_SOURCE] = initial_state
        transition_indices = np.arange(start_count) * _SOURCE_STATE_COUNT * _DESTINATIONS_PER_SOURCE // start_count
        start_indices = self._sample_frame_indices(source_states[transition_indices], rng)
        target_states = np.tile(destination_states[transition_indices, None], samples_per_start)
        return start_indices, self._sample_frame_indices(target_states, rng)
