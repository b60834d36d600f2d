"""item.json, which records a batch item's fingerprint, summary and files."""

from pathlib import Path
from typing import Any

from kinemol.utils.hashing import hash_file
from kinemol.utils.serialization import write_json
from kinemol.workflows.output import legacy
from kinemol.workflows.output.ownership import (
    NO_INPUTS,
    InputFiles,
    list_files,
    read_json_object,
    validate_replaceable,
)
from kinemol.workflows.output.run_files import CHECKSUMS_KEY

ITEM_FILE_NAME = "item.json"
ITEM_FORMAT_VERSION = 1
_BINARY_SUFFIXES = (".xtc", ".npz", ".safetensors")


def write_item_record(directory: Path, fingerprint: str, summary: dict[str, Any], notes: list[str]) -> dict[str, Any]:
    """Write and return the record of a finished item, with the size and checksum of each file in `directory`.

    Args:
        directory: The item's staging directory.
        fingerprint: The result of `compute_item_fingerprint`.
        summary: The item's cells in summary.csv.
        notes: The job's notes.
    """
    files = list_files(directory)
    record = {
        "format_version": ITEM_FORMAT_VERSION,
        "fingerprint": fingerprint,
        "summary": summary,
        "notes": notes,
        "files": {name: path.stat().st_size for name, path in files.items()},
        CHECKSUMS_KEY: {name: hash_file(path) for name, path in files.items()},
    }
    write_json(directory / ITEM_FILE_NAME, record)
    return record


def read_item_record(directory: Path) -> dict[str, Any] | None:
    """Return the record in `directory`, or None if that is not the directory of an item.

    An item with a missing file or a resized binary file is incomplete, and its "fingerprint" is None. A resized text
    file is the user's edit, and is listed under "edited_files".
    """
    record = read_json_object(directory / ITEM_FILE_NAME)
    if not {"format_version", "fingerprint", "summary"} <= record.keys() or not isinstance(record.get("files"), dict):
        return None
    edited_files = []
    for name, recorded_size in record["files"].items():
        path = directory / name
        current_size = path.stat().st_size if path.is_file() else 0
        if current_size == recorded_size:
            continue
        if current_size == 0 or name.endswith(_BINARY_SUFFIXES):
            return record | {"fingerprint": None}
        edited_files.append(name)
    return record | {"edited_files": edited_files}


def validate_item_replaceable(directory: Path, record: dict[str, Any], inputs: InputFiles = NO_INPUTS) -> None:
    """Raise `KinemolError` unless every file in `directory` is as `record` describes it, and none is in `inputs`."""

    def is_owned(path: Path) -> bool:
        name = path.relative_to(directory).as_posix()
        size = path.stat().st_size
        if name == ITEM_FILE_NAME or (name in record["files"] and size == 0):  # a power failure can leave a file empty
            return True
        if record["files"].get(name) != size:
            return False
        if CHECKSUMS_KEY not in record:
            return not legacy.is_modified_after(path, directory / ITEM_FILE_NAME)
        return record[CHECKSUMS_KEY].get(name) == hash_file(path)

    validate_replaceable([directory] if directory.is_symlink() else list_files(directory).values(), is_owned, inputs)
