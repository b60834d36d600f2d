"""Time-lagged independent component analysis (TICA) of replicas, each with shape (frames, features)."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from deeptime.decomposition import TICA
from deeptime.numeric import ZeroRankError, eig_corr

from kinemol.utils.arrays import Array
from kinemol.utils.errors import InvalidParameterError

TICA_DIMENSION_COUNT = 7
_FRAMES_PER_CHUNK = 4096
_MIN_VARIANCE = 1e-6


class TICASolution(NamedTuple):
    """The solution of the TICA eigenproblem, in order of decreasing absolute eigenvalue."""

    mean: Array  # (features,)
    eigenvalues: Array  # (modes,)
    eigenvectors: Array  # (features, modes); the largest component of each is positive


def solve_tica_eigenproblem(replicas: Sequence[Array], lag_frames: int) -> TICASolution:
    """Solve deeptime's TICA eigenproblem for `replicas` at `lag_frames`.

    deeptime's own estimator would copy all frames in double precision and diagonalize the covariance without LAPACK.

    Raises:
        InvalidParameterError: If the features are constant.
    """
    estimator = TICA.covariance_estimator(lag_frames)
    for replica in replicas:
        for start_index in range(0, len(replica) - lag_frames, _FRAMES_PER_CHUNK):
            chunk = replica[start_index : start_index + _FRAMES_PER_CHUNK + lag_frames]
            estimator.partial_fit((chunk[:-lag_frames], chunk[lag_frames:]))
    moments = estimator.fetch_model()
    variances, principal_axes = np.linalg.eigh(moments.cov_00)
    lagged_covariance = principal_axes.T @ moments.cov_0t @ principal_axes
    symmetric_covariance = (lagged_covariance + lagged_covariance.T) / 2
    try:
        eigenvalues, eigenvectors = eig_corr(np.diag(variances), symmetric_covariance, _MIN_VARIANCE)
    except ZeroRankError as error:
        raise InvalidParameterError(
            "These features do not change between frames.", "Choose other $features.", parameter="features"
        ) from error
    eigenvectors = principal_axes @ eigenvectors
    signs = np.sign(eigenvectors[np.abs(eigenvectors).argmax(axis=0), range(len(eigenvalues))])
    return TICASolution(moments.mean_0, eigenvalues, eigenvectors * signs)


class TICAProjection:
    """The slowest linear combinations of the features, scaled so that Euclidean distance is kinetic distance.

    Args:
        replicas: Features of each replica, with shape (frames, features).
        lag_frames: TICA lag time.

    Attributes:
        timescales_frames: Implied timescale of each of the at most `TICA_DIMENSION_COUNT` coordinates.
    """

    def __init__(self, replicas: Sequence[Array], lag_frames: int) -> None:
        self._mean, eigenvalues, eigenvectors = solve_tica_eigenproblem(replicas, lag_frames)
        self._projection = (eigenvectors * eigenvalues)[:, :TICA_DIMENSION_COUNT].copy()
        self.timescales_frames = np.abs(lag_frames / np.log(np.abs(eigenvalues[:TICA_DIMENSION_COUNT])))

    def __call__(self, features: Array) -> Array:
        """Project `features` with shape (frames, features) to (frames, dimensions)."""
        chunks = np.array_split(features, 1 + len(features) // _FRAMES_PER_CHUNK)
        return np.concatenate([(chunk - self._mean) @ self._projection for chunk in chunks])
