"""The `train` command."""

import os
from pathlib import Path
from typing import Annotated

import typer

from kinemol.cli.options import (
    DataTemperatureFlag,
    DeviceFlag,
    LagFlag,
    LengthUnitFlag,
    OverwriteFlag,
    ReplicaSelectionFlag,
    SeedFlag,
    SplitFlag,
    TimestepFlag,
    TopologyFlag,
    build_option,
    build_output_option,
)
from kinemol.workflows import option_specs as specs

_RECIPE_HELP = (
    "A TOML file. Or for marsfm: equilibrium (the default), paper, fast-folder, random, rg-ssf, pairs, "
    "native (the default for an index.csv); for the others: laptop (the default), paper; for cgschnet also "
    "force-matching, energy-matching, msm, protein-g, a3d."
)


def run_train(
    kind: Annotated[str, typer.Argument(help="The model to train: marsfm, cgschnet, moljepa or vampnet.")],
    data: Annotated[list[Path], typer.Argument(help="One protein's replicas, or a directory for each protein.")],
    output: Annotated[Path, build_output_option("The directory for the trained model.")],
    top: TopologyFlag = None,
    recipe: Annotated[str | None, typer.Option(help=_RECIPE_HELP)] = None,
    from_model: Annotated[str | None, typer.Option("--from", help="Fine-tune this model.")] = None,
    features: Annotated[
        str | None, typer.Option(help="The features that define the states.  [default: the recipe's]")
    ] = None,
    lag_ns: LagFlag = None,
    timestep_ns: TimestepFlag = None,
    lambda_energy: Annotated[
        float | None, typer.Option(min=0, max=1, help="The weight of cgschnet's energy term.  [default: the recipe's]")
    ] = None,
    temperature_kelvin: DataTemperatureFlag = None,
    force_unit: Annotated[str | None, build_option(specs.FORCE_UNIT)] = None,
    length_unit: LengthUnitFlag = None,
    split: SplitFlag = None,
    replicas: ReplicaSelectionFlag = None,
    validation: Annotated[list[Path] | None, typer.Option(help="Held-out data to measure the loss on.")] = None,
    validation_split: Annotated[Path | None, typer.Option(help="As --split, for the validation proteins.")] = None,
    log_with: Annotated[list[str] | None, typer.Option(help="A tracker, such as tensorboard, wandb or mlflow.")] = None,
    checkpoint_seconds: Annotated[
        float, typer.Option(min=0, help=specs.CHECKPOINT_INTERVAL.description)
    ] = specs.CHECKPOINT_INTERVAL.default,
    seed: SeedFlag = specs.SEED.default,
    device: DeviceFlag = None,
    overwrite: OverwriteFlag = False,
) -> None:
    """Train a model on trajectories. A stopped run resumes."""
    from kinemol.workflows.train import train
    from kinemol.workflows.trainers import TRAINER_SPECS

    train(
        kind,
        data,
        output,
        top=top,
        recipe=recipe,
        from_model=from_model,
        features=features,
        lag_ns=lag_ns,
        lambda_energy=lambda_energy,
        timestep_ns=timestep_ns,
        temperature_kelvin=temperature_kelvin,
        force_unit=force_unit,
        length_unit=length_unit,
        split=split,
        replicas=replicas,
        validation=validation or (),
        validation_split=validation_split,
        log_with=log_with or (),
        checkpoint_seconds=checkpoint_seconds,
        seed=seed,
        overwrite=overwrite,
        device=device,
    )
    is_main_process = os.environ.get("RANK", "0") == "0"
    if is_main_process:
        usage_example = TRAINER_SPECS[kind.lower()].usage_example
        typer.echo(f"Saved the model in {output}. Use it with: kinemol {usage_example} --model {output}")
