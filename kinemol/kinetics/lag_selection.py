"""Validating a lag time, and selecting one from the implied timescales."""

from collections.abc import Sequence

import numpy as np

from kinemol.kinetics.estimator import MSMEstimator
from kinemol.kinetics.markov_model import ReversibleMSM
from kinemol.utils.arrays import Array
from kinemol.utils.errors import InvalidParameterError, KinemolError

MIN_LAG_WINDOW_COUNT = 20  # non-overlapping windows of one lag that an estimate requires
_MAX_PILOT_STATE_COUNT = 30
_PILOT_FRAME_COUNT = 30_000
_MIN_PILOT_REPLICA_FRAME_COUNT = 200
_FRAMES_PER_PILOT_STATE = 200
_PLATEAU_RATIO = 1.15  # a timescale has converged if it grows by less than this factor at the next lag


def get_max_lag_frames(frame_counts: Sequence[int]) -> int:
    """Return the longest usable lag for replicas of lengths `frame_counts`, or 0 if there is none.

    A usable lag leaves `MIN_LAG_WINDOW_COUNT` independent transitions and allows a test at twice the lag.
    """
    lags = np.arange(1, (max(frame_counts) - 1) // 3 + 1)
    window_counts = sum((frame_count - 1) // lags for frame_count in frame_counts)
    return int(np.count_nonzero(window_counts >= MIN_LAG_WINDOW_COUNT))


def validate_frame_counts(frame_counts: Sequence[int]) -> None:
    """Raise `KinemolError` if replicas of lengths `frame_counts` support no lag at all."""
    if get_max_lag_frames(frame_counts) == 0:
        raise KinemolError(
            f"There is too little data for kinetics: {sum(frame_counts)} frames in {len(frame_counts)} replicas. "
            f"At least {MIN_LAG_WINDOW_COUNT} transitions are required, in replicas of 4 frames or more."
        )


def convert_lag_to_frames(lag_ns: float, timestep_ns: float, frame_counts: Sequence[int]) -> int:
    """Return `lag_ns` rounded to a whole number of frames of `timestep_ns`.

    Raises:
        KinemolError: If replicas of lengths `frame_counts` are too short for any lag.
        InvalidParameterError: If `lag_ns` is shorter than one frame or longer than the replicas support.
    """
    validate_frame_counts(frame_counts)
    max_lag_frames = get_max_lag_frames(frame_counts)
    if not 0.999 <= lag_ns / timestep_ns < max_lag_frames + 0.5:
        raise InvalidParameterError(
            f"A lag of {lag_ns:g} ns is out of range for these data. "
            f"The usable range is {timestep_ns:g} to {max_lag_frames * timestep_ns:g} ns.",
            parameter="lag_ns",
        )
    return round(lag_ns / timestep_ns)


def compute_implied_timescales(state_paths: Sequence[Array], state_count: int) -> tuple[Array, Array]:
    """Estimate a model of `state_paths` at each usable lag of the series 1, 2, 5, 10, ...

    Returns:
        The lags, and the implied timescales with shape (lags, TIMESCALE_COUNT), both in frames.
    """
    max_lag_frames = get_max_lag_frames([len(path) for path in state_paths])
    lags = np.outer(10 ** np.arange(9), [1, 2, 5]).ravel()
    lags = lags[lags <= max_lag_frames]
    models = (ReversibleMSM.from_state_paths(state_paths, lag, state_count) for lag in lags.tolist())
    return lags, np.array([model.timescales_frames for model in models])


def select_lag(lags: Array, timescales: Array) -> tuple[int, bool]:
    """Select a lag from the `lags` and `timescales` of `compute_implied_timescales`.

    Returns:
        The first lag at which the slowest timescale reaches a plateau, and True. Without a plateau, the longest lag
        that still resolves that timescale (is at most half of it), and False.
    """
    slowest_timescales = timescales[:, 0]
    is_resolved = np.logical_and.accumulate(slowest_timescales >= 2 * lags)
    is_plateau = is_resolved[:-1] & (slowest_timescales[1:] < _PLATEAU_RATIO * slowest_timescales[:-1])
    if is_plateau.any():
        return int(lags[is_plateau.argmax()]), True
    return int(lags[max(is_resolved.sum() - 1, 0)]), False


def estimate_lag_from_features(features: Sequence[Array]) -> int:
    """Return the lag in frames selected by a pilot model of `features`, one (frames, features) array per replica.

    Raises:
        KinemolError: If the replicas are too short for any lag, or `features` are constant.
    """
    frame_counts = [len(replica) for replica in features]
    validate_frame_counts(frame_counts)
    max_stride = max(frame_counts) // _MIN_PILOT_REPLICA_FRAME_COUNT
    stride = max(1, min(sum(frame_counts) // _PILOT_FRAME_COUNT, max_stride))
    strided_features = [replica[::stride] for replica in features]
    state_count = min(_MAX_PILOT_STATE_COUNT, max(2, sum(map(len, strided_features)) // _FRAMES_PER_PILOT_STATE))
    lag_frames = 1
    for _ in range(2):  # The second iteration refits TICA at the lag that the first one selected.
        estimate = MSMEstimator(lag_frames, state_count).fit(strided_features)
        lag_frames, _ = select_lag(*compute_implied_timescales(estimate.state_paths, state_count))
    return lag_frames * stride
