"""The self-contained page of each job."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from kinemol.evaluation.ensemble_summary import VIEWER_FRAME_COUNT, EnsembleSummary
from kinemol.metrics.labels import FORECAST_METHOD_LABELS, METRIC_LABELS
from kinemol.metrics.stereochemistry import compute_geometry_metrics
from kinemol.report import plots
from kinemol.report.templating import render_template
from kinemol.report.viewer import build_viewer_scene
from kinemol.utils.arrays import Array, select_evenly_spaced_indices

UNORDERED_FRAMES_CAPTION = "These frames are not time: they have no order, and the jumps between them are not motion."
_MAX_SHOWN_REPLICA_COUNT = 8


def render_ensemble_page(summary: EnsembleSummary, run: Mapping[str, Any]) -> str:
    """Render the report of `sample` from the ensemble's `summary` and the run record `run`."""
    structure = summary.structure
    median_rmsf = np.median(summary.rmsf_angstrom[structure.superposition_mask])
    is_mobile = structure.superposition_mask & (summary.rmsf_angstrom > 2 * median_rmsf)
    return render_template(
        "ensemble.html",
        run=run,
        summary=summary,
        structure=structure,
        scene=build_viewer_scene(summary, UNORDERED_FRAMES_CAPTION),
        median_rmsf=median_rmsf,
        mobile_ranges=structure.format_residue_ranges(is_mobile),
        geometry=compute_geometry_metrics(structure, summary.viewer_frames),
    )


def render_simulation_page(summary: EnsembleSummary, potential_energies: Array, run: Mapping[str, Any]) -> str:
    """Render the report of `simulate`.

    Args:
        summary: The summary of all replicas.
        potential_energies: In kcal/mol, with shape (replicas, frames).
        run: The run record.
    """
    caption = "The first frames of one replica, in order. Coarse-grained time is not physical time."
    return render_template(
        "simulation.html",
        run=run,
        summary=summary,
        scene=build_viewer_scene(summary, caption),
        energies=potential_energies[:_MAX_SHOWN_REPLICA_COUNT],
        geometry=compute_geometry_metrics(summary.structure, summary.viewer_frames),
    )


def render_forecast_page(
    summary: EnsembleSummary,
    replica_names: list[str],
    observable_values: Array,
    observable_names: list[str],
    metrics: Mapping[str, Any],
    run: Mapping[str, Any],
) -> str:
    """Render the report of `forecast`.

    Args:
        summary: Its viewer frames are each replica's last frame followed by its forecast.
        replica_names: The name of each replica.
        observable_values: The current value, the expected value and the two ends of the 90% interval in Å, with shape
            (replicas, observables, 4).
        observable_names: The name of each observable. All but the first are distances.
        metrics: The content of metrics.json.
        run: The run record.
    """
    frame_labels = [f"{name}: {time_label}" for name in replica_names for time_label in ("now", "expected mean")]
    caption = "A mean structure averages over the possible futures. It is not a conformation."
    rows = []
    for name, values in zip(replica_names[:_MAX_SHOWN_REPLICA_COUNT], observable_values, strict=False):
        distance_changes = np.abs(values[1:, 1] - values[1:, 0])
        for observable_index in (0, 1 + int(distance_changes.argmax())):
            rows.append((name, observable_names[observable_index], values[observable_index].tolist()))
    return render_template(
        "forecast.html",
        run=run,
        metrics=metrics,
        method_label=FORECAST_METHOD_LABELS[metrics["method"]],
        replica_count=len(replica_names),
        rows=rows,
        scene=build_viewer_scene(summary, caption, frame_labels),
    )


def render_features_page(
    summary: EnsembleSummary, diagrams: Mapping[str, Sequence[Array]], run: Mapping[str, Any]
) -> str:
    """Render the report of `featurize`.

    Args:
        summary: The summary of evenly spaced frames.
        diagrams: The argument of `plots.persistence_diagrams`.
        run: The keys `frames`, `width`, `complex`, `elements`, `notes`, `seed` and `kinemol_version`.
    """
    caption = "Frames from across the trajectories. They are far apart, so this is not continuous time."
    return render_template(
        "features.html", run=run, summary=summary, diagrams=diagrams, scene=build_viewer_scene(summary, caption)
    )


def render_evaluation_page(
    name: str, metrics: Mapping[str, Any], figure_data: Mapping[str, Any], run: Mapping[str, Any]
) -> str:
    """Render the report of `evaluate` for one protein.

    Args:
        name: The name of the ensemble.
        metrics: The content of metrics.json.
        figure_data: The result of `kinemol.evaluation.figure_data.build_figure_data`.
        run: The run record.
    """
    caption = "Frames from across the ensemble. They are not continuous time."
    return render_template(
        "evaluation.html",
        run=run,
        name=name,
        metrics=metrics,
        metric_labels=METRIC_LABELS,
        summary=figure_data["motion"],
        scene=build_viewer_scene(figure_data["motion"], caption),
        reference_rmsf=figure_data["reference_rmsf"],
        distributions=figure_data["distributions"],
        tica_coordinates=figure_data["tics"],
        ramachandran_counts=figure_data["rama"],
    )


def render_training_page(losses: Sequence[float], run: Mapping[str, Any]) -> str:
    """Render the report of `train` from each step's training loss and the run record `run`."""
    return render_template("training.html", run=run, losses=losses)


def render_model_card(class_name: str, config: object, run: Mapping[str, Any]) -> str:
    """Render the README.md of a trained model from its `class_name`, its `config` and the run record `run`."""
    return render_template("card.md", class_name=class_name, config=config, run=run)


def render_msm_page(
    metrics: Mapping[str, Any],
    state_rows: Sequence[Mapping[str, Any]],
    coordinates: Array,
    markov_states: Array,
    central_frame_indices: Array,
    summary: EnsembleSummary,
    diagrams: Sequence[Sequence[Array]],
    complex_name: str,
    run: Mapping[str, Any],
) -> str:
    """Render the report of `msm`.

    Args:
        metrics: The content of metrics.json.
        state_rows: The rows of states.csv.
        coordinates: The clustered coordinates of all replicas, with shape (frames, coordinates).
        markov_states: The state of each frame, with shape (frames,).
        central_frame_indices: The index of each state's central frame.
        summary: The summary of the central frames.
        diagrams: The persistence diagrams of the most populated states.
        complex_name: The simplicial complex of `diagrams`.
        run: The run record.
    """
    state_weights = np.nan_to_num(np.array(metrics["populations"], dtype=float) / metrics["state_frames"])
    caption = "The central frame of each state, coloured by how much the states differ. These frames are not time."
    frame_labels = [f"State {index}" for index in select_evenly_spaced_indices(len(state_rows), VIEWER_FRAME_COUNT)]
    return render_template(
        "msm.html",
        run=run,
        metrics=metrics,
        rows=state_rows,
        complex_name=complex_name,
        name=summary.structure.name,
        scene=build_viewer_scene(summary, caption, frame_labels),
        state_map=plots.state_map(coordinates, markov_states, central_frame_indices),
        free_energy_surface=plots.free_energy_surface({"": coordinates}, weights={"": state_weights[markov_states]}),
        diagrams={f"State {index}": state_diagrams for index, state_diagrams in enumerate(diagrams)},
    )
