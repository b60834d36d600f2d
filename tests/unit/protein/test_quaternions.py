"""Quaternion conversions against SciPy, for arrays and for tensors."""

import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

from kinemol.protein.quaternions import convert_matrix_to_quaternion, convert_quaternion_to_matrix

# Rotations by almost 180° are where a conversion loses precision.
ROTATIONS = Rotation.concatenate([Rotation.random(200, rng=0), Rotation.from_rotvec((np.pi - 1e-6) * np.eye(3))])
QUATERNIONS = ROTATIONS.as_quat(canonical=True, scalar_first=True)
pytestmark = pytest.mark.parametrize("convert", [np.asarray, torch.tensor])


def test_quaternion_matches_scipy(convert):
    np.testing.assert_allclose(convert_matrix_to_quaternion(convert(ROTATIONS.as_matrix())), QUATERNIONS, atol=1e-12)


def test_matrix_of_unnormalized_quaternion_matches_scipy(convert):
    np.testing.assert_allclose(
        convert_quaternion_to_matrix(convert(3 * QUATERNIONS)), ROTATIONS.as_matrix(), atol=1e-12
    )
