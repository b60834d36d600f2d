"""Comparing the ensembles of one protein with its reference."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from kinemol.data.discovery import DatasetSpec
from kinemol.evaluation.ensemble_scores import EnsembleScores, average_scores, score_ensemble, serialize_scores
from kinemol.evaluation.fast_folder import ReferenceTICAProjection
from kinemol.evaluation.observables import EnsembleObservables
from kinemol.evaluation.protocols import EvaluationProtocol, ScoringInput
from kinemol.evaluation.reading import ComparisonMeasurements, ComparisonReader, EnsembleSpec, ReplicaMeasurements
from kinemol.io.structure_reader import StructureLike
from kinemol.kinetics.lag_selection import convert_lag_to_frames
from kinemol.metrics import stereochemistry
from kinemol.metrics.divergences import compute_2d_kl_divergence, compute_js_divergence
from kinemol.protein.partial_structure import PartialStructure
from kinemol.utils.arrays import Array, select_evenly_spaced_indices
from kinemol.utils.errors import KinemolError
from kinemol.utils.serialization import to_json_value

_MAX_ORACLE_COUNT = 5
_MIN_TICA_FRAME_COUNT = 100


@dataclass(frozen=True)
class EvaluationOptions:
    """The settings of a comparison.

    Attributes:
        protocol: How frames are selected, measured and weighted.
        lag_ns: TICA lag. None uses the protocol's default.
        native_structure: The native structure. None takes it from the reference.
    """

    protocol: EvaluationProtocol
    lag_ns: float | None
    native_structure: StructureLike | None


@dataclass(frozen=True, eq=False)
class ComparisonResult:
    """The result of `compare_ensembles`.

    Attributes:
        metrics: The contents of metrics.json.
        scores: The unrounded scores of the ensemble.
        oracle_scores: The scores of up to five single reference replicas. Empty if there is only one replica.
        notes: Notes about the input, other than those in `structure.notes`.
        structure: The residues and atoms that were compared.
        measurements: The measurements of each trajectory.
        scoring_input: The frames that were scored.
        projection: TICA of the reference, or None if it could not be fitted.
    """

    metrics: dict[str, Any]
    scores: EnsembleScores
    oracle_scores: list[EnsembleScores]
    notes: list[str]
    structure: PartialStructure
    measurements: ComparisonMeasurements
    scoring_input: ScoringInput
    projection: ReferenceTICAProjection | None


def concatenate_geometry_frames(replicas: Sequence[ReplicaMeasurements]) -> Array:
    """Return the `geometry_frames` of all `replicas`, in Å with shape (frames, residues, 14, 3)."""
    return np.concatenate([replica.geometry_frames for replica in replicas])


@dataclass(frozen=True, eq=False)
class _EnsembleScorer:
    """Scores the ensemble and each oracle with the same threshold, projection and reference geometry."""

    protocol: EvaluationProtocol
    structure: PartialStructure
    reference_frames: Array
    projection: ReferenceTICAProjection | None
    folding_threshold: float
    temperature_kelvin: float | None

    @cached_property
    def _reference_ramachandran_histogram(self) -> Array:
        return stereochemistry.compute_ramachandran_histogram(self.structure, self.reference_frames)

    def compute_geometry_scores(self, frames: Array) -> dict[str, float]:
        metrics = stereochemistry.compute_geometry_metrics(self.structure, frames[:, self.structure.atom_mask])
        return {name: np.nan if value is None else value for name, value in metrics.items()}

    def compute_scores(self, scoring_input: ScoringInput, geometry_frames: Array) -> EnsembleScores:
        scores = score_ensemble(
            scoring_input.ensemble,
            scoring_input.reference,
            scoring_input.reference_replicas,
            self.protocol.compute_pairwise_rmsds(scoring_input),
            self.folding_threshold,
            self.temperature_kelvin,
        )
        scores.values |= self.compute_geometry_scores(geometry_frames) | {"tic_kl": np.nan, "ramachandran_jsd": np.nan}
        if self.projection is not None:
            scores.values["tic_kl"] = compute_2d_kl_divergence(
                self.projection.project_cached(scoring_input.reference)[:, :2],
                self.projection.project_cached(scoring_input.ensemble)[:, :2],
            )
        if np.isfinite(scores.values["ramachandran_outside"]):
            histogram = stereochemistry.compute_ramachandran_histogram(self.structure, geometry_frames)
            scores.values["ramachandran_jsd"] = compute_js_divergence(self._reference_ramachandran_histogram, histogram)
        return scores


def _fit_projection(
    reader: ComparisonReader, reference_replicas: Sequence[EnsembleObservables], lag_ns: float | None
) -> ReferenceTICAProjection:
    """Fit TICA to `reference_replicas` at `lag_ns`, or at an estimated lag. Raises `KinemolError` if it cannot."""
    frame_counts = [len(replica) for replica in reference_replicas]
    if sum(frame_counts) < _MIN_TICA_FRAME_COUNT:
        raise KinemolError(
            f"TICA requires a time-ordered reference of {_MIN_TICA_FRAME_COUNT} frames or more, "
            f"got {sum(frame_counts)}."
        )
    lag_frames = None
    if lag_ns is not None:
        lag_frames = convert_lag_to_frames(lag_ns, reader.infer_reference_timestep_ns(), frame_counts)
    return ReferenceTICAProjection([replica.calpha_xyz for replica in reference_replicas], lag_frames)


def compare_ensembles(
    ensemble_specs: Sequence[EnsembleSpec], reference_spec: DatasetSpec, options: EvaluationOptions
) -> ComparisonResult:
    """Score the pooled `ensemble_specs` of one protein against `reference_spec`, as `options` specifies.

    Raises:
        KinemolError: If the inputs cannot be read or matched, or TICA cannot be fitted at a specified lag.
    """
    protocol = options.protocol
    reader = ComparisonReader(ensemble_specs, reference_spec, options.native_structure)
    measurements = protocol.read_measurements(reader)
    ensemble = protocol.select_ensemble(measurements.generated)
    reference_replicas = [replica.observables for replica in measurements.reference]
    reference = EnsembleObservables.concatenate(reference_replicas)
    folding_threshold = protocol.find_folding_threshold(reference.series["fnc"], reader.native.calibration_fnc)

    missing_reasons = {}
    lag_ns = options.lag_ns or protocol.default_lag_ns
    try:
        projection = _fit_projection(reader, reference_replicas, lag_ns)
    except KinemolError as error:
        if lag_ns is not None:
            raise
        projection = None
        missing_reasons["tic_kl"] = str(error)
    scoring_input = ScoringInput(ensemble, reference, reference_replicas)
    reweighting = protocol.reweight(scoring_input, reader, measurements.generated, projection)
    scoring_input = reweighting.scoring_input
    missing_reasons |= reweighting.missing_reasons

    reference_frames = concatenate_geometry_frames(measurements.reference)
    scorer = _EnsembleScorer(
        protocol, reader.structure, reference_frames, projection, folding_threshold, reference_spec.temperature_kelvin
    )
    scores = scorer.compute_scores(scoring_input, concatenate_geometry_frames(measurements.generated))
    scores.reference_values |= scorer.compute_geometry_scores(reference_frames)
    oracle_scores = []
    if len(reference_replicas) < 2:
        missing_reasons["MD oracle"] = "It requires a reference of two replicas or more."
    else:
        for replica_index in select_evenly_spaced_indices(len(reference_replicas), _MAX_ORACLE_COUNT).tolist():
            replica = measurements.reference[replica_index]
            oracle_input = protocol.build_oracle_input(scoring_input, replica, replica_index)
            oracle_scores.append(scorer.compute_scores(oracle_input, replica.geometry_frames))

    oracle_values = [oracle.values for oracle in oracle_scores]
    metrics = {
        "protocol": protocol.name,
        "frames": {"ensemble": len(ensemble), "reference": len(reference)},
        "matched_residues": len(reader.structure),
        "matched_atoms": int(reader.structure.atom_mask.sum()),
        "temperature_kelvin": reference_spec.temperature_kelvin,
        "fnc_threshold": to_json_value(folding_threshold),
        "fast_folder": reweighting.native_state_metrics,
        **({} if projection is None else {"tica_lag_frames": projection.lag_frames}),
        **serialize_scores(scores.values),
        "reference": serialize_scores(scores.reference_values),
        "oracle": serialize_scores(average_scores(oracle_values)) if oracle_values else None,
        "reasons": scores.missing_reasons | missing_reasons,
    }
    return ComparisonResult(
        metrics, scores, oracle_scores, reader.notes, reader.structure, measurements, scoring_input, projection
    )
