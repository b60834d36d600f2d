"""Discretizing slow coordinates into Markov states with k-means."""

import math
import warnings
from collections.abc import Sequence

import numpy as np
from deeptime.clustering import KMeans

from kinemol.utils.arrays import Array
from kinemol.utils.errors import InvalidParameterError

_MAX_CLUSTERED_FRAME_COUNT = 10_000


class KMeansDiscretizer:
    """k-means with k-means++ initialization, fitted to at most 10,000 evenly strided frames.

    Args:
        replicas: Coordinates of each replica, with shape (frames, dimensions).
        state_count: Number of clusters.
        seed: Seed of the initialization.

    Raises:
        InvalidParameterError: If there are fewer distinct frames than `state_count`.
    """

    def __init__(self, replicas: Sequence[Array], state_count: int, seed: int) -> None:
        points = np.concatenate(replicas, dtype=np.float64)
        stride = math.ceil(len(points) / _MAX_CLUSTERED_FRAME_COUNT)
        points = np.ascontiguousarray(points[::stride])
        distinct_count = len(np.unique(points, axis=0))
        if distinct_count < state_count:
            raise InvalidParameterError(
                f"There are {distinct_count} distinct frames for {state_count} states.",
                "Lower $n_states.",
                parameter="n_states",
            )
        estimator = KMeans(state_count, max_iter=100, init_strategy="kmeans++", fixed_seed=seed % 2**31 + 2, n_jobs=1)
        with warnings.catch_warnings():  # Any partition defines valid states, so convergence is not required.
            warnings.filterwarnings("ignore", "Algorithm did not reach convergence")
            self._model = estimator.fit_fetch(points)
        self.cluster_centres: Array = self._model.cluster_centers

    def __call__(self, coordinates: Array) -> Array:
        """Return the index of the nearest centre for each row of `coordinates`, which is (frames, dimensions)."""
        return self._model.transform(np.ascontiguousarray(coordinates, dtype=np.float64), n_jobs=1)
