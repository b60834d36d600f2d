"""The mdCATH data set (Mirarchi, Giorgino and De Fabritiis, 2024): one HDF5 file for each domain.

Coordinates are in Å and forces in kcal/mol/Å. The files store no time: frames are 1 ns apart.
"""

import re
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from kinemol.io.chunks import TrajectoryChunk, iterate_slices
from kinemol.utils.arrays import Array
from kinemol.utils.errors import InvalidParameterError, KinemolError
from kinemol.utils.file_names import format_file_name

HDF5_SUFFIXES = {".h5", ".hdf5"}
FILE_NAME_PREFIX = "mdcath_dataset_"
_TIMESTEP_PS = 1000.0
_MAX_VALID_COORDINATE_ANGSTROM = 1e4
_MAX_COINCIDENT_ATOM_FRACTION = 0.01
_FRAMES_PER_VALIDATION_CHUNK = 64


@dataclass(frozen=True)
class MDCathRun:
    """A contiguous range of valid frames of one replica.

    Attributes:
        path: The domain's HDF5 file.
        group_path: The replica's HDF5 group, /domain/temperature/replica.
        temperature_kelvin: The temperature of the simulation.
        start_frame: The index of the first frame in the replica.
        stop_frame: The index after the last frame.
        has_forces: Whether the replica has valid forces.
    """

    path: Path
    group_path: str
    temperature_kelvin: float
    start_frame: int
    stop_frame: int
    has_forces: bool

    @property
    def domain(self) -> str:
        """The CATH domain id."""
        return self.group_path.split("/")[1]

    @property
    def name(self) -> str:
        """The name for messages and reports."""
        return self.group_path.strip("/") + (f" from frame {self.start_frame}" if self.start_frame else "")

    def __len__(self) -> int:
        return self.stop_frame - self.start_frame

    def read_frames(self, indices: Array) -> Array:
        """Return the (frames, atoms, 3) coordinates in Å at `indices`, which count from `start_frame`."""
        # h5py requires increasing indices without duplicates.
        unique_indices, inverse_indices = np.unique(self.start_frame + indices, return_inverse=True)
        with open_hdf5(self.path) as file:
            return file[self.group_path]["coords"][unique_indices][inverse_indices]

    def iterate_chunks(self, frames_per_chunk: int, with_forces: bool = False) -> Iterator[TrajectoryChunk]:
        """Yield at most `frames_per_chunk` frames at a time, with forces if `with_forces` and `has_forces`."""
        with open_hdf5(self.path) as file:
            group = file[self.group_path]
            for frame_slice in iterate_slices(self.start_frame, self.stop_frame, frames_per_chunk):
                times_ps = _TIMESTEP_PS * np.arange(frame_slice.start, frame_slice.stop)
                forces = group["forces"][frame_slice] if with_forces and self.has_forces else None
                yield TrajectoryChunk(group["coords"][frame_slice], None, times_ps, forces)


@contextmanager
def open_hdf5(path: Path) -> Iterator[Any]:
    """Open `path` as a read-only `h5py.File`.

    Raises:
        KinemolError: If the file is unreadable, or the body of the `with` block reads a missing key.
    """
    import h5py

    try:
        with h5py.File(path, "r") as file:
            yield file
    except (OSError, KeyError) as error:
        raise KinemolError(f"{path.name} is truncated, or is not the HDF5 file that was expected: {error}") from error


def is_mdcath_file(path: Path) -> bool:
    """Return whether `path` is an HDF5 file with an mdCATH domain."""
    if path.suffix.lower() not in HDF5_SUFFIXES or not path.is_file():
        return False
    with open_hdf5(path) as file:
        return bool(_list_domain_groups(file))


def list_domain_files(path: Path) -> list[Path]:
    """Return the mdCATH files at `path`: a file, a directory of them, or a directory in the Hub's layout.

    A file whose name starts with `FILE_NAME_PREFIX` is accepted without being opened.
    """
    candidates = sorted({*path.glob("*"), *path.glob(f"data/{FILE_NAME_PREFIX}*")}) if path.is_dir() else [path]
    return [
        candidate
        for candidate in candidates
        if candidate.suffix.lower() in HDF5_SUFFIXES
        and candidate.is_file()
        and (candidate.name.startswith(FILE_NAME_PREFIX) or is_mdcath_file(candidate))
    ]


def read_domain_name(path: Path) -> str:
    """Return the CATH domain id of the file `path`, from its name if that starts with `FILE_NAME_PREFIX`."""
    if path.name.startswith(FILE_NAME_PREFIX):
        return Path(format_file_name(path)).stem.removeprefix(FILE_NAME_PREFIX)
    with open_hdf5(path) as file:
        return _get_domain_group(file, path).name.strip("/")


def read_temperatures(path: Path) -> list[float]:
    """Return the temperatures of the file `path` in kelvin, in increasing order."""
    with open_hdf5(path) as file:
        return sorted(_get_temperature_groups(file, path))


