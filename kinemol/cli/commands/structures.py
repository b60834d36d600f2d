"""The commands that start from one structure: `sample` and `simulate`."""

from pathlib import Path
from typing import Annotated

import typer

from kinemol.cli.options import (
    ChainsFlag,
    DeviceFlag,
    ModelTemperatureFlag,
    OverwriteFlag,
    SeedFlag,
    StructureArgument,
    build_model_option,
    build_option,
    build_output_option,
)
from kinemol.workflows import option_specs as specs
from kinemol.workflows.notes import emit_notes


def _derive_output_directory(structure: str, suffix: str) -> Path:
    return Path(f"{Path(structure.removesuffix('.gz')).stem}_{suffix}")


def run_sample(
    structure: StructureArgument,
    n: Annotated[int, build_option(specs.CONFORMATION_COUNT)] = specs.CONFORMATION_COUNT.default,
    output: Annotated[Path | None, build_output_option("The output directory.  [default: NAME_ensemble]")] = None,
    chains: ChainsFlag = None,
    assembly: Annotated[str | None, build_option(specs.ASSEMBLY)] = None,
    apo: Annotated[bool, build_option(specs.APO)] = False,
    raw: Annotated[bool, build_option(specs.RAW)] = False,
    model: Annotated[
        str | None,
        build_model_option(specs.DEFAULT_MARSFM_CHECKPOINT, "A bundled name, a directory, a .ckpt file or a Hub id"),
    ] = None,
    temperature_kelvin: ModelTemperatureFlag = None,
    seed: SeedFlag = specs.SEED.default,
    device: DeviceFlag = None,
    overwrite: OverwriteFlag = False,
) -> None:
    """Draw a heavy-atom ensemble from one structure."""
    from kinemol.io.structure_reader import read_structure

    protein = read_structure(structure, chains=chains, assembly=assembly, apo=apo)  # fails before torch is imported

    from kinemol.workflows.sample import SampleJob

    output = output or _derive_output_directory(structure, "ensemble")
    job = SampleJob(
        protein,
        n,
        model=model,
        seed=seed,
        raw=raw,
        temperature_kelvin=temperature_kelvin,
        device=device,
        input_metadata={"structure": structure, "assembly": assembly, "apo": apo},
    )
    run = job.write(output, overwrite)
    emit_notes(run["notes"])
    typer.echo(
        f"Wrote {n} conformations of {len(protein)} residues to {output} "
        f"(mean Cα RMSF {run['mean_rmsf_angstrom']:.2f} Å). Open {output / 'report.html'}."
    )


def run_simulate(
    structure: StructureArgument,
    output: Annotated[
        Path | None, build_output_option("The output directory. A stopped run resumes.  [default: NAME_dynamics]")
    ] = None,
    steps: Annotated[int, build_option(specs.STEP_COUNT)] = specs.STEP_COUNT.default,
    replicas: Annotated[int, build_option(specs.REPLICA_COUNT)] = specs.REPLICA_COUNT.default,
    stride: Annotated[int, build_option(specs.STRIDE)] = specs.STRIDE.default,
    extended: Annotated[bool, build_option(specs.EXTENDED)] = False,
    chains: ChainsFlag = None,
    model: Annotated[str | None, build_model_option(specs.DEFAULT_CGSCHNET_CHECKPOINT)] = None,
    temperature_kelvin: ModelTemperatureFlag = None,
    seed: SeedFlag = specs.SEED.default,
    device: DeviceFlag = None,
    overwrite: OverwriteFlag = False,
) -> None:
    """Run Langevin dynamics with a learned Cα force field."""
    from kinemol.workflows.simulate import SimulateJob

    output = output or _derive_output_directory(structure, "dynamics")
    job = SimulateJob(
        structure,
        steps,
        replicas=replicas,
        stride=stride,
        extended=extended,
        model=model,
        seed=seed,
        chains=chains,
        temperature_kelvin=temperature_kelvin,
        device=device,
    )
    run = job.write(output, overwrite)
    emit_notes(run["notes"])
    message = f"Wrote {sum(run['replica_frames'])} frames of {replicas} replicas to {output}"
    if run["resumed_at_step"]:
        message += f", resuming at step {run['resumed_at_step']}"
    typer.echo(f"{message}. {run['time']}")
