"""Passing any path to safetensors, which accepts only paths that are valid UTF-8."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


def is_utf8_path(path: Path) -> bool:
    """Return whether the file system stores `path` as its UTF-8 encoding."""
    return os.fsencode(path).decode(errors="replace") == str(path)


@contextmanager
def alias_utf8_path(path: Path) -> Iterator[Path]:
    """Yield `path` if it is valid UTF-8, and otherwise a temporary symbolic link to it."""
    if is_utf8_path(path):
        yield path
        return
    from kinemol.io.native_paths import alias_ascii_path  # deferred, because it imports mdtraj

    with alias_ascii_path(path) as alias:
        yield Path(alias)
