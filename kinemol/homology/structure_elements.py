"""Persistence diagrams as vectors in one shared coordinate system."""

from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from scipy.spatial import KDTree
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.cluster import KMeans
from sklearn.utils.validation import check_is_fitted

from kinemol.homology.complexes import PersistenceDiagrams
from kinemol.utils.arrays import Array
from kinemol.utils.hashing import hash_content

MIN_LIFETIME = 1e-6
_MAX_FITTED_POINT_COUNT = 20_000
_POINTS_PER_BLOCK = 2048
_MAX_EXPONENT = 60  # beyond this, exp(-x) approaches the denormal numbers, which are slow


def _collect_points(frames: Sequence[PersistenceDiagrams], dimension: int) -> tuple[Array, Array]:
    """Return the (birth, lifetime) of every finite class of `dimension`, and the frame index of each."""
    births, deaths = np.concatenate([frame[dimension] for frame in frames]).T
    frame_indices = np.repeat(np.arange(len(frames)), [len(frame[dimension]) for frame in frames])
    lifetimes = deaths - births
    is_kept = np.isfinite(deaths) & (lifetimes >= MIN_LIFETIME)
    return np.column_stack([births, lifetimes])[is_kept], frame_indices[is_kept]


def _stretch_short_lifetimes(points: Array, threshold: float) -> Array:
    """Map lifetimes below `threshold` logarithmically, so that noise near the diagonal is far from every element."""
    births, lifetimes = points.T
    stretched_lifetimes = threshold * (np.log(lifetimes / threshold) + 1)
    return np.column_stack([births, np.where(lifetimes < threshold, stretched_lifetimes, lifetimes)])


class StructureElements(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Exponential structure elements (Hofer, Kwitt and Niethammer, 2019), as a scikit-learn transformer.

    An element sums exp(-|p - c|² / s²) over a diagram's points p. The centres c are k-means++ centres of the training
    points, and s is half the distance to the nearest other centre. With fewer distinct points than elements, the
    remaining elements are unused and give zero.

    Args:
        n_elements: The number of elements for each of H0, H1 and H2.
        random_state: The seed of the subsampling and the clustering.
    """

    centres_: Array  # (3, n_elements, 2)
    widths_: Array  # (3, n_elements); zero for an unused element
    thresholds_: Array  # (3,) the 0.01 quantile of the training lifetimes

    def __init__(self, n_elements: int = 128, random_state: int = 0) -> None:
        self.n_elements = n_elements
        self.random_state = random_state

    def fit(self, X: Sequence[PersistenceDiagrams], y: Any = None) -> Self:
        """Fit the elements to the diagrams `X` of the training frames. `y` is ignored."""
        centres = np.zeros((3, self.n_elements, 2))
        widths = np.zeros((3, self.n_elements))
        thresholds = np.ones(3)
        for dimension in range(3):
            points, _ = _collect_points(X, dimension)
            if len(points) == 0:
                continue
            thresholds[dimension] = np.quantile(points[:, 1], 0.01)
            points = np.random.default_rng(self.random_state).permutation(points)[:_MAX_FITTED_POINT_COUNT]
            points = _stretch_short_lifetimes(points, thresholds[dimension])
            cluster_count = min(self.n_elements, len(np.unique(points.round(4), axis=0)))
            cluster_centres = (
                KMeans(cluster_count, n_init=1, random_state=self.random_state).fit(points).cluster_centers_
            )
            centres[dimension, :cluster_count] = cluster_centres
            if cluster_count == 1:
                widths[dimension, 0] = 1.0
            else:
                distances, _ = KDTree(cluster_centres).query(cluster_centres, k=2)
                widths[dimension, :cluster_count] = distances[:, 1] / 2
        return self.set_arrays(centres, widths, thresholds)

    def set_arrays(self, centres: Array, widths: Array, thresholds: Array) -> Self:
        """Set the fitted `centres`, `widths` and `thresholds`, in single precision as a checkpoint stores them."""
        self.centres_ = np.array(centres, dtype=np.float32)
        self.widths_ = np.array(widths, dtype=np.float32)
        self.thresholds_ = np.array(thresholds, dtype=np.float32)
        self.n_elements = self.widths_.shape[1]
        return self

    def get_arrays(self) -> dict[str, Array]:
        """Return the fitted arrays as the keyword arguments of `set_arrays`."""
        return {"centres": self.centres_, "widths": self.widths_, "thresholds": self.thresholds_}

    @property
    def hash(self) -> str:
        """The digest of the fitted arrays. Vectors are comparable only if their elements have the same hash."""
        return hash_content(*self.get_arrays().values())[:16]

    def transform(self, X: Sequence[PersistenceDiagrams]) -> Array:
        """Return the float32 vectors of the diagrams `X`, with shape (frames, 3 × n_elements)."""
        check_is_fitted(self)
        vectors = np.zeros((len(X), 3, self.n_elements), dtype=np.float32)
        for dimension in range(3):
            points, frame_indices = _collect_points(X, dimension)
            points = _stretch_short_lifetimes(points, float(self.thresholds_[dimension])).astype(np.float32)
            used_count = int((self.widths_[dimension] > 0).sum())
            centres = self.centres_[dimension, :used_count]
            squared_widths = self.widths_[dimension, :used_count] ** 2
            for start in range(0, len(points), _POINTS_PER_BLOCK):
                block = slice(start, start + _POINTS_PER_BLOCK)
                squared_distances = (points[block, :1] - centres[:, 0]) ** 2 + (points[block, 1:] - centres[:, 1]) ** 2
                responses = np.exp(-np.minimum(squared_distances / squared_widths, _MAX_EXPONENT))
                block_frames, frame_starts = np.unique(frame_indices[block], return_index=True)
                vectors[block_frames, dimension, :used_count] += np.add.reduceat(responses, frame_starts)
        return vectors.reshape(len(X), -1)
