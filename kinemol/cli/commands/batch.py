"""The `batch` command, which has a flag for each option of each job that it can run."""

import inspect
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from kinemol.cli.options import DeviceFlag, SeedFlag, build_option, build_output_option
from kinemol.workflows import option_specs as specs
from kinemol.workflows.batch.job_specs import JOB_SPECS
from kinemol.workflows.option_types import IntegerOption, OptionSpec


def _build_job_parameter(spec: OptionSpec[Any]) -> inspect.Parameter:
    """Return the parameter for a job's option. It defaults to None, so that the job applies its own default."""
    job_names = [name for name, job_spec in JOB_SPECS.items() if spec.keyword in job_spec.keywords]
    description = f"As for {', '.join(job_names)}."
    if isinstance(spec, IntegerOption):
        description += f"  [default: {spec.default}]"
    annotation = Annotated[spec.value_type | None, build_option(spec, description)]  # type: ignore[name-defined]
    return inspect.Parameter(spec.keyword, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def _add_job_options(command: Callable[..., None]) -> Callable[..., None]:
    """Replace `**settings` in the signature that typer reads with the options of `JOB_SPECS`."""
    signature = inspect.signature(command)
    parameters = {name: parameter for name, parameter in signature.parameters.items() if name != "settings"}
    for job_spec in JOB_SPECS.values():
        for spec in job_spec.options:
            if spec.keyword not in parameters:
                parameters[spec.keyword] = _build_job_parameter(spec)
    command.__signature__ = signature.replace(parameters=list(parameters.values()))  # type: ignore[attr-defined]
    return command


@_add_job_options
def run_batch(
    inputs: Annotated[Path, typer.Argument(help="A directory, or a CSV manifest with the column `path`.")],
    output: Annotated[Path, build_output_option("The output directory. A rerun computes missing or changed items.")],
    job: Annotated[str, build_option(specs.BATCH_JOB)] = specs.BATCH_JOB.default,
    scheduler: Annotated[str | None, typer.Option(help="A dask scheduler's address.  [default: a local one]")] = None,
    workers: Annotated[
        int | None, typer.Option(min=1, help="The number of local workers.  [default: one per core]")
    ] = None,
    threads: Annotated[int, build_option(specs.THREAD_COUNT)] = specs.THREAD_COUNT.default,
    model: Annotated[str | None, typer.Option(help="A bundled name, a directory or a Hub id.")] = None,
    seed: SeedFlag = specs.SEED.default,
    device: DeviceFlag = None,
    **settings: Any,
) -> None:
    """Run one job on many inputs, on this machine or a cluster."""
    from kinemol.workflows.batch.planner import batch

    if seed != specs.SEED.default:  # stored fingerprints omit the command line's default seed
        settings["seed"] = seed
    rows = batch(
        inputs,
        output,
        job=job,
        model=model,
        scheduler=scheduler,
        workers=workers,
        threads=threads,
        device=device,
        **settings,
    )
    status_counts = Counter(row["status"] for row in rows)
    summary = ", ".join(f"{count} {status}" for status, count in status_counts.items())
    typer.echo(f"{summary}. See {output / 'summary.csv'}.")
    raise typer.Exit(1 if status_counts["failed"] else 0)
