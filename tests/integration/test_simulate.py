"""The physics of CGSchNet and its integrator, and `simulate`."""

import json
import signal

import mdtraj
import numpy as np
import pytest
import torch
from scipy import stats
from scipy.spatial.transform import Rotation
from support.processes import run_cli, start_subprocess, wait_until
from support.structures import format_pdb_chain, write_pdb_text

import kinemol
from kinemol import KinemolError
from kinemol.inference.dynamics.langevin import LangevinIntegrator, build_extended_chain
from kinemol.metrics.observables import compute_rmsd
from kinemol.modeling.cgschnet.model import ContinuousFilterConvolution
from kinemol.modeling.chain_geometry import compute_internal_coordinates
from kinemol.training.cgschnet.compiled_convolution import CompiledConvolution
from kinemol.utils.units import BOLTZMANN_KCAL_PER_MOL_KELVIN, KCAL_PER_MOL_IN_MD_UNITS

BUNDLED_MODEL_NAME = "cgschnet-chignolin"


def build_random_model(**settings):
    torch.manual_seed(0)
    model = kinemol.CGSchNet(kinemol.CGSchNetConfig(**{"width": 32, "num_layers": 2} | settings)).eval()
    with torch.no_grad():
        model.readout.weight *= 10
        for name, values in model.named_parameters():
            values += 0.2 * torch.randn_like(values) * name.endswith(("bias", "dihedrals"))
    return model


@pytest.fixture(scope="module")
def calpha_angstrom(chignolin_trajectory):
    return chignolin_trajectory.xyz[::50, chignolin_trajectory.topology.select("name CA")].astype(float) * 10


@pytest.fixture(scope="module")
def bundled_model():
    return kinemol.CGSchNet.from_pretrained(BUNDLED_MODEL_NAME)


def test_forces_equal_finite_differences(calpha_angstrom):
    model, x = build_random_model(chiral=True, sequences=["YYDPETGTWY"]).double(), torch.tensor(calpha_angstrom[:1])
    steps = 1e-5 * torch.eye(30, dtype=torch.float64).view(30, 10, 3)
    gradients = (model(x + steps).energy - model(x - steps).energy) / 2e-5
    np.testing.assert_allclose(model(x).forces.ravel(), -gradients, atol=1e-5)


def test_energy_is_invariant_to_rigid_motion_but_not_reflection(bundled_model, calpha_angstrom):
    rotation, reference = Rotation.random(rng=0).as_matrix(), bundled_model(calpha_angstrom)
    moved = bundled_model(calpha_angstrom @ rotation + [3, -20, 7])
    np.testing.assert_allclose(moved.energy, reference.energy, atol=2e-3)
    np.testing.assert_allclose(moved.forces, reference.forces.numpy() @ rotation, atol=2e-2)
    assert (bundled_model(calpha_angstrom * [1, 1, -1]).energy - reference.energy).mean() > 3


def test_energy_is_smooth_at_cutoff():
    model, x = build_random_model(cutoff_angstrom=9.9).double(), torch.tensor(build_extended_chain(4))[None]
    x = x * 9.9 / (x[0, 3] - x[0, 0]).norm()
    inside, outside = (model(x * factor, "AKLG") for factor in (1 - 1e-9, 1 + 1e-9))
    np.testing.assert_allclose(inside.energy, outside.energy, atol=1e-5)
    np.testing.assert_allclose(inside.forces, outside.forces, atol=1e-5)


@pytest.mark.parametrize("settings", [{"width": 128, "num_layers": 4}, {"width": 20, "chiral": True}, None])
def test_compiled_forces_equal_autograd(settings, bundled_model, calpha_angstrom, tmp_path):
    model, sequence, x = bundled_model, None, calpha_angstrom
    if settings:
        helix = kinemol.read_structure(write_pdb_text(tmp_path, format_pdb_chain()))
        model, sequence = build_random_model(**settings), helix.sequence
        x = helix.frames.origin + np.random.default_rng(0).normal(0, 0.2, (3, len(helix), 3))
    energy, forces = LangevinIntegrator(model, sequence).compute_energy_and_forces(x)
    exact = model(x - x.mean(axis=1, keepdims=True), sequence)
    np.testing.assert_allclose(forces, exact.forces, atol=1e-3)
    np.testing.assert_allclose(energy, exact.energy, atol=1e-3)


