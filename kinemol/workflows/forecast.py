"""The `forecast` job: a forecast from the end of each trajectory, and its skill as measured on those trajectories."""

import os
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from kinemol.data.calpha_dataset import CalphaDataset, load_calpha_datasets
from kinemol.data.calpha_replicas import ArrayUnits
from kinemol.data.discovery import discover_single_dataset
from kinemol.evaluation.ensemble_summary import EnsembleSummary
from kinemol.evaluation.forecast_dataset import ForecastDataset, build_forecast_dataset
from kinemol.inference.forecasting.forecasters import MolJEPAForecaster
from kinemol.inference.forecasting.latents import encode_frames
from kinemol.inference.forecasting.model_selection import ForecastResult, evaluate_forecasters
from kinemol.io.structure_reader import StructureLike
from kinemol.io.structure_writer import StructureWriter
from kinemol.io.trajectory_reader import TrajectorySource, to_source_list
from kinemol.modeling import pretrained
from kinemol.modeling.moljepa.model import MolJEPAWorld
from kinemol.protein.superposition import superpose_coordinates
from kinemol.report.pages import render_forecast_page
from kinemol.training.moljepa.adaptation import adapt_moljepa
from kinemol.training.moljepa.train import build_moljepa_dataset, get_protein_metadata, validate_dataset_size
from kinemol.utils.arrays import Array
from kinemol.utils.device import resolve_device
from kinemol.utils.progress import ProgressBarFactory, ProgressOption, open_progress_bar
from kinemol.utils.serialization import write_json
from kinemol.utils.tables import write_table
from kinemol.workflows.notes import emit_notes
from kinemol.workflows.option_specs import DEFAULT_FORECAST_CHECKPOINT, SEED
from kinemol.workflows.options import describe_input, load_model
from kinemol.workflows.output.directory import stage_output_directory
from kinemol.workflows.output.ownership import InputFiles
from kinemol.workflows.output.reports import write_report
from kinemol.workflows.output.run_record import write_run_record
from kinemol.workflows.output.run_schema import RunRecord

OUTPUT_FILE_PATTERNS = (
    "metrics.json",
    "observables.csv",
    "forecast.npz",
    "report.html",
    *(f"model/{name}" for name in pretrained.CHECKPOINT_FILE_NAMES),
    "mean_structures/replica_*.pdb",
    "mean_structures/replica_*.cif",
)
_OBSERVABLE_COLUMNS = ("current_angstrom", "expected_angstrom", "low_angstrom", "high_angstrom")
_MAX_SUMMARY_FRAME_COUNT = 1000


class ForecasterSelection(NamedTuple):
    """The MolJEPA-World forecaster that competes with the baselines.

    Attributes:
        forecaster: The given checkpoint, or its adaptation to the data.
        relaxation_times_ns: The slowest relaxation times of the data.
        adaptation: "none", "adapter" or "training and adapter", as run.json stores it.
    """

    forecaster: MolJEPAForecaster
    relaxation_times_ns: Array
    adaptation: str


def forecast(
    trajectories: TrajectorySource | Sequence[TrajectorySource],
    horizon_ns: float,
    *,
    top: StructureLike | None = None,
    output: str | os.PathLike[str] | None = None,
    model: MolJEPAWorld | str | os.PathLike[str] | None = None,
    timestep_ns: float | None = None,
    temperature_kelvin: float | None = None,
    replicas: str | Collection[int] | None = None,
    length_unit: str | None = None,
    seed: int = SEED.default,
    overwrite: bool = False,
    device: str | torch.device | None = None,
    progress: ProgressOption = True,
) -> ForecastResult:
    """Forecast each replica `horizon_ns` beyond its end.

    Each replica is split into three blocks with gaps between them. The first fits every method, the second tunes
    them and calibrates the intervals, and the third measures their skill.

    Args:
        trajectories: The replicas of one protein.
        horizon_ns: How far beyond the last frame to forecast.
        top: The trajectories' topology, if their format has none.
        output: A directory in which to write the files of `kinemol forecast` as well.
        model: A `MolJEPAWorld`, which is moved to `device`, or anything that its `from_pretrained` accepts.
        timestep_ns: The time between frames, if the files do not store it.
        temperature_kelvin: The simulation's temperature. Without it, the protein is treated as new to the model.
        replicas: Selects among the replicas of an mdCATH file, such as "0-3".
        length_unit: The length unit of NumPy and HDF5 arrays: "angstrom" or "nm".
        seed: The random seed of the adaptation.
        overwrite: Whether to replace the unmodified files of an earlier run in `output`.
        device: The default is CUDA if it is available, or else the CPU.
        progress: Whether to show a progress bar, or a callback that receives a label, a count and a total.

    Returns:
        The forecast of each replica, and the measured skill of each method.

    Raises:
        KinemolError: If an input cannot be read or is too short for `horizon_ns`, or `output` must not be replaced.
    """
    seed = SEED.validate(seed)
    sources = to_source_list(trajectories)
    dataset_spec = discover_single_dataset(sources, top, temperature_kelvin, timestep_ns, replicas)
    input_files = InputFiles(model=model, entries=[dataset_spec])
    with ExitStack() as stack:
        staging_directory = None
        if output is not None:
            staging_directory = stack.enter_context(
                stage_output_directory(output, OUTPUT_FILE_PATTERNS, overwrite, input_files)
            )
        (calpha_dataset,) = load_calpha_datasets([dataset_spec], ArrayUnits(length=length_unit), for_training=False)
        validate_dataset_size(calpha_dataset)
        forecast_dataset, test_blocks, last_frame_indices = build_forecast_dataset(calpha_dataset, horizon_ns)
        base_model = load_model(
            MolJEPAWorld, DEFAULT_FORECAST_CHECKPOINT if model is None else model, resolve_device(device)
        ).eval()
        selection = select_moljepa_forecaster(
            base_model, calpha_dataset, forecast_dataset, seed, partial(open_progress_bar, progress=progress)
        )
        result = evaluate_forecasters(
            calpha_dataset,
            forecast_dataset,
            test_blocks,
            last_frame_indices,
            selection.forecaster,
            selection.relaxation_times_ns,
            selection.adaptation,
        )
        notes = [*result.notes, *calpha_dataset.trace.notes]
        if staging_directory is not None:
            run = write_run_record(
                staging_directory,
                "forecast",
                inputs={
                    "trajectories": list(map(describe_input, sources)),
                    "top": None if top is None else describe_input(top),
                },
                model={"name": base_model.name_or_path, "adaptation": selection.adaptation},
                seed=seed,
                settings={
                    "horizon_ns": horizon_ns,
                    "timestep_ns": timestep_ns,
                    "temperature_kelvin": calpha_dataset.temperature_kelvin,
                },
                notes=notes,
            )
            _write_results(staging_directory, result, calpha_dataset, run)
            notes = run["notes"]
    emit_notes(notes)
    return result


