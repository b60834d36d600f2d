"""The checksum inside a feature file, which has no run.json to hold it."""

from contextlib import suppress
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from kinemol.utils.hashing import hash_content

_FEATURE_KEYS = {
    *("format_version", "features", "lengths", "complex", "timestep_ns", "elements_hash", "about"),
    *("centres", "widths", "thresholds"),
}


def is_owned_feature_file(path: Path) -> bool:
    """Return whether `path` holds exactly the arrays of a feature file, with vectors that match any stored checksum."""
    with suppress(OSError, ValueError, EOFError, TypeError, BadZipFile), np.load(path, mmap_mode="r") as arrays:
        if set(arrays) == _FEATURE_KEYS | {"features_sha256"}:
            return str(arrays["features_sha256"]) == hash_content(arrays["features"])
        return set(arrays) == _FEATURE_KEYS
    return False