def test_compiled_convolution_gradients_equal_reference(calpha_angstrom):
    model, gradients = build_random_model(chiral=True).train(), []
    for convolution in (ContinuousFilterConvolution, CompiledConvolution):
        output = model(calpha_angstrom, "YYDPETGTWY", convolution)
        parts = torch.autograd.grad(output.forces.square().mean() + output.energy.var(), list(model.parameters()))
        gradients.append(torch.cat([part.ravel() for part in parts]))
    assert (gradients[0] - gradients[1]).norm() < 2e-3 * gradients[0].norm()


def test_energy_is_conserved_without_friction(calpha_angstrom):
    model = kinemol.CGSchNet.from_pretrained(BUNDLED_MODEL_NAME, friction_per_ps=0.0, step_fs=2.0)
    integrator, total_energies, potentials = LangevinIntegrator(model), [], []
    state = integrator.initialize_state(calpha_angstrom[:2], 0)
    for _ in range(40):
        potentials.append(integrator.run(state, 1, 250).potential_kcal_per_mol[:, 0])
        total_energies.append(
            potentials[-1]
            + 0.5 * model.config.mass_dalton * (state.velocities**2).sum(axis=(1, 2)) / KCAL_PER_MOL_IN_MD_UNITS
        )
    assert np.ptp(total_energies, axis=0).max() < 0.03
    assert np.ptp(potentials, axis=0).min() > 3


@pytest.mark.slow
def test_prior_potential_yields_boltzmann_distribution():
    """With the priors alone, bonds, angles and dihedrals are independent, and each has a density in closed form."""
    model, kt = build_random_model(friction_per_ps=5.0, num_layers=1), BOLTZMANN_KCAL_PER_MOL_KELVIN * 300
    with torch.no_grad():
        for values in (model.readout.weight, model.priors.repulsion, model.priors.dihedrals):
            values.zero_()
        model.priors.dihedrals[:, 0, 1] = -kt  # the density goes as exp(sin φ)
    integrator = LangevinIntegrator(model, "AAAA")
    frames = integrator.run(integrator.initialize_state(np.tile(build_extended_chain(4), (8, 1, 1)), 0), 1500, 200)
    lengths, cosines, dihedrals = (
        x.numpy().ravel() for x in compute_internal_coordinates(torch.tensor(frames.xyz_angstrom))
    )
    assert frames.kinetic_temperature_kelvin.mean() == pytest.approx(300, rel=0.015)
    bond_length_std = (kt / 100) ** 0.5
    exact = [
        (lengths, stats.norm(3.8 + 2 * bond_length_std**2 / 3.8, bond_length_std)),
        (cosines, stats.beta(2 / kt + 1, 4 / kt + 1, loc=-1, scale=2)),
        (np.mod(dihedrals + np.pi / 2, 2 * np.pi) - np.pi, stats.vonmises(1)),
    ]
    assert max(stats.kstest(values, distribution.cdf).statistic for values, distribution in exact) < 0.02


def test_batched_and_compiled_integrators_agree(bundled_model, calpha_angstrom):
    integrators = [LangevinIntegrator(bundled_model, batched=batched) for batched in (False, True)]
    compiled_frames, batched_frames = (x.run(x.initialize_state(calpha_angstrom[:3], 1), 4, 10) for x in integrators)
    np.testing.assert_allclose(compiled_frames.xyz_angstrom, batched_frames.xyz_angstrom, atol=2e-3)
    np.testing.assert_allclose(
        compiled_frames.kinetic_temperature_kelvin, batched_frames.kinetic_temperature_kelvin, rtol=2e-3
    )


def test_neighbour_list_includes_all_pairs():
    integrator = LangevinIntegrator(build_random_model(cutoff_angstrom=8.0), "A" * 30)
    frames = integrator.run(integrator.initialize_state(build_extended_chain(30)[None], 0), 30, 100)
    np.testing.assert_allclose(
        integrator.compute_energy_and_forces(frames.xyz_angstrom[0])[0], frames.potential_kcal_per_mol[0], atol=2e-3
    )


@pytest.mark.parametrize("batched", [False, True])
def test_instability_stops_only_affected_replica(bundled_model, calpha_angstrom, batched):
    integrator = LangevinIntegrator(bundled_model, batched=batched)
    state = integrator.initialize_state(calpha_angstrom[:2], 0)
    assert integrator.run(state, 2, 5).is_stable.all()
    state.velocities[1, 4] = 500
    frames = integrator.run(state, 3, 5)
    assert frames.is_stable.tolist() == [[True] * 3, [False] * 3]
    assert state.step_counts.tolist() == [25, 10]


