"""What the force field's objectives compute and learn."""

from dataclasses import replace

import numpy as np
import pytest
from support.force_field_data import build_small_recipe, simulate_reference_dataset

import kinemol
from kinemol.data.calpha_replicas import CalphaReplica
from kinemol.inference.dynamics.langevin import LangevinIntegrator
from kinemol.metrics.divergences import compute_kl_divergence
from kinemol.training.cgschnet.free_energy_target import FreeEnergyTarget
from kinemol.training.cgschnet.objective import ForceMatchingObjective
from kinemol.training.cgschnet.train import train_cgschnet
from kinemol.utils.units import BOLTZMANN_KCAL_PER_MOL_KELVIN


def compute_bond_length_std(xyz):
    return np.linalg.norm(np.diff(xyz, axis=-2), axis=-1).std()


def is_folded(xyz):
    return np.linalg.norm(xyz[..., 0, :] - xyz[..., -1, :], axis=-1) < 9


def count_unfolded_and_folded(xyz):
    return np.bincount(is_folded(xyz).ravel(), minlength=2)


@pytest.mark.slow
@pytest.mark.parametrize(("has_forces", "expected_noise_angstrom"), [(True, 0.15), (False, 0.2)])
def test_force_matching_recovers_forces_and_bond_widths(has_forces, expected_noise_angstrom):
    reference = simulate_reference_dataset()
    *training_replicas, test_replica = reference.replicas
    if not has_forces:
        training_replicas = [replace(replica, forces=None) for replica in training_replicas]
    recipe = build_small_recipe(300, lambda_energy=0, beads_per_step=640)
    model = train_cgschnet([replace(reference, replicas=training_replicas)], recipe).model
    assert model.config.noise_angstrom == expected_noise_angstrom
    force_errors = model(test_replica.xyz).forces.numpy() - test_replica.forces
    assert force_errors.var() < 0.1 * test_replica.forces.var()
    integrator = LangevinIntegrator(model)
    xyz = integrator.run(integrator.initialize_state(test_replica.xyz[:4], 0), 200, 20).xyz_angstrom
    assert compute_bond_length_std(xyz) == pytest.approx(compute_bond_length_std(test_replica.xyz), rel=0.25)


def test_paper_loss_is_weighted_sum_with_optimal_energy_constant():
    reference = simulate_reference_dataset()
    settings = build_small_recipe(1, energy="paper", target="kde", lambda_energy=0.3, beads_per_step=200).data
    model = kinemol.CGSchNet.from_pretrained("cgschnet-chignolin", noise_angstrom=0.0).train()
    target = FreeEnergyTarget(reference, settings, 0)
    shifted_replicas = [replace(replica, forces=replica.forces + 2) for replica in reference.replicas]
    objective = ForceMatchingObjective(model, [replace(reference, replicas=shifted_replicas)], settings, [target])

    frame_indices = np.random.default_rng(5).integers(4000, size=20)
    free_energies = BOLTZMANN_KCAL_PER_MOL_KELVIN * 390 * target.compute_free_energies()[frame_indices]
    residuals = model(reference.xyz[frame_indices]).energy.detach().numpy() - free_energies
    constants = np.linspace(-residuals.max(), -residuals.min(), 2001)
    energy_loss = min(np.mean((residuals + constant) ** 2) for constant in constants)
    loss = objective.compute_loss(0, np.random.default_rng(5))
    assert loss.item() == pytest.approx(0.7 * 4 + 0.3 * energy_loss, rel=2e-3)


@pytest.mark.slow
def test_reweighted_kl_objective_matches_populations_that_forces_do_not_determine():
    """The data keep one folded frame in eight, which changes the populations and not the forces."""
    reference = simulate_reference_dataset()
    replicas = []
    for replica in reference.replicas:
        is_kept = ~is_folded(replica.xyz) | (np.arange(1000) % 8 == 0)
        replicas.append(CalphaReplica("", replica.xyz[is_kept], replica.forces[is_kept], replica.times_ps[is_kept]))
    dataset = replace(reference, replicas=replicas)
    recipe = build_small_recipe(
        1,
        lambda_energy=0.95,
        rounds=4,
        steps_per_round=15,
        bead_steps=500_000,
        bins=6,
        beads_per_step=200,
        round_learning_rate=4e-4,
    )
    recipe = replace(recipe, optimiser=replace(recipe.optimiser, learning_rate=0))
    parent = kinemol.CGSchNet.from_pretrained("cgschnet-chignolin")
    integrator = LangevinIntegrator(train_cgschnet([dataset], recipe, parent=parent).model)
    simulated_xyz = integrator.run(integrator.initialize_state(reference.xyz[::500], 0), 400, 50).xyz_angstrom[:, 50:]
    target_counts = count_unfolded_and_folded(dataset.xyz)
    parent_divergence = compute_kl_divergence(target_counts, count_unfolded_and_folded(reference.xyz))
    assert compute_kl_divergence(target_counts, count_unfolded_and_folded(simulated_xyz)) < parent_divergence / 3
