"""The checkpoint files from which a stopped simulation resumes."""

import json
import os
from collections.abc import Iterator
from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from kinemol.inference.dynamics.integrator_state import IntegratorState
from kinemol.inference.dynamics.langevin import SimulationFrames
from kinemol.io.native_paths import open_trajectory_file
from kinemol.io.trajectory_reader import get_frames_per_chunk
from kinemol.io.trajectory_writer import verify_xtc_file, write_xtc_frames
from kinemol.utils.arrays import Array
from kinemol.utils.errors import KinemolError, OutputConflictError
from kinemol.utils.filesystem import write_atomically
from kinemol.workflows.output.checkpoint_files import CheckpointFiles

_STATE_FILE_NAME = "state.npz"
_CHUNK_FILE_NAME = "part.xtc"


class SimulationCheckpoint:
    """An XTC file for each replica, a file of energies, and a state file with the valid size of each.

    The state file is replaced last and atomically. Resuming truncates whatever was appended after it.

    Args:
        checkpoint_files: The index of the checkpoint directory.
        fingerprint: The digest of the simulation's inputs and settings.
        replica_count: The number of replicas.

    Attributes:
        directory: The checkpoint directory.
        frame_count: The number of frames saved for each stable replica.
    """

    def __init__(self, checkpoint_files: CheckpointFiles, fingerprint: str, replica_count: int) -> None:
        self.directory = checkpoint_files.directory
        self.frame_count = 0
        self._checkpoint_files = checkpoint_files
        self._fingerprint = fingerprint
        self._state_file = self.directory / _STATE_FILE_NAME
        self._trajectory_files = [self.directory / f"replica_{index}.xtc" for index in range(replica_count)]
        self._energy_file = self.directory / "energies.bin"
        self._data_files = [*self._trajectory_files, self._energy_file]

    def resume(self, state: IntegratorState, max_frame_count: int, overwrite: bool) -> None:
        """Load the saved integrator state into `state`, if there is one, and prepare the files for `append`.

        Args:
            state: The initial state, which is modified in place.
            max_frame_count: The frame count of the whole simulation. A longer checkpoint is incompatible.
            overwrite: Whether to discard a damaged or incompatible checkpoint.

        Raises:
            OutputConflictError: If the checkpoint is damaged or incompatible and `overwrite` is False, or if a user's
                file has the name of a checkpoint file.
        """
        file_sizes = [0] * len(self._data_files)
        file_names = [*(path.name for path in self._data_files), _CHUNK_FILE_NAME, _STATE_FILE_NAME]
        self._checkpoint_files.reserve_names(*file_names)
        try:
            if self._state_file.exists():
                file_sizes = self._restore_state(state, max_frame_count)
        except KinemolError:
            if not overwrite:
                raise
            self._checkpoint_files.remove_files()
            self._checkpoint_files.reserve_names(*file_names)
        for path, size in zip(self._data_files, file_sizes, strict=True):
            with path.open("ab") as file:
                file.truncate(size)

    def _restore_state(self, state: IntegratorState, max_frame_count: int) -> list[int]:
        """Load the state file into `state`, and return the valid size of each data file in bytes."""
        try:
            with np.load(self._state_file) as archive:
                saved = dict(archive)
            is_compatible = str(saved["identity"]) == self._fingerprint and saved["n_frames"] <= max_frame_count
            is_intact = is_compatible and all(
                path.stat().st_size >= size for path, size in zip(self._data_files, saved["sizes"], strict=True)
            )
        except OSError, ValueError, KeyError, EOFError, BadZipFile:
            is_compatible = True
            is_intact = False
        if not is_compatible:
            raise OutputConflictError(
                f"{self.directory} holds a stopped run with other settings.",
                "Repeat its command to resume it, or pass $overwrite to start again.",
                parameter="overwrite",
            )
        if not is_intact:
            raise OutputConflictError(
                f"{self.directory} holds a stopped run that is damaged.",
                "Pass $overwrite to start again.",
                parameter="overwrite",
            )
        state.positions = saved["x"]
        state.velocities = saved["v"]
        state.step_counts = saved["steps"]
        state.is_stable = saved["sound"]
        generator_states = json.loads(str(saved["generators"]))
        for generator, generator_state in zip(state.generators, generator_states, strict=True):
            generator.bit_generator.state = generator_state
        self.frame_count = int(saved["n_frames"])
        return saved["sizes"].tolist()

    def append(self, frames: SimulationFrames, state: IntegratorState) -> None:
        """Append the stable `frames` and all energies, and then save `state`, which follows the last frame."""
        chunk_file = self.directory / _CHUNK_FILE_NAME
        for path, xyz, is_stable in zip(self._trajectory_files, frames.xyz_angstrom, frames.is_stable, strict=True):
            if is_stable.any():
                # XTC frames are self-contained, so files can be concatenated.
                with open_trajectory_file(chunk_file, "w") as xtc_file:
                    write_xtc_frames(xtc_file, xyz[is_stable], self.frame_count + np.flatnonzero(is_stable))
                verify_xtc_file(chunk_file, int(is_stable.sum()))
                _append_bytes(path, chunk_file.read_bytes())
        energies = np.stack([frames.potential_kcal_per_mol, frames.kinetic_temperature_kelvin], dtype=np.float32)
        _append_bytes(self._energy_file, energies.T.tobytes())
        self.frame_count += frames.is_stable.shape[1]
        with write_atomically(self._state_file) as temporary_path:
            np.savez(
                temporary_path,
                identity=self._fingerprint,
                n_frames=self.frame_count,
                x=state.positions,
                v=state.velocities,
                steps=state.step_counts,
                sound=state.is_stable,
                sizes=[path.stat().st_size for path in self._data_files],
                generators=json.dumps([generator.bit_generator.state for generator in state.generators]),
            )

    @property
    def energies(self) -> Array:
        """The potential energy in kcal/mol and the kinetic temperature in K, with shape (replicas, frames, 2)."""
        return np.memmap(self._energy_file, np.float32, "r").reshape(self.frame_count, -1, 2).swapaxes(0, 1)

    def iterate_chunks(self, bead_count: int) -> Iterator[Array]:
        """Yield the stable frames in Å with shape (frames, bead_count, 3), one replica after another."""
        frames_per_chunk = get_frames_per_chunk(bead_count)
        for path in self._trajectory_files:
            if path.stat().st_size == 0:
                continue
            with open_trajectory_file(path) as xtc_file:
                while len(xyz_nm := xtc_file.read(frames_per_chunk)[0]):
                    yield xyz_nm * 10


def _append_bytes(path: Path, data: bytes) -> None:
    """Append `data` to `path` and flush it to the disk, so that it is durable before the state file refers to it."""
    with path.open("ab") as file:
        file.write(data)
        file.flush()
        os.fsync(file.fileno())
