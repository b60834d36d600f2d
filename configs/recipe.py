"""Training recipes: TOML files with a [model] table of config fields, and [data] and [optimiser] tables.

A recipe that begins with `extends = "name"` lists only the fields that differ from that bundled recipe.
The `repr` of a recipe identifies a stopped run, so class names and the order of fields are part of the stored format.
"""

import os
import tomllib
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Annotated, Any

from kinemol.configs.cgschnet import CGSchNetConfig
from kinemol.configs.marsfm import MarsFMConfig
from kinemol.configs.moljepa import MolJEPAConfig
from kinemol.configs.validation import NonNegativeNumber, PositiveInt, require_one_of, validate_fields
from kinemol.configs.vampnet import VAMPNetConfig
from kinemol.utils.complex_names import COMPLEXES
from kinemol.utils.errors import InvalidParameterError

FEATURE_NAMES = (*COMPLEXES, "tica", "tica-torsions", "rg-ssf", "random")
_RECIPES_DIRECTORY = Path(__file__).with_name("recipes")
_TABLE_NAMES = ("model", "data", "optimiser")


@dataclass(frozen=True)
class OptimiserSettings:
    """The [optimiser] table of every recipe.

    Attributes:
        steps: The number of optimiser steps.
        learning_rate: The peak learning rate.
        weight_decay: The weight decay coefficient of the weight matrices.
        schedule: The learning rate schedule: "cosine", "constant" or "one-cycle".
        warmup_steps: The number of warm-up steps of the cosine schedule.
        ema_decay: The per-step decay of the moving average of the weights. That average is what is saved.
        bfloat16: Whether to compute in bfloat16 on hardware that supports it.
        batches_per_step: The number of accumulated batches, rounded up to a multiple of the number of processes.
    """

    steps: PositiveInt
    learning_rate: NonNegativeNumber
    weight_decay: NonNegativeNumber = 0.0
    schedule: Annotated[str, require_one_of(("cosine", "constant", "one-cycle"))] = "cosine"
    warmup_steps: PositiveInt = 100
    ema_decay: NonNegativeNumber = 0.995
    bfloat16: bool = False
    batches_per_step: PositiveInt = 1


@dataclass(frozen=True)
class DataSettings:
    """The [data] table of a MarS-FM recipe.

    Attributes:
        starts_per_step: The number of start structures of one protein in a batch, each with its own flow time.
        samples_per_start: The number of target structures for each start.
        proteins_per_step: The number of proteins in a batch.
        pairs: How a target is drawn for a start: "independent" (any frame), or through a Markov state model with
            "equilibrium", "paper" or "flipped".
        features: The representation that the Markov states are clustered in, one of `FEATURE_NAMES`.
        states: The number of Markov states.
        lag_ns: The lag time in ns. 0 selects it from the implied timescales.
        vampnet: The name or path of the recipe of the VAMPNet stage.
        anchored: Whether the flow states of a single protein are relative to one stored structure.
        starts_per_nmr_ensemble: The number of start structures taken from each NMR ensemble.
        starts_per_trajectory: The number of start structures taken from each trajectory.
        draws_per_start: The number of samples of the elastic source for each start.
        ridge: The ridge penalty of the amplitude regression, relative to each feature's variance.
        md_weight: The weight of a simulated protein relative to an NMR ensemble, in the amplitude regression.
    """

    starts_per_step: PositiveInt
    samples_per_start: PositiveInt

    # Gaussian source
    proteins_per_step: PositiveInt = 1
    pairs: Annotated[str, require_one_of(("independent", "equilibrium", "paper", "flipped"))] = "independent"
    features: Annotated[str, require_one_of(FEATURE_NAMES)] = "mflood"
    states: PositiveInt = 10
    lag_ns: NonNegativeNumber = 0.0
    vampnet: str = "laptop"
    anchored: bool = False

    # Elastic source
    starts_per_nmr_ensemble: PositiveInt = 4
    starts_per_trajectory: PositiveInt = 16
    draws_per_start: PositiveInt = 32
    ridge: NonNegativeNumber = 0.3
    md_weight: NonNegativeNumber = 2.0


@dataclass(frozen=True)
class VampnetData:
    """The [data] table of a VAMPNet recipe.

    Attributes:
        proteins_per_step: The number of proteins in a batch.
        replicas_per_protein: The number of replicas of each protein in a batch.
        pairs_per_replica: The number of time-lagged frame pairs of each replica in a batch.
        max_epochs: The maximum number of passes over the data, which lowers `steps` on a small dataset.
    """

    proteins_per_step: PositiveInt = 4
    replicas_per_protein: PositiveInt = 4
    pairs_per_replica: PositiveInt = 400
    max_epochs: PositiveInt = 15


