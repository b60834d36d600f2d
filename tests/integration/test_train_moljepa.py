"""Training a MolJEPA-World, and the heads that the saved model offers."""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch

import kinemol
from kinemol import KinemolError, demo_data, load_pretrained, prepare_coords
from kinemol.configs.recipe import read_moljepa_recipe
from kinemol.data.calpha_dataset import load_calpha_datasets
from kinemol.data.calpha_replicas import ArrayUnits
from kinemol.data.discovery import discover_datasets
from kinemol.training.moljepa.train import train_moljepa


def test_saved_model_offers_only_heads_with_targets(quick_recipe_paths, tmp_path, chignolin_trajectory):
    output_directory = tmp_path / "model"
    trained_model = kinemol.train(
        "moljepa",
        demo_data.TRAJECTORY,
        output_directory,
        top=demo_data.STRUCTURE,
        recipe=quick_recipe_paths["moljepa"],
        temperature_kelvin=390,
        lag_ns=10,
    )
    model = load_pretrained(output_directory)
    positions = prepare_coords(chignolin_trajectory.xyz[:3, chignolin_trajectory.topology.select("name CA")] * 10)
    inputs = (torch.full((3, 10), 6), positions, None, kinemol.esm_embeddings(trained_model, "YYDPETGTWY"), [390.0])
    z = model.encode(*inputs)
    assert torch.equal(model.advance(z, 30), trained_model.advance(trained_model.encode(*inputs), 30))
    assert model.config.prst == "round2"
    assert json.loads((output_directory / "run.json").read_text())["prst"]["real_pairs"] == 500
    stored_heads = json.loads((output_directory / "config.json").read_text())["trained_heads"]
    assert stored_heads == ["distogram", "descriptors", "electrostatics", "displacement_20", "displacement_40", "prst"]
    assert model.advance(z, 40, v2=True).shape == z.shape
    with pytest.raises(KinemolError, match=r"no training targets.*forces"):
        model.forces(*inputs)
    with pytest.raises(KinemolError, match=r"no training targets.*displacement_80"):
        model.advance(z, 80, v2=True)  # 40 ns, and the trajectory spans 30 ns


def test_paper_recipe_runs(tiny_esm_directory, chignolin_trajectory):
    recipe = read_moljepa_recipe("paper")
    recipe = replace(
        recipe,
        model={"esm_model": tiny_esm_directory},
        data=replace(recipe.data, head_steps=1),
        optimiser=replace(recipe.optimiser, steps=2),
    )
    datasets = load_calpha_datasets(discover_datasets([chignolin_trajectory[:200]], None, 390), ArrayUnits())
    output = train_moljepa(datasets, recipe)
    assert np.isfinite(output.losses).all()
    assert output.model.config.step_ns == pytest.approx(0.02)
