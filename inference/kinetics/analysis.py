"""Selecting features by cross-validation, then estimating and validating their Markov state model."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from kinemol.inference.kinetics.estimator import KineticEstimator
from kinemol.kinetics import validation
from kinemol.kinetics.estimator import MSMEstimate
from kinemol.kinetics.lag_selection import compute_implied_timescales, select_lag
from kinemol.kinetics.markov_model import ReversibleMSM, estimate_connected_msm
from kinemol.kinetics.tica import TICAProjection
from kinemol.utils.arrays import Array
from kinemol.utils.errors import KinemolError
from kinemol.utils.serialization import to_json_value

_MAX_CK_MULTIPLE_COUNT = 5


@dataclass(frozen=True, eq=False)
class MarkovStateModel:
    """The result of `kinemol.msm`. States are numbered from 0, in order of decreasing frame count.

    Attributes:
        features: Name of the features that define the states.
        lag_ns: Lag time of the transition matrix.
        transition_matrix: Probabilities with shape (states, states). A disconnected state has a zero row.
        populations: Stationary probability of each state, which is zero for a disconnected state.
        timescales_ns: The slowest implied timescales, padded with NaN.
        paths: State index of each frame, with one array per replica.
        coordinates: Slow coordinates of each replica, with shape (frames, dimensions).
        metrics: The contents of metrics.json.
        notes: Limitations of the estimate and notes about the input.
    """

    features: str
    lag_ns: float
    transition_matrix: Array
    populations: Array
    timescales_ns: Array
    paths: list[Array]
    coordinates: list[Array]
    metrics: dict[str, Any]
    notes: list[str]


@dataclass(frozen=True, eq=False)
class FeatureSelection:
    """The result of `select_best_features`.

    Attributes:
        estimator: The candidate with the highest mean score.
        scores: VAMP-2 score of each held-out replica, by feature name.
        notes: One note for each candidate that failed.
    """

    estimator: KineticEstimator
    scores: dict[str, Array]
    notes: list[str]


@dataclass(frozen=True, eq=False)
class KineticAnalysis:
    """The result of `analyse_kinetics`.

    Attributes:
        model: The model with its validation metrics.
        central_frame_indices: For each state, the frame nearest to its centre, indexed over all replicas.
    """

    model: MarkovStateModel
    central_frame_indices: Array


def select_best_features(candidates: Iterable[KineticEstimator], state_count: int) -> FeatureSelection:
    """Cross-validate `candidates` with `state_count` states, skipping those that cannot be fitted.

    Raises:
        KinemolError: The first candidate's error, if all candidates fail.
    """
    estimators = {candidate.extractor.name: candidate for candidate in candidates}
    scores: dict[str, Array] = {}
    errors: dict[str, KinemolError] = {}
    for name, estimator in estimators.items():
        try:
            scores[name] = estimator.cross_validate(state_count)
        except KinemolError as error:
            errors[name] = error
    if not scores:
        raise next(iter(errors.values()))
    best_name = max(scores, key=lambda name: scores[name].mean())
    notes = [f"Could not compare {name}: {error}" for name, error in errors.items()]
    return FeatureSelection(estimators[best_name], scores, notes)


def _rank_states(estimate: MSMEstimate) -> tuple[Array, Array]:
    """Renumber the occupied states by decreasing frame count.

    Returns:
        The new state of each frame of the concatenated replicas, and the central frame index of each new state.
    """
    cluster_count = estimate.estimator.state_count
    cluster_ids = np.concatenate(estimate.state_paths)
    frame_counts = np.bincount(cluster_ids, minlength=cluster_count)
    ranked_ids = np.argsort(-frame_counts, kind="stable")[: np.count_nonzero(frame_counts)]
    offsets = np.concatenate(estimate.coordinates) - estimate.discretizer.cluster_centres[cluster_ids]
    distances = np.linalg.norm(offsets, axis=1)
    central_frame_indices = [np.where(cluster_ids == id_, distances, np.inf).argmin() for id_ in ranked_ids]
    state_by_cluster = np.zeros(cluster_count, dtype=np.int32)
    state_by_cluster[ranked_ids] = np.arange(len(ranked_ids))
    return state_by_cluster[cluster_ids], np.array(central_frame_indices)


def _check_timescales(model: ReversibleMSM, scanned_lags: Array, scanned_timescales: Array) -> list[str]:
    """Return notes if the slowest timescale has not converged at the model's lag, or is shorter than the lag."""
    notes = []
    plateau_lag, has_plateau = select_lag(scanned_lags, scanned_timescales)
    if not has_plateau or plateau_lag > model.lag_frames:
        notes.append(
            "The slowest implied timescale is still rising at this lag, so timescales are lower bounds. "
            "More states or a longer lag may make it converge."
        )
    if not model.timescales_frames[0] > model.lag_frames:  # also true for NaN
        notes.append("Every timescale is shorter than the lag, so the kinetics are not resolved.")
    return notes


