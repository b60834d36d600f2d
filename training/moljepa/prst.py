"""Fitting the PRST corrections with the encoder frozen."""

import numpy as np
import torch
from torch import Tensor

from kinemol.configs.recipe import MolJEPAData
from kinemol.modeling.moljepa.koopman import KoopmanOperator
from kinemol.training.moljepa.dataset import LatentDataset

_ROLLOUT_ROUND_COUNT = 2  # after round 1
_MAX_ROLLOUT_BLOCKS = 5
_RIDGE_PENALTY = 0.02  # relative to the latent's variance
_MAX_SPECTRAL_RADIUS = 0.999


def _compute_spectral_radius(matrix: Tensor) -> Tensor:
    return torch.linalg.eigvals(matrix).abs().max()


def _solve_correction(operator: KoopmanOperator, start_latents: Tensor, end_latents: Tensor) -> Tensor:
    """Return the ridge regression of the operator's error on the latent, shrunk until a corrected block contracts."""
    block_ns = operator.config.block_ns
    identity = torch.eye(start_latents.shape[1], device=start_latents.device)
    inputs = (start_latents - operator.z_mean).double()
    errors = (end_latents - operator(start_latents, block_ns)).double()
    gram_matrix = inputs.T @ inputs
    penalty = _RIDGE_PENALTY * gram_matrix.diagonal().mean() * identity
    correction = torch.linalg.solve(gram_matrix + penalty, inputs.T @ errors).T.float()
    linear_part = (operator.apply_linear_part(operator.centre + identity, block_ns) - operator.centre).T
    max_radius = max(_MAX_SPECTRAL_RADIUS, float(_compute_spectral_radius(linear_part)))
    while _compute_spectral_radius(linear_part + correction) > max_radius + 1e-6:
        correction = correction * 0.9
    return correction


@torch.no_grad()
def fit_prst_corrections(
    operator: KoopmanOperator, latents: LatentDataset, settings: MolJEPAData, seed: int
) -> dict[str, int]:
    """Fit `operator.corrections` and `operator.z_mean` in place.

    Round 1 uses pairs from the data. Each later round adds pairs that start at the end of one of the model's rollouts.
    Such a latent is accepted if it is nearer to the true frame's latent than the rollout's start is. Its target is the
    true latent one block later.

    Args:
        operator: The trained operator.
        latents: The frozen encoder's latents, which must have frames one block apart.
        settings: The numbers of pairs to draw.
        seed: The seed of the draws.

    Returns:
        The numbers of "real_pairs" and of accepted "generated_pairs".
    """
    rng = np.random.default_rng(seed)
    block_ns = operator.config.block_ns
    operator.z_mean.copy_(latents.mean)
    start_latents, end_latents = latents.sample_paths(block_ns, 1, settings.real_pairs, rng)
    real_pair_count = len(start_latents)
    operator.corrections[:] = _solve_correction(operator, start_latents, end_latents)
    path_count = settings.generated_pairs // _MAX_ROLLOUT_BLOCKS // _ROLLOUT_ROUND_COUNT
    for _ in range(_ROLLOUT_ROUND_COUNT):
        for block_count in range(1, _MAX_ROLLOUT_BLOCKS + 1):
            paths = latents.sample_paths(block_ns, block_count + 1, path_count, rng)
            predicted = operator.advance_with_correction(paths[0], block_count, operator.corrections[1])
            is_accepted = (predicted - paths[-2]).norm(dim=1) < (paths[0] - paths[-2]).norm(dim=1)
            start_latents = torch.cat([start_latents, predicted[is_accepted]])
            end_latents = torch.cat([end_latents, paths[-1, is_accepted]])
        operator.corrections[1] = _solve_correction(operator, start_latents, end_latents)
    return {"real_pairs": real_pair_count, "generated_pairs": len(start_latents) - real_pair_count}
