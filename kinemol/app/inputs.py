"""Validating a visitor's uploads and form values against the Space's limits."""

from pathlib import Path

from kinemol.app.fields import FORM_FIELDS
from kinemol.data.replicas import ReplicaSet, resolve_topology
from kinemol.io.downloads import PDB_ID_PATTERN, download_pdb_entry
from kinemol.io.file_formats import ARRAY_SUFFIXES
from kinemol.io.partial_structure_reader import read_partial_structure
from kinemol.io.text_files import read_text_file
from kinemol.utils.durations import parse_duration_ns
from kinemol.utils.errors import InvalidParameterError, KinemolError, MissingParameterError

MAX_UPLOAD_MB = 100
MAX_FILE_COUNT = 10
MAX_RESIDUE_COUNT = 1000
MAX_RESIDUE_FRAMES = 1_000_000  # frames × residues, summed over the trajectories
_LOCAL_INSTALL_REMEDY = "For more, install kinemol and run it on your own machine."


def validate_count(plural_noun: str, count: float | None, maximum: int, parameter: str | None = None) -> int:
    """Return `count` as an integer.

    Raises:
        InvalidParameterError: For `parameter`, if `count` of `plural_noun` is missing or not from 1 to `maximum`.
    """
    if count is None or not 1 <= count <= maximum:
        raise InvalidParameterError(
            f"This Space takes 1 to {maximum:,} {plural_noun}, not {count or 0:,.0f}.",
            _LOCAL_INSTALL_REMEDY,
            parameter=parameter,
        )
    return int(count)


def validate_count_field(keyword: str, count: float | None) -> int:
    """Return `count` as an integer, or raise `InvalidParameterError` if the form field `keyword` does not allow it."""
    field = FORM_FIELDS[keyword]
    assert field.maximum is not None, f"The field {keyword} is not a count."
    return validate_count(field.name.lower(), count, field.maximum, keyword)


def parse_optional_duration_ns(text: str | None) -> float | None:
    """Return the duration `text` in nanoseconds, or None if it is blank."""
    return parse_duration_ns(text) if text and text.strip() else None


def resolve_structure(upload_path: str | None, pdb_id: str | None = None) -> str | Path:
    """Return the validated `upload_path`, or else the path of the downloaded entry `pdb_id`.

    Raises:
        KinemolError: If neither is given, the upload is not allowed, or the download fails.
    """
    if upload_path:
        _validate_upload(upload_path)
        return upload_path
    pdb_id = (pdb_id or "").strip()
    if not PDB_ID_PATTERN.fullmatch(pdb_id):
        raise MissingParameterError(
            "Upload a structure, or give a PDB id such as 1UBQ where there is a field for it.", parameter="structure"
        )
    return download_pdb_entry(pdb_id.lower())


def validate_trajectories(trajectory_paths: list[str] | None, topology_path: str | None) -> list[str]:
    """Return `trajectory_paths`, after reading them with `topology_path` to count their residues and frames.

    Raises:
        KinemolError: If there is no trajectory, a file is unreadable or not allowed, or a limit is exceeded.
    """
    if not trajectory_paths:
        raise MissingParameterError("Upload at least one trajectory.", parameter="trajectories")
    validate_count("files", len(trajectory_paths), MAX_FILE_COUNT, "trajectories")
    for path in filter(None, [*trajectory_paths, topology_path]):
        _validate_upload(path)
    structure = read_partial_structure(resolve_topology(trajectory_paths, topology_path))
    validate_count("residues", len(structure), MAX_RESIDUE_COUNT, "trajectories")
    max_frame_count = MAX_RESIDUE_FRAMES // len(structure)
    frame_count = 0
    for chunk in ReplicaSet(trajectory_paths, structure).iterate_all_chunks():
        frame_count += len(chunk)
        if frame_count > max_frame_count:
            raise InvalidParameterError(
                f"This Space takes {max_frame_count:,} frames of a protein with {len(structure):,} residues.",
                _LOCAL_INSTALL_REMEDY,
                parameter="trajectories",
            )
    return trajectory_paths


def _validate_upload(path: str) -> None:
    """Reject array files, since HDF5 can link to the server's other files, and oversized gzip content."""
    if Path(path.lower().removesuffix(".gz")).suffix in ARRAY_SUFFIXES:
        raise KinemolError(
            f"This Space reads structure and trajectory files, and not {Path(path).name}.", _LOCAL_INSTALL_REMEDY
        )
    if path.lower().endswith(".gz"):
        read_text_file(Path(path), MAX_UPLOAD_MB << 20)
