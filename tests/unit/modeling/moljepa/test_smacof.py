"""Coordinates from distances."""

import numpy as np
import pytest
import torch

from kinemol.modeling.moljepa.smacof import run_smacof


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def exact_distances(rng):
    points = torch.tensor(rng.normal(scale=2.2, size=(3, 40, 3)).cumsum(axis=1), dtype=torch.float32)
    return torch.cdist(points, points)


def test_exact_distances_are_recovered(exact_distances):
    xyz = run_smacof(exact_distances)
    torch.testing.assert_close(torch.cdist(xyz, xyz), exact_distances, atol=0.02, rtol=0)


def test_stress_matches_scikit_learn(exact_distances, rng):
    from sklearn.manifold import smacof

    noise = torch.tensor(rng.normal(scale=0.05, size=(40, 40)), dtype=torch.float32)
    distances = exact_distances[:1] * (1 + noise + noise.T) * (1 - torch.eye(40))
    xyz = run_smacof(distances)
    stress = (torch.cdist(xyz, xyz) - distances).square().sum() / 2
    symmetric_distances = ((distances[0] + distances[0].T) / 2).double().numpy()
    _, reference_stress = smacof(symmetric_distances, n_components=3, n_init=2, random_state=0, normalized_stress=False)
    assert stress <= 1.02 * reference_stress
