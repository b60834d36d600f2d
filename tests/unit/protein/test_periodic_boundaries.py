"""Unwrapping in a triclinic box, against a brute-force search over images."""

from itertools import product

import numpy as np
import pytest
from scipy.spatial import KDTree

from kinemol.protein.periodic_boundaries import unwrap_coordinates


def compute_bond_vectors(xyz):
    return np.diff(xyz.reshape(2, 40, 3), axis=1)


@pytest.mark.parametrize("box_angstrom", [24.0, 60.0])
def test_molecule_moves_to_image_with_most_contacts(box_angstrom):
    """In the narrow box several images have contacts, and the one with the nearest centroid may not have most."""
    rng = np.random.default_rng(0)
    boxes = box_angstrom * rng.uniform(1, 1.1, (60, 1, 1)) * np.array([[1, 0, 0], [0, 1, 0], [0.5, 0.5, 0.71]])
    random_walks = rng.normal(0, 1.3, (60, 2, 40, 3)).cumsum(axis=2).reshape(60, 80, 3)
    original_frames = random_walks + rng.uniform(0, box_angstrom, (60, 1, 3))
    boxes[7] = 0  # as after concatenation with a trajectory that has no box
    wrapped_frames = original_frames + rng.integers(-2, 3, original_frames.shape) @ boxes

    unwrapped_frames = unwrap_coordinates(wrapped_frames, np.repeat([0, 1], 40), boxes, gather_molecules=True)

    cells = np.array(list(product(range(-6, 7), repeat=3)))
    identity_index = len(cells) // 2
    for original_xyz, xyz, box in zip(original_frames, unwrapped_frames, boxes, strict=True):
        np.testing.assert_allclose(compute_bond_vectors(xyz), compute_bond_vectors(original_xyz), atol=1e-6)
        images = xyz[40:] + (cells @ box)[:, None]
        contact_counts = (KDTree(xyz[:40]).query(images, distance_upper_bound=6)[0] < 5).sum(axis=1)
        assert contact_counts[identity_index] == contact_counts.max()
        if not contact_counts.any():
            centroid_distances = np.linalg.norm(images.mean(axis=1) - xyz[:40].mean(axis=0), axis=1)
            assert centroid_distances[identity_index] == centroid_distances.min()
