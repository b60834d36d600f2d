"""The `batch` job: deciding which items to compute, and collecting their results. This process loads no model."""

import os
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from kinemol.io.file_formats import TRAJECTORY_SUFFIXES
from kinemol.utils.errors import InvalidParameterError, KinemolError, OutputConflictError
from kinemol.utils.progress import ProgressOption, open_progress_bar
from kinemol.utils.scratch import remove_abandoned_scratch_directories
from kinemol.workflows.batch.cluster import connect_to_cluster, iterate_item_results
from kinemol.workflows.batch.fingerprint import compute_item_fingerprint, identify_model
from kinemol.workflows.batch.item_record import read_item_record, validate_item_replaceable
from kinemol.workflows.batch.job_specs import JOB_SPECS
from kinemol.workflows.batch.manifest import BatchItem, read_batch_items
from kinemol.workflows.batch.summary import OUTPUT_FILE_PATTERNS, SummaryRow, write_summary
from kinemol.workflows.batch.worker import BatchPlan, BatchTask
from kinemol.workflows.notes import emit_notes
from kinemol.workflows.option_specs import BATCH_JOB, THREAD_COUNT
from kinemol.workflows.option_types import get_option_name
from kinemol.workflows.output import legacy
from kinemol.workflows.output.directory import (
    lock_directory,
    resolve_output_path,
    stage_output_directory,
    validate_output_directory,
)
from kinemol.workflows.output.ownership import InputFiles, read_json_object
from kinemol.workflows.output.run_files import RUN_FILE_NAME, is_run_record

_MAX_FAILURE_NOTE_COUNT = 10


def batch(
    inputs: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    job: str = BATCH_JOB.default,
    model: str | os.PathLike[str] | None = None,
    scheduler: Any = None,
    workers: int | None = None,
    threads: int = THREAD_COUNT.default,
    device: str | None = None,
    progress: ProgressOption = True,
    **settings: Any,
) -> list[dict[str, Any]]:
    """Run `job` on each input whose result in `output` is missing or out of date.

    A script that starts a local cluster must call this under `if __name__ == "__main__":`.

    Args:
        inputs: A directory, or a CSV manifest with the column `path`.
        output: The directory that receives summary.csv and a subdirectory for each item.
        job: "sample", "simulate", "featurize" or "forecast".
        model: A bundled name, a path or a Hub id. The default is the job's.
        scheduler: A dask scheduler's address, or a cluster or client. Its workers must see the same files.
            By default a local cluster is started.
        workers: The size of the local cluster. The default is one worker per core.
        threads: The number of threads that each item uses.
        device: The device of every item. The default is the job's own.
        progress: Whether to show a progress bar, or a callback that receives a label, a count and a total.
        **settings: Options of the job's own function, such as `n`. A manifest's cells override them.

    Returns:
        The rows of summary.csv. An item that fails has the status "failed" and a reason, and raises no error.

    Raises:
        KinemolError: If an option, the manifest or the model is invalid, `output` holds the results of another job,
            or the scheduler is unreachable.
    """
    job = job.lower()
    settings = _validate_settings(job, settings)
    items, notes = read_batch_items(Path(inputs).expanduser(), JOB_SPECS[job])
    _validate_earlier_job(output, job)
    item_paths = [path for item in items for path in _list_input_files(item)]
    input_files = InputFiles(inputs, settings.get("top"), *item_paths, model=model)
    output_directory = validate_output_directory(output, OUTPUT_FILE_PATTERNS, True, input_files)
    plan = BatchPlan(
        job=job,
        model=identify_model(model or JOB_SPECS[job].default_model),
        device=device,
        thread_count=THREAD_COUNT.validate(threads),
        output_directory=str(output_directory),
    )

    item_notes = []
    with lock_directory(output_directory), ExitStack() as cleanup:
        legacy.remove_batch_staging(output_directory)
        remove_abandoned_scratch_directories(output_directory)
        cleanup.callback(remove_abandoned_scratch_directories, output_directory)  # those of killed workers
        rows_by_name, tasks = _plan_items(plan, items, settings, input_files)
        duplicate_count = len(items) - len(rows_by_name)
        if duplicate_count:
            notes.append(f"{duplicate_count} rows repeat another, and count once.")
        if tasks:
            with (
                connect_to_cluster(scheduler, workers, plan, len(tasks)) as client,
                open_progress_bar(job.capitalize(), len(tasks), progress) as advance,
            ):
                for name, record in iterate_item_results(client, plan, tasks):
                    row = rows_by_name[name]
                    if "error" in record:
                        row.update(status="failed", reason=record["error"])
                    else:
                        row.update(record["summary"])
                    item_notes += [f"{row['name']}: {note}" for note in record.get("notes", ())]
                    advance(1)
        rows = list(rows_by_name.values())
        with stage_output_directory(output_directory, OUTPUT_FILE_PATTERNS, True, input_files) as staging_directory:
            run = write_summary(staging_directory, rows, notes, str(inputs), plan, settings)
    failure_notes = [f"{row['name']}: {row['reason']}" for row in rows if row["status"] == "failed"]
    emit_notes([*run["notes"], *failure_notes[:_MAX_FAILURE_NOTE_COUNT], *sorted(item_notes)])
    return rows


