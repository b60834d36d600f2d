"""Running a MolJEPA-World recipe: the encoder with its operator and heads, and then the frozen-encoder stages."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import torch

from kinemol.configs.moljepa import (
    DESCRIPTORS_HEAD,
    DISTOGRAM_HEAD,
    ELECTROSTATICS_HEAD,
    FORCES_HEAD,
    MAX_RESIDUES,
    MIN_RESIDUES,
    PRST_HEAD,
    MolJEPAConfig,
    format_displacement_head_id,
)
from kinemol.configs.recipe import MolJEPARecipe
from kinemol.data.calpha_dataset import CalphaDataset
from kinemol.inference.forecasting.esm import compute_chain_embedding, esm_embeddings
from kinemol.modeling.moljepa.model import MolJEPAWorld
from kinemol.training.moljepa.dataset import LatentDataset, MolJEPADataset
from kinemol.training.moljepa.displacement_heads import fit_displacement_heads
from kinemol.training.moljepa.objective import JEPAObjective
from kinemol.training.moljepa.prst import fit_prst_corrections
from kinemol.training.moljepa.targets import get_formal_charges
from kinemol.training.runner import TrainingRunner
from kinemol.training.trainer import TrainingStage, fork_torch_seed, train_model
from kinemol.utils.errors import DomainError, KinemolError

MIN_FRAME_COUNT = 12
_MAX_STORED_RESIDUES = 1000  # above this, the checkpoint stores no embeddings and ESM-2 computes them
_WORLD_MODEL_STAGE = TrainingStage("training-the-world-model", "Training the world model")


@dataclass
class MolJEPATrainingOutput:
    """The trained model, the loss of each step, the entries for run.json, and the notes for the user."""

    model: MolJEPAWorld
    losses: list[float]
    run_metadata: dict[str, Any] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)


def validate_dataset_size(dataset: CalphaDataset) -> None:
    """Validate the numbers of residues and frames of `dataset`.

    Raises:
        DomainError: If the number of residues is out of range.
        KinemolError: If every replica has fewer than `MIN_FRAME_COUNT` frames.
    """
    residue_count = len(dataset.trace)
    if not MIN_RESIDUES <= residue_count <= MAX_RESIDUES:
        raise DomainError(
            f"{dataset.name} has {residue_count} residues, and MolJEPA-World takes {MIN_RESIDUES} to {MAX_RESIDUES}.",
            "For a smaller one use `kinemol msm`. For a larger one, save one chain or domain as its own trajectory.",
        )
    frame_count = max(len(replica.xyz) for replica in dataset.replicas)
    if frame_count < MIN_FRAME_COUNT:
        raise KinemolError(f"{dataset.name} needs a replica of at least {MIN_FRAME_COUNT} frames, got {frame_count}.")


def get_protein_metadata(dataset: CalphaDataset) -> dict[str, Any]:
    """Return the entry of `MolJEPAConfig.proteins` that describes `dataset`."""
    return {"sequences": list(dataset.trace.sequences.values()), "temperature_kelvin": dataset.temperature_kelvin}


def initialize_moljepa(
    config: MolJEPAConfig, datasets: Sequence[CalphaDataset], parent: MolJEPAWorld | None, seed: int
) -> MolJEPAWorld:
    """Build the model to be trained, without a PRST correction or an adapter.

    Args:
        config: The architecture and time unit. It is copied.
        datasets: The training proteins, which determine the heads and the stored embeddings.
        parent: The model to copy the weights from, or None for random weights.
        seed: The seed of the random weights.

    Raises:
        KinemolError: If ESM-2 cannot be loaded, or its width differs from `config.esm_dim`.
    """
    config = copy.deepcopy(config)
    config.prst = "none"
    config.adapted_residues = 0
    config.proteins = list({repr(protein): protein for protein in map(get_protein_metadata, datasets)}.values())
    residue_count = sum(map(len, config.chain_sequences))
    config.stored_residues = residue_count if residue_count <= _MAX_STORED_RESIDUES else 0
    config.trained_heads = _list_trainable_heads(datasets)
    with fork_torch_seed(seed):
        model = MolJEPAWorld(config)
    if parent is not None:
        _copy_parent_weights(model, parent)
    if config.stored_residues:
        _store_embeddings(model, parent)
    return model


def _list_trainable_heads(datasets: Sequence[CalphaDataset]) -> list[str]:
    head_ids = [DISTOGRAM_HEAD, DESCRIPTORS_HEAD]
    if any(dataset.has_forces for dataset in datasets):
        head_ids.append(FORCES_HEAD)
    if any(get_formal_charges(dataset.trace.sequence).any() for dataset in datasets):
        head_ids.append(ELECTROSTATICS_HEAD)
    return head_ids


def _copy_parent_weights(model: MolJEPAWorld, parent: MolJEPAWorld) -> None:
    # An adapted parent's operator acts on the adapter's latent, so none of it applies.
    operator_prefix = "operator.corrections" if parent.adapter is None else "operator."
    excluded_prefixes = ("adapter.", "stored_embeddings", operator_prefix)
    weights = {name: tensor for name, tensor in parent.state_dict().items() if not name.startswith(excluded_prefixes)}
    model.load_state_dict(weights, strict=False)
    if parent.adapter is None:  # keep the rates per block when the duration of a block changes
        for log_rates in (model.operator.log_rates, model.operator.expert_log_rates):
            log_rates.data += math.log(parent.config.step_ns / model.config.step_ns)


def _store_embeddings(model: MolJEPAWorld, parent: MolJEPAWorld | None) -> None:
    config = model.config
    if parent is None:
        embeddings = [compute_chain_embedding(chain, config.esm_model) for chain in config.chain_sequences]
    else:
        embeddings = [esm_embeddings(parent, chain)[0] for chain in config.chain_sequences]
    embedding_dim = embeddings[0].shape[1]
    if embedding_dim != config.esm_dim:
        raise KinemolError(
            f"esm_dim is {config.esm_dim}, and {config.esm_model} has {embedding_dim} channels.",
            f"Set esm_dim to {embedding_dim}.",
        )
    model.stored_embeddings.copy_(torch.cat(embeddings))


def build_moljepa_dataset(model: MolJEPAWorld, dataset: CalphaDataset) -> MolJEPADataset:
    """Combine `dataset` with the ESM-2 embeddings that `model` reads for its chains."""
    return MolJEPADataset(dataset, esm_embeddings(model, list(dataset.trace.sequences.values())))


def train_moljepa(
    datasets: Sequence[CalphaDataset],
    recipe: MolJEPARecipe,
    *,
    parent: MolJEPAWorld | None = None,
    seed: int = 0,
    device: torch.device | None = None,
    runner: TrainingRunner | None = None,
    validation: Sequence[CalphaDataset] = (),
) -> MolJEPATrainingOutput:
    """Train the world model, and then fit its displacement heads and PRST corrections.

    Args:
        datasets: The training trajectories, one dataset for each protein and temperature.
        recipe: The architecture and hyperparameters.
        parent: The model to fine-tune. Its architecture replaces the recipe's.
        seed: The seed of the weights and batches.
        device: The device to train on.
        runner: The provider of progress bars, checkpoints and distributed training.
        validation: The held-out trajectories.

    Raises:
        KinemolError: If a dataset fails `validate_dataset_size`, or ESM-2 cannot be loaded.
    """
    for dataset in (*datasets, *validation):
        validate_dataset_size(dataset)
    config = MolJEPAConfig(**recipe.model) if parent is None else copy.deepcopy(parent.config)
    if recipe.data.lag_ns:
        config.step_ns = recipe.data.lag_ns / config.block_frames
    elif parent is None and "step_ns" not in recipe.model:
        config.step_ns = min(dataset.timestep_ns for dataset in datasets)
    model = initialize_moljepa(config, datasets, parent, seed)
    torch.nn.Module.to(model, device)
    config = model.config

    training_datasets = [build_moljepa_dataset(model, dataset) for dataset in datasets]
    objective = JEPAObjective(model, training_datasets, recipe.data)
    validation_objective = None
    if validation:
        validation_datasets = [build_moljepa_dataset(model, dataset) for dataset in validation]
        validation_objective = objective.with_datasets(validation_datasets)
    losses = train_model(model, objective, recipe.optimiser, seed, runner, _WORLD_MODEL_STAGE, validation_objective)
    output = MolJEPATrainingOutput(model, losses)

    latents = LatentDataset(model, training_datasets)
    horizons_frames = fit_displacement_heads(model, latents, recipe.data, seed)
    config.trained_heads = [*config.trained_heads, *map(format_displacement_head_id, horizons_frames)]
    if latents.has_lag(config.block_ns):
        output.run_metadata["prst"] = fit_prst_corrections(model.operator, latents, recipe.data, seed)
        config.prst = "round2"
        config.trained_heads = [*config.trained_heads, PRST_HEAD]
    else:
        output.notes.append(
            f"No frames lie {config.block_ns:g} ns apart, so there is no PRST correction. "
            "Set the lag to a multiple of the timestep that a replica spans."
        )
    timescales_ns = model.operator.timescales_ns.sort(descending=True).values
    output.run_metadata["timescales_ns"] = [float(f"{timescale:.4g}") for timescale in timescales_ns]
    return output
