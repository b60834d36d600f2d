"""Sampling time-lagged frames. No pair crosses a replica boundary, and so none mixes temperatures."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

from kinemol.data.calpha_dataset import CalphaDataset
from kinemol.inference.forecasting.latents import encode_frames
from kinemol.modeling.moljepa.model import MolJEPAWorld
from kinemol.utils.arrays import Array

_LAG_RELATIVE_TOLERANCE = 1e-3


@dataclass(frozen=True, eq=False)
class MolJEPADataset:
    """The concatenated replicas of one protein, with its ESM-2 embeddings of shape (1, residues, esm_dim)."""

    calpha_dataset: CalphaDataset
    esm_embeddings: Tensor

    @cached_property
    def frame_counts(self) -> list[int]:
        """The number of frames of each replica."""
        return [len(replica.xyz) for replica in self.calpha_dataset.replicas]

    def get_lag_frames(self, lag_ns: float) -> int | None:
        """Return `lag_ns` in frames, or None if that is not an integer or no replica is longer."""
        lag_frames = lag_ns / self.calpha_dataset.timestep_ns
        is_integer = abs(lag_frames - round(lag_frames)) < _LAG_RELATIVE_TOLERANCE * lag_frames
        if is_integer and lag_frames < max(self.frame_counts):
            return round(lag_frames)
        return None


def sample_start_indices(frame_counts: Sequence[int], lags_frames: Array, rng: np.random.Generator) -> Array:
    """Draw one start for each lag, uniformly among the frames whose replica continues for that lag.

    Args:
        frame_counts: The number of frames of each replica.
        lags_frames: The lags in frames, (samples,).
        rng: The random number generator.

    Returns:
        Indices into the concatenated replicas, (samples,).
    """
    start_counts = np.maximum(np.array(frame_counts) - lags_frames[:, None], 0)
    cumulative_counts = start_counts.cumsum(axis=1)
    ranks = rng.integers(cumulative_counts[:, -1])
    replica_indices = (ranks[:, None] >= cumulative_counts).sum(axis=1)
    preceding_counts = (cumulative_counts - start_counts)[np.arange(len(lags_frames)), replica_indices]
    return np.cumsum([0, *frame_counts])[replica_indices] + ranks - preceding_counts


class LatentDataset:
    """The latents that `model` gives every frame of `datasets`.

    Attributes:
        mean: The mean latent, with equal weight for each protein, (latent_dim,).
    """

    def __init__(self, model: MolJEPAWorld, datasets: Sequence[MolJEPADataset]) -> None:
        self._datasets = datasets
        self._latents = [
            encode_frames(
                model, dataset.calpha_dataset.xyz, dataset.esm_embeddings, dataset.calpha_dataset.temperature_kelvin
            )
            for dataset in datasets
        ]
        self.mean = torch.stack([latents.mean(dim=0) for latents in self._latents]).mean(dim=0)

    def has_lag(self, lag_ns: float) -> bool:
        """Return whether any protein has frames that are `lag_ns` apart."""
        return any(dataset.get_lag_frames(lag_ns) for dataset in self._datasets)

    def sample_paths(self, step_ns: float, step_count: int, path_count: int, rng: np.random.Generator) -> Tensor:
        """Draw `path_count` paths of `step_count` steps of `step_ns`, from the proteins that have such frames.

        Returns:
            The latents, (1 + step_count, path_count, latent_dim). There are no paths if no protein qualifies.
        """
        lags_by_protein = {}
        for protein_index, dataset in enumerate(self._datasets):
            lag_frames = dataset.get_lag_frames(step_ns)
            if lag_frames and dataset.get_lag_frames(step_count * step_ns):
                lags_by_protein[protein_index] = lag_frames
        if not lags_by_protein:
            return self.mean.new_zeros(step_count + 1, 0, len(self.mean))
        weights = np.sqrt([len(self._latents[protein_index]) for protein_index in lags_by_protein])
        path_counts = rng.multinomial(path_count, weights / weights.sum())
        paths = []
        for (protein_index, lag_frames), count in zip(lags_by_protein.items(), path_counts, strict=True):
            frame_counts = self._datasets[protein_index].frame_counts
            start_indices = sample_start_indices(frame_counts, np.full(count, step_count * lag_frames), rng)
            frame_indices = start_indices + lag_frames * np.arange(step_count + 1)[:, None]
            paths.append(self._latents[protein_index][torch.from_numpy(frame_indices)])
        return torch.cat(paths, dim=1)