@dataclass(frozen=True)
class CGSchNetData:
    """The [data] table of a CGSchNet recipe.

    Attributes:
        beads_per_step: The batch size as frames × residues, of one protein.
        noise_angstrom: The standard deviation of the denoising noise, in Å. 0 is plain force matching.
        noise_without_forces_angstrom: The same for data without forces, in Å.
        max_epochs: The maximum number of passes over the data, which lowers `steps` on a small dataset.
        energy: The energy objective: "consistent" or "paper".
        lambda_energy: The weight of the energy loss, from 0 to 1. The force loss has the weight 1 − `lambda_energy`.
        target: The estimator of the target free energy: "histogram", "kde" or "msm".
        tics: The number of time-lagged independent components (TICs) that the target is defined on.
        bins: The number of bins along each TIC.
        states: The number of Markov states of the "msm" target.
        lag_ns: The lag time in ns. 0 selects it from the implied timescales.
        rounds: The number of rounds of the consistent objective. Each round simulates and then optimises.
        steps_per_round: The number of optimiser steps in each round.
        round_learning_rate: The peak learning rate of the rounds.
        replicas: The number of replicas simulated in each round.
        bead_steps: The simulation length of each round, as replicas × residues × integrator steps.
        frames_per_state: The number of simulated frames of each state in a batch.
    """

    beads_per_step: PositiveInt
    noise_angstrom: NonNegativeNumber
    noise_without_forces_angstrom: NonNegativeNumber
    max_epochs: PositiveInt = 200
    energy: Annotated[str, require_one_of(("consistent", "paper"))] = "consistent"
    lambda_energy: NonNegativeNumber = 0.0
    target: Annotated[str, require_one_of(("histogram", "kde", "msm"))] = "histogram"
    tics: PositiveInt = 2
    bins: PositiveInt = 15
    states: PositiveInt = 40
    lag_ns: NonNegativeNumber = 0.0

    # The consistent objective, which follows force matching
    rounds: PositiveInt = 16
    steps_per_round: PositiveInt = 30
    round_learning_rate: NonNegativeNumber = 2e-4
    replicas: PositiveInt = 16
    bead_steps: PositiveInt = 4_000_000
    frames_per_state: PositiveInt = 3


@dataclass(frozen=True)
class MolJEPAData:
    """The [data] table of a MolJEPA-World recipe.

    Attributes:
        pairs_per_step: The maximum number of frame pairs in a batch, of one protein.
        residues_per_step: The batch size as pairs × residues, which gives a long protein fewer pairs.
        lag_ns: The duration of one block of the operator, in ns. 0 makes it `block_frames` frames of the data.
        longest_blocks: The maximum time between the frames of a pair, in blocks.
        teacher_decay: The per-step decay of the teacher's moving average.
        real_pairs: The number of frame pairs from the data for the PRST correction.
        generated_pairs: The number of candidate pairs from the model's rollouts for the PRST correction.
        head_steps: The number of optimiser steps of the displacement heads.
        variance: The weight of the loss that keeps each latent channel's standard deviation at 1 or more.
        covariance: The weight of the loss that decorrelates the latent channels.
        prediction: The weight of the error of the predicted latent.
        displacement: The weight of the error of the predicted change of the latent.
        forces: The weight of the error of the force head.
        distogram: The weight of the error of the distance decoder.
        spectrum: The weight of the loss that fits each eigenvalue to its mode's autocorrelation.
        semigroup: The weight of the difference between one step and two partial steps.
        balance: The weight of the loss that equalises the use of the experts.
        descriptors: The weight of the error of the descriptor head.
        electrostatics: The weight of the error of the electrostatics head.
    """

    pairs_per_step: PositiveInt
    residues_per_step: PositiveInt
    lag_ns: NonNegativeNumber = 0.0
    longest_blocks: NonNegativeNumber = 6.0
    teacher_decay: NonNegativeNumber = 0.99

    # Stages with the encoder frozen
    real_pairs: PositiveInt = 60_000
    generated_pairs: PositiveInt = 18_000
    head_steps: PositiveInt = 1000

    # Loss weights. The model card gives all but the last two.
    variance: NonNegativeNumber = 30.0
    covariance: NonNegativeNumber = 2.0
    prediction: NonNegativeNumber = 2.0
    displacement: NonNegativeNumber = 2.0
    forces: NonNegativeNumber = 2.0
    distogram: NonNegativeNumber = 1.0
    spectrum: NonNegativeNumber = 1.0
    semigroup: NonNegativeNumber = 0.1
    balance: NonNegativeNumber = 0.2
    descriptors: NonNegativeNumber = 1.0
    electrostatics: NonNegativeNumber = 1.0


