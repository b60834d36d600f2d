"""Identifying the inputs of a training run. Checkpoints store the fingerprint, so its content is a stored format."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import mdtraj
import torch

from kinemol.data.discovery import DatasetSpec
from kinemol.io import mdcath
from kinemol.io.trajectory_reader import TrajectorySource
from kinemol.utils.hashing import compute_fingerprint, hash_content

type ReplicaKey = tuple[str, ...]  # the first element is the replica's name


def _get_source_key(source: TrajectorySource) -> ReplicaKey:
    if isinstance(source, mdtraj.Trajectory):
        return "A trajectory", hash_content(source.xyz)
    if isinstance(source, mdcath.MDCathRun):
        return source.name, str(len(source))
    path = Path(source).resolve()
    if not path.is_file():
        return (str(path),)
    status = path.stat()
    return str(path), str(status.st_size), str(status.st_mtime_ns)


def get_replica_keys(specs: Sequence[DatasetSpec]) -> list[ReplicaKey]:
    """Return a key for each replica of `specs` that changes when its file changes. No file content is read."""
    return [(*_get_source_key(source), str(spec.temperature_kelvin)) for spec in specs for source in spec.sources]


def compute_training_fingerprint(
    *,
    kind: str,
    recipe_overrides: dict[str, Any],
    data_settings: dict[str, Any],
    seed: int,
    training_keys: list[ReplicaKey],
    validation_keys: list[ReplicaKey],
    parent_model: torch.nn.Module | None,
) -> str:
    """Return the digest of everything except the recipe that determines a run's result.

    Args:
        kind: The kind of model.
        recipe_overrides: The options that replace values of the recipe. Their order affects the digest.
        data_settings: The temperature, time step and units that the caller gave. Their order affects the digest.
        seed: The run's seed.
        training_keys: The keys of the training replicas.
        validation_keys: The keys of the validation replicas.
        parent_model: The model that is fine-tuned, whose weights are hashed.
    """
    parent_tensors = () if parent_model is None else parent_model.state_dict().values()
    return compute_fingerprint(
        [kind, recipe_overrides, data_settings, seed, training_keys, validation_keys],
        (tensor.cpu().numpy() for tensor in parent_tensors),
    )
