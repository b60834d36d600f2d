"""Output directories that are published atomically, and that replace files only with `overwrite`."""

import os
import shutil
import tempfile
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from kinemol.utils.errors import InvalidParameterError, KinemolError, OutputConflictError
from kinemol.utils.hashing import hash_file
from kinemol.utils.scratch import create_scratch_directory, remove_abandoned_scratch_directories
from kinemol.utils.serialization import write_json
from kinemol.utils.termination import unwind_on_termination
from kinemol.workflows.output.ownership import NO_INPUTS, InputFiles, list_files, validate_replaceable
from kinemol.workflows.output.run_files import (
    CHECKSUMS_KEY,
    JOURNAL_FILE_NAME,
    RUN_FILE_NAME,
    RunFiles,
    hash_run_record,
)
from kinemol.workflows.output.run_record import read_run_record

RESUME_DIRECTORY_NAME = "unfinished"  # the subdirectory with the checkpoints of a stopped job
_LOCK_FILE_NAME = ".kinemol.lock"


def resolve_output_path(path: str | os.PathLike[str]) -> Path:
    """Return the absolute path without `~`, `..` or symbolic links, whether or not it exists."""
    return Path(os.path.realpath(Path(path).expanduser()))


def validate_output_directory(
    path: str | os.PathLike[str], patterns: Sequence[str], overwrite: bool, inputs: InputFiles = NO_INPUTS
) -> Path:
    """Return the resolved output directory after checking that a job may write in it.

    Args:
        path: The output directory, which need not exist.
        patterns: Glob patterns that match every file that the job may write.
        overwrite: Whether the files of an earlier run may be replaced.
        inputs: The job's inputs, which are never replaced.

    Raises:
        InvalidParameterError: If `path` is a file or is not writable.
        OutputConflictError: If an existing file that matches `patterns` may not be replaced.
    """
    output_directory = resolve_output_path(path)
    _find_files_to_replace(output_directory, patterns, overwrite, inputs)
    ancestor = _find_existing_ancestor(output_directory)
    if not ancestor.is_dir() or not os.access(ancestor, os.W_OK):
        raise InvalidParameterError(f"Cannot write in {ancestor}.", "Choose another $output.", parameter="output")
    return output_directory


@contextmanager
def lock_directory(directory: Path) -> Iterator[None]:
    """Create and lock `directory`, so that a resumable job never reads another process's incomplete checkpoints.

    Directories that were created for the lock are removed afterwards if they are empty.

    Raises:
        OutputConflictError: If another process holds the lock.
    """
    created_directories = [path for path in (directory, *directory.parents) if not path.exists()]
    directory.mkdir(parents=True, exist_ok=True)
    lock_file = directory / _LOCK_FILE_NAME
    try:
        lock = FileLock(lock_file, blocking=False).acquire()
    except Timeout:
        raise OutputConflictError(
            f"Another kinemol process has locked {directory}.",
            "Wait for it to finish, or choose another $output.",
            parameter="output",
        ) from None
    with unwind_on_termination(), lock:
        try:
            yield
        finally:
            lock_file.unlink(missing_ok=True)
            with suppress(OSError):  # the directory is not empty
                for created_directory in created_directories:
                    created_directory.rmdir()


@contextmanager
def create_staging_directory(output_directory: Path) -> Iterator[Path]:
    """Yield an empty directory on the file system of `output_directory`, and remove those of killed jobs there."""
    for parent in {_find_existing_ancestor(output_directory), _find_existing_ancestor(output_directory.parent)}:
        remove_abandoned_scratch_directories(parent)
    with create_scratch_directory(_find_existing_ancestor(output_directory)) as scratch_directory:
        staging_directory = scratch_directory / "output"
        staging_directory.mkdir()
        yield staging_directory


@contextmanager
def keep_results_on_conflict(staging_directory: Path, output_directory: Path) -> Iterator[None]:
    """Move `staging_directory` to a new visible directory if the block finds a conflict that arose during the job.

    Raises:
        OutputConflictError: If the block raises a `KinemolError`. The message adds the location of the results.
    """
    try:
        yield
    except KinemolError as error:
        parent = output_directory if output_directory.is_dir() else staging_directory.parent.parent
        destination = staging_directory.replace(tempfile.mkdtemp(prefix="kinemol-results-", dir=parent))
        raise OutputConflictError(
            f"{error.cause} The results of this job are in {destination}.", error.remedy, parameter=error.parameter
        ) from None


