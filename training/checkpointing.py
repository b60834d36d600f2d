"""Saving and loading the checkpoints from which a stopped training run resumes."""

import pickle
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch

from kinemol.utils.errors import OutputConflictError
from kinemol.utils.filesystem import write_atomically

DEFAULT_CHECKPOINT_INTERVAL_SECONDS = 60.0


@dataclass
class CheckpointStore:
    """The latest checkpoint of each stage of one run.

    Attributes:
        directory: The directory of the checkpoint files.
        fingerprint: Identifies the run's data, settings and seed. Each checkpoint stores it.
        overwrite: Whether to ignore a checkpoint that is damaged or has another fingerprint, instead of raising.
        interval_seconds: The minimum time between two checkpoints of a running stage.
        is_read_only: Whether `save_state` does nothing, as in every process except the main one.
        reserve_name: Called with a checkpoint's file name before its first use. Raises if a file that training did
            not write has that name.
    """

    directory: Path
    fingerprint: str
    overwrite: bool = False
    interval_seconds: float = DEFAULT_CHECKPOINT_INTERVAL_SECONDS
    is_read_only: bool = False
    reserve_name: Callable[[str], None] = lambda name: None
    _last_save_time: float = field(default_factory=time.monotonic, init=False)

    @property
    def is_save_due(self) -> bool:
        """Whether `interval_seconds` have passed since the last save."""
        return time.monotonic() - self._last_save_time >= self.interval_seconds

    def get_path(self, stage_identifier: str) -> Path:
        """Return the checkpoint file of the stage `stage_identifier`."""
        return self.directory / f"{stage_identifier}.pt"

    def save_state(self, stage_identifier: str, state: dict[str, Any]) -> None:
        """Atomically replace the checkpoint of the stage `stage_identifier` with `state`.

        Raises:
            OSError: If the file cannot be written.
        """
        if not self.is_read_only:
            path = self.get_path(stage_identifier)
            with write_atomically(path) as temporary_path, temporary_path.open("wb") as file:
                try:
                    torch.save(state | {"identity": self.fingerprint}, file)
                except RuntimeError as error:  # torch reports a failed write as a RuntimeError
                    raise OSError(f"Could not write {path}. Is the disk full?") from error
        self._last_save_time = time.monotonic()

    def load_state(self, stage_identifier: str) -> dict[str, Any] | None:
        """Return the saved state of the stage `stage_identifier`, or None if the stage must start from step 0.

        Raises:
            OutputConflictError: If the checkpoint is damaged or has another fingerprint, and `overwrite` is false.
        """
        path = self.get_path(stage_identifier)
        self.reserve_name(path.name)
        if not path.exists():
            return None
        try:
            state = torch.load(path, "cpu", weights_only=True)
            if state["identity"] == self.fingerprint:
                return state
            cause = f"The checkpoint {path} belongs to a run with other data or settings."
        except RuntimeError, EOFError, OSError, KeyError, pickle.UnpicklingError:
            cause = f"The checkpoint {path} is truncated or damaged."
        if self.overwrite:
            return None
        raise OutputConflictError(cause, "Pass $overwrite to train that stage again.", parameter="overwrite")
