"""The evaluation protocols: which frames are compared, how they are measured, and how they are weighted."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np

from kinemol.evaluation import fast_folder
from kinemol.evaluation.ensemble_scores import compute_anchored_pairwise_rmsd, compute_pairwise_rmsd
from kinemol.evaluation.observables import EnsembleObservables, ObservableCalculator
from kinemol.evaluation.reading import ComparisonMeasurements, ComparisonReader, ReplicaMeasurements
from kinemol.metrics.folding import find_folding_threshold
from kinemol.utils.arrays import Array
from kinemol.utils.errors import InvalidParameterError
from kinemol.utils.serialization import to_json_value

UPSTREAM_FRAME_COUNT = 500


class ScoringInput(NamedTuple):
    """An ensemble and the reference that it is scored against."""

    ensemble: EnsembleObservables
    reference: EnsembleObservables  # the concatenated `reference_replicas`, possibly resampled by weight
    reference_replicas: list[EnsembleObservables]  # in time order


@dataclass(frozen=True, eq=False)
class ReweightingResult:
    """The result of `EvaluationProtocol.reweight`.

    Attributes:
        scoring_input: The frames to score, each repeated in proportion to its weight.
        native_state_metrics: The "fast_folder" entry of metrics.json.
        missing_reasons: Why any of those metrics is undefined.
    """

    scoring_input: ScoringInput
    native_state_metrics: dict[str, dict[str, Any]] | None = None
    missing_reasons: dict[str, str] = field(default_factory=dict)


class EvaluationProtocol:
    """The steps of a comparison that differ between protocols. The defaults are those of `PaperProtocol`.

    Attributes:
        name: The "protocol" entry of metrics.json.
        default_lag_ns: TICA lag if the user specifies none. None selects it from the implied timescales.
    """

    name: ClassVar[str]
    default_lag_ns: ClassVar[float | None] = None

    def read_measurements(self, reader: ComparisonReader) -> ComparisonMeasurements:
        """Measure the trajectories of `reader`."""
        calculator = ObservableCalculator(reader.structure, reader.anchor_xyz, reader.native.calpha_xyz)
        return reader.read_measurements(calculator, frame_limit=None)

    def select_ensemble(self, generated: Sequence[ReplicaMeasurements]) -> EnsembleObservables:
        """Return the frames of the `generated` trajectories that are scored."""
        return EnsembleObservables.concatenate([replica.observables for replica in generated])

    def find_folding_threshold(self, reference_fnc: Array, calibration_fnc: Array | None) -> float:
        """Return the FNC between the folded and unfolded states, from `calibration_fnc` or else `reference_fnc`."""
        return find_folding_threshold(reference_fnc if calibration_fnc is None else calibration_fnc, (0.45, 0.9))

    def reweight(
        self,
        scoring_input: ScoringInput,
        reader: ComparisonReader,
        generated: Sequence[ReplicaMeasurements],
        projection: fast_folder.ReferenceTICAProjection | None,
    ) -> ReweightingResult:
        """Weight the frames of `scoring_input`. By default all frames have equal weight.

        Args:
            scoring_input: The unweighted frames.
            reader: The inputs of the comparison.
            generated: The trajectories that make up `scoring_input.ensemble`.
            projection: TICA of the reference. It is never None if the protocol has a `default_lag_ns`.
        """
        return ReweightingResult(scoring_input)

    def compute_pairwise_rmsds(self, scoring_input: ScoringInput) -> tuple[Array, Array]:
        """Return the Cα RMSDs in Å of frame pairs within the reference and within the ensemble of `scoring_input`."""
        return (
            compute_pairwise_rmsd(scoring_input.reference.calpha_xyz),
            compute_pairwise_rmsd(scoring_input.ensemble.calpha_xyz),
        )

    def build_oracle_input(
        self, scoring_input: ScoringInput, replica: ReplicaMeasurements, replica_index: int
    ) -> ScoringInput:
        """Return `scoring_input` with the reference `replica`, at `replica_index`, scored against all replicas."""
        return scoring_input._replace(ensemble=replica.observables)


class PaperProtocol(EvaluationProtocol):
    """Appendix B of the MarS-FM-mFlood paper."""

    name = "paper"


class FastFolderProtocol(PaperProtocol):
    """The paper's protocol for fast-folding proteins: frames are weighted by a Markov state model of the reference."""

    default_lag_ns = 10.0
    burn_in_fraction = 0.1

    def read_measurements(self, reader: ComparisonReader) -> ComparisonMeasurements:
        """Measure the trajectories of `reader`, and discard the burn-in of each reference replica."""
        measurements = super().read_measurements(reader)
        reference = []
        for replica in measurements.reference:
            burn_in_count = int(self.burn_in_fraction * len(replica.observables))
            observables = replica.observables.select_frames(slice(burn_in_count, None))
            reference.append(replace(replica, observables=observables, leading_observables=observables))
        return measurements._replace(reference=reference)

    def reweight(
        self,
        scoring_input: ScoringInput,
        reader: ComparisonReader,
        generated: Sequence[ReplicaMeasurements],
        projection: fast_folder.ReferenceTICAProjection | None,
    ) -> ReweightingResult:
        """Resample both sides by their stationary weights, and describe the native state of each."""
        assert projection is not None
        reference_weights = projection.compute_reference_weights()
        ensemble_weights = self._compute_ensemble_weights(scoring_input.ensemble, reader, generated, projection)
        native_state_metrics = {}
        missing_reasons = {}
        for side_name, observables, weights in (
            ("reference", scoring_input.reference, reference_weights),
            ("ensemble", scoring_input.ensemble, ensemble_weights),
        ):
            metrics = projection.compute_native_state_metrics(
                observables, weights, reader.native.calpha_xyz, reader.reference_spec.temperature_kelvin
            )
            native_state_metrics[side_name] = {name: to_json_value(value) for name, value in metrics.items()}
            if not 0 < metrics["native_population"] < 1:
                missing_reasons["native-state ΔG"] = f"The {side_name} never samples the native state, or only that."
        resampled_input = scoring_input._replace(
            ensemble=scoring_input.ensemble.select_frames(fast_folder.resample_indices_by_weight(ensemble_weights)),
            reference=scoring_input.reference.select_frames(fast_folder.resample_indices_by_weight(reference_weights)),
        )
        return ReweightingResult(resampled_input, native_state_metrics, missing_reasons)

    @staticmethod
    def _compute_ensemble_weights(
        ensemble: EnsembleObservables,
        reader: ComparisonReader,
        generated: Sequence[ReplicaMeasurements],
        projection: fast_folder.ReferenceTICAProjection,
    ) -> Array:
        """Return stationary weights if the ensembles were sampled from several known starts, or else equal ones."""
        specs = reader.ensemble_specs
        if len(specs) < 2 or not all(spec.first_generation_count for spec in specs):
            return np.ones(len(ensemble))
        offsets = np.cumsum([0, *(len(replica.observables) for replica in generated)]).tolist()
        successor_slices = [
            slice(offset, offset + spec.first_generation_count) for offset, spec in zip(offsets, specs, strict=False)
        ]
        return projection.compute_weights_from_starts(ensemble.calpha_xyz, reader.start_calpha_xyz, successor_slices)