@dataclass(frozen=True)
class Recipe[Data: (DataSettings, VampnetData, CGSchNetData, MolJEPAData)]:
    """A parsed recipe.

    Attributes:
        name: The bundled name, or the stem of the file name.
        model: The [model] table, as keywords of the model's config class.
        data: The [data] table.
        optimiser: The [optimiser] table.
    """

    name: str
    model: dict[str, Any]
    data: Data
    optimiser: OptimiserSettings


MarsFMRecipe = Recipe[DataSettings]
VAMPNetRecipe = Recipe[VampnetData]
CGSchNetRecipe = Recipe[CGSchNetData]
MolJEPARecipe = Recipe[MolJEPAData]


def read_marsfm_recipe(name: str | os.PathLike[str]) -> MarsFMRecipe:
    """Read the bundled MarS-FM recipe or the TOML file `name`. Raise `InvalidParameterError` if it is invalid."""
    return _read_recipe(name, "marsfm", MarsFMConfig, DataSettings)


def read_vampnet_recipe(name: str | os.PathLike[str]) -> VAMPNetRecipe:
    """Read the bundled VAMPNet recipe or the TOML file `name`. Raise `InvalidParameterError` if it is invalid."""
    return _read_recipe(name, "vampnet", VAMPNetConfig, VampnetData)


def read_cgschnet_recipe(name: str | os.PathLike[str]) -> CGSchNetRecipe:
    """Read the bundled CGSchNet recipe or the TOML file `name`. Raise `InvalidParameterError` if it is invalid."""
    return _read_recipe(name, "cgschnet", CGSchNetConfig, CGSchNetData)


def read_moljepa_recipe(name: str | os.PathLike[str]) -> MolJEPARecipe:
    """Read the bundled MolJEPA recipe or the TOML file `name`. Raise `InvalidParameterError` if it is invalid."""
    return _read_recipe(name, "moljepa", MolJEPAConfig, MolJEPAData)


def _resolve_recipe_path(name: str | os.PathLike[str], model_kind: str, *, allow_file: bool) -> Path:
    bundled_paths = {path.stem: path for path in sorted((_RECIPES_DIRECTORY / model_kind).glob("*.toml"))}
    if str(name).lower() in bundled_paths:
        return bundled_paths[str(name).lower()]
    if allow_file and Path(name).is_file():
        return Path(name)
    alternative = "a TOML file, or " if allow_file else ""
    raise InvalidParameterError(
        f"There is no recipe {name}.", f"Give {alternative}one of {', '.join(bundled_paths)}.", parameter="recipe"
    )


def _read_tables(path: Path, model_kind: str) -> dict[str, dict[str, Any]]:
    """Return the tables of the TOML file at `path`, merged over those of the recipe that it extends."""
    tables = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    base_tables = {}
    if "extends" in tables:
        base_path = _resolve_recipe_path(tables.pop("extends"), model_kind, allow_file=False)
        base_tables = _read_tables(base_path, model_kind)
    return {name: base_tables.get(name, {}) | tables.get(name, {}) for name in {*_TABLE_NAMES, *tables}}


def _read_recipe[Data: (DataSettings, VampnetData, CGSchNetData, MolJEPAData)](
    name: str | os.PathLike[str], model_kind: str, config_class: Any, data_class: type[Data]
) -> Recipe[Data]:
    tables: dict[str, dict[str, Any]]
    data: Data
    path = _resolve_recipe_path(name, model_kind, allow_file=True)
    try:
        tables = _read_tables(path, model_kind)
        data = data_class(**tables["data"])
        optimiser = OptimiserSettings(**tables["optimiser"])
        validate_fields(data, data_class)
        validate_fields(optimiser, OptimiserSettings)
        config_class(**tables["model"])  # validates the [model] table
    except (ValueError, TypeError) as error:
        raise InvalidParameterError(f"The recipe {name} cannot be used: {error}", parameter="recipe") from error
    config_field_names = {field.name for field in fields(config_class)}
    unknown_names = sorted((tables.keys() - _TABLE_NAMES) | (tables["model"].keys() - config_field_names))
    if unknown_names:
        raise InvalidParameterError(
            f"The recipe {name} has unknown settings: {', '.join(unknown_names)}.", parameter="recipe"
        )
    return Recipe(Path(name).stem, tables["model"], data, optimiser)
