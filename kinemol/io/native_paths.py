"""Opening mdtraj's trajectory files at any path. Its XTC, TRR and DCD classes accept only ASCII paths."""

import errno
import os
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Literal

from mdtraj.formats.registry import FormatRegistry

_SYSTEM_TEMPORARY_DIRECTORIES = ("/tmp", "/var/tmp", "/dev/shm")


@contextmanager
def open_trajectory_file(
    path: str | os.PathLike[str], mode: Literal["r", "w"] = "r", *, suffix: str | None = None
) -> Iterator[Any]:
    """Open an mdtraj trajectory file, whichever characters or undecodable bytes `path` contains.

    Args:
        path: An XTC, TRR, DCD or NetCDF file.
        mode: "r" to read, or "w" to create or replace the file.
        suffix: The format, such as ".xtc". By default the suffix of `path`.

    Yields:
        The mdtraj file object of that format, such as an `XTCTrajectoryFile`. It is closed on exit.

    Raises:
        OSError: If the file cannot be opened.
    """
    path = Path(path)
    file_class = FormatRegistry.fileobjects[(suffix or path.suffix).lower()]
    with alias_ascii_path(path) as ascii_path:
        if mode == "w" and ascii_path != str(path):
            path.unlink(missing_ok=True)  # if the target existed, mdtraj would replace the link instead
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", ".*'netCDF4' Python package is not installed")  # SciPy reads them
                file = file_class(ascii_path, mode)
        except OSError as error:
            if ascii_path == str(path):
                raise
            raise OSError(str(error).replace(ascii_path, str(path))) from error
        with file:
            yield file


@contextmanager
def alias_ascii_path(path: Path) -> Iterator[str]:
    """Yield `path` if it is ASCII, and otherwise the ASCII path of a temporary symbolic link to it.

    Raises:
        OSError: If no directory with an ASCII path is writable.
    """
    if str(path).isascii():
        yield str(path)
        return
    with _create_ascii_directory() as directory:
        link = Path(directory, "alias" + (path.suffix if path.suffix.isascii() else ""))
        link.symlink_to(path.absolute())
        yield str(link)


def _create_ascii_directory() -> tempfile.TemporaryDirectory[str]:
    """Create a private temporary directory whose path is ASCII, even if that of TMPDIR is not."""
    for parent in (tempfile.gettempdir(), *_SYSTEM_TEMPORARY_DIRECTORIES):
        if parent.isascii() and os.access(parent, os.W_OK | os.X_OK):
            return tempfile.TemporaryDirectory(prefix="kinemol-", dir=parent)
    raise OSError(
        errno.EACCES,
        "A non-ASCII path needs an ASCII alias. Set TMPDIR to a writable directory with an ASCII path",
    )
