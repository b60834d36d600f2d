"""Writing and verifying XTC files."""

import errno
from contextlib import suppress
from pathlib import Path

import numpy as np
from mdtraj.formats import XTCTrajectoryFile

from kinemol.io.native_paths import open_trajectory_file
from kinemol.io.timestamps import make_synthetic_timestamps
from kinemol.utils.arrays import Array


def write_xtc_frames(file: XTCTrajectoryFile, atoms_angstrom: Array, frame_indices: Array) -> None:
    """Append (frames, atoms, 3) `atoms_angstrom` to `file`, with the synthetic time stamps of `frame_indices`.

    Raises:
        OSError: If the write fails.
    """
    times_ps = make_synthetic_timestamps(frame_indices)
    try:
        file.write(atoms_angstrom / 10, time=times_ps, step=frame_indices.astype(np.int32))
    except RuntimeError as error:
        raise OSError(errno.ENOSPC, "Could not write the frames") from error


def verify_xtc_file(path: Path, expected_frame_count: int) -> None:
    """Read back the last frame of `path`, because mdtraj does not report a write that fails as the file closes.

    Raises:
        OSError: If the file does not hold exactly `expected_frame_count` readable frames.
    """
    with suppress(RuntimeError, OSError), open_trajectory_file(path, suffix=".xtc") as file:
        if len(file) == expected_frame_count:
            file.seek(expected_frame_count - 1)
            if len(file.read(1)[0]):
                return
    raise OSError(errno.ENOSPC, f"{path.name} was cut short")
