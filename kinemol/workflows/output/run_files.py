"""The checksums in run.json, which identify the files that a run wrote."""

from pathlib import Path
from typing import Any

from kinemol.utils.hashing import hash_file, hash_json
from kinemol.workflows.output import legacy
from kinemol.workflows.output.ownership import read_json_object

RUN_FILE_NAME = "run.json"
CHECKSUMS_KEY = "sha256"
JOURNAL_FILE_NAME = ".kinemol.journal"  # holds the checksums while an existing directory has no run.json


def is_run_record(record: dict[str, Any]) -> bool:
    """Return whether the JSON object `record` has the header of a kinemol run record."""
    return {"format_version", "kinemol_version", "command"} <= record.keys()


def hash_run_record(record: dict[str, Any]) -> str:
    """Return the checksum that run.json stores for itself, which covers everything except the checksums."""
    content = {key: value for key, value in record.items() if key != CHECKSUMS_KEY}
    return hash_json(content)


class RunFiles:
    """The files that earlier runs wrote in one directory.

    Attributes:
        checksums: The recorded checksum of each file, keyed by relative POSIX path.
        paths: The recorded files, whether or not they still exist.
    """

    def __init__(self, directory: Path) -> None:
        self._directory = directory
        record = read_json_object(directory / RUN_FILE_NAME)
        self.checksums: dict[str, str] = {}
        self._legacy_paths: list[Path] = []
        if is_run_record(record) and isinstance(record.get(CHECKSUMS_KEY), dict):
            self.checksums = record[CHECKSUMS_KEY]
        elif is_run_record(record):
            self._legacy_paths = [directory / RUN_FILE_NAME, *legacy.find_run_files(directory, record)]
        self._journal = read_json_object(directory / JOURNAL_FILE_NAME)
        self.paths = [
            *(directory / name for name in self.checksums if not Path(name).is_absolute()),
            *self._legacy_paths,
        ]

    def get_checksum(self, path: Path) -> str:
        """Return the recorded checksum of one of `paths`, or the present one if its run recorded none."""
        return self.checksums.get(path.relative_to(self._directory).as_posix()) or hash_file(path)

    def is_owned(self, path: Path) -> bool:
        """Return whether an earlier run wrote the regular file `path` with its present content."""
        if path in self._legacy_paths:
            return True
        name = path.relative_to(self._directory).as_posix()
        if name in self._journal and hash_file(path) in self._journal[name]:
            return True
        if name == RUN_FILE_NAME:
            return self.checksums.get(name) == hash_run_record(read_json_object(path))
        return name in self.checksums and self.checksums[name] == hash_file(path)
