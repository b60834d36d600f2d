"""Reading coordinates and forces from NumPy files, and from HDF5 files in mlcg's layout. Neither stores units."""

import re
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from kinemol.io import mdcath
from kinemol.io.chunks import TrajectoryChunk, iterate_slices
from kinemol.io.trajectory_reader import get_frames_per_chunk
from kinemol.utils.errors import KinemolError
from kinemol.utils.file_names import format_file_name

MAX_NPZ_BYTES = 1 << 34
_COORDINATE_KEYS = ("coords", "coordinates", "positions", "xyz", "cg_coords")
_DELTA_FORCE_KEY = "cg_delta_forces"
_FORCE_KEYS = ("forces", "cg_forces", _DELTA_FORCE_KEY)
_QUANTITY_PATTERN = re.compile(r"coord(inate)?s?|positions?|xyz|forces?")


@dataclass(frozen=True)
class ReplicaArrays:
    """The arrays of one replica, as NumPy arrays or HDF5 datasets in unspecified units.

    Attributes:
        name: The file name, followed by the group path for HDF5.
        xyz: Coordinates with shape (frames, atoms, 3).
        forces: Forces of the same shape, or None if absent or not requested.
        has_delta_forces: Whether the file stores forces from which a prior was subtracted.
    """

    name: str
    xyz: Any
    forces: Any | None
    has_delta_forces: bool

    def iterate_chunks(self, force_factor: float, length_factor: float) -> Iterator[TrajectoryChunk]:
        """Yield the frames, converted to kcal/mol/Å by `force_factor` and to Å by `length_factor`."""
        for frame_slice in iterate_slices(0, len(self.xyz), get_frames_per_chunk(self.xyz.shape[1])):
            xyz = self.xyz[frame_slice] * length_factor
            forces = None if self.forces is None else self.forces[frame_slice] * force_factor
            yield TrajectoryChunk(xyz, None, np.zeros(len(xyz)), forces)


def pair_force_files(paths: Iterable[Path]) -> dict[Path, Path]:
    """Map each .npy file of coordinates in `paths` to its .npy file of forces. Their names differ only in that word.

    Raises:
        KinemolError: If a force file has no coordinate file.
    """
    npy_paths = [path for path in paths if path.suffix.lower() == ".npy"]
    force_paths = [path for path in npy_paths if "force" in path.name.lower()]
    coordinate_path_by_key = {_get_pairing_key(path): path for path in npy_paths if path not in force_paths}
    force_path_by_coordinate_path = {}
    for force_path in force_paths:
        coordinate_path = coordinate_path_by_key.get(_get_pairing_key(force_path))
        if coordinate_path is None:
            raise KinemolError(
                f"{force_path.name} has no coordinates.", "Give both files, named like run_coords.npy, run_forces.npy."
            )
        force_path_by_coordinate_path[coordinate_path] = force_path
    return force_path_by_coordinate_path


def iterate_replica_arrays(path: Path, force_path: Path | None, *, with_forces: bool) -> Iterator[ReplicaArrays]:
    """Yield the replicas of an array file. Each must be read before the iterator advances, which may close the file.

    Args:
        path: A .npy, .npz or HDF5 file. In HDF5, every group with coordinates is one replica.
        force_path: The .npy file with the forces of `path`, if there is one.
        with_forces: Whether to include the forces.

    Raises:
        KinemolError: If the file is truncated, too large, or lacks arrays of the required shape and dtype.
    """
    file_name = format_file_name(path)
    if path.suffix.lower() not in mdcath.HDF5_SUFFIXES:
        yield _select_arrays(file_name, _load_numpy_arrays(path, force_path), with_forces)
        return
    with mdcath.open_hdf5(path) as file:
        node_names = ["/"]
        file.visit(node_names.append)
        nodes = (file[node_name] for node_name in node_names)
        groups = [node for node in nodes if hasattr(node, "keys") and node.keys() & set(_COORDINATE_KEYS)]
        for group in groups or [file]:
            yield _select_arrays(f"{file_name}{group.name}", group, with_forces)


def _get_pairing_key(path: Path) -> str:
    return _QUANTITY_PATTERN.sub("", str(path).lower())


def _load_numpy_arrays(path: Path, force_path: Path | None) -> dict[str, Any]:
    try:
        content = np.load(path, mmap_mode="r")
        if isinstance(content, np.ndarray):
            arrays = {"coords": content}
        elif sum(member.file_size for member in content.zip.infolist()) > MAX_NPZ_BYTES:
            raise KinemolError(
                f"{path.name} unpacks to more than 16 GiB.", "Save it as .npy files, which are read in chunks."
            )
        else:
            arrays = {key.lower(): content[key] for key in content}
        if force_path is not None:
            arrays["forces"] = np.load(force_path, mmap_mode="r")
    except KinemolError:
        raise
    except (ValueError, EOFError, BadZipFile, zlib.error) as error:
        raise KinemolError(f"{path.name} is truncated, or does not hold plain NumPy arrays.") from error
    return arrays


def _select_arrays(name: str, arrays: Any, with_forces: bool) -> ReplicaArrays:
    """Select and validate the coordinates and forces in `arrays`, a dictionary or an HDF5 group."""
    xyz = next((arrays[key] for key in _COORDINATE_KEYS if key in arrays), None)
    if xyz is None or xyz.ndim != 3 or xyz.shape[2] != 3 or xyz.shape[1] == 0 or xyz.dtype.kind != "f":
        raise KinemolError(f"{name} needs a floating-point array named coords, with shape (frames, atoms, 3).")
    forces = next((arrays[key] for key in _FORCE_KEYS if key in arrays), None) if with_forces else None
    if forces is not None and (forces.shape != xyz.shape or forces.dtype.kind != "f"):
        raise KinemolError(
            f"The forces of {name} must be floating-point with the coordinates' shape {xyz.shape}, "
            f"got {forces.dtype} with shape {forces.shape}."
        )
    return ReplicaArrays(name, xyz, forces, _DELTA_FORCE_KEY in arrays)
