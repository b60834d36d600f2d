"""Reading ensembles and their reference: matching residues, finding the native structure, measuring each replica."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kinemol.data.discovery import DatasetSpec
from kinemol.data.replicas import ReplicaSet, resolve_topology
from kinemol.evaluation.observables import EnsembleObservables, ObservableCalculator
from kinemol.io import mdcath
from kinemol.io.partial_structure_reader import read_partial_structure
from kinemol.io.structure_reader import StructureLike
from kinemol.io.trajectory_reader import TrajectorySource, iterate_source_chunks
from kinemol.metrics.observables import compute_native_contact_fraction, compute_radius_of_gyration
from kinemol.protein import periodic_boundaries, residue_constants
from kinemol.protein.partial_structure import PartialStructure
from kinemol.protein.residue_matching import match_residues
from kinemol.utils.arrays import Array, select_evenly_spaced_indices
from kinemol.utils.errors import InvalidParameterError

_GEOMETRY_FRAME_COUNT = 200  # frames of each side that retain all their atoms
_MDCATH_NATIVE_TEMPERATURE_KELVIN = 320.0


@dataclass(frozen=True)
class EnsembleSpec:
    """The files of one ensemble.

    Attributes:
        sources: Its trajectories.
        topology: Their topology, which is also the structure that sampling started from.
        first_generation_count: Number of leading frames that are one model step from `topology`.
    """

    sources: list[TrajectorySource]
    topology: StructureLike | None
    first_generation_count: int = 0


@dataclass(frozen=True, eq=False)
class ReplicaMeasurements:
    """The measurements of one trajectory.

    Attributes:
        observables: Observables of all frames.
        leading_observables: Observables of the frames within the protocol's frame limit, if it has one, or of all.
        geometry_frames: A few evenly spaced frames in Å, with shape (frames, residues, 14, 3).
    """

    observables: EnsembleObservables
    leading_observables: EnsembleObservables
    geometry_frames: Array


class ComparisonMeasurements(NamedTuple):
    """The measurements of each trajectory on both sides of a comparison."""

    reference: list[ReplicaMeasurements]
    generated: list[ReplicaMeasurements]


class NativeStructure(NamedTuple):
    """The native state of a comparison."""

    calpha_xyz: Array  # (residues, 3), in Å
    calibration_fnc: Array | None = None  # of the mdCATH runs at 320 K, which set the paper's folding threshold


def _open_replicas(
    sources: Sequence[TrajectorySource], topology: StructureLike | None
) -> tuple[ReplicaSet, PartialStructure]:
    structure = read_partial_structure(resolve_topology(sources, topology))
    return ReplicaSet(sources, structure), structure


def _measure_replica(
    chunks: Iterable[Array],
    residue_indices: Array,
    calculator: ObservableCalculator,
    geometry_frame_count: int,
    frame_limit: int | None,
) -> ReplicaMeasurements:
    """Measure `residue_indices` of one trajectory in a single pass, retaining a bounded number of full frames."""
    leading_parts: list[EnsembleObservables] = []
    remaining_parts: list[EnsembleObservables] = []
    geometry_frames: list[Array] = []
    stride = 1
    frame_count = 0
    for frames in chunks:
        if not np.array_equal(residue_indices, np.arange(frames.shape[1])):
            frames = frames[:, residue_indices]
        leading_count = 0 if frame_limit is None else max(0, frame_limit - frame_count)
        if leading_count:
            leading_parts.append(calculator(frames[:leading_count]))
        if len(frames) > leading_count:
            remaining_parts.append(calculator(frames[leading_count:]))
        geometry_frames.extend(frames[-frame_count % stride :: stride].copy())
        frame_count += len(frames)
        while len(geometry_frames) > 2 * geometry_frame_count:
            geometry_frames = geometry_frames[::2]
            stride *= 2
    observables = EnsembleObservables.concatenate(leading_parts + remaining_parts)
    return ReplicaMeasurements(
        observables,
        observables if frame_limit is None else EnsembleObservables.concatenate(leading_parts),
        np.array(geometry_frames)[select_evenly_spaced_indices(len(geometry_frames), geometry_frame_count)],
    )


def _measure_replica_sets(
    replica_sets: Sequence[ReplicaSet],
    residue_indices: Array,
    calculator: ObservableCalculator,
    frame_limit: int | None,
) -> list[ReplicaMeasurements]:
    geometry_frame_count = max(1, _GEOMETRY_FRAME_COUNT // sum(len(replicas.sources) for replicas in replica_sets))
    return [
        _measure_replica(
            replicas.iterate_replica_chunks(index), residue_indices, calculator, geometry_frame_count, frame_limit
        )
        for replicas in replica_sets
        for index in range(len(replicas.sources))
    ]


class ComparisonReader:
    """Reads the ensembles of one protein and their reference, restricted to the atoms that both have.

    Args:
        ensemble_specs: The ensembles, which must all have the same sequence.
        reference_spec: The reference trajectories.
        native_structure: The native structure. By default the first reference frame, at 320 K for mdCATH.

    Attributes:
        structure: The matched residues and atoms, in the order of the reference.
        anchor_xyz: The first reference frame in Å, with shape (residues, 14, 3).
        native: The native state.
        start_calpha_xyz: The Cα of each ensemble's topology in Å, with shape (ensembles, residues, 3).
        notes: Notes about the input.

    Raises:
        KinemolError: If the inputs are unreadable or of different proteins, or `native_structure` lacks residues.
    """

    def __init__(
        self,
        ensemble_specs: Sequence[EnsembleSpec],
        reference_spec: DatasetSpec,
        native_structure: StructureLike | None,
    ) -> None:
        self.ensemble_specs = ensemble_specs
        self.reference_spec = reference_spec
        self.notes = list(reference_spec.notes)
        self._reference, self._reference_structure = _open_replicas(reference_spec.sources, reference_spec.topology)
        opened_ensembles = [_open_replicas(spec.sources, spec.topology) for spec in ensemble_specs]
        self._ensembles = [replicas for replicas, _ in opened_ensembles]
        ensemble_structures = [structure for _, structure in opened_ensembles]
        self.structure, self._reference_indices, self._ensemble_indices = match_residues(
            self._reference_structure, ensemble_structures[0]
        )
        sequence_count = len({structure.sequence for structure in ensemble_structures})
        if sequence_count > 1:
            raise InvalidParameterError(
                f"These ensembles are of several proteins ({sequence_count} distinct sequences).",
                "Pass a directory with one reference per ensemble name as $reference.",
                parameter="reference",
            )
        unmatched_count = len(self._reference_structure) + len(ensemble_structures[0]) - 2 * len(self.structure)
        if unmatched_count:
            self.notes.append(f"Excluded {unmatched_count} residues that only one side has.")
        self.start_calpha_xyz = np.array(
            [structure.xyz_angstrom[self._ensemble_indices, residue_constants.CA] for structure in ensemble_structures]
        )
        self.anchor_xyz = next(self._reference.iterate_replica_chunks(0))[0, self._reference_indices]
        self.native = self._infer_native() if native_structure is None else self._read_native(native_structure)

    def read_measurements(self, calculator: ObservableCalculator, frame_limit: int | None) -> ComparisonMeasurements:
        """Apply `calculator` to every trajectory. `frame_limit` sets the length of the `leading_observables`."""
        return ComparisonMeasurements(
            _measure_replica_sets([self._reference], self._reference_indices, calculator, frame_limit),
            _measure_replica_sets(self._ensembles, self._ensemble_indices, calculator, frame_limit),
        )

    def infer_reference_timestep_ns(self) -> float:
        """Return the time between reference frames, or raise `KinemolError` if it is unknown."""
        return self._reference.infer_timestep_ns(self.reference_spec.timestep_ns)[0]

    @property
    def has_reference_hydrogens(self) -> bool:
        """Whether the reference files hold only the matched residues, and their hydrogens, judging by atom count."""
        atom_ratio = self._reference_structure.file_atom_count / self.structure.atom_mask.sum()
        return len(self.structure) == len(self._reference_structure) and bool(1.2 < atom_ratio < 2.4)

    def read_all_atom_radii_of_gyration(self) -> list[Array]:
        """Return the unweighted radius of gyration in Å over all atoms in the file, for each reference replica."""
        atom_count = self._reference_structure.file_atom_count
        molecule_ids = np.zeros(atom_count, dtype=int)

        def compute_radii(xyz: Array, boxes: Array | None) -> Array:
            unwrapped_xyz = periodic_boundaries.unwrap_coordinates(xyz, molecule_ids, boxes, gather_molecules=False)
            return compute_radius_of_gyration(unwrapped_xyz)

        return [
            np.concatenate(
                [compute_radii(chunk.xyz, chunk.boxes) for chunk in iterate_source_chunks(source, atom_count)]
            )
            for source in self.reference_spec.sources
        ]

    def _read_native(self, native_structure: StructureLike) -> NativeStructure:
        native = read_partial_structure(native_structure)
        _, _, native_indices = match_residues(self.structure, native)
        missing_count = len(self.structure) - len(native_indices)
        if missing_count:
            raise InvalidParameterError(
                f"{native.name} lacks {missing_count} of the residues that are compared.", parameter="native"
            )
        return NativeStructure(native.xyz_angstrom[native_indices, residue_constants.CA])

    def _infer_native(self) -> NativeStructure:
        source = self.reference_spec.sources[0]
        temperature_kelvin = _MDCATH_NATIVE_TEMPERATURE_KELVIN
        if isinstance(source, mdcath.MDCathRun) and temperature_kelvin in mdcath.read_temperatures(source.path):
            native_runs = ReplicaSet(mdcath.read_runs(source.path, temperature_kelvin)[0], self._reference_structure)
            calpha_xyz = np.concatenate(
                native_runs.map_chunks(lambda frames: frames[:, self._reference_indices, residue_constants.CA])
            )
            return NativeStructure(calpha_xyz[0], compute_native_contact_fraction(calpha_xyz, calpha_xyz[0]))
        self.notes.append(
            "Used the first frame of the reference as the native structure. `native` (--native) specifies another."
        )
        return NativeStructure(self.anchor_xyz[:, residue_constants.CA])
