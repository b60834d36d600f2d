"""The shared training loop, on linear regression."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from kinemol import KinemolError
from kinemol.configs.recipe import OptimiserSettings, read_marsfm_recipe
from kinemol.training.checkpointing import CheckpointStore
from kinemol.training.runner import TrainingRunner
from kinemol.training.trainer import TrainingStage, _build_lr_scheduler, train_model


def test_training_converges_to_least_squares_solution():
    rng = np.random.default_rng(0)
    inputs = torch.tensor(rng.normal(size=(50, 3))).float()
    targets = torch.tensor(rng.normal(size=(50, 1))).float()
    layer = torch.nn.Linear(3, 1, bias=False)
    settings = OptimiserSettings(400, 0.05, warmup_steps=5)
    train_model(layer, lambda _: [(layer(inputs) - targets).square().mean()], settings, seed=0)
    np.testing.assert_allclose(layer.weight.detach().T, np.linalg.lstsq(inputs, targets)[0], atol=1e-3)


def test_non_finite_loss_raises():
    layer = torch.nn.Linear(3, 1)
    with pytest.raises(KinemolError, match="diverged"):
        train_model(layer, lambda _: [layer.weight.sum() * np.nan], OptimiserSettings(4, 0.05), seed=0)


def test_stage_resumes_by_identifier_after_label_changes(tmp_path):
    def train_layer(label):
        layer = torch.nn.Linear(3, 1)
        runner = TrainingRunner(checkpoints=CheckpointStore(tmp_path, "fingerprint"))
        stage = TrainingStage("regression", label)
        train_model(layer, lambda _: [layer.weight.square().sum()], OptimiserSettings(4, 0.05), 0, runner, stage)
        return layer.weight, runner.resume_notes

    expected_weight, _ = train_layer("Old label")
    weight, resume_notes = train_layer("New label")
    assert [path.name for path in tmp_path.iterdir()] == ["regression.pt"]
    assert resume_notes == ["Resumed the stage 'New label' after step 4."]
    assert torch.equal(weight, expected_weight)


def test_fast_folder_schedule_has_paper_learning_rates():
    settings = replace(read_marsfm_recipe("fast-folder").optimiser, steps=1000)
    optimiser = torch.optim.Adam([torch.zeros(1, requires_grad=True)])
    scheduler = _build_lr_scheduler(optimiser, settings)
    learning_rates = []
    for _ in range(1000):
        learning_rates.append(scheduler.get_last_lr()[0])
        optimiser.step()
        scheduler.step()
    assert [learning_rates[0], learning_rates[99], learning_rates[-1]] == pytest.approx([4e-7, 1e-5, 1e-9], rel=1e-3)