def test_unstable_replicas_are_reported_and_stable_frames_kept(chignolin_path, tmp_path):
    model = kinemol.CGSchNet.from_pretrained(BUNDLED_MODEL_NAME, step_fs=43.0)
    with pytest.warns(UserWarning, match="blew up at step"):
        ensemble = kinemol.simulate(chignolin_path, 3000, stride=5, model=model, output=tmp_path)
    run = json.loads((tmp_path / "run.json").read_text())
    assert all(run["replica_frames"][x["replica"]] == (x["step"] - 1) // 5 for x in run["blown_up"])
    assert len(ensemble) == sum(run["replica_frames"]) > 0
    assert np.linalg.norm(np.diff(ensemble.xyz, axis=1), axis=-1).max() < 0.551


@pytest.mark.slow
def test_chignolin_folds_from_a_straight_chain(chignolin_path):
    ensemble = kinemol.simulate(chignolin_path, 200_000, replicas=8, extended=True)
    native = kinemol.read_structure(chignolin_path).frames.origin
    distance, mirrored = (compute_rmsd(ensemble.xyz * 10, native * [1, 1, side]) for side in (1, -1))
    transition_count = sum(np.count_nonzero(np.diff(x[(x < 1.8) | (x > 4.5)] > 3)) for x in distance.reshape(8, -1))
    assert transition_count >= 80
    assert 0.15 < np.mean(distance < 2.5) < 0.55
    assert np.mean(mirrored < np.minimum(1.8, distance)) < 0.002


def test_replicas_are_independent(chignolin_path):
    single_replica_xyz, three_replica_xyz = (
        kinemol.simulate(chignolin_path, 1000, replicas=n, seed=4).xyz for n in (1, 3)
    )
    assert np.array_equal(single_replica_xyz, three_replica_xyz[:10])
    assert not np.allclose(three_replica_xyz[:10], three_replica_xyz[10:20], atol=0.01)


@pytest.mark.slow
def test_interrupted_run_resumes_to_identical_frames(chignolin_path, tmp_path, monkeypatch):
    options = ["simulate", chignolin_path, "--steps", 100_000, "--replicas", 2, "-o"]
    # A shell's background jobs, and so their children, ignore Ctrl-C.
    process = start_subprocess(
        "kinemol", *options, tmp_path / "a", preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    )
    wait_until((tmp_path / "a/unfinished/state.npz").exists)
    assert "Another kinemol" in run_cli(monkeypatch, *options, tmp_path / "a")
    process.send_signal(signal.SIGINT)
    assert "again to resume" in process.communicate()[1]
    assert process.returncode == 130
    with (tmp_path / "a/unfinished/replica_0.xtc").open("ab") as file:
        file.write(b"half a frame")
    assert "other settings" in run_cli(monkeypatch, *options, tmp_path / "a", "--seed", 1)
    assert [run_cli(monkeypatch, *options, tmp_path / name) for name in "ab"] == [0, 0]
    for name in ("ensemble.xtc", "frames.csv"):
        assert (tmp_path / "a" / name).read_bytes() == (tmp_path / "b" / name).read_bytes()
    run = json.loads((tmp_path / "a/run.json").read_text())
    assert 0 < run["resumed_at_step"] < 100_000
    assert "not physical" in run["time"]
    assert sorted(x.name for x in (tmp_path / "a").iterdir()) == sorted(x.name for x in (tmp_path / "b").iterdir())
    assert mdtraj.load(tmp_path / "a/ensemble.xtc", top=tmp_path / "a/topology.pdb").xyz.shape == (2000, 10, 3)
    assert "already exists" in run_cli(monkeypatch, *options, tmp_path / "a")
    assert len(kinemol.simulate(tmp_path / "a/topology.pdb", 100, replicas=1)) == 1  # Cα atoms are enough


def test_input_outside_domain_is_rejected(chignolin_path, tmp_path):
    with pytest.raises(KinemolError, match="kinemol train cgschnet TRAJECTORY"):
        kinemol.simulate(write_pdb_text(tmp_path, format_pdb_chain()), output=tmp_path / "out")
    with pytest.raises(KinemolError, match="at 390 K"):
        kinemol.simulate(chignolin_path, temperature_kelvin=300)
    with pytest.raises(KinemolError, match="type marsfm"):
        kinemol.simulate(chignolin_path, model="marsfm-native")
    with pytest.raises(KinemolError, match="longer `stride`"):
        kinemol.simulate(chignolin_path, 10**10)
    assert not (tmp_path / "out").exists()