def _compute_validation_metrics(model: ReversibleMSM, state_paths: Sequence[Array], seed: int) -> dict[str, Any]:
    """Return the entries of metrics.json for the Chapman-Kolmogorov test and the populations."""
    multiple_count = int(np.clip(max(map(len, state_paths)) // (2 * model.lag_frames), 2, _MAX_CK_MULTIPLE_COUNT))
    ck_result = validation.run_chapman_kolmogorov_test(model, state_paths, multiple_count)
    resampled_populations = validation.bootstrap_populations(state_paths, model.lag_frames, model.state_count, seed)
    return {
        "ck_rmse": to_json_value(ck_result.rmse),
        "ck_test": {
            "sets": ck_result.metastable_set_ids.tolist(),
            "predicted": to_json_value(ck_result.predicted),
            "counted": to_json_value(ck_result.counted),
        },
        "pi_js": to_json_value(validation.compute_stationary_jsd(model, state_paths)),
        "populations": to_json_value(model.populations),
        "population_errors": to_json_value(resampled_populations.std(axis=0)),
        "population_intervals": to_json_value(np.percentile(resampled_populations, [2.5, 97.5], axis=0).T),
        "state_frames": np.bincount(np.concatenate(state_paths)).tolist(),
        "disconnected_states": np.setdiff1d(np.arange(model.state_count), model.active_states).tolist(),
    }


def analyse_kinetics(selection: FeatureSelection, state_count: int, input_notes: Sequence[str]) -> KineticAnalysis:
    """Estimate and validate the Markov state model of one protein.

    Args:
        selection: The features to use, with the scores of all candidates.
        state_count: Number of clusters. Empty clusters are dropped.
        input_notes: Notes about the input, which the result lists after its own.

    Raises:
        InvalidParameterError: If fewer than two states are connected.
    """
    extractor = selection.estimator.extractor
    (dataset,) = extractor.datasets
    timestep_ns = dataset.timestep_ns
    estimate = selection.estimator.fit(state_count)
    states, central_frame_indices = _rank_states(estimate)
    state_paths = dataset.split_by_replica(states)
    model, notes = estimate_connected_msm(state_paths, dataset.lag_frames, len(central_frame_indices))
    scanned_lags, scanned_timescales = compute_implied_timescales(state_paths, model.state_count)
    notes += _check_timescales(model, scanned_lags, scanned_timescales)
    notes += [*input_notes, *dataset.notes, *selection.notes]
    timescales_ns = model.timescales_frames * timestep_ns
    metrics = {
        "features": extractor.name,
        "timestep_ns": timestep_ns,
        "lag_ns": dataset.lag_ns,
        "lag_from_timescales": dataset.is_lag_estimated,
        "replica_frames": dataset.replicas.frame_counts,
        "timescales_ns": to_json_value(timescales_ns),
        "implied_timescales": {
            "lags_ns": to_json_value(scanned_lags * timestep_ns),
            "timescales_ns": to_json_value(scanned_timescales * timestep_ns),
        },
        "vamp2": to_json_value(selection.scores[extractor.name].mean()),
        "cross_validation": {
            name: {
                "vamp2": to_json_value(scores.mean()),
                "standard_error": to_json_value(scores.std(ddof=1) / len(scores) ** 0.5),
            }
            for name, scores in selection.scores.items()
        },
        **_compute_validation_metrics(model, state_paths, extractor.seed),
        "warnings": list(notes),
    }
    if isinstance(estimate.projector, TICAProjection):
        metrics["tica_timescales_ns"] = to_json_value(estimate.projector.timescales_frames * timestep_ns)
    result = MarkovStateModel(
        features=extractor.name,
        lag_ns=dataset.lag_ns,
        transition_matrix=model.transition_matrix,
        populations=model.populations,
        timescales_ns=timescales_ns,
        paths=state_paths,
        coordinates=estimate.coordinates,
        metrics=metrics,
        notes=notes,
    )
    return KineticAnalysis(result, central_frame_indices)


def sample_state_frames(state_paths: Sequence[Array], frames_per_state: int, seed: int) -> Array:
    """Return random frame indices of each state, with shape (states, frames_per_state).

    Indices run over the concatenated `state_paths`. Only a state with too few frames is sampled with replacement.
    """
    rng = np.random.default_rng(seed)
    states = np.concatenate(state_paths)
    frame_indices_by_state = (np.flatnonzero(states == state) for state in range(states.max() + 1))
    return np.array(
        [
            rng.choice(frame_indices, frames_per_state, replace=len(frame_indices) < frames_per_state)
            for frame_indices in frame_indices_by_state
        ]
    )