@contextmanager
def stage_output_directory(
    path: str | os.PathLike[str], patterns: Sequence[str], overwrite: bool, inputs: InputFiles = NO_INPUTS
) -> Iterator[Path]:
    """Yield a staging directory, whose files move to `path` if the block succeeds.

    The staged run.json gains a checksum of each file. In an existing directory, `validate_replaceable` decides on the
    files that match `patterns`, and all others are kept.

    Args:
        path: The output directory, which need not exist.
        patterns: Glob patterns that match every file that the job may write.
        overwrite: Whether the files of an earlier run may be replaced.
        inputs: The job's inputs, which are never replaced.

    Raises:
        InvalidParameterError: If `path` is a file or is not writable.
        OutputConflictError: If a file may not be replaced, before or after the block.
    """
    output_directory = validate_output_directory(path, patterns, overwrite, inputs)
    with create_staging_directory(output_directory) as staging_directory:
        yield staging_directory
        new_files = list_files(staging_directory)
        checksums = {name: hash_file(file) for name, file in new_files.items()}
        _store_checksums(staging_directory, checksums)
        if not output_directory.exists():
            output_directory.parent.mkdir(parents=True, exist_ok=True)
            staging_directory.rename(output_directory)
            return
        with keep_results_on_conflict(staging_directory, output_directory):
            old_files = _find_files_to_replace(output_directory, patterns, overwrite, inputs, new_files)
        # The files of another command's run stay, and remain replaceable by that command.
        earlier_run = RunFiles(output_directory)
        remaining_checksums = {
            file.relative_to(output_directory).as_posix(): earlier_run.get_checksum(file)
            for file in set(earlier_run.paths).difference(old_files)
            if file.is_file()
        }
        if remaining_checksums:
            _store_checksums(staging_directory, dict(sorted((remaining_checksums | checksums).items())))
        _replace_files(output_directory, old_files, staging_directory, checksums)


def _find_existing_ancestor(path: Path) -> Path:
    """Return `path` if it exists, and otherwise its closest parent that does."""
    absolute_path = path.absolute()
    return next(ancestor for ancestor in (absolute_path, *absolute_path.parents) if ancestor.exists())


def _find_files_to_replace(
    directory: Path, patterns: Sequence[str], overwrite: bool, inputs: InputFiles, names: Collection[str] = ()
) -> list[Path]:
    """Return the files that match `patterns` or have one of `names`, after checking that the job may replace them.

    run.json comes first.
    """
    if directory.exists() and not directory.is_dir():
        raise InvalidParameterError(f"{directory} is a file.", "Give a directory as $output.", parameter="output")
    matches = {path for pattern in patterns for path in directory.glob(pattern)}
    matches.update(directory / name for name in (RUN_FILE_NAME, *names) if os.path.lexists(directory / name))
    existing_files = sorted(matches, key=lambda path: (path != directory / RUN_FILE_NAME, path))
    for subdirectory in {directory / parent for name in (*patterns, *names) for parent in Path(name).parents[:-1]}:
        if not subdirectory.is_dir():
            validate_replaceable([subdirectory], lambda path: False, inputs)
    if existing_files:
        earlier_run = RunFiles(directory)
        inputs.validate_excludes([*existing_files, *earlier_run.paths])
        validate_replaceable(existing_files, earlier_run.is_owned)
        if not overwrite:
            raise OutputConflictError(
                f"{existing_files[0]} already exists.",
                "Choose another $output, or pass $overwrite.",
                parameter="output",
            )
    return existing_files


def _store_checksums(staging_directory: Path, checksums: dict[str, str]) -> None:
    """Add `checksums` and the record's own checksum to the staged run.json, if there is one."""
    if record := read_run_record(staging_directory):
        record[CHECKSUMS_KEY] = checksums | {RUN_FILE_NAME: hash_run_record(record)}
        write_json(staging_directory / RUN_FILE_NAME, record)


def _replace_files(directory: Path, old_files: list[Path], staging_directory: Path, checksums: dict[str, str]) -> None:
    """Replace `old_files` in `directory` with the staged files.

    run.json is removed first and added last, so a directory that has one is never a mixture of two runs. In between,
    a journal identifies the files of both runs, so that `overwrite` still works if the process is killed.
    """
    journal = {name: [checksum] for name, checksum in checksums.items()}
    for path in old_files:
        name = path.relative_to(directory).as_posix()
        journal.setdefault(name, []).append(hash_file(path))
    staged_journal_file = staging_directory.parent / JOURNAL_FILE_NAME
    write_json(staged_journal_file, journal)
    staged_journal_file.replace(directory / JOURNAL_FILE_NAME)
    for path in old_files:
        path.unlink()
    for name in sorted(checksums, key=lambda name: name == RUN_FILE_NAME):
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.move(staging_directory / name, directory / name)
    (directory / JOURNAL_FILE_NAME).unlink(missing_ok=True)
