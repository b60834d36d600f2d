"""The trainer of each kind of model: it reads the recipe, loads the data, trains, and reports the result."""

import os
from collections.abc import Callable, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from typing import Any

import torch

from kinemol.configs.recipe import (
    Recipe,
    read_cgschnet_recipe,
    read_marsfm_recipe,
    read_moljepa_recipe,
    read_vampnet_recipe,
)
from kinemol.data.calpha_dataset import CalphaDataset, load_calpha_datasets
from kinemol.data.calpha_replicas import ArrayUnits
from kinemol.data.discovery import DatasetSpec
from kinemol.data.heavy_atom_dataset import HeavyAtomDataset, load_heavy_atom_datasets
from kinemol.inference.kinetics.dataset import KineticDataset
from kinemol.inference.kinetics.feature_extraction import KineticFeatureExtractor
from kinemol.modeling.cgschnet.model import CGSchNet
from kinemol.modeling.marsfm.model import MarsFM
from kinemol.modeling.moljepa.model import MolJEPAWorld
from kinemol.modeling.pretrained import KinemolPreTrainedModel
from kinemol.modeling.vampnet.model import VAMPNet
from kinemol.training.cgschnet.train import train_cgschnet
from kinemol.training.marsfm.train import select_usable_datasets, train_marsfm
from kinemol.training.moljepa.train import train_moljepa
from kinemol.training.runner import TrainingRunner
from kinemol.training.vampnet.train import train_vampnet
from kinemol.utils.complex_names import validate_complex_name
from kinemol.utils.errors import InvalidParameterError


@dataclass(frozen=True)
class TrainingArguments:
    """The validated options of one `train` call.

    Attributes:
        recipe: A bundled name, a TOML file, or None for the default of the model.
        parent_model: The model to fine-tune, or None.
        recipe_overrides: Values that replace those of the recipe, by field name.
        units: The units of NumPy and HDF5 arrays.
        has_index_file: Whether a data directory has an index.csv.
        seed: The run's seed.
        device: The device of this process.
        runner: The run's progress bars, processes and checkpoints.
        validation_specs: The held-out data.
    """

    recipe: str | os.PathLike[str] | None
    parent_model: Any
    recipe_overrides: dict[str, Any]
    units: ArrayUnits
    has_index_file: bool
    seed: int
    device: torch.device
    runner: TrainingRunner
    validation_specs: list[DatasetSpec]

    @property
    def common_arguments(self) -> dict[str, Any]:
        """The keyword arguments that the training function of every model takes."""
        return {"parent": self.parent_model, "seed": self.seed, "device": self.device, "runner": self.runner}

    def apply_recipe_overrides(self, recipe: Recipe[Any]) -> Recipe[Any]:
        """Return `recipe` with the overrides, and append it to the fingerprint of the run's checkpoints."""
        data_overrides = {name: value for name, value in self.recipe_overrides.items() if hasattr(recipe.data, name)}
        recipe = replace(recipe, data=replace(recipe.data, **data_overrides))
        if self.runner.checkpoints is not None:
            self.runner.checkpoints.fingerprint += repr(replace(recipe, name=""))
        return recipe


@dataclass(frozen=True, kw_only=True)
class TrainingResult:
    """A trained model, and the data for its run record.

    Attributes:
        model: The trained model.
        losses: The loss of each step of the main stage.
        datasets: The datasets that were used.
        skipped_dataset_count: The number of datasets whose kind or temperature the recipe does not use.
        recipe: The recipe with its overrides, as JSON values.
        warnings: Messages for the user and the model card.
        run_metadata: Additional entries of run.json.
        vampnet: The network that defined a sampler's Markov states, if any.
    """

    model: KinemolPreTrainedModel
    losses: list[float]
    datasets: Sequence[HeavyAtomDataset | CalphaDataset]
    skipped_dataset_count: int
    recipe: dict[str, Any]
    warnings: list[str]
    run_metadata: dict[str, Any] = field(default_factory=dict)
    vampnet: VAMPNet | None = None


@dataclass(frozen=True)
class TrainerSpec:
    """One kind of trainable model.

    Attributes:
        model_class: The class of the model, which also loads `from_model`.
        train: Trains on the discovered datasets.
        override_names: The recipe values that a caller may replace.
        usage_example: The start of a command that uses the trained model.
    """

    model_class: type[KinemolPreTrainedModel]
    train: Callable[[list[DatasetSpec], TrainingArguments], TrainingResult]
    override_names: tuple[str, ...]
    usage_example: str


def _run_marsfm_training(specs: list[DatasetSpec], arguments: TrainingArguments) -> TrainingResult:
    parent = arguments.parent_model
    is_elastic = arguments.has_index_file if parent is None else parent.config.source == "elastic"
    default_recipe = "native" if is_elastic else "equilibrium"
    recipe = arguments.apply_recipe_overrides(read_marsfm_recipe(arguments.recipe or default_recipe))
    if recipe.data.pairs == "independent" and arguments.recipe_overrides:
        raise InvalidParameterError(
            f"The recipe {recipe.name} builds no Markov state model.", "Omit $features and $lag_ns.", parameter="recipe"
        )
    loaded_datasets = load_heavy_atom_datasets(specs)
    datasets = select_usable_datasets(loaded_datasets, recipe)
    validation_datasets = []
    if arguments.validation_specs:
        validation_datasets = select_usable_datasets(load_heavy_atom_datasets(arguments.validation_specs), recipe)
    output = train_marsfm(datasets, recipe, **arguments.common_arguments, validation=validation_datasets)
    return TrainingResult(
        model=output.model,
        losses=output.losses,
        datasets=datasets,
        skipped_dataset_count=len(loaded_datasets) - len(datasets),
        recipe=asdict(recipe),
        warnings=output.msm_stage.notes,
        run_metadata={"msms": output.msm_stage.summaries},
        vampnet=output.msm_stage.vampnet,
    )


