"""The Triton kernels against autograd and the CPU kernels: on a GPU if there is one, else in Triton's interpreter."""

import copy

import numpy as np
import pytest
import torch
from support.structures import build_backbone

import kinemol
from kinemol import demo_data
from kinemol.inference.dynamics.langevin import build_extended_chain
from kinemol.inference.sampling import chain_constraints, projection, sampler

pytest.importorskip("triton")
from kinemol.inference.dynamics.cuda_forces import TritonForceEvaluator

DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
pytestmark = [
    pytest.mark.slow,
    # The interpreter runs masked lanes through NumPy too.
    pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore::DeprecationWarning", "ignore::UserWarning"),
]


def assert_forces_match_autograd(model, sequence, xyz):
    expected = copy.deepcopy(model).double()(xyz, sequence)
    evaluator = TritonForceEvaluator(model.to(DEVICE), sequence, len(xyz))
    energies, forces = evaluator(torch.tensor(xyz, device=DEVICE))
    np.testing.assert_allclose(energies.cpu(), expected.energy, rtol=1e-5, atol=1e-3)
    np.testing.assert_allclose(forces.cpu(), expected.forces, atol=2e-3)


def test_chiral_model_forces_match_autograd():
    positions = kinemol.read_structure(demo_data.STRUCTURE).xyz_angstrom[:, 1]
    xyz = positions + np.random.default_rng(0).normal(1e4, 0.15, (2, 10, 3))
    assert_forces_match_autograd(kinemol.CGSchNet.from_pretrained("cgschnet-chignolin"), None, xyz)


def test_forces_match_autograd_with_odd_width_and_several_blocks():
    torch.manual_seed(0)
    model = kinemol.CGSchNet(kinemol.CGSchNetConfig(width=40, num_layers=1, cutoff_angstrom=8.0)).eval()
    torch.nn.init.normal_(model.priors.dihedrals)
    xyz = build_backbone(70)[:, 1] + np.random.default_rng(0).normal(0, 0.1, (1, 70, 3))
    assert_forces_match_autograd(model, "ACDEFGHIKL" * 7, xyz)


def test_broken_bond_gives_nan_energy_in_its_replica_only():
    xyz = np.stack([build_extended_chain(10)] * 2)
    xyz[1, 5:, 0] += 3
    evaluator = TritonForceEvaluator(kinemol.CGSchNet.from_pretrained("cgschnet-chignolin").to(DEVICE), None, 2)
    energies, _ = evaluator(torch.tensor(xyz, device=DEVICE))
    assert energies.isnan().tolist() == [False, True]


def shorten_minimizer(monkeypatch, module, iteration_count, ramp_iteration_count):
    settings = module._MINIMIZER_SETTINGS._replace(
        iteration_count=iteration_count, ramp_iteration_count=ramp_iteration_count
    )
    monkeypatch.setattr(module, "_MINIMIZER_SETTINGS", settings)


def test_minimizer_matches_cpu_kernel(monkeypatch):
    shorten_minimizer(monkeypatch, projection, 4, 0)
    structure = kinemol.read_structure(demo_data.STRUCTURE)
    projector = projection.GeometryProjection(structure)
    noise = np.random.default_rng(0).normal(0, 0.5, (2, *structure.atoms_angstrom.shape))
    xyz = np.float32(structure.atoms_angstrom + noise)
    torsions = np.float32([structure.torsions] * 2)
    expected_xyz, expected_violations = projector._minimize(xyz, torsions)
    actual_xyz, violations = projector._minimize(torch.tensor(xyz).to(DEVICE), torch.tensor(torsions).to(DEVICE))
    np.testing.assert_allclose(actual_xyz.cpu(), expected_xyz, atol=1e-3)
    np.testing.assert_array_equal(violations.cpu(), expected_violations)
    assert 0 < expected_violations.mean() < 1


def test_tensor_geometry_gives_same_frames_as_numpy(monkeypatch):
    if DEVICE.type == "cpu":  # the interpreter is slow
        shorten_minimizer(monkeypatch, projection, 2, 0)
        shorten_minimizer(monkeypatch, chain_constraints, 3, 2)
    expected = kinemol.sample(demo_data.STRUCTURE, 1, device="cpu")
    monkeypatch.setattr(sampler, "supports_triton", lambda device: True)
    actual = kinemol.sample(demo_data.STRUCTURE, 1, device=DEVICE)
    np.testing.assert_allclose(actual.xyz, expected.xyz, atol=1e-3)
