"""Training a model into a directory that `from_pretrained` opens."""

import os
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch

from kinemol.data.calpha_replicas import ArrayUnits
from kinemol.data.discovery import discover_datasets, is_indexed_directory
from kinemol.data.splits import read_split_names
from kinemol.io.structure_reader import StructureLike
from kinemol.io.trajectory_reader import TrajectorySource, to_source_list
from kinemol.modeling import pretrained
from kinemol.report.pages import render_model_card, render_training_page
from kinemol.training.checkpointing import CheckpointStore
from kinemol.training.distributed import create_distributed_context
from kinemol.training.runner import TrainingRunner
from kinemol.utils.device import resolve_device
from kinemol.utils.errors import InvalidParameterError
from kinemol.utils.progress import ProgressOption, open_progress_bar
from kinemol.utils.serialization import write_json
from kinemol.workflows.notes import emit_notes
from kinemol.workflows.option_specs import CHECKPOINT_INTERVAL, SEED
from kinemol.workflows.options import describe_input, load_model
from kinemol.workflows.output.checkpoint_files import CheckpointFiles
from kinemol.workflows.output.directory import (
    RESUME_DIRECTORY_NAME,
    lock_directory,
    stage_output_directory,
    validate_output_directory,
)
from kinemol.workflows.output.ownership import InputFiles
from kinemol.workflows.output.reports import write_report
from kinemol.workflows.output.run_files import RUN_FILE_NAME
from kinemol.workflows.output.run_record import write_run_record
from kinemol.workflows.output.run_schema import TrainRunRecord
from kinemol.workflows.trainers import TRAINER_SPECS, TrainingArguments, TrainingResult
from kinemol.workflows.training_fingerprint import compute_training_fingerprint, get_replica_keys

OUTPUT_FILE_PATTERNS = (
    *pretrained.CHECKPOINT_FILE_NAMES,
    *(f"vampnet/{name}" for name in pretrained.CHECKPOINT_FILE_NAMES),
    "report.html",
)
PathLike = str | os.PathLike[str]


