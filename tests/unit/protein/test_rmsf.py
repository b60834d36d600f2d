"""RMSF against mdtraj and a direct computation."""

import mdtraj
import numpy as np
import pytest

import kinemol
from kinemol.io.mdtraj_conversion import to_mdtraj_trajectory
from kinemol.protein.rmsf import RMSFAccumulator, compute_rmsf


@pytest.fixture
def structure(chignolin_path):
    return kinemol.read_structure(chignolin_path)


@pytest.fixture
def xyz(structure):
    return structure.atoms_angstrom + np.random.default_rng(0).normal(size=(50, 92, 3)) * np.linspace(0, 1, 92)[:, None]


def test_rmsf_matches_mdtraj(structure, xyz):
    trajectory = to_mdtraj_trajectory(structure, xyz)
    np.testing.assert_allclose(compute_rmsf(xyz), 10 * mdtraj.rmsf(trajectory, trajectory, 0), atol=1e-3)


def test_chunked_rmsf_matches_variance(structure, xyz):
    accumulator = RMSFAccumulator(structure.atoms_angstrom)
    for chunk in np.array_split(xyz, 7):
        accumulator.update(chunk)
    np.testing.assert_allclose(accumulator.rmsf, np.sqrt(xyz.var(axis=0).sum(axis=-1)), atol=1e-7)
