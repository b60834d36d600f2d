"""The commands that analyse trajectories: `featurize`, `msm`, `forecast` and `evaluate`."""

from pathlib import Path
from typing import Annotated

import typer

from kinemol.cli.options import (
    DataTemperatureFlag,
    DeviceFlag,
    LagFlag,
    LengthUnitFlag,
    OutputDirectoryFlag,
    OverwriteFlag,
    ReplicaSelectionFlag,
    SeedFlag,
    SplitFlag,
    TimestepFlag,
    TopologyFlag,
    TrajectoriesArgument,
    UnusedDeviceFlag,
    build_model_option,
    build_option,
    build_output_option,
)
from kinemol.workflows import option_specs as specs

_PRINTED_METRIC_NAMES = ("rmsf_r", "rg_jsd", "tic_kl")


def run_featurize(
    trajectories: TrajectoriesArgument,
    output: Annotated[Path, build_output_option("The .npz file.")],
    top: TopologyFlag = None,
    complex_name: Annotated[str | None, build_option(specs.COMPLEX)] = None,
    model: Annotated[str | None, typer.Option(help="Use the structure elements of this VAMPNet or .npz file.")] = None,
    timestep_ns: TimestepFlag = None,
    temperature_kelvin: DataTemperatureFlag = None,
    replicas: ReplicaSelectionFlag = None,
    seed: SeedFlag = specs.SEED.default,
    device: UnusedDeviceFlag = None,
    overwrite: OverwriteFlag = False,
) -> None:
    """Turn each frame into a vector of its persistent homology."""
    from kinemol.workflows.featurize import featurize

    features = featurize(
        trajectories,
        top=top,
        output=output,
        complex=complex_name,
        model=model,
        timestep_ns=timestep_ns,
        temperature_kelvin=temperature_kelvin,
        replicas=replicas,
        seed=seed,
        device=device,
        overwrite=overwrite,
    )
    typer.echo(
        f"Wrote {len(features.vectors)} {features.complex} vectors to {output} (elements {features.elements.hash})."
    )


def run_msm(
    trajectories: TrajectoriesArgument,
    output: OutputDirectoryFlag,
    top: TopologyFlag = None,
    lag_ns: LagFlag = None,
    timestep_ns: TimestepFlag = None,
    features: Annotated[str, build_option(specs.MSM_FEATURES)] = specs.MSM_FEATURES.default,
    state_count: Annotated[int, build_option(specs.STATE_COUNT)] = specs.STATE_COUNT.default,
    model: Annotated[str | None, build_model_option("train one", "A trained VAMPNet")] = None,
    temperature_kelvin: DataTemperatureFlag = None,
    replicas: ReplicaSelectionFlag = None,
    burn_in: Annotated[float, build_option(specs.BURN_IN)] = specs.BURN_IN.default,
    starts: Annotated[int, build_option(specs.START_COUNT)] = specs.START_COUNT.default,
    seed: SeedFlag = specs.SEED.default,
    device: DeviceFlag = None,
    overwrite: OverwriteFlag = False,
) -> None:
    """Find the slow states of trajectories with a Markov state model."""
    from kinemol.workflows.msm import msm

    result = msm(
        trajectories,
        top=top,
        output=output,
        lag_ns=lag_ns,
        timestep_ns=timestep_ns,
        features=features,
        n_states=state_count,
        model=model,
        temperature_kelvin=temperature_kelvin,
        replicas=replicas,
        burn_in=burn_in,
        starts=starts,
        seed=seed,
        device=device,
        overwrite=overwrite,
    )
    typer.echo(
        f"Found {len(result.populations)} states on {result.features} coordinates at a lag of {result.lag_ns:g} ns; "
        f"the slowest timescale is {result.timescales_ns[0]:.3g} ns. Open {output / 'report.html'}."
    )


def run_forecast(
    trajectories: TrajectoriesArgument,
    output: OutputDirectoryFlag,
    horizon_ns: Annotated[float, build_option(specs.HORIZON)],
    top: TopologyFlag = None,
    model: Annotated[str | None, build_model_option(specs.DEFAULT_FORECAST_CHECKPOINT)] = None,
    timestep_ns: TimestepFlag = None,
    temperature_kelvin: DataTemperatureFlag = None,
    replicas: ReplicaSelectionFlag = None,
    length_unit: LengthUnitFlag = None,
    seed: SeedFlag = specs.SEED.default,
    device: DeviceFlag = None,
    overwrite: OverwriteFlag = False,
) -> None:
    """Forecast each trajectory beyond its end, and measure the forecast's skill."""
    from kinemol.workflows.forecast import forecast

    result = forecast(
        trajectories,
        horizon_ns,
        top=top,
        output=output,
        model=model,
        timestep_ns=timestep_ns,
        temperature_kelvin=temperature_kelvin,
        replicas=replicas,
        length_unit=length_unit,
        seed=seed,
        device=device,
        overwrite=overwrite,
    )
    scores = ", ".join(f"{name} {ratio:.3f}" for name, ratio in result.metrics["mse_over_persistence"].items())
    typer.echo(f"Error over that of persistence at {result.horizon_ns:g} ns: {scores}. Open {output / 'report.html'}.")


def run_evaluate(
    ensemble: Annotated[list[Path], typer.Argument(help="Trajectories, an output directory, or a directory of those.")],
    reference: Annotated[
        list[Path], typer.Option(help="The reference replicas, or a directory of proteins with the same names.")
    ],
    output: OutputDirectoryFlag,
    top: Annotated[
        Path | None, build_option(specs.TOPOLOGY, "The reference's topology, and by default the ensemble's.")
    ] = None,
    ensemble_top: Annotated[Path | None, typer.Option(help="The ensemble's topology, if its atoms differ.")] = None,
    protocol: Annotated[str, build_option(specs.PROTOCOL)] = specs.PROTOCOL.default,
    fast_folder: Annotated[bool, build_option(specs.FAST_FOLDER)] = False,
    native: Annotated[Path | None, typer.Option(help="The folded structure.  [default: the first frame]")] = None,
    lag_ns: LagFlag = None,
    timestep_ns: TimestepFlag = None,
    temperature_kelvin: DataTemperatureFlag = None,
    split: SplitFlag = None,
    replicas: ReplicaSelectionFlag = None,
    device: UnusedDeviceFlag = None,
    overwrite: OverwriteFlag = False,
) -> None:
    """Score ensembles from any source against MD."""
    from kinemol.workflows.evaluate import evaluate

    metrics = evaluate(
        ensemble,
        reference,
        top=top,
        ensemble_top=ensemble_top,
        output=output,
        protocol=protocol,
        fast_folder=fast_folder,
        native=native,
        lag_ns=lag_ns,
        timestep_ns=timestep_ns,
        temperature_kelvin=temperature_kelvin,
        split=split,
        replicas=replicas,
        device=device,
        overwrite=overwrite,
    )
    scores = ", ".join(f"{name} {metrics[name]:.3f}" for name in _PRINTED_METRIC_NAMES if metrics[name] is not None)
    typer.echo(f"{scores}. Open {output / 'report.html'}.")
