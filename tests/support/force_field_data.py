"""Cα data with exact forces, and small recipes to train on it."""

from dataclasses import replace
from functools import cache

import numpy as np

import kinemol
from kinemol import demo_data
from kinemol.configs.recipe import read_cgschnet_recipe
from kinemol.data.calpha_dataset import CalphaDataset
from kinemol.data.calpha_replicas import CalphaReplica
from kinemol.inference.dynamics.langevin import LangevinIntegrator
from kinemol.io.partial_structure_reader import read_calpha_trace


@cache
def simulate_reference_dataset():
    """Return four replicas of 1,000 frames from the bundled chignolin force field. Callers must not modify them."""
    trace = read_calpha_trace(demo_data.STRUCTURE)
    integrator = LangevinIntegrator(kinemol.CGSchNet.from_pretrained("cgschnet-chignolin"))
    integrator_state = integrator.initialize_state(np.tile(trace.atoms_angstrom, (4, 1, 1)), 0)
    trajectories = integrator.run(integrator_state, 1000, 50).xyz_angstrom
    replicas = []
    for index, xyz in enumerate(trajectories - trajectories.mean(axis=2, keepdims=True)):
        forces = integrator.compute_energy_and_forces(xyz)[1].astype(np.float32)
        replicas.append(CalphaReplica(str(index), xyz, forces, np.zeros(len(xyz))))
    return CalphaDataset("reference", trace, 390.0, replicas)


def build_small_recipe(step_count, **data_settings):
    """Return the laptop recipe with a narrow network, `step_count` steps, and `data_settings`."""
    recipe = read_cgschnet_recipe("laptop")
    return replace(
        recipe,
        model=recipe.model | {"width": 16},
        data=replace(recipe.data, **data_settings),
        optimiser=replace(recipe.optimiser, steps=step_count, warmup_steps=20),
    )