def _replace_radii_of_gyration(observables: EnsembleObservables, radii_angstrom: Array) -> EnsembleObservables:
    return replace(observables, series=observables.series | {"rg": radii_angstrom[: len(observables)]})


class UpstreamProtocol(EvaluationProtocol):
    """The conventions of MarS-FM's analysis code, which scores the first 500 frames of an ensemble."""

    name = "upstream"

    def read_measurements(self, reader: ComparisonReader) -> ComparisonMeasurements:
        """Measure heavy-atom RMSF and an unweighted Rg, which for the reference includes the files' hydrogens."""
        calculator = ObservableCalculator(
            reader.structure,
            reader.anchor_xyz,
            reader.native.calpha_xyz,
            tracks_heavy_atom_rmsf=True,
            is_mass_weighted=False,
        )
        measurements = reader.read_measurements(calculator, UPSTREAM_FRAME_COUNT)
        if not reader.has_reference_hydrogens:
            return measurements
        reference = [
            replace(
                replica,
                observables=_replace_radii_of_gyration(replica.observables, radii),
                leading_observables=_replace_radii_of_gyration(replica.leading_observables, radii),
            )
            for replica, radii in zip(measurements.reference, reader.read_all_atom_radii_of_gyration(), strict=True)
        ]
        return measurements._replace(reference=reference)

    def select_ensemble(self, generated: Sequence[ReplicaMeasurements]) -> EnsembleObservables:
        """Return the first 500 frames of the first trajectory, or all `generated` frames if there are at most 500.

        Raises:
            InvalidParameterError: If the first 500 frames span several trajectories and more frames follow.
        """
        parts = [replica.leading_observables for replica in generated]
        if len(parts[0]) == UPSTREAM_FRAME_COUNT:
            return parts[0]
        if sum(map(len, parts)) > UPSTREAM_FRAME_COUNT:
            raise InvalidParameterError(
                f"The upstream protocol scores the first {UPSTREAM_FRAME_COUNT} frames of one ensemble file, "
                f"but the first of {len(parts)} files has {len(parts[0])}.",
                "Concatenate the files, or omit $protocol.",
                parameter="protocol",
            )
        return EnsembleObservables.concatenate(parts)

    def find_folding_threshold(self, reference_fnc: Array, calibration_fnc: Array | None) -> float:
        """Return the deepest density minimum of `reference_fnc` over its full range. `calibration_fnc` is ignored."""
        return find_folding_threshold(reference_fnc, (0, 1))

    def compute_pairwise_rmsds(self, scoring_input: ScoringInput) -> tuple[Array, Array]:
        """Return the RMSDs of n² pairs on each side of `scoring_input`, for an ensemble of n frames."""
        frame_count = len(scoring_input.ensemble)
        return (
            compute_anchored_pairwise_rmsd(scoring_input.reference.calpha_xyz, sample_count=frame_count),
            compute_anchored_pairwise_rmsd(scoring_input.ensemble.calpha_xyz),
        )

    def build_oracle_input(
        self, scoring_input: ScoringInput, replica: ReplicaMeasurements, replica_index: int
    ) -> ScoringInput:
        """Return the first 500 frames of `replica`, scored against the replicas other than `replica_index`."""
        replicas = scoring_input.reference_replicas
        other_replicas = replicas[:replica_index] + replicas[replica_index + 1 :]
        return ScoringInput(
            replica.leading_observables, EnsembleObservables.concatenate(other_replicas), other_replicas
        )


def select_protocol(name: str, is_fast_folder: bool) -> EvaluationProtocol:
    """Return the protocol `name` ("paper" or "upstream", in any case), or its fast-folder variant.

    Raises:
        InvalidParameterError: If `name` is unknown, or is "upstream" while `is_fast_folder` is true.
    """
    match name.lower():
        case PaperProtocol.name:
            return FastFolderProtocol() if is_fast_folder else PaperProtocol()
        case UpstreamProtocol.name if is_fast_folder:
            raise InvalidParameterError(
                "The upstream protocol has no fast-folder analysis.",
                "Omit $fast_folder or $protocol.",
                parameter="fast_folder",
            )
        case UpstreamProtocol.name:
            return UpstreamProtocol()
    raise InvalidParameterError(f"The protocol must be paper or upstream, got {name!r}.", parameter="protocol")
