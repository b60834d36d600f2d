"""Listing the items of a batch: the rows of a CSV manifest, or the contents of a directory."""

import glob
import os
import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from kinemol.data.discovery import find_replica_files
from kinemol.io import mdcath
from kinemol.io.downloads import PDB_ID_PATTERN
from kinemol.io.file_formats import TRAJECTORY_SUFFIXES
from kinemol.utils.errors import InvalidParameterError
from kinemol.utils.hashing import compute_fingerprint
from kinemol.utils.tables import read_table
from kinemol.workflows.batch.job_specs import JobSpec

MAX_ITEM_COUNT = 1_000_000
_MAX_MANIFEST_MIB = 256
_MAX_NAME_BYTES = 120
_MAX_PATH_BYTES = 4000
_STRUCTURE_SUFFIX_PATTERN = re.compile(r"\.(pdb\d*|ent|cif|mmcif|gro)(\.gz)?$", re.IGNORECASE)
_RESERVED_NAMES = {"summary.csv", "run.json", "report.html"}
_COLUMN_SYNONYMS = {
    "temperature_k": "temperature",
    "temperature_kelvin": "temperature",
    "chain": "chains",
    "topology": "top",
}


@dataclass(frozen=True)
class BatchItem:
    """One input of a batch.

    Attributes:
        name: The name of its output directory.
        label: Its name as the user wrote it.
        paths: Its files, a directory of replicas, or a PDB id.
        settings: The options that its manifest row sets, by Python keyword.
        error_message: Why its manifest row is invalid, or None.
    """

    name: str
    label: str
    paths: tuple[str, ...]
    settings: dict[str, Any] = field(default_factory=dict)
    error_message: str | None = None


def read_batch_items(source: Path, job_spec: JobSpec) -> tuple[list[BatchItem], list[str]]:
    """Return the items that the manifest or directory `source` lists for the job `job_spec`, and notes about them.

    Raises:
        KinemolError: If `source` is missing or malformed, or lists no items or more than `MAX_ITEM_COUNT`.
    """
    if not source.exists():
        raise InvalidParameterError(f"{source} is neither a manifest nor a directory.", parameter="inputs")
    notes: list[str] = []
    if source.is_dir():
        items = list(_iterate_directory_items(source, job_spec.takes_structures))
    else:
        items, notes = _read_manifest(source, job_spec)
    if not 0 < len(items) <= MAX_ITEM_COUNT:
        input_kind = "structures" if job_spec.takes_structures else "trajectories"
        raise InvalidParameterError(
            f"{source} lists {len(items):,} {input_kind}, and a batch takes 1 to {MAX_ITEM_COUNT:,}.",
            parameter="inputs",
        )
    name_counts = Counter(item.name.casefold() for item in items)
    return [item if name_counts[item.name.casefold()] == 1 else _deduplicate_item_name(item) for item in items], notes


def _read_manifest(manifest_path: Path, job_spec: JobSpec) -> tuple[list[BatchItem], list[str]]:
    if manifest_path.stat().st_size > _MAX_MANIFEST_MIB << 20:
        raise InvalidParameterError(
            f"{manifest_path.name} is larger than {_MAX_MANIFEST_MIB} MiB, the limit for a manifest.",
            parameter="inputs",
        )
    rows = [
        {_COLUMN_SYNONYMS.get(column, column): cell for column, cell in row.items()}
        for row in read_table(manifest_path, ["path"])
    ]
    known_columns = {"path", "name", *(option.name for option in job_spec.options)}
    unused_columns = sorted(rows[0].keys() - known_columns - {""}) if rows else []
    notes = []
    if unused_columns:
        notes.append(
            f"This job does not use the columns {', '.join(unused_columns)}. "
            f"It knows {', '.join(sorted(known_columns))}."
        )
    return [_parse_row(row, job_spec, manifest_path.parent) for row in rows], notes


def _parse_row(row: dict[str, str], job_spec: JobSpec, manifest_directory: Path) -> BatchItem:
    settings: dict[str, Any] = {}
    error_message = None if row["path"] else "Its row has no path."
    for option in job_spec.options:
        cell = row.get(option.name)
        if not cell:
            continue
        try:
            settings[option.keyword] = option.parse_cell(cell)
        except ValueError as expected_format:
            error_message = f"The column {option.name} must hold {expected_format}, not {cell!r}."
    if "top" in settings:
        settings["top"] = _resolve_paths(settings["top"], manifest_directory)[0]
    label = row.get("name") or _derive_label(Path(row["path"].replace("\\", "/")))
    paths = _resolve_paths(row["path"], manifest_directory)
    return BatchItem(_sanitize_directory_name(label), label, paths, settings, error_message)


def _resolve_paths(cell: str, manifest_directory: Path) -> tuple[str, ...]:
    """Return what `cell` names: a path relative to `manifest_directory`, the matches of a pattern, or a PDB id."""
    if "\0" in cell or len(cell.encode()) > _MAX_PATH_BYTES:
        return (cell[:100].replace("\0", ""),)  # no file has this path, so the item fails with a short reason
    pattern = os.path.expanduser(cell.replace("\\", "/"))  # noqa: PTH111 (Path's raises for an unknown user)
    path = manifest_directory.absolute() / pattern
    if os.path.lexists(path):
        return (str(path),)
    matches = sorted(glob.glob(pattern, root_dir=manifest_directory))  # noqa: PTH207 (the pattern may be absolute)
    if matches:
        return tuple(str(manifest_directory.absolute() / match) for match in matches)
    return (cell if PDB_ID_PATTERN.fullmatch(cell) else str(path),)


def _iterate_directory_items(directory: Path, takes_structures: bool) -> Iterator[BatchItem]:
    for path in sorted(directory.absolute().glob("[!.]*")):
        if _is_item_path(path, takes_structures):
            label = path.name if path.is_dir() else _derive_label(path)
            yield BatchItem(_sanitize_directory_name(label), label, (str(path),))


def _is_item_path(path: Path, takes_structures: bool) -> bool:
    if takes_structures:
        return path.is_file() and _STRUCTURE_SUFFIX_PATTERN.search(path.name) is not None
    if path.is_dir():
        return bool(find_replica_files(path)[0])
    return path.suffix.lower() in TRAJECTORY_SUFFIXES | mdcath.HDF5_SUFFIXES


def _derive_label(path: Path) -> str:
    stem, suffix_count = _STRUCTURE_SUFFIX_PATTERN.subn("", path.name)
    return (stem if suffix_count else path.stem).removeprefix(mdcath.FILE_NAME_PREFIX)


def _sanitize_directory_name(label: str) -> str:
    """Return `label` as a name that is valid on any file system, and stays inside the output directory."""
    name = re.sub(r"[^\w.+-]+", "_", label).strip("._")
    name = name.encode()[:_MAX_NAME_BYTES].decode(errors="ignore") or "item"
    return f"{name}_" if name.lower() in _RESERVED_NAMES else name


def _deduplicate_item_name(item: BatchItem) -> BatchItem:
    """Return `item` with a suffix that depends on its own row only, and so not on the order of the rows."""
    path_tails = [Path(path).parts[-3:] for path in item.paths]
    fingerprint = compute_fingerprint([item.label, path_tails, sorted(item.settings.items()), item.error_message])
    return replace(item, name=f"{item.name}-{fingerprint[:8]}")
