"""Selecting representative frames of an ensemble."""

import numpy as np
from scipy.cluster.hierarchy import cut_tree, linkage
from scipy.spatial.distance import squareform

from kinemol.utils.arrays import Array


def select_representative_frames(xyz: Array, count: int) -> tuple[Array, Array]:
    """Partition the superposed frames `xyz`, with shape (frames, atoms, 3), into at most `count` Ward clusters.

    Returns:
        The frame index of each cluster's medoid and each cluster's fraction of the frames, largest cluster first.
    """
    frame_count = len(xyz)
    if frame_count <= count:
        return np.arange(frame_count), np.full(frame_count, 1 / frame_count)
    displacements = (xyz - xyz.mean(axis=0)).reshape(frame_count, -1)
    gram = (displacements @ displacements.T).astype(np.float64)
    squared_distances = np.maximum(gram.diagonal()[:, None] + gram.diagonal() - 2 * gram, 0)
    labels = cut_tree(linkage(np.sqrt(squareform(squared_distances, checks=False)), "ward"), count)[:, 0]
    clusters = sorted((np.flatnonzero(labels == label) for label in range(count)), key=len, reverse=True)
    medoid_indices = [members[squared_distances[np.ix_(members, members)].sum(axis=1).argmin()] for members in clusters]
    return np.array(medoid_indices), np.array([len(members) / frame_count for members in clusters])