def train(
    kind: str,
    data: TrajectorySource | Sequence[TrajectorySource],
    output: PathLike,
    *,
    top: StructureLike | None = None,
    recipe: PathLike | None = None,
    from_model: pretrained.KinemolPreTrainedModel | PathLike | None = None,
    features: str | None = None,
    lag_ns: float | None = None,
    lambda_energy: float | None = None,
    timestep_ns: float | None = None,
    temperature_kelvin: float | None = None,
    force_unit: str | None = None,
    length_unit: str | None = None,
    split: PathLike | None = None,
    replicas: str | Collection[int] | None = None,
    validation: TrajectorySource | Sequence[TrajectorySource] = (),
    validation_split: PathLike | None = None,
    log_with: str | Sequence[str] = (),
    checkpoint_seconds: float = CHECKPOINT_INTERVAL.default,
    seed: int = SEED.default,
    overwrite: bool = False,
    device: str | torch.device | None = None,
    progress: ProgressOption = True,
) -> Any:
    """Train a model and save it in `output`. A run that was stopped in that directory resumes.

    Args:
        kind: "marsfm", "cgschnet", "moljepa" or "vampnet".
        data: The replicas of one protein with the topology `top`; directories, each with one protein's replicas and
            its topology.pdb, or with an index.csv; or mdCATH, as files, a directory or hf://datasets/OWNER/NAME.
        output: The directory for the checkpoint, its card and the report.
        top: The topology of trajectory files that have none.
        recipe: A bundled name or a TOML file. The default is "laptop". For marsfm it is "equilibrium", or "native"
            for an index.csv or a `from_model` with the elastic source.
        from_model: A model to fine-tune. Its architecture replaces the recipe's.
        features: Replaces the recipe's kinetic features (marsfm and vampnet).
        lag_ns: Replaces the recipe's lag time.
        lambda_energy: Replaces the recipe's weight of the energy loss, from 0 to 1 (cgschnet).
        timestep_ns: The time between frames, for data that do not state it. It is never guessed.
        temperature_kelvin: The temperature of data that do not state it. It is never guessed.
        force_unit: The force unit of NumPy and HDF5 arrays, such as "kJ/mol/nm".
        length_unit: The length unit of NumPy and HDF5 arrays, such as "nm".
        split: A CSV file whose column `name` selects the training proteins of `data`.
        replicas: The mdCATH replicas to use, such as "0-3".
        validation: Held-out data, whose loss is evaluated ten times during training.
        validation_split: A CSV file whose column `name` selects the validation proteins.
        log_with: Trackers that accelerate supports, such as "tensorboard".
        checkpoint_seconds: The time between checkpoints.
        seed: The seed of the initial weights and the batches.
        overwrite: Whether to replace an earlier result in `output`, and to ignore a checkpoint that cannot resume.
        device: The device to train on. By default it is selected automatically.
        progress: Whether to show progress bars, or a callback that receives (label, completed count, total count).

    Returns:
        The trained model, whose class depends on `kind`.

    Raises:
        KinemolError: If an option or the data are invalid, `output` cannot be replaced, or training diverges.
    """
    kind = kind.lower()
    recipe_overrides = _collect_recipe_overrides(kind, features, lag_ns, lambda_energy)
    trainer = TRAINER_SPECS[kind]
    seed = SEED.validate(seed)
    sources = to_source_list(data)
    validation_sources = to_source_list(validation)
    discover_specs = partial(
        discover_datasets, top=top, temperature_kelvin=temperature_kelvin, timestep_ns=timestep_ns, replicas=replicas
    )
    training_specs = discover_specs(sources, names=read_split_names(split))
    validation_specs = []
    if validation_split is not None or validation_sources:
        validation_specs = discover_specs(validation_sources or sources, names=read_split_names(validation_split))
    input_files = InputFiles(
        top, recipe, split, validation_split, model=from_model, entries=[*training_specs, *validation_specs]
    )
    output_directory = validate_output_directory(output, OUTPUT_FILE_PATTERNS, overwrite, input_files)
    training_keys = get_replica_keys(training_specs)
    validation_keys = get_replica_keys(validation_specs)
    shared_keys = set(training_keys) & set(validation_keys)
    if shared_keys:
        raise InvalidParameterError(
            f"{min(shared_keys)[0]} is among both the training and the validation data.", parameter="validation"
        )

    tracker_names = [name.lower() for name in ([log_with] if isinstance(log_with, str) else log_with)]
    device = resolve_device(device)
    distributed = create_distributed_context(device, tracker_names, output_directory / "logs")
    device = distributed.select_device(device)
    parent_model = None if from_model is None else load_model(trainer.model_class, from_model, device)
    data_settings = {
        "temperature_kelvin": temperature_kelvin,
        "timestep_ns": timestep_ns,
        "force_unit": force_unit,
        "length_unit": length_unit,
    }
    fingerprint = compute_training_fingerprint(
        kind=kind,
        recipe_overrides=recipe_overrides,
        data_settings=data_settings,
        seed=seed,
        training_keys=training_keys,
        validation_keys=validation_keys,
        parent_model=parent_model,
    )
    checkpoints = CheckpointStore(
        output_directory / RESUME_DIRECTORY_NAME,
        fingerprint,
        overwrite=overwrite,
        interval_seconds=checkpoint_seconds,
        is_read_only=not distributed.is_main_process,
    )
    progress_bar_factory = partial(open_progress_bar, progress=progress if distributed.is_main_process else False)
    arguments = TrainingArguments(
        recipe=recipe,
        parent_model=parent_model,
        recipe_overrides=recipe_overrides,
        units=ArrayUnits(force_unit, length_unit),
        has_index_file=any(map(is_indexed_directory, sources)),
        seed=seed,
        device=device,
        runner=TrainingRunner(progress_bar_factory, distributed, checkpoints),
        validation_specs=validation_specs,
    )

    with ExitStack() as stack:
        if distributed.is_main_process:
            stack.enter_context(lock_directory(output_directory))
            checkpoint_files = CheckpointFiles(checkpoints.directory, "train", input_files)
            checkpoints.reserve_name = checkpoint_files.reserve_names
        stack.enter_context(distributed.open_trackers({"model": kind, "recipe": str(recipe), "seed": seed}))
        result = trainer.train(training_specs, arguments)
        if distributed.is_main_process:
            inputs = {
                "data": [describe_input(source) for source in sources],
                "top": None if top is None else describe_input(top),
                "ensembles": [dataset.summary for dataset in result.datasets],
                "validation": [spec.name for spec in validation_specs],
            }
            with stage_output_directory(output_directory, OUTPUT_FILE_PATTERNS, overwrite, input_files) as directory:
                run_record = _write_results(directory, kind, result, arguments, inputs, data_settings)
            checkpoint_files.remove_files()
    distributed.wait_for_all_processes()
    if distributed.is_main_process:
        emit_notes([*run_record["resumed"], *run_record["notes"]])
    result.model.name_or_path = os.fspath(output)
    return result.model


