"""Running one item of a batch on a worker. The item's directory is published atomically."""

import functools
import os
import time
import warnings
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import kinemol
from kinemol.utils.errors import InvalidParameterError, MissingParameterError
from kinemol.utils.scratch import create_scratch_directory
from kinemol.workflows.batch.fingerprint import ModelIdentity
from kinemol.workflows.batch.item_record import read_item_record, validate_item_replaceable, write_item_record
from kinemol.workflows.batch.job_specs import JOB_SPECS
from kinemol.workflows.notes import capture_notes, emit_notes


@dataclass(frozen=True)
class BatchPlan:
    """What all items of a batch share.

    Attributes:
        job: A key of `JOB_SPECS`.
        model: The model that each worker loads.
        device: The device of every item.
        thread_count: The number of threads that each item uses.
        output_directory: The absolute path of the parent of the items' directories.
    """

    job: str
    model: ModelIdentity
    device: str | None
    thread_count: int
    output_directory: str


@dataclass(frozen=True)
class BatchTask:
    """An item that must be computed.

    Attributes:
        name: The name of its output directory.
        paths: Its files, a directory of replicas, or a PDB id.
        settings: The job's keyword arguments.
        fingerprint: The fingerprint to store in its record.
    """

    name: str
    paths: tuple[str, ...]
    settings: dict[str, Any]
    fingerprint: str


def validate_worker_model(plan: BatchPlan) -> None:
    """Load the model of `plan` on this worker, so that an unreadable one raises before any item runs."""
    _initialize_worker(plan)


def run_item(plan: BatchPlan, task: BatchTask) -> dict[str, Any]:
    """Compute and publish `task`, and return its item record, or {"error": reason} if it fails."""
    item_directory = Path(plan.output_directory, task.name)
    start_time = time.perf_counter()
    try:
        with (
            create_scratch_directory(Path(plan.output_directory)) as scratch_directory,
            warnings.catch_warnings(action="ignore"),
            capture_notes() as notes,
        ):
            staging_directory = Path(scratch_directory, "new")
            summary = _execute_job(plan, task, staging_directory)
            summary["seconds"] = round(time.perf_counter() - start_time, 2)
            record = write_item_record(staging_directory, task.fingerprint, summary, notes)
            existing_record = read_item_record(item_directory)
            if existing_record is not None:
                if existing_record["fingerprint"] == task.fingerprint:  # a worker that was presumed dead finished it
                    return existing_record
                validate_item_replaceable(item_directory, existing_record)
                item_directory.rename(Path(scratch_directory, "old"))
            staging_directory.rename(item_directory)
            return record
    except Exception as error:  # one item must never end the batch
        return {"error": JOB_SPECS[plan.job].format_failure_reason(error)}


@functools.lru_cache(maxsize=1)
def _load_worker_model(job: str, model: ModelIdentity) -> Any:
    """The cache key includes the model's fingerprint, so a worker that outlives a batch reloads changed weights."""
    return getattr(kinemol, JOB_SPECS[job].model_class_name).from_pretrained(model.name)


def _initialize_worker(plan: BatchPlan) -> Any:
    """Return the job's `model` argument, and set the thread count so that no result depends on the machine's."""
    if plan.job == "featurize" and (plan.model.name is None or Path(plan.model.name).is_file()):
        os.environ["OMP_NUM_THREADS"] = str(plan.thread_count)
        return plan.model.name
    import torch

    torch.set_num_threads(plan.thread_count)
    return _load_worker_model(plan.job, plan.model)


def _execute_job(plan: BatchPlan, task: BatchTask, directory: Path) -> dict[str, Any]:
    """Write the job's output to `directory`, and return the item's cells in summary.csv."""
    options = {"model": _initialize_worker(plan), "device": plan.device, "progress": False} | task.settings
    if JOB_SPECS[plan.job].takes_structures and len(task.paths) > 1:
        raise InvalidParameterError(f"Its path matches {len(task.paths)} files.", "Give each structure its own row.")
    return _JOB_RUNNERS[plan.job](task.paths, directory, options)


def _run_sample(paths: tuple[str, ...], directory: Path, options: dict[str, Any]) -> dict[str, Any]:
    from kinemol.workflows.sample import SampleJob

    run = SampleJob(paths[0], **options).write(directory, overwrite=False)
    emit_notes(run["notes"])
    return {"frames": run["settings"]["n"], "mean_rmsf_angstrom": run["mean_rmsf_angstrom"], "notes": len(run["notes"])}


def _run_simulate(paths: tuple[str, ...], directory: Path, options: dict[str, Any]) -> dict[str, Any]:
    from kinemol.workflows.simulate import SimulateJob

    run = SimulateJob(paths[0], **options).write(directory, overwrite=False)
    emit_notes(run["notes"])
    return {"frames": sum(run["replica_frames"]), "blown_up": len(run["blown_up"]), "notes": len(run["notes"])}


def _run_featurize(paths: tuple[str, ...], directory: Path, options: dict[str, Any]) -> dict[str, Any]:
    from kinemol.workflows.featurize import featurize

    features = featurize(paths, output=directory / "features.npz", **options)
    return {"frames": len(features.vectors), "elements": features.elements.hash, "notes": len(features.notes)}


def _run_forecast(paths: tuple[str, ...], directory: Path, options: dict[str, Any]) -> dict[str, Any]:
    from kinemol.workflows.forecast import forecast

    if "horizon_ns" not in options:
        raise MissingParameterError("It has no horizon.", "Give $horizon_ns.", parameter="horizon_ns")
    result = forecast(paths, output=directory, **options)
    return {"method": result.method, **result.metrics["mse_over_persistence"], "notes": len(result.notes)}


_JOB_RUNNERS = {
    "sample": _run_sample,
    "simulate": _run_simulate,
    "featurize": _run_featurize,
    "forecast": _run_forecast,
}
