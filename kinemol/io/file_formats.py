"""Suffixes and signatures of the supported file formats."""

import re
from pathlib import Path

from kinemol.io import mdcath

TRAJECTORY_SUFFIXES = {".xtc", ".dcd", ".trr", ".nc", ".ncdf", ".netcdf"}
ARRAY_SUFFIXES = {".npz", ".npy", *mdcath.HDF5_SUFFIXES}
CIF_BLOCK_PATTERN = re.compile(r"^\s*data_", re.MULTILINE | re.IGNORECASE)


def list_files_with_suffixes(directory: Path, suffixes: set[str]) -> list[Path]:
    """Return the sorted children of `directory` whose lower-case suffix is in `suffixes`."""
    return sorted(path for path in directory.glob("*") if path.suffix.lower() in suffixes)
