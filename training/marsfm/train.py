"""Running a MarS-FM recipe: from reference ensembles to a trained model whose config records its domain."""

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch

from kinemol.configs.marsfm import MarsFMConfig
from kinemol.configs.recipe import MarsFMRecipe
from kinemol.configs.sequence_domain import infer_sequence_domain
from kinemol.data.heavy_atom_dataset import HeavyAtomDataset
from kinemol.inference.sampling.residue_features import AMPLITUDE_FEATURE_COUNT, SITE_FEATURE_COUNT
from kinemol.modeling.marsfm.model import MarsFM
from kinemol.protein import residue_constants
from kinemol.protein.superposition import centre_on_calpha, superpose_atom14_frames
from kinemol.training.marsfm.amplitude_fitting import fit_amplitude_regression
from kinemol.training.marsfm.msm_stage import MSMStageOutput, run_msm_stage
from kinemol.training.marsfm.objective import ElasticSourceObjective, GaussianSourceObjective
from kinemol.training.runner import TrainingRunner
from kinemol.training.trainer import Objective, TrainingStage, fork_torch_seed, train_model
from kinemol.utils.errors import DomainError, InvalidParameterError, MissingParameterError

_FLOW_STAGE = TrainingStage("training-the-flow", "Training the flow")
_ANCHOR_CANDIDATE_COUNT = 2000


@dataclass(frozen=True)
class MarsFMTrainingOutput:
    """The result of `train_marsfm`.

    Attributes:
        model: The trained sampler.
        losses: The loss of each step.
        msm_stage: The Markov state models of the training pairs. It is empty for the elastic source.
    """

    model: MarsFM
    losses: list[float]
    msm_stage: MSMStageOutput


def select_usable_datasets(datasets: Sequence[HeavyAtomDataset], recipe: MarsFMRecipe) -> list[HeavyAtomDataset]:
    """Return the `datasets` whose kind and temperature `recipe` supports.

    Raises:
        MissingParameterError: If the temperature of an MD dataset is unknown.
        InvalidParameterError: If no selected dataset has frames, or a Gaussian source gets several temperatures.
    """
    config = MarsFMConfig(**recipe.model)
    if config.source == "gaussian":
        supported_kinds = ("md", "md_snapshots") if recipe.data.pairs == "independent" else ("md",)
        datasets = [dataset for dataset in datasets if dataset.kind in supported_kinds]
    for dataset in datasets:
        if dataset.kind != "nmr" and not 0 < (dataset.temperature_kelvin or 0) < math.inf:
            raise MissingParameterError(
                f"The temperature of {dataset.name} is not known.",
                "Give it in kelvin with $temperature_kelvin.",
                parameter="temperature_kelvin",
            )
    min_kelvin, max_kelvin = config.temperature_range_kelvin or (0, math.inf)
    selected_datasets = [
        dataset for dataset in datasets if min_kelvin <= (dataset.temperature_kelvin or min_kelvin) <= max_kelvin
    ]
    temperatures = {dataset.temperature_kelvin for dataset in selected_datasets}
    if config.source == "gaussian" and len(temperatures) > 1:
        raise InvalidParameterError(
            f"The recipe {recipe.name} trains at one temperature, and the data have {len(temperatures)}.",
            "Give the trajectories of one temperature.",
            parameter="data",
        )
    if any(dataset.replicas is not None for dataset in selected_datasets):
        return selected_datasets
    if min_kelvin:
        raise InvalidParameterError(
            f"The recipe {recipe.name} needs frames from {min_kelvin:g} to {max_kelvin:g} K.",
            "Set $recipe to equilibrium, which takes any temperature.",
            parameter="recipe",
        )
    raise InvalidParameterError(f"The recipe {recipe.name} needs frames from MD.", parameter="data")


def _validate_parent(parent: MarsFM, recipe_name: str, recipe_source: str, sequences: list[str]) -> None:
    if parent.config.source != recipe_source:
        raise InvalidParameterError(
            f"{parent.name_or_path} has the {parent.config.source} source, and the recipe {recipe_name} has the "
            f"{recipe_source} source.",
            "Choose a $recipe that matches: native is elastic, and the others are gaussian.",
            parameter="recipe",
        )
    if parent.config.anchored and sequences != parent.config.sequences:
        raise DomainError(
            f"{parent.name_or_path} is specific to one protein, and can be fine-tuned only on replicas of that "
            "sequence.",
            "Omit $from_model to train a new model.",
            parameter="from_model",
        )
    if parent.config.abs_pos_emb and {len(sequence) for sequence in sequences} != {parent.config.crop}:
        raise DomainError(
            f"{parent.name_or_path} takes only chains of {parent.config.crop} residues.",
            "Omit $from_model to train a new model.",
            parameter="from_model",
        )


