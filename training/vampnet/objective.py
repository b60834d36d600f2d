"""The VAMP-2 objective, on time-lagged pairs of several proteins."""

from collections.abc import Iterator, Sequence

import numpy as np
import torch
from torch import Tensor

from kinemol.configs.recipe import VAMPNetRecipe
from kinemol.modeling.vampnet.model import VAMPNet
from kinemol.training.trainer import Objective
from kinemol.utils.arrays import Array
from kinemol.utils.device import autocast_bfloat16


def compute_vamp2_score(instantaneous: Tensor, lagged: Tensor) -> Tensor:
    """Return ‖C₀₀^-½ C₀₁ C₁₁^-½‖² of the network outputs `instantaneous` and `lagged`, each (pairs, outputs).

    The outputs are centred, so the score excludes the contribution of 1 from the constant function.
    """
    instantaneous = instantaneous.double() - instantaneous.double().mean(dim=0)
    lagged = lagged.double() - lagged.double().mean(dim=0)
    ridge = 1e-6 * len(instantaneous) * torch.eye(instantaneous.shape[1], device=instantaneous.device)
    cross_covariance = instantaneous.T @ lagged
    forward_operator = torch.linalg.solve(instantaneous.T @ instantaneous + ridge, cross_covariance)
    backward_operator = torch.linalg.solve(lagged.T @ lagged + ridge, cross_covariance.T)
    return (forward_operator * backward_operator.T).sum()


def build_vamp2_objective(
    model: VAMPNet, recipe: VAMPNetRecipe, features: Sequence[Sequence[Array]], lags_frames: Sequence[int]
) -> Objective:
    """Return an objective that yields one negative VAMP-2 score per sampled protein, scaled to sum to their mean.

    Args:
        model: The network to score.
        recipe: Supplies the batch sizes and the precision.
        features: For each protein and replica, homology vectors with shape (frames, features).
        lags_frames: Lag of each protein.
    """
    usable_features = [
        [replica for replica in replicas if len(replica) > lag_frames]
        for replicas, lag_frames in zip(features, lags_frames, strict=True)
    ]

    def sample_pairs(replicas: Sequence[Array], lag_frames: int, rng: np.random.Generator) -> Array:
        """Return time-lagged pairs with shape (2, pairs, features)."""
        pairs = []
        for replica_index in rng.permutation(len(replicas))[: recipe.data.replicas_per_protein].tolist():
            replica = replicas[replica_index]
            start_count = len(replica) - lag_frames
            start_indices = rng.choice(start_count, min(recipe.data.pairs_per_replica, start_count), replace=False)
            pairs.append(replica[np.stack([start_indices, start_indices + lag_frames])])
        return np.concatenate(pairs, axis=1)

    def compute_losses(rng: np.random.Generator) -> Iterator[Tensor]:
        protein_indices = rng.permutation(len(usable_features))[: recipe.data.proteins_per_step].tolist()
        for protein_index in protein_indices:
            pairs = sample_pairs(usable_features[protein_index], lags_frames[protein_index], rng)
            with autocast_bfloat16(model.device, recipe.optimiser.bfloat16):
                instantaneous, lagged = model(torch.from_numpy(pairs).to(model.device))
            yield -compute_vamp2_score(instantaneous, lagged) / len(protein_indices)

    return compute_losses
