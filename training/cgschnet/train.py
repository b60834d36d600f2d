"""Running a CGSchNet recipe: prior fitting, force matching, and then free-energy matching."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import cast

import torch

from kinemol.configs.cgschnet import MIN_BEAD_COUNT, CGSchNetConfig
from kinemol.configs.recipe import CGSchNetRecipe
from kinemol.configs.sequence_domain import infer_sequence_domain
from kinemol.data.calpha_dataset import CalphaDataset
from kinemol.modeling.cgschnet.model import CGSchNet
from kinemol.training.cgschnet.free_energy_target import FreeEnergyTarget
from kinemol.training.cgschnet.objective import ForceMatchingObjective, ReweightedKLObjective, get_frames_per_step
from kinemol.training.cgschnet.prior_fitting import broaden_bond_priors, fit_priors
from kinemol.training.runner import TrainingRunner
from kinemol.training.trainer import TrainingStage, fork_torch_seed, train_model
from kinemol.utils.errors import DomainError, InvalidParameterError, KinemolError

MIN_FRAME_COUNT = 100
_FORCE_STAGE = TrainingStage("matching-forces", "Matching forces")
_FREE_ENERGY_STAGE = TrainingStage("matching-free-energies", "Matching free energies")


@dataclass
class CGSchNetTrainingOutput:
    """The result of `train_cgschnet`.

    Attributes:
        model: The trained force field.
        losses: The loss of each force-matching step.
        divergences: KL(data ‖ model) at the start of each round of free-energy matching.
        notes: Messages for the user.
    """

    model: CGSchNet
    losses: list[float]
    divergences: list[float] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    @property
    def run_metadata(self) -> dict[str, list[float]]:
        """The additional entries of run.json."""
        return {"kl_of_rounds": [round(divergence, 4) for divergence in self.divergences]}


def _validate_inputs(datasets: Sequence[CalphaDataset], recipe: CGSchNetRecipe) -> None:
    temperatures = {dataset.temperature_kelvin for dataset in datasets}
    if len(temperatures) > 1:
        raise InvalidParameterError(
            f"A force field is valid at one temperature, and the data have {len(temperatures)}.",
            "Give the trajectories of one temperature; $temperature_kelvin selects among mdCATH's.",
            parameter="temperature_kelvin",
        )
    if not 0 <= recipe.data.lambda_energy <= 1:
        raise InvalidParameterError(
            f"lambda_energy must be from 0 to 1, got {recipe.data.lambda_energy}.", parameter="lambda_energy"
        )
    for dataset in datasets:
        if dataset.trace.segment_ids[-1] > 0 or len(dataset.trace) < MIN_BEAD_COUNT:
            raise DomainError(f"{dataset.name} is not one unbroken chain of {MIN_BEAD_COUNT} residues or more.")
        if len(dataset.xyz) < MIN_FRAME_COUNT:
            raise KinemolError(
                f"{dataset.name} has {len(dataset.xyz)} frames, and a force field needs at least {MIN_FRAME_COUNT}."
            )


def _build_config(datasets: Sequence[CalphaDataset], recipe: CGSchNetRecipe, parent: CGSchNet | None) -> CGSchNetConfig:
    """Return the architecture of `parent` or `recipe`, with the domain and the noise level for `datasets`."""
    sequences = [dataset.trace.sequence for dataset in datasets]
    config = CGSchNetConfig(**recipe.model) if parent is None else copy.deepcopy(parent.config)
    if parent is None:
        config.by_position = len(set(sequences)) == 1
    elif config.by_position and set(sequences) != set(config.sequences or ()):
        raise DomainError(
            f"{parent.name_or_path} is specific to one sequence.",
            "Omit $from_model to train on another sequence.",
            parameter="from_model",
        )
    config.sequences = infer_sequence_domain(sequences)
    config.temperature_kelvin = cast(float, datasets[0].temperature_kelvin)
    config.max_residues = max(map(len, sequences))
    has_forces = [replica.forces is not None for dataset in datasets for replica in dataset.replicas]
    config.noise_angstrom = recipe.data.noise_angstrom if any(has_forces) else recipe.data.noise_without_forces_angstrom
    if not config.noise_angstrom and not all(has_forces):
        raise InvalidParameterError(
            f"The recipe {recipe.name} adds no noise, so every replica needs forces.", parameter="recipe"
        )
    return config


def train_cgschnet(
    datasets: Sequence[CalphaDataset],
    recipe: CGSchNetRecipe,
    *,
    parent: CGSchNet | None = None,
    seed: int = 0,
    device: torch.device | None = None,
    runner: TrainingRunner | None = None,
    validation: Sequence[CalphaDataset] = (),
) -> CGSchNetTrainingOutput:
    """Train a Cα force field.

    Args:
        datasets: One dataset per protein, each a single chain, all at one temperature.
        recipe: The architecture, the objective and the optimiser.
        parent: A model to fine-tune. It supplies the architecture, the priors and the initial weights.
        seed: The seed of the initial weights, the batches and the simulations.
        device: The device to train on.
        runner: The run's progress bars, processes and checkpoints.
        validation: Datasets for the validation loss of force matching.

    Raises:
        KinemolError: If the datasets do not suit `recipe` or `parent`, or if training diverges.
    """
    _validate_inputs([*datasets, *validation], recipe)
    settings = recipe.data
    with fork_torch_seed(seed):
        model = CGSchNet(_build_config(datasets, recipe, parent))
    if parent is None:
        fit_priors(model, datasets)
    else:
        model.load_state_dict(parent.state_dict())
    torch.nn.Module.to(model, device)

    targets = [FreeEnergyTarget(dataset, settings, seed) for dataset in datasets] if settings.lambda_energy else []
    force_objective = ForceMatchingObjective(model, datasets, settings, targets if settings.energy == "paper" else ())
    steps_per_epoch = sum(len(dataset.xyz) / get_frames_per_step(settings, dataset) for dataset in datasets)
    force_step_count = min(recipe.optimiser.steps, math.ceil(settings.max_epochs * steps_per_epoch))
    force_settings = replace(recipe.optimiser, steps=force_step_count)
    for dataset in validation:
        if model.config.sequences and dataset.trace.sequence not in model.config.sequences:
            raise InvalidParameterError(
                f"This force field supports only its training sequences, so {dataset.name} cannot validate it.",
                parameter="validation",
            )
    validation_objective = ForceMatchingObjective(model, validation, settings) if validation else None

    with broaden_bond_priors(model):
        losses = train_model(model, force_objective, force_settings, seed, runner, _FORCE_STAGE, validation_objective)
        output = CGSchNetTrainingOutput(model, losses)
        if targets and settings.energy == "consistent":
            round_settings = replace(
                recipe.optimiser,
                steps=settings.rounds * settings.steps_per_round * len(datasets),
                learning_rate=settings.round_learning_rate,
                warmup_steps=10,
            )
            kl_objective = ReweightedKLObjective(force_objective, targets)
            train_model(model, kl_objective, round_settings, seed + 1, runner, _FREE_ENERGY_STAGE)
            output.divergences = kl_objective.divergences

    names_without_forces = [dataset.name for dataset in datasets if not dataset.has_forces]
    if names_without_forces:
        output.notes.append(
            f"Without forces, and so learned by denoising at {model.config.noise_angstrom:g} Å: "
            f"{', '.join(names_without_forces)}."
        )
    return output
