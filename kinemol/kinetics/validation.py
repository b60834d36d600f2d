"""Validating a Markov state model: held-out VAMP-2, the Chapman-Kolmogorov test and bootstrap errors."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from scipy.spatial.distance import jensenshannon

from kinemol.kinetics.markov_model import ReversibleMSM, count_transitions
from kinemol.utils.arrays import Array

METASTABLE_SET_COUNT = 3
SCORED_PROCESS_COUNT = 5  # including the stationary process
_MIN_BOOTSTRAP_BLOCK_COUNT = 10
_BOOTSTRAP_RESAMPLE_COUNT = 200


def compute_held_out_vamp2(model: ReversibleMSM, state_path: Array) -> float:
    """Return the VAMP-2 score of the slowest processes of `model` on the held-out `state_path`.

    The minimum of 1 means that only the stationary process is resolved.
    """
    is_active = np.isin(state_path, model.active_states)
    has_active_transition = (is_active[: -model.lag_frames] & is_active[model.lag_frames :]).any()
    if len(model.active_states) < 2 or not has_active_transition:
        return 1.0
    process_count = min(SCORED_PROCESS_COUNT, len(model.active_states))
    return float(model.deeptime_model.score(dtrajs=[state_path], r=2, dim=process_count))


def compute_stationary_jsd(model: ReversibleMSM, state_paths: Sequence[Array]) -> float:
    """Return π-JS: the Jensen-Shannon divergence in nats of `model.populations` from the counts in `state_paths`."""
    frame_counts = np.bincount(np.concatenate(state_paths), minlength=model.state_count)
    return float(np.nan_to_num(jensenshannon(model.populations, frame_counts)) ** 2)


@dataclass(frozen=True)
class ChapmanKolmogorovResult:
    """The probability of being in the same PCCA+ set after each multiple of the lag.

    Attributes:
        metastable_set_ids: Set of each state, or -1 for a disconnected state.
        predicted: Probabilities from powers of the transition matrix, with shape (multiples, sets).
        counted: Probabilities from transitions counted at the longer lags, with the same shape.
    """

    metastable_set_ids: Array
    predicted: Array
    counted: Array

    @property
    def rmse(self) -> float:
        """The root-mean-square difference over one and two lags, as in the paper."""
        return float(np.sqrt(np.nanmean((self.predicted - self.counted)[:2] ** 2)))


def _assign_metastable_sets(model: ReversibleMSM) -> Array:
    """Return the consecutive PCCA+ set index of each state, or -1 for a disconnected state."""
    if len(model.active_states) <= METASTABLE_SET_COUNT:
        assignments = model.active_states
    else:
        assignments = model.deeptime_model.pcca(METASTABLE_SET_COUNT).assignments
    set_ids = np.full(model.state_count, -1)
    set_ids[model.active_states] = np.unique(assignments, return_inverse=True)[1]
    return set_ids


def run_chapman_kolmogorov_test(
    model: ReversibleMSM, state_paths: Sequence[Array], multiple_count: int = 2
) -> ChapmanKolmogorovResult:
    """Compare the predictions of `model` with the counts in `state_paths` at 1 to `multiple_count` lags."""
    set_ids = _assign_metastable_sets(model)
    membership = set_ids == np.arange(set_ids.max() + 1)[:, None]  # (sets, states)
    predicted = np.full((multiple_count, len(membership)), np.nan)
    counted = predicted.copy()
    for index, multiple in enumerate(range(1, multiple_count + 1)):
        counts = count_transitions(state_paths, multiple * model.lag_frames, model.state_count)
        outgoing_counts = counts.sum(axis=1)
        start_weights = membership * model.populations * (outgoing_counts > 0)
        start_weights /= np.where(start_weights.any(axis=1), start_weights.sum(axis=1), np.nan)[:, None]
        predicted_matrix = np.linalg.matrix_power(model.transition_matrix, multiple)
        counted_matrix = counts / np.maximum(outgoing_counts, 1)[:, None]
        predicted[index] = (start_weights @ predicted_matrix * membership).sum(axis=1)
        counted[index] = (start_weights @ counted_matrix * membership).sum(axis=1)
    return ChapmanKolmogorovResult(set_ids, predicted, counted)


def bootstrap_populations(state_paths: Sequence[Array], lag_frames: int, state_count: int, seed: int) -> Array:
    """Return the stationary populations of 200 bootstrap resamples of `state_paths`, as (resamples, state_count).

    Replicas are the resampling unit. If fewer than ten are longer than `lag_frames`, they are split into blocks.
    """
    usable_paths = [path for path in state_paths if len(path) > lag_frames]
    blocks_per_path = math.ceil(_MIN_BOOTSTRAP_BLOCK_COUNT / len(usable_paths))
    blocks: list[Array] = []
    for path in usable_paths:
        boundaries = np.linspace(0, len(path) - lag_frames, blocks_per_path + 1).astype(int)
        blocks.extend(path[start : stop + lag_frames] for start, stop in pairwise(boundaries) if stop > start)
    block_counts = np.array([count_transitions([block], lag_frames, state_count) for block in blocks])
    resamples = np.random.default_rng(seed).integers(len(blocks), size=(_BOOTSTRAP_RESAMPLE_COUNT, len(blocks)))
    return np.array([ReversibleMSM(block_counts[indices].sum(axis=0), lag_frames).populations for indices in resamples])