def _collect_recipe_overrides(
    kind: str, features: str | None, lag_ns: float | None, lambda_energy: float | None
) -> dict[str, Any]:
    """Validate `kind` and the options that replace values of its recipe, and return those that are not None."""
    if kind not in TRAINER_SPECS:
        raise InvalidParameterError(f"kind must be one of {', '.join(TRAINER_SPECS)}, got {kind!r}.", parameter="kind")
    if lag_ns is not None and not lag_ns > 0:
        raise InvalidParameterError(f"lag_ns must be greater than 0, got {lag_ns}.", parameter="lag_ns")
    options = {"features": features and features.lower(), "lag_ns": lag_ns, "lambda_energy": lambda_energy}
    overrides = {name: value for name, value in options.items() if value is not None}
    for name in overrides:
        if name not in TRAINER_SPECS[kind].override_names:
            raise InvalidParameterError(f"{kind} has no setting {name}.", f"Omit ${name}.", parameter=name)
    return overrides


def _write_results(
    directory: Path,
    kind: str,
    result: TrainingResult,
    arguments: TrainingArguments,
    inputs: dict[str, Any],
    data_settings: dict[str, Any],
) -> TrainRunRecord:
    """Write run.json, the checkpoint with its card, and the report to `directory`, and return the run record."""
    model = result.model
    runner = arguments.runner
    notes = [f"{dataset.name}: {note}" for dataset in result.datasets for note in dataset.notes]
    if result.skipped_dataset_count:
        notes.insert(
            0, f"Left out {result.skipped_dataset_count} ensembles whose kind or temperature the recipe does not use."
        )
    run_record: TrainRunRecord = write_run_record(
        directory,
        "train",
        inputs=inputs,
        model={"name": kind, "from": None if arguments.parent_model is None else arguments.parent_model.name_or_path},
        seed=arguments.seed,
        settings={
            "recipe": result.recipe,
            **data_settings,
            "device": str(arguments.device),
            "processes": runner.distributed.process_count,
        },
        **result.run_metadata,
        final_training_loss=round(float(np.mean(result.losses[-100:])), 5),
        validation_losses=runner.validation_losses,
        resumed=runner.resume_notes,
        warnings=result.warnings,
        notes=[*result.warnings, *dict.fromkeys(notes)],
    )
    try:
        model.card = render_model_card(type(model).__name__, model.config, run_record)
    except Exception as error:  # save the weights without a card, and not with the card of the parent model
        model.card = None
        run_record["notes"].insert(0, f"Could not create README.md ({error!r}). All other results were written.")
        write_json(directory / RUN_FILE_NAME, run_record)
    model.save_pretrained(directory)
    if result.vampnet is not None:
        result.vampnet.save_pretrained(directory / "vampnet")
    write_report(directory, run_record, lambda: render_training_page(result.losses, run_record))
    return run_record
