"""The on-disk cache of slow stages, keyed by a digest of their inputs."""

import zipfile
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from kinemol import __version__
from kinemol.utils.arrays import Array
from kinemol.utils.filesystem import get_cache_directory, write_cache_entry
from kinemol.utils.hashing import hash_json


def load_or_compute_arrays(stage: str, key: object, compute: Callable[[], dict[str, Array]]) -> dict[str, Array]:
    """Return the cached arrays for `key`, or compute and cache them.

    The cache only saves time, so a damaged entry is recomputed and a failed write is ignored.

    Args:
        stage: The prefix of the entry's file name.
        key: Everything that the result depends on, as a JSON-serializable value.
        compute: Returns the arrays by name.
    """
    digest = hash_json([__version__, key])[:24]
    path = get_cache_directory() / "stages" / f"{stage}-{digest}.npz"
    with suppress(OSError, ValueError, EOFError, zipfile.BadZipFile), np.load(path) as archive:
        return dict(archive)
    arrays = compute()
    write_cache_entry(path, lambda temporary_path: np.savez(temporary_path, allow_pickle=False, **arrays))
    return arrays