def _build_config(datasets: Sequence[HeavyAtomDataset], recipe: MarsFMRecipe, parent: MarsFM | None) -> MarsFMConfig:
    """Return the architecture of `parent` or `recipe`, with the domain of `datasets`."""
    recipe_config = MarsFMConfig(**recipe.model)
    sequences = [dataset.structure.sequence for dataset in datasets]
    if parent is None:
        config = recipe_config
        if recipe.data.anchored and len(datasets) == 1:
            config.anchored = True
            config.abs_pos_emb = True
            config.crop = len(sequences[0])
    else:
        _validate_parent(parent, recipe.name, recipe_config.source, sequences)
        config = copy.deepcopy(parent.config)
        config.scope = recipe_config.scope
        config.first_generation = recipe_config.first_generation
    if config.source == "elastic":
        config.n_site_features = SITE_FEATURE_COUNT
        config.n_amplitude_features = AMPLITUDE_FEATURE_COUNT
    config.sequences = infer_sequence_domain(sequences)
    config.min_residues = min(config.min_residues, *map(len, sequences))
    config.max_residues = max(config.max_residues, *map(len, sequences))
    config.single_chain &= all(dataset.structure.segment_ids[-1] == 0 for dataset in datasets)
    temperatures = {dataset.temperature_kelvin for dataset in datasets if dataset.temperature_kelvin is not None}
    if temperatures and (config.sequences is not None or len(temperatures) == 1):
        config.temperature_kelvin = min(temperatures)
        config.temperature_range_kelvin = [min(temperatures), max(temperatures)]
    return config


def _set_anchor(model: MarsFM, dataset: HeavyAtomDataset) -> None:
    """Set the anchor to the frame nearest the mean structure, and the shift scale to the Cα spread around it."""
    assert model.anchor is not None
    assert dataset.frames is not None
    frames = dataset.frames[:: max(1, len(dataset.frames) // _ANCHOR_CANDIDATE_COUNT)]
    calpha_xyz = superpose_atom14_frames(frames, frames[0])[:, :, residue_constants.CA]
    squared_deviations = ((calpha_xyz - calpha_xyz.mean(axis=0)) ** 2).sum(axis=(1, 2))
    anchor_xyz = centre_on_calpha(frames[squared_deviations.argmin()])
    model.anchor.copy_(torch.tensor(anchor_xyz))
    calpha_shifts = (superpose_atom14_frames(frames, anchor_xyz) - anchor_xyz)[:, :, residue_constants.CA]
    model.config.shift_scale_angstrom = round(max(0.3, float(calpha_shifts.std())), 3)


def train_marsfm(
    datasets: Sequence[HeavyAtomDataset],
    recipe: MarsFMRecipe,
    *,
    parent: MarsFM | None = None,
    seed: int = 0,
    device: torch.device | None = None,
    runner: TrainingRunner | None = None,
    validation: Sequence[HeavyAtomDataset] = (),
) -> MarsFMTrainingOutput:
    """Train a sampler.

    Args:
        datasets: The ensembles that `select_usable_datasets` returned.
        recipe: The architecture, the training pairs and the optimiser.
        parent: A model to fine-tune. It supplies the architecture and the initial weights.
        seed: The seed of the initial weights, the Markov state models and the batches.
        device: The device to train on.
        runner: The run's progress bars, processes and checkpoints.
        validation: Ensembles for the validation loss.

    Raises:
        KinemolError: If the datasets do not suit `recipe` or `parent`, or if training diverges.
    """
    runner = runner or TrainingRunner()
    with fork_torch_seed(seed):
        model = MarsFM(_build_config(datasets, recipe, parent))
    if parent is not None:
        model.load_state_dict(parent.state_dict())
    elif model.anchor is not None:
        _set_anchor(model, datasets[0])
    torch.nn.Module.to(model, device)
    for dataset in validation:
        if model.config.anchored and dataset.structure.sequence != datasets[0].structure.sequence:
            raise InvalidParameterError(
                f"This model is specific to one protein, and {dataset.name} has another sequence.",
                "Give other replicas of the training protein as $validation.",
                parameter="validation",
            )

    objective: Objective
    validation_objective: Objective | None = None
    if model.amplitude is None:
        with runner.distributed.main_process_first():
            msm_stage = run_msm_stage(datasets, recipe, seed, device, runner.progress)
            if validation:
                validation_msms = run_msm_stage(validation, recipe, seed, device, runner.progress, msm_stage.vampnet)
                validation_objective = GaussianSourceObjective(model, validation, validation_msms.pair_samplers, recipe)
        model.config.lag_ns = msm_stage.lag_ns
        model.config.burn_in = msm_stage.burn_in
        objective = GaussianSourceObjective(model, datasets, msm_stage.pair_samplers, recipe)
    else:
        msm_stage = MSMStageOutput([])
        fit_amplitude_regression(model.amplitude, datasets, recipe.data)
        objective = ElasticSourceObjective(model, datasets, recipe.data, seed)
        if validation:
            validation_objective = ElasticSourceObjective(model, validation, recipe.data, seed)
    losses = train_model(model, objective, recipe.optimiser, seed, runner, _FLOW_STAGE, validation_objective)
    return MarsFMTrainingOutput(model, losses, msm_stage)
