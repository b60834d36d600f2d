"""SHA-256 checksums and input fingerprints, all returned in hexadecimal.

Runs, checkpoints, batch items and cache entries store these digests, so the bytes that each function hashes are a
stored format.
"""

import hashlib
import json
import os
from collections.abc import Buffer, Iterable
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from kinemol.utils.arrays import Array

type HashInput = str | Buffer | Array  # text is hashed as UTF-8, and an array as its values in C order


class ContentHasher:
    """The incremental form of `hash_content`, for data that is read in chunks."""

    def __init__(self, *parts: HashInput) -> None:
        self._digest = hashlib.sha256()
        self.update(*parts)

    def update(self, *parts: HashInput) -> None:
        """Append `parts` to the hashed content. Contiguous arrays are not copied."""
        for part in parts:
            view = memoryview(part.encode() if isinstance(part, str) else part)
            self._digest.update(view if view.c_contiguous else view.tobytes())

    def hexdigest(self) -> str:
        """Return the digest of all parts so far."""
        return self._digest.hexdigest()


def hash_content(*parts: HashInput) -> str:
    """Return the digest of the concatenation of `parts`, which are text, bytes or arrays."""
    return ContentHasher(*parts).hexdigest()


def hash_json(value: object) -> str:
    """Return the digest of `value` as JSON with sorted keys."""
    return hash_content(json.dumps(value, sort_keys=True))


def hash_file(path: Path) -> str:
    """Return the digest of the content of the file `path`."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def compute_fingerprint(settings: object, arrays: Iterable[Array] = ()) -> str:
    """Return the digest that identifies a job's inputs.

    Args:
        settings: Values whose `repr` is equal in every process. Their types and their order affect the digest.
        arrays: Coordinates or weights, whose values are hashed after `settings`.
    """
    hasher = ContentHasher(repr(settings))
    for array in arrays:
        hasher.update(array)
    return hasher.hexdigest()


def compute_path_fingerprint(paths: Iterable[str | os.PathLike[str]], max_hashed_bytes: int) -> str:
    """Return the digest that identifies files and directory trees.

    Args:
        paths: Files or directories. Anything else, such as a PDB id or a missing file, counts by its name.
        max_hashed_bytes: A larger file counts by its size and modification time instead of its content.
    """
    hasher = ContentHasher()
    for root in paths:
        # Unlike the methods of Path before Python 3.14, os.path.isdir and os.path.isfile never raise.
        for path in sorted(Path(root).rglob("*")) if os.path.isdir(root) else [Path(root)]:  # noqa: PTH112
            if not os.path.isfile(path):  # noqa: PTH113
                hasher.update(os.fsencode(path.name))
                continue
            status = path.stat()
            if status.st_size > max_hashed_bytes:
                hasher.update(f"{status.st_size} {status.st_mtime_ns}")
            else:
                hasher.update(bytes.fromhex(hash_file(path)))
    return hasher.hexdigest()
