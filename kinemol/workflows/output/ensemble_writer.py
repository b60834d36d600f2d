"""Streaming an ensemble to its output files, in memory that is independent of the frame count."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from kinemol.evaluation.ensemble_summary import VIEWER_FRAME_COUNT, EnsembleSummary
from kinemol.io.native_paths import open_trajectory_file
from kinemol.io.structure_writer import StructureWriter
from kinemol.io.trajectory_writer import verify_xtc_file, write_xtc_frames
from kinemol.metrics.representatives import select_representative_frames
from kinemol.protein import residue_constants
from kinemol.protein.rmsf import RMSFAccumulator
from kinemol.protein.structure import Structure
from kinemol.utils.arrays import Array, select_evenly_spaced_indices
from kinemol.utils.tables import write_table
from kinemol.workflows.output.run_schema import RepresentativeRecord

ENSEMBLE_FILE_PATTERNS = (
    *("topology.pdb", "topology.cif", "ensemble.xtc", "rmsf.csv", "report.html"),
    *("representatives/representative_[0-9][0-9].pdb", "representatives/representative_[0-9][0-9].cif"),
)
REPRESENTATIVE_COUNT = 10
_MAX_CLUSTERED_FRAME_COUNT = 1000


@dataclass(frozen=True)
class EnsembleWriteResult:
    """What `write_ensemble` contributes to the report and to run.json.

    Attributes:
        summary: The subsampled frames and the RMSF.
        representatives: The cluster medoids, largest cluster first.
        notes: A note if the PDB format cannot hold the structure.
    """

    summary: EnsembleSummary
    representatives: list[RepresentativeRecord]
    notes: list[str]


def write_ensemble(
    directory: Path, structure: Structure, chunks: Iterable[Array], frame_count: int, consecutive_frame_count: int = 0
) -> EnsembleWriteResult:
    """Write ensemble.xtc, the topology, the representative structures and rmsf.csv.

    Args:
        directory: An existing staging directory.
        structure: The topology and the input coordinates.
        chunks: Superposed coordinates in Å, each with shape (frames, atoms, 3).
        frame_count: The total number of frames in `chunks`.
        consecutive_frame_count: The number of leading frames that form a time series, which the viewer then shows.
            With 0, it shows evenly spaced frames.
    """
    trajectory_path = directory / "ensemble.xtc"
    stride = math.ceil(frame_count / _MAX_CLUSTERED_FRAME_COUNT)
    calpha_indices = structure.atom_index[:, residue_constants.CA]
    # Clustering uses each residue's Cα and last atom, because both backbone and rotamer determine a pocket's shape.
    last_atom_indices = structure.atom_index.max(axis=1)
    landmark_indices = np.column_stack([calpha_indices, last_atom_indices])[structure.superposition_mask].ravel()
    if consecutive_frame_count:
        viewer_indices = np.arange(min(consecutive_frame_count, VIEWER_FRAME_COUNT))
    else:
        viewer_indices = select_evenly_spaced_indices(frame_count, VIEWER_FRAME_COUNT)

    accumulator = RMSFAccumulator(structure.atoms_angstrom)
    landmark_chunks = []
    calpha_chunks = []
    viewer_chunks = []
    written_count = 0
    with open_trajectory_file(trajectory_path, "w") as xtc_file:
        for xyz in chunks:
            frame_indices = np.arange(written_count, written_count + len(xyz))
            write_xtc_frames(xtc_file, xyz, frame_indices)
            accumulator.update(xyz)
            strided_xyz = xyz[frame_indices % stride == 0]
            landmark_chunks.append(strided_xyz[:, landmark_indices])
            calpha_chunks.append(strided_xyz[:, calpha_indices])
            viewer_chunks.append(xyz[np.isin(frame_indices, viewer_indices)])
            written_count += len(xyz)
    verify_xtc_file(trajectory_path, frame_count)

    writer = StructureWriter(structure, accumulator.rmsf)
    notes = []
    if overflows := writer.list_pdb_overflows():
        notes.append(f"The PDB format cannot hold {'; '.join(overflows)}. The .cif files do.")
    writer.write(directory / "topology", structure.atoms_angstrom)
    representatives = _write_representatives(trajectory_path, writer, np.concatenate(landmark_chunks), stride)
    calpha_rmsf = accumulator.rmsf[calpha_indices]
    _write_rmsf_table(directory / "rmsf.csv", structure, calpha_rmsf)
    summary = EnsembleSummary(structure, np.concatenate(calpha_chunks), np.concatenate(viewer_chunks), calpha_rmsf)
    return EnsembleWriteResult(summary, representatives, notes)


def _write_representatives(
    trajectory_path: Path, writer: StructureWriter, landmark_xyz: Array, stride: int
) -> list[RepresentativeRecord]:
    """Cluster `landmark_xyz`, which holds every `stride`-th frame, and write each medoid beside `trajectory_path`."""
    directory = trajectory_path.parent
    (directory / "representatives").mkdir()
    medoid_indices, cluster_fractions = select_representative_frames(landmark_xyz, REPRESENTATIVE_COUNT)
    clusters = zip((medoid_indices * stride).tolist(), cluster_fractions.tolist(), strict=True)
    representatives = []
    with open_trajectory_file(trajectory_path) as xtc_file:
        for rank, (frame_index, fraction) in enumerate(clusters, 1):
            xtc_file.seek(frame_index)
            xyz_nm = xtc_file.read(1)[0][0]
            stem = f"representatives/representative_{rank:02}"
            writer.write(directory / stem, xyz_nm * 10)
            representatives.append(
                RepresentativeRecord(file=f"{stem}.pdb", frame=frame_index, cluster_share=round(fraction, 4))
            )
    return representatives


def _write_rmsf_table(path: Path, structure: Structure, rmsf_angstrom: Array) -> None:
    columns = {
        "chain": structure.chain_ids,
        "residue_number": structure.residue_numbers,
        "insertion_code": structure.insertion_codes,
        "residue_name": np.array(residue_constants.THREE_LETTER_CODES)[structure.aatype],
        "rmsf_angstrom": rmsf_angstrom.round(3),
        "mark": structure.residue_marks,
    }
    write_table(path, list(columns), zip(*(column.tolist() for column in columns.values()), strict=True))
