"""Recognising the files of kinemol 0.2.1, which recorded no checksums."""

import mmap
import re
import shutil
from contextlib import suppress
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

_MODEL_FILE_NAMES = ("config.json", "model.safetensors", "README.md", "modeling_kinemol.py")
_ENSEMBLE_FILE_NAMES = ("topology.pdb", "ensemble.xtc", "rmsf.csv")
_FILE_PATTERNS_BY_COMMAND = {
    "sample": _ENSEMBLE_FILE_NAMES,
    "simulate": (*_ENSEMBLE_FILE_NAMES, "frames.csv"),
    "msm": (
        *("metrics.json", "states.csv", "msm.npz", "states/state_*.pdb", "states/state_*.cif"),
        *("starts/state_*.pdb", "starts/state_*.cif", *(f"vampnet/{name}" for name in _MODEL_FILE_NAMES)),
    ),
    "forecast": (
        *("metrics.json", "observables.csv", "forecast.npz", *(f"model/{name}" for name in _MODEL_FILE_NAMES)),
        *("mean_structures/replica_*.pdb", "mean_structures/replica_*.cif"),
    ),
    "evaluate": ("metrics.json", "summary.csv"),
    "train": (*_MODEL_FILE_NAMES, *(f"vampnet/{name}" for name in _MODEL_FILE_NAMES)),
    "batch": ("summary.csv",),
}
_MAX_REPORT_DELAY_SECONDS = 900  # report.html was written last, at most this long after run.json
_MTIME_TOLERANCE_SECONDS = 60  # copying a directory gives its files new modification times, in any order


def is_report(path: Path) -> bool:
    """Return whether `path` is a page made from kinemol's report template."""
    return _contains_all(path, b"<footer>kinemol ")


def is_modified_after(path: Path, reference: Path) -> bool:
    """Return whether `path` was modified later than the job that wrote `reference` can explain."""
    return path.stat().st_mtime > reference.stat().st_mtime + _MTIME_TOLERANCE_SECONDS


def find_run_files(directory: Path, record: dict[str, Any]) -> list[Path]:
    """Return the files that the run with this run.json wrote, except those modified after the run ended."""
    names = [*_FILE_PATTERNS_BY_COMMAND.get(str(record["command"]), ())]
    names += [representative["file"] for representative in record.get("representatives", ())]
    if any(note.startswith("The PDB format cannot hold") for note in record.get("notes", ())):
        names += [name.replace(".pdb", ".cif") for name in names if name.endswith(".pdb")]
    paths = [path for name in names for path in directory.glob(name) if path.is_file()]
    last_written_file = directory / "run.json"
    report = directory / "report.html"
    if is_report(report) and report.stat().st_mtime < last_written_file.stat().st_mtime + _MAX_REPORT_DELAY_SECONDS:
        paths.append(report)
        last_written_file = report
    return [path for path in paths if not is_modified_after(path, last_written_file)]


def find_checkpoint_files(directory: Path, command: str) -> list[str]:
    """Return the names of the files that a stopped `train` or `simulate` left in `directory`."""
    if command == "train":
        keys = (b"data.pkl", b"optimiser", b"average", b"validation_losses", b"identity")
        return [path.name for path in directory.glob("*.pt") if _contains_all(path, *keys)]
    with (
        suppress(OSError, ValueError, KeyError, EOFError, TypeError, BadZipFile),
        np.load(directory / "state.npz") as state,
    ):
        if {"identity", "n_frames", "generators", "sound"} <= set(state):
            trajectory_names = [f"replica_{index}.xtc" for index in range(len(state["sound"]))]
            return [*trajectory_names, "energies.bin", "part.xtc", "state.npz"]
    # A run that stopped before its first state was saved left empty files.
    paths = [directory / "energies.bin", *directory.glob("replica_*.xtc")]
    if len(paths) > 1 and all(path.is_file() and path.stat().st_size == 0 for path in paths):
        return [path.name for path in paths]
    return []


def remove_batch_staging(output_directory: Path) -> None:
    """Remove the `.staging` directory of a stopped batch, if it holds only the workers' temporary directories."""
    staging_directory = output_directory / ".staging"
    if staging_directory.is_symlink() or not staging_directory.is_dir():
        return
    for child in staging_directory.iterdir():
        if not child.is_dir() or not re.fullmatch(r"tmp[a-z0-9_]{8}", child.name):
            return
        if not all(re.fullmatch(r"new|old|\.kinemol-[a-z0-9_]{8}", path.name) for path in child.iterdir()):
            return
    shutil.rmtree(staging_directory, ignore_errors=True)


def _contains_all(path: Path, *byte_strings: bytes) -> bool:
    """Return whether the file `path` contains each of `byte_strings`, without parsing or unpickling it."""
    with suppress(OSError, ValueError):  # an empty file cannot be mapped
        if path.is_file():
            with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
                return all(content.find(byte_string) >= 0 for byte_string in byte_strings)
    return False
