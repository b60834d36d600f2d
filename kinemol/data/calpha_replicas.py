"""Loading the Cα atoms of replicas into memory, with their forces if the files have them."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain

import numpy as np
from scipy import sparse

from kinemol.data.force_mapping import apply_force_map, fit_minimum_variance_force_map
from kinemol.data.force_temperature import find_force_temperature_mismatch
from kinemol.data.protein_frames import iterate_protein_chunks
from kinemol.io.array_reader import iterate_replica_arrays, pair_force_files
from kinemol.io.chunks import TrajectoryChunk
from kinemol.io.file_formats import ARRAY_SUFFIXES
from kinemol.io.trajectory_reader import TrajectorySource, get_source_name, get_source_path, iterate_source_chunks
from kinemol.protein.partial_structure import CalphaTrace
from kinemol.protein.residue_constants import CA
from kinemol.utils.arrays import Array
from kinemol.utils.errors import InvalidParameterError, KinemolError, MissingParameterError
from kinemol.utils.units import parse_force_unit, parse_length_unit

_FORCE_MAP_SAMPLE_COUNT = 1 << 23  # frames × atoms that the force map is fitted to
_SPACING_CHECK_FRAME_COUNT = 50
_MIN_CALPHA_SPACING_ANGSTROM = 3.3
_MAX_CALPHA_SPACING_ANGSTROM = 4.3


@dataclass(frozen=True)
class ArrayUnits:
    """The units of array files, which store none.

    Attributes:
        force: A force unit such as "kcal/mol/A".
        length: "angstrom" or "nm". By default the length unit within `force`.
    """

    force: str | None = None
    length: str | None = None

    def get_conversion_factors(self, replica_name: str, with_forces: bool) -> tuple[float, float]:
        """Return the factors that convert the forces of `replica_name` to kcal/mol/Å and its coordinates to Å.

        Raises:
            MissingParameterError: If the length unit is unknown, or `with_forces` is set and `force` is None.
        """
        force_factor, length_factor = parse_force_unit(self.force) if self.force else (0.0, 0.0)
        if with_forces and not force_factor:
            raise MissingParameterError(
                f"{replica_name} does not specify its units.",
                "Give $force_unit, such as kcal/mol/A or kJ/mol/nm.",
                parameter="force_unit",
            )
        if self.length:
            length_factor = parse_length_unit(self.length)
        if not length_factor:
            raise MissingParameterError(
                f"{replica_name} does not specify its unit.",
                "Give $length_unit: angstrom or nm.",
                parameter="length_unit",
            )
        return force_factor, length_factor


@dataclass(frozen=True, eq=False)
class CalphaReplica:
    """The Cα atoms of one replica.

    Attributes:
        name: The name for messages and reports.
        xyz: Coordinates in Å, with shape (frames, residues, 3).
        forces: Forces in kcal/mol/Å of the same shape, or None.
        times_ps: Time stamps with shape (frames,). Zero if the file has none.
        notes: Descriptions of the data that was ignored.
    """

    name: str
    xyz: Array = field(repr=False)
    forces: Array | None = field(repr=False)
    times_ps: Array = field(repr=False)
    notes: tuple[str, ...] = ()


def read_calpha_replicas(
    sources: Sequence[TrajectorySource], trace: CalphaTrace, units: ArrayUnits, temperature_kelvin: float | None
) -> list[CalphaReplica]:
    """Read the Cα atoms of `sources`, and map all-atom forces to them.

    Args:
        sources: Trajectories or array files, with either all atoms of the topology or only its Cα atoms.
        trace: The topology.
        units: The units of the array files.
        temperature_kelvin: The temperature that validates the forces. If None, forces are not read.

    Raises:
        MissingParameterError: If an array file needs a unit that `units` lacks.
        InvalidParameterError: If the forces contradict `temperature_kelvin`.
        KinemolError: If a file is invalid or does not match `trace`.
    """
    with_forces = temperature_kelvin is not None
    force_paths = pair_force_files(filter(None, map(get_source_path, sources)))
    replicas = []
    for source in sources:
        path = get_source_path(source)
        if path is None or path.suffix.lower() not in ARRAY_SUFFIXES:
            chunks = iterate_source_chunks(source, trace.file_atom_count, with_forces=with_forces)
            replicas.append(_load_replica(get_source_name(source), chunks, trace))
        elif path not in force_paths.values():
            for arrays in iterate_replica_arrays(path, force_paths.get(path), with_forces=with_forces):
                factors = units.get_conversion_factors(arrays.name, arrays.forces is not None)
                replica = _load_replica(arrays.name, arrays.iterate_chunks(*factors), trace)
                if arrays.has_delta_forces and temperature_kelvin:
                    replica = _drop_delta_forces(replica, temperature_kelvin)
                replicas.append(replica)
    if temperature_kelvin:
        for replica in replicas:
            _validate_force_temperature(replica, temperature_kelvin)
    return replicas


def _load_replica(name: str, chunks: Iterator[TrajectoryChunk], trace: CalphaTrace) -> CalphaReplica:
    leading_chunks = _read_leading_chunks(chunks)
    if leading_chunks:
        if leading_chunks[0].xyz.shape[1] == len(trace):
            trace = trace.calpha_only_topology
        _validate_calpha_spacing(leading_chunks[0].xyz[:_SPACING_CHECK_FRAME_COUNT], trace, name)
    force_map = None
    xyz_chunks = []
    force_chunks = []
    time_chunks = []
    for frames, chunk in iterate_protein_chunks(chain(leading_chunks, chunks), trace, name):
        xyz_chunks.append(frames[:, :, CA].copy())
        time_chunks.append(chunk.times_ps)
        if chunk.forces is None:
            continue
        if not np.isfinite(chunk.forces).all():
            raise KinemolError(f"{name} holds forces that are not finite.")
        if force_map is None and trace.file_atom_count > len(trace):
            force_map = _fit_force_map(leading_chunks, trace)
        forces = chunk.forces.astype(np.float32) if force_map is None else apply_force_map(force_map, chunk.forces)
        force_chunks.append(forces)
    all_forces = np.concatenate(force_chunks) if force_chunks else None
    return CalphaReplica(name, np.concatenate(xyz_chunks), all_forces, np.concatenate(time_chunks))


def _read_leading_chunks(chunks: Iterator[TrajectoryChunk]) -> list[TrajectoryChunk]:
    """Consume enough of `chunks` to fit the force map, or one chunk if there are no forces."""
    leading_chunks = []
    for chunk in chunks:
        leading_chunks.append(chunk)
        if chunk.forces is None or len(leading_chunks) * chunk.xyz[..., 0].size >= _FORCE_MAP_SAMPLE_COUNT:
            break
    return leading_chunks


def _fit_force_map(chunks: Sequence[TrajectoryChunk], trace: CalphaTrace) -> sparse.csr_array:
    box_chunks = [chunk.boxes for chunk in chunks if chunk.boxes is not None]
    return fit_minimum_variance_force_map(
        np.concatenate([chunk.xyz for chunk in chunks]),
        np.concatenate([chunk.forces for chunk in chunks if chunk.forces is not None]),
        np.concatenate(box_chunks) if box_chunks else None,
        trace.file_atom_indices[:, CA],
    )


def _validate_calpha_spacing(xyz: Array, trace: CalphaTrace, replica_name: str) -> None:
    """Detect a wrong length unit or topology from the median Cα bond length in (frames, file atoms, 3) `xyz`."""
    if xyz.shape[1] != trace.file_atom_count or not trace.is_bonded_to_previous.any():
        return
    bond_vectors = np.diff(xyz[:, trace.file_atom_indices[trace.bond_indices, CA]], axis=2)
    spacing = np.median(np.linalg.norm(bond_vectors, axis=-1))
    if np.isfinite(spacing) and not _MIN_CALPHA_SPACING_ANGSTROM < spacing < _MAX_CALPHA_SPACING_ANGSTROM:
        raise KinemolError(
            f"In {replica_name} consecutive Cα atoms are {spacing:.3g} Å apart, not 3.8. "
            f"Check the length unit, and that {trace.name} is its topology."
        )


def _validate_force_temperature(replica: CalphaReplica, temperature_kelvin: float) -> None:
    implied_kelvin = find_force_temperature_mismatch(replica.xyz, replica.forces, temperature_kelvin)
    if implied_kelvin is not None:
        raise InvalidParameterError(
            f"The forces of {replica.name} imply {implied_kelvin:.0f} K, not {temperature_kelvin:g} K.",
            "Check $force_unit and $temperature_kelvin, and that these are the total forces on the same frames.",
            parameter="force_unit",
        )


def _drop_delta_forces(replica: CalphaReplica, temperature_kelvin: float) -> CalphaReplica:
    """Remove the forces of `replica`, unless they are consistent with being total forces."""
    if find_force_temperature_mismatch(replica.xyz, replica.forces, temperature_kelvin) is None:
        return replica
    note = f"The forces of {replica.name} are ignored: they lack a prior that the file does not hold. Add cg_forces."
    return replace(replica, forces=None, notes=(note,))