def read_topology_text(path: Path) -> str:
    """Return the PDB text that names the atoms of `coords`. That is `pdbProteinAtoms`; `pdb` includes the solvent.

    Raises:
        KinemolError: If `path` is not an mdCATH file, or its topology and coordinates differ in atom count.
    """
    with open_hdf5(path) as file:
        domain_group = _get_domain_group(file, path)
        text = domain_group["pdbProteinAtoms"][()].decode(errors="replace")
        atom_count = len(domain_group["z"])
    atom_lines = re.findall(r"^(?:ATOM|HETATM).*", text, re.MULTILINE)
    if len(atom_lines) != atom_count:
        raise KinemolError(f"{path.name} names {len(atom_lines)} atoms, and has coordinates for {atom_count}.")
    return "\n".join([*atom_lines, "END\n"])


def read_runs(
    path: Path, temperature_kelvin: float | None = None, replicas: Collection[int] | None = None
) -> tuple[list[MDCathRun], list[str]]:
    """List the runs of a domain. A corrupt frame splits its replica into two runs.

    Args:
        path: The domain's HDF5 file.
        temperature_kelvin: The temperature to select. All by default.
        replicas: The replica numbers to select. All by default.

    Returns:
        The runs of at least two frames, and notes on the frames and forces that were excluded.

    Raises:
        InvalidParameterError: If the file has no runs at `temperature_kelvin`.
        KinemolError: If the file is invalid, or the selected replicas have no valid frames.
    """
    read_topology_text(path)  # validates the atom count
    runs = []
    corrupt_frame_count = 0
    has_copied_forces = False
    with open_hdf5(path) as file:
        for run_temperature, group in _select_replica_groups(file, path, temperature_kelvin, replicas):
            is_valid = _get_valid_frame_mask(group["coords"])
            corrupt_frame_count += int((~is_valid).sum())
            valid_ranges = np.flatnonzero(np.diff(is_valid, prepend=False, append=False)).reshape(-1, 2)
            for start, stop in valid_ranges.tolist():
                are_forces_copied = "forces" in group and np.array_equal(group["forces"][start], group["coords"][start])
                has_copied_forces |= are_forces_copied
                if stop - start > 1:
                    has_forces = "forces" in group and not are_forces_copied
                    runs.append(MDCathRun(path, group.name, run_temperature, start, stop, has_forces))
    if not runs:
        raise KinemolError(f"{path.name} has no valid frames in the selected replicas.")
    notes = []
    if corrupt_frame_count:
        notes.append(f"Left out {corrupt_frame_count} corrupt frames of {format_file_name(path)}.")
    if has_copied_forces:
        notes.append(f"The forces of {format_file_name(path)} are a copy of its coordinates, and are ignored.")
    return runs, notes


def _list_domain_groups(file: Any) -> list[Any]:
    return [node for node in file.values() if hasattr(node, "keys") and "pdbProteinAtoms" in node]


def _get_domain_group(file: Any, path: Path) -> Any:
    domain_groups = _list_domain_groups(file)
    if len(domain_groups) != 1:
        raise KinemolError(f"{path.name} is not an mdCATH file, which holds one domain with its pdbProteinAtoms.")
    return domain_groups[0]


def _get_temperature_groups(file: Any, path: Path) -> dict[float, Any]:
    """Map kelvin to HDF5 group. The groups are named "320" or "sims320K", and are siblings of the per-atom arrays."""
    domain_group = _get_domain_group(file, path)
    matches = (re.fullmatch(r"(?:sims)?(\d+)K?", name) for name in domain_group)
    return {float(match[1]): domain_group[match[0]] for match in matches if match}


def _select_replica_groups(
    file: Any, path: Path, temperature_kelvin: float | None, replicas: Collection[int] | None
) -> list[tuple[float, Any]]:
    """Return the temperature and the HDF5 group of each selected replica."""
    temperature_groups = _get_temperature_groups(file, path)
    temperatures = sorted(temperature_groups)
    if temperature_kelvin is not None:
        if temperature_kelvin not in temperature_groups:
            raise InvalidParameterError(
                f"{path.name} has no runs at {temperature_kelvin:g} K.",
                f"Choose $temperature_kelvin from {', '.join(f'{temperature:g}' for temperature in temperatures)}.",
                parameter="temperature_kelvin",
            )
        temperatures = [temperature_kelvin]
    return [
        (temperature, group)
        for temperature in temperatures
        for replica_name, group in temperature_groups[temperature].items()
        if replicas is None or int(replica_name) in replicas
    ]


def _get_valid_frame_mask(coordinates: Any) -> Array:
    """Return which frames of the HDF5 dataset `coordinates` are valid. Corrupt frames hold huge numbers, or zeros."""
    is_valid = np.empty(len(coordinates), dtype=bool)
    for frame_slice in iterate_slices(0, len(coordinates), _FRAMES_PER_VALIDATION_CHUNK):
        xyz = coordinates[frame_slice]
        is_collapsed = (xyz[:, 1:] == xyz[:, :-1]).all(axis=-1).mean(axis=1) > _MAX_COINCIDENT_ATOM_FRACTION
        is_valid[frame_slice] = (np.abs(xyz) < _MAX_VALID_COORDINATE_ANGSTROM).all(axis=(1, 2)) & ~is_collapsed
    return is_valid
