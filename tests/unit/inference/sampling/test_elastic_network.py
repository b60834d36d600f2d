"""The elastic network and its Gaussian, against dense linear algebra."""

import numpy as np
import pytest
import torch
from scipy import sparse
from scipy.linalg import expm
from scipy.spatial.transform import Rotation

import kinemol
from kinemol.inference.sampling import elastic_network, sparse_gaussian


@pytest.mark.parametrize("convert", [np.asarray, torch.tensor])
def test_sample_covariance_is_inverse_precision(convert, monkeypatch):
    monkeypatch.setattr(sparse_gaussian, "_PANEL_ROW_COUNT", 16)
    factor = sparse.random_array((40, 40), density=0.08, rng=0)
    precision = factor.T @ factor + sparse.eye_array(40)
    basis = sparse_gaussian.SparseGaussian(precision).transform(convert(np.eye(40)))
    np.testing.assert_allclose(basis.T @ basis, np.linalg.inv(precision.toarray()), atol=1e-10)


def test_precision_is_hessian_of_spring_energy(chignolin_path):
    network = elastic_network.ElasticNetwork(kinemol.read_structure(chignolin_path))
    structure = network.structure
    xyz = structure.atoms_angstrom
    residue_indices = structure.atom_residue_indices
    rest_lengths = np.linalg.norm(xyz[:, None] - xyz, axis=-1)
    stiffness = np.exp((3 - rest_lengths.clip(1.3)) / elastic_network.SPRING_DECAY_ANGSTROM)
    stiffness *= (rest_lengths < elastic_network.SPRING_CUTOFF_ANGSTROM) & (residue_indices[:, None] < residue_indices)
    atom_index = structure.atom_index
    stiffness[atom_index[:-1, 1:3, None], atom_index[1:, None, :2]] += elastic_network.PEPTIDE_STIFFNESS

    twists = 1e-6 * np.random.default_rng(0).normal(size=(10, 6))
    rotation_vectors = np.einsum("rij,rj->ri", structure.frames.rotation, twists[:, :3])[residue_indices]
    translations = np.einsum("rij,rj->ri", structure.frames.rotation, twists[:, 3:])[residue_indices]
    centres = structure.frames.origin[residue_indices]
    displaced_xyz = Rotation.from_rotvec(rotation_vectors).apply(xyz - centres) + centres + translations
    lengths = np.linalg.norm(displaced_xyz[:, None] - displaced_xyz, axis=-1)
    expected_energy = (stiffness * (lengths - rest_lengths) ** 2).sum()

    basis = network.gaussian.transform(np.eye(60))
    quadratic_form = twists.ravel() @ np.linalg.solve(basis.T @ basis, twists.ravel())
    assert quadratic_form / expected_energy == pytest.approx(1, abs=1e-3)


def test_twist_exponential_matches_matrix_exponential():
    twist = np.array([0.9, -1.2, 0.4, 3.0, 1.0, -2.0])
    generator = np.zeros((4, 4))
    generator[:3, :3] = np.cross(np.eye(3), twist[:3])
    generator[:3, 3] = twist[3:]
    quaternion, translation = elastic_network.exponentiate_twists(twist)
    np.testing.assert_allclose(Rotation.from_quat(quaternion, scalar_first=True).as_matrix(), expm(generator)[:3, :3])
    np.testing.assert_allclose(translation, expm(generator)[:3, 3])
