"""The regression of the PRST correction."""

import pytest
import torch

from kinemol import MolJEPAConfig
from kinemol.modeling.moljepa.koopman import KoopmanOperator
from kinemol.training.moljepa.prst import _solve_correction


@pytest.fixture
def operator():
    torch.manual_seed(0)
    return KoopmanOperator(MolJEPAConfig()).requires_grad_(False)


def test_correction_recovers_known_linear_error(operator):
    start_latents = torch.randn(5000, 32)
    expected = -0.02 * torch.rand(32).diag() + 0.002 * torch.randn(32, 32)
    end_latents = operator(start_latents, 5.5) + start_latents @ expected.T
    torch.testing.assert_close(_solve_correction(operator, start_latents, end_latents), expected, atol=1e-3, rtol=0)


def test_correction_is_stable_for_divergent_targets(operator):
    start_latents = torch.randn(5000, 32)
    correction = _solve_correction(operator, start_latents, 2 * start_latents)
    assert operator.advance_with_correction(start_latents[:5], 2000, correction).abs().max() < 500
