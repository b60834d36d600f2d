"""Reading the forces of GROMACS TRR files, which mdtraj's public API does not expose.

A frame is a big-endian header, the time and λ, and then the box, virial, pressure, coordinates, velocities and forces.
The header gives the size of each block in bytes, and 0 for an absent block.
"""

import struct
from collections.abc import Iterator
from itertools import batched
from pathlib import Path
from typing import NamedTuple

import numpy as np

from kinemol.io.chunks import TrajectoryChunk
from kinemol.utils import units
from kinemol.utils.arrays import Array
from kinemol.utils.errors import KinemolError

_MAGIC_NUMBER = 1993
_HEADER_STRUCT = struct.Struct(">i28x3i8x4i8x")  # skips the version string, unused sizes, the step and the energy count


class _FrameHeader(NamedTuple):
    magic_number: int
    box_bytes: int
    virial_bytes: int
    pressure_bytes: int
    xyz_bytes: int
    velocity_bytes: int
    force_bytes: int
    atom_count: int

    @property
    def has_forces(self) -> bool:
        """Whether this is a valid header of a frame with both coordinates and forces."""
        valid_sizes = (12 * self.atom_count, 24 * self.atom_count)  # single and double precision
        return (
            self.magic_number == _MAGIC_NUMBER
            and self.atom_count > 0
            and min(self) >= 0
            and self.xyz_bytes in valid_sizes
            and self.force_bytes == self.xyz_bytes
        )


class _Frame(NamedTuple):
    xyz_nm: Array
    box_nm: Array
    time_ps: float
    forces: Array  # kJ/mol/nm


def has_trr_forces(path: Path) -> bool:
    """Return whether the first frame of the TRR file `path` has coordinates and forces."""
    try:
        with path.open("rb") as file:
            return _parse_header(file.read(_HEADER_STRUCT.size)).has_forces
    except OSError, struct.error:
        return False


def iterate_trr_force_chunks(path: Path, frames_per_chunk: int) -> Iterator[TrajectoryChunk]:
    """Yield the frames of the TRR file `path` with their forces, at most `frames_per_chunk` at a time.

    Raises:
        KinemolError: If the file is truncated, or a frame lacks coordinates or forces.
    """
    force_factor, length_factor = units.parse_force_unit("kJ/mol/nm")
    try:
        for frames in batched(_iterate_frames(path), frames_per_chunk):  # noqa: B911
            xyz, boxes, times_ps, forces = (np.array(column, np.float32) for column in zip(*frames, strict=True))
            yield TrajectoryChunk(xyz * length_factor, boxes * length_factor, times_ps, forces * force_factor)
    except (OSError, ValueError, struct.error) as error:
        raise KinemolError(f"{path.name} is truncated, or lacks forces in some frames: {error}") from error


def _parse_header(header_bytes: bytes) -> _FrameHeader:
    return _FrameHeader(*_HEADER_STRUCT.unpack(header_bytes))


def _iterate_frames(path: Path) -> Iterator[_Frame]:
    file_size = path.stat().st_size
    with path.open("rb") as file:
        while header_bytes := file.read(_HEADER_STRUCT.size):
            header = _parse_header(header_bytes)
            if not header.has_forces:
                raise ValueError(f"the frame at byte {file.tell() - len(header_bytes)} has no coordinates or forces")
            value_count = 3 * header.atom_count
            dtype = np.dtype(f">f{header.xyz_bytes // value_count}")
            box_offset = 2 * dtype.itemsize
            xyz_offset = box_offset + header.box_bytes + header.virial_bytes + header.pressure_bytes
            force_offset = xyz_offset + header.xyz_bytes + header.velocity_bytes
            body_size = force_offset + header.force_bytes
            if file.tell() + body_size > file_size:
                raise ValueError("the last frame is incomplete")
            body = file.read(body_size)
            yield _Frame(
                xyz_nm=np.frombuffer(body, dtype, value_count, xyz_offset).reshape(-1, 3),
                box_nm=np.frombuffer(body, dtype, 9, box_offset).reshape(3, 3)
                if header.box_bytes
                else np.zeros((3, 3)),
                time_ps=np.frombuffer(body, dtype, 1)[0],
                forces=np.frombuffer(body, dtype, value_count, force_offset).reshape(-1, 3),
            )
