"""Estimating a Markov state model from state paths. Transitions are counted within replicas only."""

from collections.abc import Sequence

import numpy as np
from deeptime.markov import TransitionCountEstimator, TransitionCountModel
from deeptime.markov.msm import MaximumLikelihoodMSM

from kinemol.utils.arrays import Array
from kinemol.utils.errors import InvalidParameterError, KinemolError

TIMESCALE_COUNT = 4
_MIN_DATA_TO_TIMESCALE_RATIO = 20


def count_transitions(state_paths: Sequence[Array], lag_frames: int, state_count: int) -> Array:
    """Return the sliding-window transition counts of `state_paths` at `lag_frames`, as (state_count, state_count)."""
    usable_paths = [path for path in state_paths if len(path) > lag_frames]
    if not usable_paths:
        return np.zeros((state_count, state_count))
    return TransitionCountEstimator(lag_frames, "sliding", n_states=state_count).fit_fetch(usable_paths).count_matrix


class ReversibleMSM:
    """The reversible maximum-likelihood model on the strongly connected set of states with the most counts.

    Args:
        counts: Transition counts, with shape (states, states).
        lag_frames: The lag at which the transitions were counted.

    Attributes:
        active_states: Sorted indices of the states in the connected set.
        deeptime_model: The deeptime model, whose states are `active_states`.

    Raises:
        KinemolError: If no connected set has a transition.
    """

    def __init__(self, counts: Array, lag_frames: int) -> None:
        self.state_count = len(counts)
        self.lag_frames = lag_frames
        count_model = TransitionCountModel(counts, counting_mode="sliding", lagtime=lag_frames)
        largest_set = max(count_model.connected_sets(), key=lambda states: counts[np.ix_(states, states)].sum())
        if not counts[np.ix_(largest_set, largest_set)].any():
            raise KinemolError("No Markov state model can be estimated: no transition returns to a visited state.")
        self.active_states: Array = np.sort(largest_set)
        self.deeptime_model = MaximumLikelihoodMSM(reversible=True).fit_fetch(count_model.submodel(self.active_states))

    @classmethod
    def from_state_paths(cls, state_paths: Sequence[Array], lag_frames: int, state_count: int) -> ReversibleMSM:
        """Estimate the model at `lag_frames` from `state_paths`, one array of indices below `state_count` each."""
        return cls(count_transitions(state_paths, lag_frames, state_count), lag_frames)

    @property
    def transition_matrix(self) -> Array:
        """The (states, states) transition probabilities. Rows and columns of disconnected states are zero."""
        matrix = np.zeros((self.state_count, self.state_count))
        matrix[np.ix_(self.active_states, self.active_states)] = self.deeptime_model.transition_matrix
        return matrix

    @property
    def populations(self) -> Array:
        """The stationary probability of each state, which is zero for a disconnected state."""
        return np.bincount(self.active_states, self.deeptime_model.stationary_distribution, self.state_count)

    @property
    def timescales_frames(self) -> Array:
        """The `TIMESCALE_COUNT` slowest implied timescales, padded with NaN if there are too few states."""
        timescales = np.full(TIMESCALE_COUNT, np.nan)
        if len(self.active_states) > 1:
            slowest_timescales = self.deeptime_model.timescales()[:TIMESCALE_COUNT]
            timescales[: len(slowest_timescales)] = slowest_timescales
        return np.where(np.isfinite(timescales), timescales, np.nan)


def estimate_connected_msm(
    state_paths: Sequence[Array], lag_frames: int, state_count: int
) -> tuple[ReversibleMSM, list[str]]:
    """Estimate a model as `ReversibleMSM.from_state_paths` does, and check that the data support it.

    Returns:
        The model, and notes about disconnected states and insufficient sampling.

    Raises:
        InvalidParameterError: If fewer than two states are connected.
    """
    model = ReversibleMSM.from_state_paths(state_paths, lag_frames, state_count)
    if len(model.active_states) < 2:
        raise InvalidParameterError(
            "No two states are connected: the data never leave a state and come back.",
            "Simulate for longer, or try a shorter $lag_ns or other $features.",
            parameter="lag_ns",
        )
    notes = []
    disconnected_count = state_count - len(model.active_states)
    if disconnected_count:
        excluded_fraction = np.isin(np.concatenate(state_paths), model.active_states, invert=True).mean()
        notes.append(
            f"{disconnected_count} of {state_count} states, with {100 * excluded_fraction:.1f}% of the frames, are not "
            "connected to the others in both directions. They have no population and are excluded from the model."
        )
    frame_count = sum(map(len, state_paths))
    slowest_timescale = model.timescales_frames[0]
    if not frame_count >= _MIN_DATA_TO_TIMESCALE_RATIO * slowest_timescale:  # also true for NaN
        notes.append(
            f"Too little data: the total length is only {frame_count / slowest_timescale:.1f} times the slowest "
            "timescale, so the populations and that timescale are more uncertain than their error bars show."
        )
    return model, notes
