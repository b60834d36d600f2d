"""Grouping input paths into datasets: replica files, directories of them, an index.csv, or mdCATH."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path

from kinemol.data.splits import parse_replica_selection
from kinemol.io import mdcath
from kinemol.io.file_formats import ARRAY_SUFFIXES, TRAJECTORY_SUFFIXES, list_files_with_suffixes
from kinemol.io.hub_datasets import download_hub_sources
from kinemol.io.structure_reader import StructureLike
from kinemol.io.trajectory_reader import TrajectorySource, get_source_name, get_source_path
from kinemol.utils.errors import InvalidParameterError, KinemolError
from kinemol.utils.file_names import format_file_name
from kinemol.utils.tables import parse_number_cell, read_table

DATASET_KINDS = ("md", "md_snapshots", "nmr", "mdcath_rmsf")
_INDEX_FILE_NAME = "index.csv"


@dataclass(frozen=True)
class DatasetSpec:
    """The inputs of one protein at one temperature, not yet read.

    Attributes:
        name: The name of the protein.
        kind: One of `DATASET_KINDS`.
        sources: One source for each replica.
        topology: The topology, or None if the sources name their atoms.
        temperature_kelvin: The temperature, or None if unknown.
        timestep_ns: A time step that takes precedence over the time stamps.
        notes: Descriptions of the data that was excluded.
    """

    name: str
    kind: str
    sources: list[TrajectorySource]
    topology: StructureLike | None = None
    temperature_kelvin: float | None = None
    timestep_ns: float | None = None
    notes: tuple[str, ...] = ()


def is_indexed_directory(source: TrajectorySource) -> bool:
    """Return whether `source` is a directory with an index.csv."""
    path = get_source_path(source)
    return path is not None and (path / _INDEX_FILE_NAME).is_file()


def find_replica_files(directory: Path) -> tuple[list[Path], Path]:
    """Return the replica files in `directory`, and the path of their topology, which may not exist.

    The fast-folder data set has a filtered.pdb, and *filtered.xtc files in subdirectories.
    """
    default_topology = directory / "topology.pdb"
    for suffixes in (TRAJECTORY_SUFFIXES, ARRAY_SUFFIXES):
        paths = list_files_with_suffixes(directory, suffixes)
        if paths:
            return paths, next(directory.glob("filtered.pdb"), default_topology)
    topologies = [*directory.glob("filtered.pdb"), *directory.glob("filtered/filtered.pdb")]
    if not topologies:
        return [], default_topology
    return sorted(directory.rglob("*filtered.xtc")), topologies[0]


def is_multi_protein_input(sources: Sequence[TrajectorySource]) -> bool:
    """Return whether `sources` denote a collection of named proteins, and not the replicas of one protein."""
    paths = [path.expanduser() for path in map(get_source_path, sources) if path is not None]
    if not paths:
        return False
    first_path = paths[0]
    if first_path.parts[:1] == ("hf:",):
        is_whole_repository = len(first_path.parts) == 4  # hf://datasets/OWNER/NAME
        return len(paths) > 1 or is_whole_repository
    if len(paths) > 1:
        return first_path.is_dir() or mdcath.is_mdcath_file(first_path)
    return first_path.is_dir() and (
        is_indexed_directory(first_path)
        or bool(mdcath.list_domain_files(first_path))
        or not _has_replica_files(first_path)
    )


def discover_datasets(
    sources: Sequence[TrajectorySource],
    top: StructureLike | None = None,
    temperature_kelvin: float | None = None,
    timestep_ns: float | None = None,
    *,
    names: Collection[str] | None = None,
    replicas: str | Collection[int] | None = None,
) -> list[DatasetSpec]:
    """Group `sources` by protein and temperature. Individual trajectories are the replicas of one protein.

    Args:
        sources: Trajectories, directories, mdCATH files or hf://datasets/ addresses.
        top: The topology of individual trajectories and of directories without an index.csv.
        temperature_kelvin: The temperature of data that do not state one. For mdCATH, it selects the runs.
        timestep_ns: The time step of data that do not state one in an index.csv. Ignored for mdCATH.
        names: The proteins to select. All by default.
        replicas: The mdCATH replicas to select, such as "0-3". All by default.

    Raises:
        InvalidParameterError: If `replicas` is malformed, or is given for data other than mdCATH.
        KinemolError: If no dataset remains, or an index.csv or a directory is invalid.
    """
    specs: list[DatasetSpec] = []
    replica_sources: list[TrajectorySource] = []
    domain_paths: list[Path] = []
    replica_numbers = parse_replica_selection(replicas)
    for source in download_hub_sources(sources, names):
        path = get_source_path(source)
        if path is None:
            replica_sources.append(source)
            continue
        path = path.expanduser()
        if is_indexed_directory(path):
            specs += _read_index_specs(path, temperature_kelvin, timestep_ns)
        elif domain_files := mdcath.list_domain_files(path):
            domain_paths += [file for file in domain_files if names is None or mdcath.read_domain_name(file) in names]
        elif path.is_dir():
            for directory in _list_protein_directories(path):
                name = format_file_name(directory.resolve())
                specs.append(_build_directory_spec(name, "md", directory, temperature_kelvin, timestep_ns, top))
        else:
            replica_sources.append(path)
    specs += _build_mdcath_specs(domain_paths, temperature_kelvin, replica_numbers)
    if replica_sources:
        name = get_source_name(replica_sources[0])
        if len(replica_sources) > 1:
            name += f" and {len(replica_sources) - 1} more"
        specs.insert(0, DatasetSpec(name, "md", replica_sources, top, temperature_kelvin, timestep_ns))

    if replica_numbers is not None and not all(isinstance(spec.sources[0], mdcath.MDCathRun) for spec in specs):
        raise InvalidParameterError(
            "Replicas can be selected only in mdCATH files.",
            "Omit $replicas, and give only the files to use.",
            parameter="replicas",
        )
    if names is not None:
        specs = [spec for spec in specs if spec.name in names]
        if not specs:
            raise KinemolError(f"None of the proteins {', '.join(sorted(names)[:5])} is among the data.")
    if not specs:
        raise KinemolError(
            "There is nothing to train on.", f"Give trajectories, or an index.csv with {', '.join(DATASET_KINDS)}."
        )
    return specs


def discover_single_dataset(
    sources: Sequence[TrajectorySource],
    top: StructureLike | None,
    temperature_kelvin: float | None = None,
    timestep_ns: float | None = None,
    replicas: str | Collection[int] | None = None,
) -> DatasetSpec:
    """Return the only result of `discover_datasets`, which documents the parameters.

    Raises:
        InvalidParameterError: If `sources` hold several proteins or temperatures.
        KinemolError: If `sources` is empty or invalid.
    """
    if not sources:
        raise KinemolError("Give at least one trajectory.")
    specs = discover_datasets(sources, top, temperature_kelvin, timestep_ns, replicas=replicas)
    if len(specs) > 1:
        raise InvalidParameterError(
            f"Expected the replicas of one protein at one temperature, got {len(specs)} such sets.",
            "$temperature_kelvin selects among mdCATH's temperatures, and `kinemol batch` takes several proteins.",
            parameter="temperature_kelvin",
        )
    return specs[0]


def _has_replica_files(directory: Path) -> bool:
    return bool(find_replica_files(directory)[0])


def _list_protein_directories(directory: Path) -> list[Path]:
    """Return the subdirectories with replica files, or `directory` if it has such files or no subdirectory does."""
    if _has_replica_files(directory):
        return [directory]
    return list(filter(_has_replica_files, sorted(directory.glob("*/")))) or [directory]


def _build_mdcath_specs(
    paths: list[Path], temperature_kelvin: float | None, replica_numbers: Collection[int] | None
) -> list[DatasetSpec]:
    """Build one spec per domain and temperature. An invalid domain is skipped with a note, unless all are invalid."""
    specs = []
    error_messages = []
    for path in paths:
        try:
            runs, notes = mdcath.read_runs(path, temperature_kelvin, replica_numbers)
        except KinemolError as error:
            error_messages.append(str(error).replace(path.name, format_file_name(path)))
            continue
        for run_temperature, temperature_runs in groupby(runs, lambda run: run.temperature_kelvin):
            specs.append(
                DatasetSpec(
                    runs[0].domain, "md", list(temperature_runs), temperature_kelvin=run_temperature, notes=tuple(notes)
                )
            )
    if not error_messages:
        return specs
    if not specs:
        raise KinemolError(error_messages[0])
    note = f"Left out {len(error_messages)} invalid domains of mdCATH. {' '.join(error_messages)}"
    specs[0] = replace(specs[0], notes=(*specs[0].notes, note))
    return specs


def _build_directory_spec(
    name: str,
    kind: str,
    directory: Path,
    temperature_kelvin: float | None,
    timestep_ns: float | None,
    top: StructureLike | None = None,
) -> DatasetSpec:
    paths, default_topology = find_replica_files(directory)
    if not paths:
        raise KinemolError(f"{directory} has no trajectories and no index.csv.")
    return DatasetSpec(name, kind, [*paths], default_topology if top is None else top, temperature_kelvin, timestep_ns)


def _read_index_specs(
    directory: Path, default_temperature_kelvin: float | None, default_timestep_ns: float | None
) -> Iterator[DatasetSpec]:
    index_path = directory / _INDEX_FILE_NAME
    for row in read_table(index_path, ["name", "kind", "path"]):
        name = row["name"]
        kind = row["kind"].lower()
        path = directory / row["path"]
        if kind in ("nmr", "mdcath_rmsf"):
            yield DatasetSpec(name, kind, [path])
        elif kind in DATASET_KINDS:
            temperature_kelvin = default_temperature_kelvin
            if row.get("temperature_k"):
                temperature_kelvin = parse_number_cell(row["temperature_k"], index_path)
            timestep_ns = default_timestep_ns
            if row.get("time_step_ps"):
                timestep_ns = parse_number_cell(row["time_step_ps"], index_path) / 1000
            yield _build_directory_spec(name, kind, path, temperature_kelvin, timestep_ns)
        elif not kind.startswith("structure"):  # a single structure has no motion to learn from, and is skipped
            raise KinemolError(
                f"{index_path.name}: {name} has the kind {row['kind']!r}.", f"Use one of {', '.join(DATASET_KINDS)}."
            )
