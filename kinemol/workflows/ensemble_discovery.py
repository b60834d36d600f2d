"""Resolving the `ensemble` argument of `evaluate` to trajectory files and their topologies."""

import os
from collections.abc import Sequence
from pathlib import Path

from kinemol.evaluation.reading import EnsembleSpec
from kinemol.io.file_formats import TRAJECTORY_SUFFIXES, list_files_with_suffixes
from kinemol.io.structure_reader import StructureLike
from kinemol.io.trajectory_reader import TrajectorySource
from kinemol.utils.errors import InvalidParameterError
from kinemol.workflows.output.ownership import read_json_object
from kinemol.workflows.output.run_files import RUN_FILE_NAME
from kinemol.workflows.output.run_record import read_run_record


def find_batch_records(sources: Sequence[TrajectorySource]) -> list[Path]:
    """Return the run.json of each batch directory in `sources`. It describes the ensembles in the subdirectories."""
    paths = [Path(source).expanduser() / RUN_FILE_NAME for source in sources if isinstance(source, str | os.PathLike)]
    return [path for path in paths if read_json_object(path).get("command") == "batch"]


def _read_ensemble_directory(directory: Path, fallback_topology: StructureLike | None) -> EnsembleSpec | None:
    """Return the ensemble in `directory`, or None if it contains no trajectories."""
    trajectory_paths = list_files_with_suffixes(directory, TRAJECTORY_SUFFIXES)
    if not trajectory_paths:
        return None
    topology_paths = (directory / "topology.cif", directory / "topology.pdb")
    topology = next((path for path in topology_paths if path.is_file()), fallback_topology)
    return EnsembleSpec([*trajectory_paths], topology, read_run_record(directory).get("drawn_from_input", 0))


def discover_ensembles(
    sources: list[TrajectorySource], ensemble_topology: StructureLike | None, reference_topology: StructureLike | None
) -> dict[str, EnsembleSpec]:
    """Return the ensembles in `sources` by directory name. Files and in-memory trajectories form one, named "".

    Args:
        sources: Trajectories, ensemble directories, or one directory of ensemble directories.
        ensemble_topology: Topology of the ensembles. An ensemble directory's own topology takes precedence.
        reference_topology: Fallback for trajectory files that have no other topology.

    Raises:
        InvalidParameterError: If a directory contains no ensemble, or two have the same name.
    """
    if not sources or not isinstance(sources[0], str | os.PathLike):
        return {"": EnsembleSpec(sources, ensemble_topology)}
    first_path = Path(sources[0]).expanduser()
    topology = reference_topology if ensemble_topology is None else ensemble_topology
    if not first_path.is_dir():
        if first_path.suffix.lower() not in TRAJECTORY_SUFFIXES:  # A structure file contains its topology.
            return {"": EnsembleSpec(sources, ensemble_topology)}
        is_sample_output = first_path.name == "ensemble.xtc" and first_path.with_name(RUN_FILE_NAME).is_file()
        if ensemble_topology is None and is_sample_output:
            topology = first_path.with_name("topology.pdb")
        return {"": EnsembleSpec(sources, topology)}

    if len(sources) > 1:
        directories = [Path(str(source)) for source in sources]
    elif list_files_with_suffixes(first_path, TRAJECTORY_SUFFIXES):
        directories = [first_path]
    else:
        directories = sorted(first_path.glob("[!.]*/"))
    ensemble_specs = {}
    for directory in directories:
        spec = _read_ensemble_directory(directory, topology)
        if spec is not None:
            ensemble_specs[directory.resolve().name] = spec
    if len(ensemble_specs) < len(sources):
        raise InvalidParameterError(
            f"Found {len(ensemble_specs)} distinctly named ensembles in {', '.join(map(str, sources))}. Each ensemble "
            "must be a uniquely named directory of trajectories, or the only input must be a directory of those.",
            parameter="ensemble",
        )
    return ensemble_specs
