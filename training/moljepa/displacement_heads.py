"""Fitting the v2 displacement heads with the encoder frozen."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from kinemol.configs.recipe import MolJEPAData, OptimiserSettings
from kinemol.modeling.moljepa.model import MolJEPAWorld
from kinemol.training.moljepa.dataset import LatentDataset
from kinemol.training.trainer import train_model

_BATCH_SIZE = 256


def fit_displacement_heads(model: MolJEPAWorld, latents: LatentDataset, settings: MolJEPAData, seed: int) -> list[int]:
    """Train the displacement heads of `model` on `latents` for `settings.head_steps` steps, with the given `seed`.

    Returns:
        The horizons, in frames, of the heads that the data have pairs for. The other heads stay untrained.
    """
    config = model.config
    heads = {
        horizon_frames: head
        for horizon_frames, head in zip(config.v2_frames, model.displacement_heads, strict=True)
        if latents.has_lag(horizon_frames * config.step_ns)
    }

    def compute_losses(rng: np.random.Generator) -> Iterator[Tensor]:
        for horizon_frames, head in heads.items():
            start_latents, end_latents = latents.sample_paths(horizon_frames * config.step_ns, 1, _BATCH_SIZE, rng)
            yield torch.nn.functional.mse_loss(start_latents + head(start_latents), end_latents)

    if heads:
        optimiser_settings = OptimiserSettings(steps=settings.head_steps, learning_rate=3e-3, weight_decay=0.1)
        train_model(torch.nn.ModuleList(heads.values()), compute_losses, optimiser_settings, seed)
    return list(heads)
