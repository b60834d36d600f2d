"""Reading one trajectory of any format, one chunk of frames at a time."""

import ctypes
import os
import struct
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from pathlib import Path

import mdtraj
import numpy as np

from kinemol.io import mdcath, structure_parser, trr_forces
from kinemol.io.chunks import TrajectoryChunk, iterate_slices
from kinemol.io.file_formats import ARRAY_SUFFIXES, TRAJECTORY_SUFFIXES
from kinemol.io.native_paths import open_trajectory_file
from kinemol.utils.errors import KinemolError
from kinemol.utils.file_names import format_file_name

type TrajectorySource = str | os.PathLike[str] | mdtraj.Trajectory | mdcath.MDCathRun

MAX_FRAME_COUNT = 10_000_000
_ATOMS_PER_CHUNK = 1 << 19
_MIN_FRAME_BYTES = 16
_DCD_HEADER_STRUCT = struct.Struct("<i4si")  # record length, signature, frame count
_STDOUT_LOCK = threading.Lock()


def get_source_name(source: TrajectorySource) -> str:
    """Return the name of `source` for messages and reports."""
    if isinstance(source, mdcath.MDCathRun):
        return source.name
    return "trajectory" if isinstance(source, mdtraj.Trajectory) else format_file_name(Path(source))


def get_source_path(source: TrajectorySource) -> Path | None:
    """Return `source` as a path, or None if it is an mdtraj trajectory or an mdCATH run."""
    return Path(source) if isinstance(source, str | os.PathLike) else None


def to_source_list(sources: TrajectorySource | Sequence[TrajectorySource]) -> list[TrajectorySource]:
    """Return `sources`, which is one source or a sequence of them, as a list."""
    if isinstance(sources, str | os.PathLike | mdtraj.Trajectory | mdcath.MDCathRun):
        return [sources]
    return list(sources)


def get_frames_per_chunk(atom_count: int) -> int:
    """Return how many frames of `atom_count` atoms one chunk holds."""
    return max(2, _ATOMS_PER_CHUNK // atom_count)


def iterate_source_chunks(
    source: TrajectorySource, atom_count: int, *, with_forces: bool = False
) -> Iterator[TrajectoryChunk]:
    """Yield the frames of `source` with all its atoms, as stored.

    Args:
        source: A trajectory or multi-model structure file, an mdtraj trajectory or an mdCATH run.
        atom_count: The number of atoms in its topology.
        with_forces: Whether to read the forces of TRR files and mdCATH runs that have them.

    Raises:
        KinemolError: If the file is truncated, has too many frames, does not match `atom_count` or is an array file.
    """
    frames_per_chunk = get_frames_per_chunk(atom_count)
    if isinstance(source, mdcath.MDCathRun):
        yield from source.iterate_chunks(frames_per_chunk, with_forces)
        return
    if isinstance(source, mdtraj.Trajectory):
        yield from _iterate_mdtraj_chunks(source, frames_per_chunk)
        return
    path = Path(source)
    suffix = path.suffix.lower()
    if with_forces and suffix == ".trr" and trr_forces.has_trr_forces(path):
        yield from trr_forces.iterate_trr_force_chunks(path, frames_per_chunk)
    elif suffix in TRAJECTORY_SUFFIXES:
        yield from _iterate_binary_chunks(path, atom_count, frames_per_chunk)
    elif suffix in ARRAY_SUFFIXES:
        raise KinemolError(
            f"{get_source_name(source)} holds arrays, which only forecast, train cgschnet and train moljepa read.",
            "Give the frames as XTC or DCD.",
        )
    else:
        yield from _iterate_model_chunks(structure_parser.parse_structure_file(source), frames_per_chunk)


def _iterate_mdtraj_chunks(trajectory: mdtraj.Trajectory, frames_per_chunk: int) -> Iterator[TrajectoryChunk]:
    boxes_nm = trajectory.unitcell_vectors
    for frame_slice in iterate_slices(0, len(trajectory), frames_per_chunk):
        boxes = None if boxes_nm is None else boxes_nm[frame_slice] * 10
        yield TrajectoryChunk(trajectory.xyz[frame_slice] * 10, boxes, trajectory.time[frame_slice])


def _iterate_model_chunks(
    parsed_file: structure_parser.ParsedStructureFile, frames_per_chunk: int
) -> Iterator[TrajectoryChunk]:
    if parsed_file.trajectory is not None:
        yield from _iterate_mdtraj_chunks(parsed_file.trajectory, frames_per_chunk)
        return
    for model, box in zip(parsed_file.models, parsed_file.boxes_angstrom, strict=True):
        xyz = np.array([[site.atom.pos.tolist() for site in model.all()]])
        yield TrajectoryChunk(xyz, None if box is None else box[None], np.zeros(1))


def _iterate_binary_chunks(path: Path, atom_count: int, frames_per_chunk: int) -> Iterator[TrajectoryChunk]:
    topology = _build_placeholder_topology(atom_count)
    is_dcd = path.suffix.lower() == ".dcd"
    try:
        with ExitStack() as stack:
            with _suppress_native_stdout() if is_dcd else nullcontext():
                file = stack.enter_context(open_trajectory_file(path))
            # Counting the frames scans the file, so skip it for files that are too small to exceed the limit.
            if path.stat().st_size > _MIN_FRAME_BYTES * MAX_FRAME_COUNT and len(file) > MAX_FRAME_COUNT:
                raise KinemolError(
                    f"{path.name} has more than {MAX_FRAME_COUNT:,} frames.",
                    "Subsample it, with a stride of 10 or more.",
                )
            if is_dcd:
                _validate_dcd_frame_count(path, len(file))
            while len(trajectory := file.read_as_traj(topology, n_frames=frames_per_chunk)):
                yield from _iterate_mdtraj_chunks(trajectory, frames_per_chunk)
    except KinemolError:
        raise
    except (OSError, RuntimeError, ValueError, TypeError) as error:
        raise KinemolError(
            f"{path.name} cannot be read: it is truncated, or does not have its topology's {atom_count} atoms: {error}"
        ) from error


def _build_placeholder_topology(atom_count: int) -> mdtraj.Topology:
    """Build the topology that mdtraj's readers require. They use only its atom count."""
    topology = mdtraj.Topology()
    residue = topology.add_residue("UNK", topology.add_chain())
    for _ in range(atom_count):
        topology.add_atom("X", mdtraj.element.carbon, residue)
    return topology


@contextmanager
def _suppress_native_stdout() -> Iterator[None]:
    """Redirect file descriptor 1: mdtraj's DCD reader prints two lines from C for each file that it opens."""
    flush = ctypes.CDLL("ucrtbase" if os.name == "nt" else None).fflush
    with _STDOUT_LOCK, Path(os.devnull).open("wb") as null_device, os.fdopen(os.dup(1), "wb") as original_stdout:
        flush(None)
        os.dup2(null_device.fileno(), 1)
        try:
            yield
        finally:
            flush(None)
            os.dup2(original_stdout.fileno(), 1)


def _validate_dcd_frame_count(path: Path, frame_count: int) -> None:
    """Compare `frame_count` with the header, because mdtraj reads a truncated DCD file as a shorter one."""
    with path.open("rb") as file:
        record_length, signature, declared_count = _DCD_HEADER_STRUCT.unpack(file.read(_DCD_HEADER_STRUCT.size))
    if (record_length, signature) == (84, b"CORD") and frame_count < declared_count:
        raise KinemolError(
            f"{path.name} is truncated: it holds {frame_count} of its {declared_count} frames.",
            "Copy it again, or keep the complete frames with mdconvert.",
        )
