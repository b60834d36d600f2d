"""Training one VAMPNet on several proteins, each with its own VAMP-2 score."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import torch

from kinemol.configs.recipe import VAMPNetRecipe
from kinemol.configs.vampnet import VAMPNetConfig
from kinemol.homology.structure_elements import StructureElements
from kinemol.modeling.vampnet.model import VAMPNet
from kinemol.training.runner import TrainingRunner
from kinemol.training.trainer import TrainingStage, fork_torch_seed, train_model
from kinemol.training.vampnet.objective import build_vamp2_objective
from kinemol.utils.arrays import Array

_MIN_STEP_COUNT = 30
_STATISTICS_FRAMES_PER_REPLICA = 1000
_VAMPNET_STAGE = TrainingStage("training-the-vampnet", "Training the VAMPNet")


def _initialize_input_buffers(model: VAMPNet, features: Sequence[Sequence[Array]], elements: StructureElements) -> None:
    """Store `elements` and the standardization statistics of `features` in the buffers of `model`."""
    samples = np.concatenate(
        [
            replica[:: max(1, len(replica) // _STATISTICS_FRAMES_PER_REPLICA)]
            for replicas in features
            for replica in replicas
        ]
    )
    standard_deviations = samples.std(axis=0)
    # The offset prevents amplification of an element that is rarely activated.
    scale = standard_deviations + 0.5 * standard_deviations.mean() + 1e-6
    buffers = elements.get_arrays() | {"mean": samples.mean(axis=0), "scale": scale}
    model.load_state_dict({name: torch.tensor(values) for name, values in buffers.items()}, strict=False)


def _compute_step_count(features: Sequence[Sequence[Array]], lags_frames: Sequence[int], recipe: VAMPNetRecipe) -> int:
    """Return the recipe's step count, capped at `max_epochs` epochs because small datasets overfit quickly."""
    settings = recipe.data
    frame_counts = [
        [len(replica) for replica in replicas if len(replica) > lag_frames]
        for replicas, lag_frames in zip(features, lags_frames, strict=True)
    ]
    pairs_per_protein = [
        np.minimum(counts, settings.pairs_per_replica).mean() * min(len(counts), settings.replicas_per_protein)
        for counts in frame_counts
    ]
    pairs_per_step = np.mean(pairs_per_protein) * min(len(frame_counts), settings.proteins_per_step)
    max_step_count = int(settings.max_epochs * sum(map(sum, frame_counts)) / pairs_per_step)
    return min(recipe.optimiser.steps, max(_MIN_STEP_COUNT, max_step_count))


def train_vampnet(
    features: Sequence[Sequence[Array]],
    lags_frames: Sequence[int],
    config: VAMPNetConfig,
    elements: StructureElements,
    recipe: VAMPNetRecipe,
    seed: int,
    *,
    parent: VAMPNet | None = None,
    device: torch.device | None = None,
    runner: TrainingRunner | None = None,
    validation: tuple[Sequence[Sequence[Array]], Sequence[int]] | None = None,
) -> tuple[VAMPNet, list[float]]:
    """Train a VAMPNet, and return it with the loss of each step.

    Args:
        features: For each protein and replica, homology vectors with shape (frames, features).
        lags_frames: Lag of each protein.
        config: Architecture and domain of the network.
        elements: The structure elements that `features` were computed with.
        recipe: Batch sizes and optimiser settings.
        seed: Seed of the initial weights and of the batches.
        parent: A model that supplies the initial weights, elements and input statistics.
        device: Training device.
        runner: Handles progress, checkpoints and distribution.
        validation: The `features` and `lags_frames` of held-out proteins.
    """
    with fork_torch_seed(seed):
        model = VAMPNet(config)
    if parent is None:
        _initialize_input_buffers(model, features, elements)
    else:
        model.load_state_dict(parent.state_dict())
    torch.nn.Module.to(model, device)
    settings = replace(recipe.optimiser, steps=_compute_step_count(features, lags_frames, recipe))
    objective = build_vamp2_objective(model, recipe, features, lags_frames)
    validation_objective = None if validation is None else build_vamp2_objective(model, recipe, *validation)
    losses = train_model(model, objective, settings, seed, runner, _VAMPNET_STAGE, validation_objective)
    return model, losses