def _validate_settings(job: str, settings: dict[str, Any]) -> dict[str, Any]:
    """Return the `settings` that are not None, after checking that `job` exists and takes them."""
    if job not in JOB_SPECS:
        raise InvalidParameterError(
            f"There is no job {job!r}.", f"Choose from {', '.join(JOB_SPECS)}.", parameter="job"
        )
    settings = {keyword: value for keyword, value in settings.items() if value is not None}
    unknown_keywords = sorted(settings.keys() - JOB_SPECS[job].keywords)
    if unknown_keywords:
        raise InvalidParameterError(
            f"The job {job} has no setting {' or '.join(map(get_option_name, unknown_keywords))}.",
            f"Leave out {' and '.join(f'${keyword}' for keyword in unknown_keywords)}, or choose another $job.",
            parameter=unknown_keywords[0],
        )
    if "top" in settings:
        settings["top"] = str(Path(settings["top"]).expanduser().absolute())
    return settings


def _validate_earlier_job(output: str | os.PathLike[str], job: str) -> None:
    earlier_run = read_json_object(resolve_output_path(output) / RUN_FILE_NAME)
    if is_run_record(earlier_run) and (earlier_run["command"] != "batch" or earlier_run["settings"]["job"] != job):
        raise OutputConflictError(
            f"{output} holds the results of another job.", "Choose another $output.", parameter="output"
        )


def _list_input_files(item: BatchItem) -> list[str | Path]:
    """Return the item's structures, trajectories and topology. A directory stands for the files directly in it."""
    paths: list[str | Path] = [*item.paths, item.settings.get("top", "")]
    for path in item.paths:
        if os.path.isdir(path):  # noqa: PTH112 (never raises)
            paths += [file for file in Path(path).glob("*") if file.name not in (RUN_FILE_NAME, *OUTPUT_FILE_PATTERNS)]
    return paths


def _plan_items(
    plan: BatchPlan, items: list[BatchItem], settings: dict[str, Any], input_files: InputFiles
) -> tuple[dict[str, SummaryRow], list[BatchTask]]:
    """Return the row of each distinct item by its name, and the tasks to run."""
    rows_by_name = {}
    tasks = []
    for item in items:
        if item.name in rows_by_name:
            continue
        cells, task = _plan_item(plan, item, settings | item.settings, input_files)
        rows_by_name[item.name] = {"name": item.label, "folder": item.name, "status": "failed", "reason": None} | cells
        if task is not None:
            tasks.append(task)
    return rows_by_name, tasks


def _plan_item(
    plan: BatchPlan, item: BatchItem, settings: dict[str, Any], input_files: InputFiles
) -> tuple[SummaryRow, BatchTask | None]:
    """Return the cells of `item` that are already known, and its task if it must be computed.

    An item that fails here has only the cell "reason".
    """
    if item.error_message:
        return {"reason": item.error_message}, None
    job_spec = JOB_SPECS[plan.job]
    try:
        if not job_spec.takes_structures:
            settings = _add_default_topology(Path(item.paths[0]), settings)
        fingerprint = compute_item_fingerprint(plan.job, plan.model, item.paths, settings)
    except (OSError, ValueError) as error:
        return {"reason": job_spec.format_failure_reason(error)}, None
    task = BatchTask(item.name, item.paths, settings, fingerprint)
    item_directory = Path(plan.output_directory, item.name)
    record = read_item_record(item_directory)
    if record is None:
        if os.path.lexists(item_directory):
            return {"reason": f"{item_directory} exists, and is not a result of this batch. Move it."}, None
        return {"status": "done"}, task
    if record["fingerprint"] == fingerprint:
        edited_files = ", ".join(record["edited_files"])
        reason = f"Modified since it was written: {edited_files}." if edited_files else None
        return {"status": "kept", "reason": reason} | record["summary"], None
    try:
        validate_item_replaceable(item_directory, record, input_files)
    except (KinemolError, OSError) as error:
        reason = job_spec.format_failure_reason(error)
        return {"reason": f"The item is incomplete or out of date, but cannot be recomputed: {reason}"}, None
    return {"status": "replaced"}, task


def _add_default_topology(trajectory_path: Path, settings: dict[str, Any]) -> dict[str, Any]:
    """Return `settings`, with "top" defaulting to a topology.pdb in the directory of `trajectory_path`."""
    if trajectory_path.suffix.lower() not in TRAJECTORY_SUFFIXES:
        return settings
    topology_path = trajectory_path.with_name("topology.pdb")
    return {"top": str(topology_path)} | settings if topology_path.is_file() else settings
