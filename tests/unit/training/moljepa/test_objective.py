"""The losses on the latents."""

import numpy as np
import pytest
import torch

from kinemol import MolJEPAConfig
from kinemol.configs.recipe import OptimiserSettings, read_moljepa_recipe
from kinemol.modeling.moljepa.koopman import KoopmanOperator
from kinemol.training.moljepa.objective import compute_latent_losses
from kinemol.training.trainer import train_model


@pytest.mark.slow
def test_operator_learns_timescales_of_linear_process():
    torch.manual_seed(0)
    operator = KoopmanOperator(MolJEPAConfig(real_modes=3, complex_modes=1, step_ns=0.1))
    timescales_ns = torch.tensor([20.0, 5.0, 1.0, 3.0, 3.0])
    loss_weights = read_moljepa_recipe("paper").data

    def compute_losses(rng):
        tau_ns = 0.5 * torch.randint(1, 20, (512, 1))
        start = torch.randn(512, 5)
        noise = torch.sqrt(1 - torch.exp(-2 * tau_ns / timescales_ns)) * torch.randn(512, 5)
        end = torch.exp(-tau_ns / timescales_ns) * start + noise
        losses = compute_latent_losses(operator, start, end, torch.stack([start, end]), tau_ns)
        yield sum(getattr(loss_weights, name) * loss for name, loss in losses.items())

    train_model(operator, compute_losses, OptimiserSettings(500, 0.03, 0.5, warmup_steps=10), 0)
    np.testing.assert_allclose(operator.timescales_ns, timescales_ns[:4], rtol=0.1)
