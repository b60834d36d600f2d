"""The locations of checkpoints and of the cache, and atomic file writes."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

BUNDLED_CHECKPOINTS_DIRECTORY = Path(__file__).parents[1] / "checkpoints"
MODEL_FILE_PATTERNS = ("config.json", "*.safetensors", "*.ckpt")

_cache_suspensions: list[None] = []  # one element for each active `suspend_cache_writes`


class BundledModelName(str):
    """The name of a bundled checkpoint that no local directory overrides. Every default model is one."""


def list_bundled_checkpoints() -> list[str]:
    """Return the sorted names of the checkpoints in the package."""
    return sorted(BundledModelName(path.parent.name) for path in BUNDLED_CHECKPOINTS_DIRECTORY.glob("*/config.json"))


def resolves_to_bundled_model(name: str | os.PathLike[str]) -> bool:
    """Return whether `name` selects a bundled checkpoint.

    A directory of that name in the working directory takes precedence, unless it has no model files (an output
    directory named after the model, for example) or `name` is a `BundledModelName`.
    """
    if name not in list_bundled_checkpoints():
        return False
    if isinstance(name, BundledModelName):
        return True
    return not any(any(Path(name).glob(pattern)) for pattern in MODEL_FILE_PATTERNS)


def resolve_local_checkpoint(name: str | os.PathLike[str]) -> Path | None:
    """Return the path of the bundled checkpoint, directory or file called `name`, or None if there is none."""
    path = BUNDLED_CHECKPOINTS_DIRECTORY / name if resolves_to_bundled_model(name) else Path(name).expanduser()
    return path if path.exists() else None


def get_cache_directory() -> Path:
    """Return `$XDG_CACHE_HOME/kinemol`, or by default kinemol's directory in the platform's user cache.

    Raises:
        RuntimeError: If the path depends on a home directory, and the user has none.
    """
    # The variable is documented for every platform and path; platformdirs ignores relative and Windows paths in it.
    if cache_home := os.environ.get("XDG_CACHE_HOME"):
        return Path(cache_home).expanduser() / "kinemol"
    from platformdirs import user_cache_path  # imported late, because most jobs never use the cache

    return user_cache_path("kinemol", appauthor=False)


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path with the file name of `path`, and rename it to `path` if the block succeeds.

    The temporary file is in a scratch directory. If the process is killed, the next write in the same directory
    removes it.
    """
    # Imported late, because filelock imports asyncio, which commands that write nothing do not need.
    from kinemol.utils.scratch import create_scratch_directory, remove_abandoned_scratch_directories

    path.parent.mkdir(parents=True, exist_ok=True)
    remove_abandoned_scratch_directories(path.parent)
    with create_scratch_directory(path.parent) as scratch_directory:
        temporary_path = scratch_directory / "output" / path.name  # so that no name collides with the lock's files
        temporary_path.parent.mkdir()
        yield temporary_path
        temporary_path.replace(path)


@contextmanager
def suspend_cache_writes() -> Iterator[None]:
    """Make `write_cache_entry` do nothing. This applies to the whole process, so a job's worker threads obey it."""
    _cache_suspensions.append(None)
    try:
        yield
    finally:
        _cache_suspensions.pop()


def write_cache_entry(path: Path, write_file: Callable[[Path], object]) -> None:
    """Store data derived from a user's input at `path`, atomically, unless cache writes are suspended.

    `write_file` receives a temporary path. An `OSError` is ignored, because the cache only saves time.
    """
    if not _cache_suspensions:
        with suppress(OSError), write_atomically(path) as temporary_path:
            write_file(temporary_path)