def _build_kinetic_datasets(datasets: Sequence[HeavyAtomDataset], lag_ns: float | None) -> list[KineticDataset]:
    return [
        KineticDataset(dataset.replicas, dataset.timestep_ns, lag_ns)
        for dataset in datasets
        if dataset.replicas is not None
    ]


def _run_vampnet_training(specs: list[DatasetSpec], arguments: TrainingArguments) -> TrainingResult:
    recipe = arguments.apply_recipe_overrides(read_vampnet_recipe(arguments.recipe or "laptop"))
    parent = arguments.parent_model
    default_complex = recipe.model.get("complex", "mflood") if parent is None else parent.config.complex
    complex_name = validate_complex_name(arguments.recipe_overrides.get("features", default_complex))
    if parent is not None and complex_name != default_complex:
        raise InvalidParameterError(
            f"{parent.name_or_path} reads {default_complex} vectors, and cannot be fine-tuned on {complex_name}.",
            "Omit $features or $from_model.",
            parameter="features",
        )
    datasets = load_heavy_atom_datasets([spec for spec in specs if spec.kind == "md"])
    if not datasets:
        raise InvalidParameterError("A VAMPNet needs MD trajectories with frames in time order.", parameter="data")
    lag_ns = arguments.recipe_overrides.get("lag_ns")
    kinetic_datasets = _build_kinetic_datasets(datasets, lag_ns)
    extractor = KineticFeatureExtractor(
        complex_name, kinetic_datasets, arguments.seed, parent, recipe, arguments.runner.progress
    )
    validation_datasets = _build_kinetic_datasets(load_heavy_atom_datasets(arguments.validation_specs), lag_ns)
    validation = None
    with arguments.runner.distributed.main_process_first():
        features = extractor.features
        lag_frames = [dataset.lag_frames for dataset in kinetic_datasets]
        if validation_datasets:
            validation_features = [extractor.compute_homology_vectors(dataset) for dataset in validation_datasets]
            validation = (validation_features, [dataset.lag_frames for dataset in validation_datasets])
    model, losses = train_vampnet(
        features,
        lag_frames,
        extractor.config,
        extractor.elements,
        recipe,
        **arguments.common_arguments,
        validation=validation,
    )
    warnings = [
        f"{dataset.name}: {note}"
        for dataset, kinetic_dataset in zip(datasets, kinetic_datasets, strict=True)
        for note in kinetic_dataset.notes
    ]
    return TrainingResult(
        model=model,
        losses=losses,
        datasets=datasets,
        skipped_dataset_count=len(specs) - len(datasets),
        recipe=asdict(recipe),
        warnings=warnings,
        run_metadata={"msms": []},
    )


def _run_calpha_training(
    read_recipe: Callable[[str | os.PathLike[str]], Recipe[Any]],
    train_function: Callable[..., Any],
    specs: list[DatasetSpec],
    arguments: TrainingArguments,
) -> TrainingResult:
    """Train one of the models that learn from Cα trajectories."""
    recipe = arguments.apply_recipe_overrides(read_recipe(arguments.recipe or "laptop"))
    datasets = load_calpha_datasets(specs, arguments.units)
    validation_datasets = []
    if arguments.validation_specs:
        validation_datasets = load_calpha_datasets(arguments.validation_specs, arguments.units)
    output = train_function(datasets, recipe, **arguments.common_arguments, validation=validation_datasets)
    return TrainingResult(
        model=output.model,
        losses=output.losses,
        datasets=datasets,
        skipped_dataset_count=len(specs) - len(datasets),
        recipe=asdict(recipe),
        warnings=output.notes,
        run_metadata=output.run_metadata,
    )


_run_cgschnet_training = partial(_run_calpha_training, read_cgschnet_recipe, train_cgschnet)
_run_moljepa_training = partial(_run_calpha_training, read_moljepa_recipe, train_moljepa)

TRAINER_SPECS = {
    "marsfm": TrainerSpec(MarsFM, _run_marsfm_training, ("features", "lag_ns"), "sample STRUCTURE"),
    "cgschnet": TrainerSpec(CGSchNet, _run_cgschnet_training, ("lambda_energy", "lag_ns"), "simulate STRUCTURE"),
    "moljepa": TrainerSpec(MolJEPAWorld, _run_moljepa_training, ("lag_ns",), "forecast TRAJECTORY... --horizon TIME"),
    "vampnet": TrainerSpec(VAMPNet, _run_vampnet_training, ("features", "lag_ns"), "msm TRAJECTORY..."),
}
