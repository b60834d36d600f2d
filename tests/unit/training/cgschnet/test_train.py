"""The bundled CGSchNet recipes."""

from dataclasses import replace

import numpy as np
import pytest
from support.force_field_data import simulate_reference_dataset

from kinemol.configs.recipe import read_cgschnet_recipe
from kinemol.training.cgschnet.train import train_cgschnet


@pytest.mark.parametrize(
    ("recipe_name", "expected_round_count"),
    [("paper", 0), ("protein-g", 1), ("a3d", 1), ("msm", 1), ("energy-matching", 0), ("force-matching", 0)],
)
@pytest.mark.slow
def test_bundled_recipe_trains(recipe_name, expected_round_count):
    recipe = read_cgschnet_recipe(recipe_name)
    data_settings = replace(
        recipe.data,
        beads_per_step=40,
        rounds=1,
        steps_per_round=2,
        replicas=2,
        bead_steps=5000,
        frames_per_state=1,
        lag_ns=0.0,
    )
    recipe = replace(recipe, data=data_settings, optimiser=replace(recipe.optimiser, steps=2))
    output = train_cgschnet([simulate_reference_dataset()], recipe)
    assert np.isfinite(output.losses).all()
    assert len(output.divergences) == expected_round_count
