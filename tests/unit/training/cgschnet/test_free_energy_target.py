"""The free-energy targets are Boltzmann inversions of the data."""

from dataclasses import replace

import numpy as np
import pytest
from support.force_field_data import build_small_recipe, simulate_reference_dataset

from kinemol.training.cgschnet.free_energy_target import FreeEnergyTarget


def build_target(target_name, replicas):
    dataset = replace(simulate_reference_dataset(), replicas=replicas, timestep_override_ns=1.0)
    settings = build_small_recipe(1, target=target_name, tics=1, bins=30, states=8, lag_ns=2.0).data
    return FreeEnergyTarget(dataset, settings, 0)


@pytest.mark.parametrize("target_name", ["histogram", "kde"])
def test_inverse_boltzmann_weights_flatten_tic_histogram(target_name):
    target = build_target(target_name, simulate_reference_dataset().replicas)
    first_tic = target.coordinates[:, 0]
    tic_range = tuple(np.quantile(first_tic, [0.02, 0.98]))
    histogram = np.histogram(first_tic, 4, tic_range, weights=np.exp(target.compute_free_energies()))[0]
    assert histogram.max() < 1.7 * histogram.min()


def test_msm_free_energies_match_state_counts():
    # Stationary populations equal the frame counts only in detailed balance, which short runs from one start lack.
    replicas = simulate_reference_dataset().replicas
    reversed_replicas = [
        replace(replica, xyz=replica.xyz[::-1].copy(), forces=replica.forces[::-1].copy()) for replica in replicas
    ]
    target = build_target("msm", replicas + reversed_replicas)
    expected = -np.log(np.bincount(target.state_path))[target.state_path]
    assert np.corrcoef(target.compute_free_energies(), expected)[0, 1] > 0.95
