"""The files that a running job keeps in `unfinished/`, where the user may have files too."""

import json
import shutil
from contextlib import suppress
from pathlib import Path

from kinemol.utils.errors import OutputConflictError
from kinemol.utils.filesystem import write_atomically
from kinemol.utils.scratch import SCRATCH_PREFIX, remove_abandoned_scratch_directories
from kinemol.workflows.output import legacy
from kinemol.workflows.output.ownership import InputFiles, read_json_object, validate_replaceable


class CheckpointFiles:
    """An index of one command's checkpoint files. The caller holds the lock of the output directory.

    These files change while the job runs, so the index holds names and no checksums. A name enters the index before
    its file is created, and only if no other file has it.
    """

    def __init__(self, directory: Path, command: str, inputs: InputFiles) -> None:
        """Read the index, or reconstruct it from the files of a stopped 0.2.1 run.

        Args:
            directory: The checkpoint directory, which need not exist.
            command: `train` or `simulate`.
            inputs: The job's inputs, which are never replaced.

        Raises:
            OutputConflictError: If `directory` is not a directory, or an indexed file may not be replaced.
        """
        if directory.is_file() or (directory.is_symlink() and not directory.is_dir()):
            raise OutputConflictError(
                f"{directory} is not a directory, and {command} keeps its checkpoints under that name.",
                "Move it, or choose another $output.",
                parameter="output",
            )
        self.directory = directory
        self._inputs = inputs
        self._index_file = directory / f".kinemol.{command}.json"
        index = read_json_object(self._index_file)
        names = index["files"] if "files" in index else legacy.find_checkpoint_files(directory, command)
        self._names = {Path(name).name for name in names}
        self._owns_directory = index.get("owns_directory", bool(names) or not directory.exists())
        self._validate_names(*self._names)

    def _validate_names(self, *names: str) -> None:
        paths = [self.directory / name for name in names]
        validate_replaceable(paths, lambda path: path.name in self._names, self._inputs)

    def reserve_names(self, *names: str) -> None:
        """Add `names` to the index.

        Raises:
            OutputConflictError: If a file that this command did not write has one of the names.
        """
        self._validate_names(*names)
        self._names.update(names)
        index = {"files": sorted(self._names), "owns_directory": self._owns_directory}
        with write_atomically(self._index_file) as temporary_path:
            temporary_path.write_text(json.dumps(index), encoding="utf-8")

    def remove_files(self) -> None:
        """Remove the indexed files, and the directory if kinemol created it and nothing else is in it."""
        remove_abandoned_scratch_directories(self.directory)
        # A killed 0.2.1 process left temporary directories with no owner file, which only their content identifies.
        indexed_names = {*self._names, self._index_file.name}
        for temporary_directory in self.directory.glob(f"{SCRATCH_PREFIX}*/"):
            if {path.name for path in temporary_directory.iterdir()} <= indexed_names:
                shutil.rmtree(temporary_directory, ignore_errors=True)
        for name in self._names:
            (self.directory / name).unlink(missing_ok=True)
        self._index_file.unlink(missing_ok=True)
        self._names.clear()
        if self._owns_directory:
            with suppress(OSError):
                self.directory.rmdir()
