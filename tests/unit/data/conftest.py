"""Fixtures of the `kinemol.data` tests."""

import mdtraj
import pytest


@pytest.fixture(scope="package")
def two_state_trajectory(two_state_dataset):
    return mdtraj.load(two_state_dataset.files[0], top=two_state_dataset.top)


@pytest.fixture
def short_trajectory(two_state_trajectory):
    """A copy of the first 30 frames, 10 ps apart."""
    return two_state_trajectory[:30]
