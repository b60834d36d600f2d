"""The rule for every deletion and replacement: kinemol wrote the file, it is unmodified, and it is not an input."""

import json
import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from kinemol.data.discovery import DatasetSpec
from kinemol.io import mdcath
from kinemol.utils.errors import OutputConflictError
from kinemol.utils.filesystem import MODEL_FILE_PATTERNS, resolve_local_checkpoint


class InputFiles:
    """The files that a job reads, identified by device and inode so that any link or path to one matches."""

    def __init__(self, *sources: object, model: object = None, entries: Iterable[DatasetSpec] = ()) -> None:
        """Collect the files.

        Args:
            sources: Paths of files. Other values, such as None, a PDB id or a loaded trajectory, are ignored.
            model: The name or path of a checkpoint, or a model that was loaded from one.
            entries: Trajectory data, whose replicas and topologies are inputs.
        """
        paths = [*sources, *_find_model_files(model)]
        for entry in entries:
            paths += [entry.topology, *entry.sources]
        self._file_ids = set(map(_get_file_id, paths)) - {None}

    def __contains__(self, path: Path) -> bool:
        return _get_file_id(path) in self._file_ids

    def validate_excludes(self, paths: Iterable[Path]) -> None:
        """Raise `OutputConflictError` if one of `paths` is an input."""
        for path in paths:
            if path in self:
                raise OutputConflictError(
                    f"{path} is an input of this job. kinemol never replaces an input or the run that produced it.",
                    "Choose another $output.",
                    parameter="output",
                )


def _get_file_id(source: object) -> tuple[int, int] | None:
    """Return the device and inode of the file that `source` names, or None if it names none."""
    if isinstance(source, mdcath.MDCathRun):
        source = source.path
    if isinstance(source, str | os.PathLike):
        with suppress(OSError, ValueError, RuntimeError):
            status = Path(source).expanduser().stat()
            return status.st_dev, status.st_ino
    return None


def _find_model_files(model: object) -> list[Path]:
    name = getattr(model, "name_or_path", model)
    if not isinstance(name, str | os.PathLike) or not name:
        return []
    path = resolve_local_checkpoint(name)
    if path is None:
        return []
    return [path, *(file for pattern in MODEL_FILE_PATTERNS for file in path.glob(pattern))]


NO_INPUTS = InputFiles()


def validate_replaceable(
    paths: Iterable[Path], is_owned: Callable[[Path], bool], inputs: InputFiles = NO_INPUTS
) -> None:
    """Check that the job may delete or replace each of `paths` that exists.

    Args:
        paths: The files to be deleted or replaced.
        is_owned: Returns whether kinemol wrote a regular file with its present content.
        inputs: The job's inputs.

    Raises:
        OutputConflictError: If a path is an input, a symbolic link, a directory, or a file that `is_owned` rejects.
    """
    existing_paths = [path for path in paths if os.path.lexists(path)]
    inputs.validate_excludes(existing_paths)
    for path in existing_paths:
        if path.is_symlink() or not path.is_file() or not is_owned(path):
            raise OutputConflictError(
                f"{path} already exists, and kinemol did not write it or it was modified afterwards, so it is never "
                "replaced.",
                "Move or delete it, or choose another $output.",
                parameter="output",
            )


def list_files(directory: Path) -> dict[str, Path]:
    """Return everything below `directory` except its subdirectories, keyed by relative POSIX path."""
    paths = (path for path in sorted(directory.rglob("*")) if path.is_symlink() or not path.is_dir())
    return {path.relative_to(directory).as_posix(): path for path in paths}


def read_json_object(path: Path) -> dict[str, Any]:
    """Return the JSON object in `path`, or an empty dictionary if the file is missing or holds anything else."""
    with suppress(OSError, ValueError):
        value = json.loads(path.read_text(encoding="utf-8")) if path.is_file() else None
        if isinstance(value, dict):
            return value
    return {}