def select_moljepa_forecaster(
    model: MolJEPAWorld,
    calpha_dataset: CalphaDataset,
    forecast_dataset: ForecastDataset,
    seed: int,
    progress: ProgressBarFactory,
) -> ForecasterSelection:
    """Adapt `model` to the data, or keep it unchanged if it has the lower error on the tuning blocks.

    A protein that the model was trained on may come from another force field, so it is also given an adapter.
    """
    is_known_protein = get_protein_metadata(calpha_dataset) in (model.config.proteins or ())
    adapted_forecaster, relaxation_times_ns = adapt_moljepa(
        model, calpha_dataset, forecast_dataset, train=not is_known_protein, seed=seed, progress=progress
    )
    if not is_known_protein:
        return ForecasterSelection(adapted_forecaster, relaxation_times_ns, "training and adapter")
    esm_embeddings = build_moljepa_dataset(model, calpha_dataset).esm_embeddings
    latents = encode_frames(model, forecast_dataset.xyz, esm_embeddings, calpha_dataset.temperature_kelvin)
    base_forecaster = MolJEPAForecaster(forecast_dataset, model, latents)
    base_error = forecast_dataset.compute_errors(base_forecaster, forecast_dataset.tuning_blocks).mean()
    adapted_error = forecast_dataset.compute_errors(adapted_forecaster, forecast_dataset.tuning_blocks).mean()
    if base_error <= adapted_error:
        return ForecasterSelection(base_forecaster, relaxation_times_ns, "none")
    return ForecasterSelection(adapted_forecaster, relaxation_times_ns, "adapter")


def _write_results(directory: Path, result: ForecastResult, dataset: CalphaDataset, run: RunRecord) -> None:
    write_json(directory / "metrics.json", result.metrics)
    replica_names = [replica.name for replica in dataset.replicas]
    observables_angstrom = np.stack([getattr(result, column) for column in _OBSERVABLE_COLUMNS], axis=-1)
    write_table(
        directory / "observables.csv",
        ["replica", "observable", *_OBSERVABLE_COLUMNS],
        (
            (replica_name, observable_name, *row)
            for replica_name, rows in zip(replica_names, observables_angstrom.round(3).tolist(), strict=True)
            for observable_name, row in zip(result.observable_names, rows, strict=True)
        ),
    )
    mean_xyz_angstrom = result.mean_structures.xyz * 10
    np.savez(directory / "forecast.npz", latents=result.latents, mean_structures_angstrom=mean_xyz_angstrom)
    (directory / "mean_structures").mkdir()
    structure_writer = StructureWriter(dataset.trace, np.zeros(len(dataset.trace)))
    for replica_index, xyz in enumerate(mean_xyz_angstrom):
        structure_writer.write(directory / "mean_structures" / f"replica_{replica_index}", xyz)
    if result.model.adapter is not None:
        result.model.save_pretrained(directory / "model")

    def render_page() -> str:
        summary = _summarize_forecast(dataset, mean_xyz_angstrom)
        return render_forecast_page(
            summary, replica_names, observables_angstrom, result.observable_names, result.metrics, dict(run)
        )

    write_report(directory, run, render_page)


def _summarize_forecast(dataset: CalphaDataset, mean_xyz_angstrom: Array) -> EnsembleSummary:
    """Return the summary of `dataset`, whose viewer shows each replica's last frame and then its forecast."""
    stride = 1 + len(dataset.xyz) // _MAX_SUMMARY_FRAME_COUNT
    summary = EnsembleSummary.from_frames(dataset.trace, dataset.trace.to_atom14(dataset.xyz[::stride]))
    last_frames = [replica.xyz[-1] for replica in dataset.replicas]
    viewer_frames = np.stack([last_frames, mean_xyz_angstrom], axis=1).reshape(-1, *mean_xyz_angstrom.shape[1:])
    return replace(summary, viewer_frames=superpose_coordinates(viewer_frames, dataset.trace.atoms_angstrom))
