"""Structure elements against their formula."""

import numpy as np
import pytest
from sklearn.base import clone

from kinemol.homology import StructureElements


@pytest.fixture(scope="module")
def frames():
    """Diagrams with many H0 points, two finite H1 points of positive lifetime, and no H2 points."""
    rng = np.random.default_rng(0)
    loops = np.array([[1.0, 2.0], [1.0, 4.0], [3, np.inf], [2, 2]])
    return [(rng.random((900, 2)).cumsum(axis=1), loops, np.zeros((0, 2))) for _ in range(4)]


@pytest.fixture(scope="module")
def elements(frames):
    return clone(StructureElements(n_elements=5)).fit(frames)


def test_vectors_match_formula(frames, elements):
    threshold = np.quantile(np.diff([frame[0] for frame in frames]), 0.01)
    centres = elements.centres_[0]
    widths = [np.sort(np.linalg.norm(centres - centre, axis=1))[1] / 2 for centre in centres]

    def stretch_lifetime(lifetime):
        return lifetime if lifetime >= threshold else threshold * np.log(lifetime / threshold) + threshold

    for frame, vector in zip(frames, elements.transform(frames).reshape(4, 3, 5), strict=True):
        points = np.array([[birth, stretch_lifetime(death - birth)] for birth, death in frame[0]])
        expected = np.exp(-((points[:, None] - centres) ** 2).sum(axis=-1) / np.square(widths)).sum(axis=0)
        np.testing.assert_allclose(vector[0], expected, rtol=1e-4)


def test_unused_elements_give_zero(frames, elements):
    for vector in elements.transform(frames).reshape(4, 3, 5):
        np.testing.assert_allclose(vector[1:], [[1 + np.exp(-4)] * 2 + [0] * 3, [0] * 5], rtol=1e-5)


def test_hash_identifies_fitted_arrays(frames, elements):
    assert StructureElements().set_arrays(**elements.get_arrays()).hash == elements.hash
    assert StructureElements(5).fit(frames[:2]).hash != elements.hash
