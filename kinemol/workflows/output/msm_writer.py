"""Writing the output files of `msm`."""

from pathlib import Path
from typing import Any

import numpy as np

from kinemol.data.replicas import ReplicaSet
from kinemol.evaluation.ensemble_summary import EnsembleSummary
from kinemol.homology import COMPLEXES
from kinemol.inference.featurization import compute_frame_diagrams
from kinemol.inference.kinetics.analysis import KineticAnalysis
from kinemol.io.structure_writer import StructureWriter
from kinemol.protein.structure import Structure
from kinemol.protein.superposition import superpose_atom14_frames
from kinemol.report.pages import render_msm_page
from kinemol.utils.arrays import Array
from kinemol.utils.serialization import write_json
from kinemol.utils.tables import write_table
from kinemol.workflows.output.reports import write_report


def _write_structures(directory: Path, file_stems: list[str], structure: Structure, frames: Array) -> None:
    writer = StructureWriter(structure, np.zeros(len(structure.atoms_angstrom)))
    directory.mkdir()
    for file_stem, xyz in zip(file_stems, frames, strict=True):
        writer.write(directory / file_stem, xyz[structure.atom_mask])


def write_start_structures(directory: Path, replicas: ReplicaSet, frame_indices: Array) -> None:
    """Create `directory` with one file for each of `frame_indices`, (states, frames per state), of `replicas`."""
    file_stems = [f"state_{state:02}_{sample_index:02}" for state, sample_index in np.ndindex(frame_indices.shape)]
    _write_structures(directory, file_stems, replicas.structure, replicas.read_frames(frame_indices.ravel()))


def _build_state_rows(analysis: KineticAnalysis, replicas: ReplicaSet) -> list[dict[str, Any]]:
    """Return the rows of states.csv. The estimates of a disconnected state are None."""
    metrics = analysis.model.metrics
    replica_offsets = np.cumsum([0, *replicas.frame_counts])
    rows = []
    for state, frame_index in enumerate(analysis.central_frame_indices):
        replica_index = int(replica_offsets.searchsorted(frame_index, "right")) - 1
        replica_frame_index = int(frame_index - replica_offsets[replica_index])
        is_connected = state not in metrics["disconnected_states"]
        lower_bound, upper_bound = metrics["population_intervals"][state] if is_connected else (None, None)
        rows.append(
            {
                "state": state,
                "population": metrics["populations"][state] if is_connected else None,
                "population_low": lower_bound,
                "population_high": upper_bound,
                "frames": metrics["state_frames"][state],
                "metastable_set": metrics["ck_test"]["sets"][state] if is_connected else None,
                "file": f"states/state_{state:02}.pdb",
                "trajectory": replicas.names[replica_index],
                "frame": replica_frame_index + replicas.skipped_frame_counts[replica_index],
            }
        )
    return rows


def write_msm_results(
    directory: Path, analysis: KineticAnalysis, replicas: ReplicaSet, run_record: dict[str, Any]
) -> None:
    """Write states/, states.csv, metrics.json, msm.npz and report.html.

    Args:
        directory: An existing output directory.
        analysis: The model to write.
        replicas: The trajectories that the model was estimated from.
        run_record: The contents of run.json, which the report displays.
    """
    model = analysis.model
    structure = replicas.structure
    central_frames = replicas.read_frames(analysis.central_frame_indices)
    central_frames = superpose_atom14_frames(central_frames, structure.xyz_angstrom)
    file_stems = [f"state_{state:02}" for state in range(len(central_frames))]
    _write_structures(directory / "states", file_stems, structure, central_frames)
    rows = _build_state_rows(analysis, replicas)
    write_table(directory / "states.csv", list(rows[0]), (list(row.values()) for row in rows))
    write_json(directory / "metrics.json", model.metrics)
    states = np.concatenate(model.paths)
    np.savez(
        directory / "msm.npz",
        transition_matrix=model.transition_matrix,
        populations=model.populations,
        states=states,
        coordinates=np.concatenate(model.coordinates, dtype=np.float32),
        lengths=replicas.frame_counts,
        lag_ns=model.lag_ns,
    )

    def render_page() -> str:
        complex_name = model.features if model.features in COMPLEXES else "mflood"
        return render_msm_page(
            model.metrics,
            rows,
            np.concatenate(model.coordinates),
            states,
            analysis.central_frame_indices,
            EnsembleSummary.from_frames(structure, central_frames),
            compute_frame_diagrams(structure, central_frames[:2], complex_name),
            complex_name,
            run_record,
        )

    write_report(directory, run_record, render_page)
