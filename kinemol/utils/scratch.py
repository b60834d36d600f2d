"""Hidden scratch directories, which a later job removes if their process was killed."""

import json
import platform
import shutil
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock

from kinemol.utils.termination import unwind_on_termination

SCRATCH_PREFIX = ".kinemol-"
_OWNER_FILE_NAME = "owner.json"
_LOCK_FILE_NAME = "owner.lock"
_OTHER_HOST_TIMEOUT_SECONDS = 7 * 24 * 3600  # some network file systems do not share locks between hosts


@contextmanager
def create_scratch_directory(parent: Path) -> Iterator[Path]:
    """Yield a new directory in `parent`, which is locked while the block runs and removed afterwards."""
    with (
        unwind_on_termination(),
        tempfile.TemporaryDirectory(prefix=SCRATCH_PREFIX, dir=parent, ignore_cleanup_errors=True) as directory,
        FileLock(Path(directory, _LOCK_FILE_NAME)),
    ):
        owner = {"kinemol_scratch_directory": Path(directory).name, "host": platform.node()}
        Path(directory, _OWNER_FILE_NAME).write_text(json.dumps(owner), encoding="utf-8")
        yield Path(directory)


def remove_abandoned_scratch_directories(parent: Path) -> None:
    """Remove each directory in `parent` that `create_scratch_directory` made and that no process has locked."""
    for directory in parent.glob(f"{SCRATCH_PREFIX}*"):
        with suppress(OSError, ValueError, KeyError, TypeError):  # filelock's Timeout is an OSError
            owner_file = directory / _OWNER_FILE_NAME
            owner = json.loads(owner_file.read_text(encoding="utf-8"))
            if directory.is_symlink() or owner["kinemol_scratch_directory"] != directory.name:
                continue
            age_seconds = time.time() - owner_file.stat().st_mtime
            if owner["host"] == platform.node() or age_seconds > _OTHER_HOST_TIMEOUT_SECONDS:
                with FileLock(directory / _LOCK_FILE_NAME, blocking=False):
                    pass
                shutil.rmtree(directory)
