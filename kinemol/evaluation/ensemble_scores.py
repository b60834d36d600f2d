"""The ensemble metrics of the MarS-FM and MarS-FM-mFlood papers, for one protein."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import SupportsFloat

import numpy as np

from kinemol.evaluation.observables import EnsembleObservables
from kinemol.kinetics.estimator import MSMEstimator
from kinemol.kinetics.markov_model import ReversibleMSM
from kinemol.metrics import folding
from kinemol.metrics.divergences import (
    compute_js_divergence,
    compute_kl_divergence,
    compute_pearson_correlation,
    compute_shared_histograms,
)
from kinemol.protein.superposition import compute_kabsch_rotations
from kinemol.utils.arrays import Array
from kinemol.utils.errors import KinemolError
from kinemol.utils.serialization import to_json_value

_RMSD_PAIR_COUNT = 5000
_UPSTREAM_PAIR_SEED = 137
_RG_SSF_ESTIMATOR = MSMEstimator(lag_frames=50, state_count=10, seed=2135)
_UNIT_SUFFIX_BY_SERIES = {"rg": "_angstrom", "ssf": "", "fnc": "", "gdt_ts": "", "rmsd": "_angstrom"}


def compute_pairwise_rmsd(calpha_xyz: Array) -> Array:
    """Return the RMSD in Å of 5,000 random frame pairs of `calpha_xyz`, (frames, residues, 3), each superposed."""
    frame_count, residue_count, _ = calpha_xyz.shape
    rng = np.random.default_rng(0)
    first_indices = rng.integers(frame_count, size=_RMSD_PAIR_COUNT)
    second_indices = (first_indices + rng.integers(1, max(2, frame_count), size=_RMSD_PAIR_COUNT)) % frame_count
    centred_xyz = calpha_xyz - np.full(residue_count, 1 / residue_count, calpha_xyz.dtype)[None] @ calpha_xyz
    first_xyz = centred_xyz[first_indices]
    second_xyz = centred_xyz[second_indices]
    rotations = compute_kabsch_rotations(first_xyz.swapaxes(1, 2) @ second_xyz).astype(first_xyz.dtype)
    offsets = (first_xyz @ rotations - second_xyz).reshape(_RMSD_PAIR_COUNT, -1)
    return np.sqrt(np.einsum("pi,pi->p", offsets, offsets) / residue_count)


def compute_anchored_pairwise_rmsd(calpha_xyz: Array, sample_count: int | None = None) -> Array:
    """Return the RMSD in Å of frame pairs without superposing each pair, as the upstream protocol does.

    Args:
        calpha_xyz: Frames superposed on a common anchor, with shape (frames, residues, 3).
        sample_count: Pair two random samples of this many frames. None pairs all frames.
    """
    first_xyz = second_xyz = calpha_xyz
    if sample_count is not None:
        rng = np.random.RandomState(_UPSTREAM_PAIR_SEED)
        first_xyz = calpha_xyz[rng.randint(0, len(calpha_xyz), sample_count)]
        second_xyz = calpha_xyz[rng.randint(0, len(calpha_xyz), sample_count)]
    origin = calpha_xyz[0].ravel().astype(float)  # limits cancellation in the expansion of the square
    first = first_xyz.reshape(len(first_xyz), -1) - origin
    second = second_xyz.reshape(len(second_xyz), -1) - origin
    squared_distances = (first**2).sum(axis=1)[:, None] + (second**2).sum(axis=1) - 2 * first @ second.T
    return np.sqrt(np.maximum(squared_distances.ravel(), 0) / calpha_xyz.shape[1])


@dataclass
class EnsembleScores:
    """The scores of one ensemble.

    Attributes:
        values: Scores by their key in metrics.json. NaN if undefined.
        reference_values: The reference's value of each score that describes one side alone.
        missing_reasons: Why a score or group of scores is undefined.
        rmsf: The RMSF profiles in Å of the reference and the ensemble: of heavy atoms if tracked, or else of Cα.
    """

    values: dict[str, float] = field(default_factory=dict)
    reference_values: dict[str, float] = field(default_factory=dict)
    missing_reasons: dict[str, str] = field(default_factory=dict)
    rmsf: tuple[Array, Array] = (np.zeros(0), np.zeros(0))

    def set_pair(self, name: str, reference_value: SupportsFloat, ensemble_value: SupportsFloat) -> None:
        """Store `reference_value` and `ensemble_value` under the key `name`."""
        self.reference_values[name] = float(reference_value)
        self.values[name] = float(ensemble_value)


def _add_rmsf_scores(scores: EnsembleScores, reference: EnsembleObservables, ensemble: EnsembleObservables) -> None:
    scores.rmsf = (reference.rmsf_angstrom, ensemble.rmsf_angstrom)
    scores.values["rmsf_r"] = compute_pearson_correlation(*scores.rmsf)
    if np.isnan(scores.values["rmsf_r"]):
        scores.missing_reasons["rmsf_r"] = "One side has a single conformation."
    if reference.heavy_atom_rmsf is not None and ensemble.heavy_atom_rmsf is not None:
        scores.rmsf = (reference.heavy_atom_rmsf.rmsf, ensemble.heavy_atom_rmsf.rmsf)
        scores.values["rmsf_heavy_r"] = compute_pearson_correlation(*scores.rmsf)
    scores.values["rmsf_jsd"] = compute_js_divergence(*compute_shared_histograms(*scores.rmsf, bins=50), base=2)
    scores.set_pair("median_rmsf_angstrom", *map(np.median, scores.rmsf))


def _add_series_scores(scores: EnsembleScores, reference: EnsembleObservables, ensemble: EnsembleObservables) -> None:
    for name, unit_suffix in _UNIT_SUFFIX_BY_SERIES.items():
        reference_series = reference.series[name]
        ensemble_series = ensemble.series[name]
        scores.set_pair(f"mean_{name}{unit_suffix}", reference_series.mean(), ensemble_series.mean())
        if np.isnan(reference_series[0]):
            scores.values |= dict.fromkeys([f"{name}_jsd", f"{name}_kl"], np.nan)
            scores.missing_reasons[name] = (
                "It requires N, CA, C and O atoms." if name == "ssf" else "The native structure has no contacts."
            )
        elif name != "rmsd":
            histograms = compute_shared_histograms(reference_series, ensemble_series, bins=100)
            scores.values[f"{name}_jsd"] = compute_js_divergence(*histograms)
            scores.values[f"{name}_kl"] = compute_kl_divergence(*histograms)


def _compute_msm_populations(
    reference_replicas: Sequence[EnsembleObservables], ensemble: EnsembleObservables
) -> tuple[Array, Array]:
    """Return the stationary populations of the reference and the ensemble on states of (Rg in nm, SSF).

    The ensemble is treated as one trajectory, as upstream does.

    Raises:
        KinemolError: If either side is too short, or has no backbone or too few distinct frames.
    """

    def stack_coordinates(observables: EnsembleObservables) -> Array:
        return np.column_stack([observables.series["rg"] / 10, observables.series["ssf"]])

    lag_frames = _RG_SSF_ESTIMATOR.lag_frames
    ensemble_coordinates = stack_coordinates(ensemble)
    frame_count = min(len(ensemble), max(map(len, reference_replicas)))
    if frame_count <= 2 * lag_frames or np.isnan(ensemble_coordinates).any():
        raise KinemolError(f"It requires a backbone, and more than {2 * lag_frames} consecutive frames on both sides.")
    estimate = _RG_SSF_ESTIMATOR.fit_coordinates([stack_coordinates(replica) for replica in reference_replicas])
    ensemble_path = estimate.assign_states(ensemble_coordinates)
    ensemble_model = ReversibleMSM.from_state_paths([ensemble_path], lag_frames, _RG_SSF_ESTIMATOR.state_count)
    return estimate.model.populations, ensemble_model.populations


def _add_msm_scores(
    scores: EnsembleScores, reference_replicas: Sequence[EnsembleObservables], ensemble: EnsembleObservables
) -> None:
    try:
        populations = _compute_msm_populations(reference_replicas, ensemble)
    except KinemolError as error:
        scores.values |= dict.fromkeys(["msm_jsd", "msm_kl"], np.nan)
        scores.missing_reasons["msm_jsd"] = error.cause
    else:
        scores.values["msm_jsd"] = compute_js_divergence(*populations)
        scores.values["msm_kl"] = compute_kl_divergence(*populations)


def _add_free_energy_scores(
    scores: EnsembleScores, fnc_by_side: Mapping[str, Array], threshold: float, temperature_kelvin: float | None
) -> None:
    free_energies = dict.fromkeys(fnc_by_side, np.nan)
    reasons = []
    for side_name, fnc in fnc_by_side.items():
        if np.isnan(fnc[0]):
            reasons.append(scores.missing_reasons["fnc"])
        elif not temperature_kelvin:
            reasons.append("The temperature is unknown. Specify it with `temperature_kelvin` (--temperature).")
        elif fnc.max() < threshold:
            reasons.append(f"The {side_name} never samples the folded state.")
        elif fnc.min() >= threshold:
            reasons.append(f"The {side_name} never samples the unfolded state.")
        else:
            folded_fraction = folding.compute_folded_fraction(fnc, threshold)
            free_energies[side_name] = folding.compute_folding_free_energy(folded_fraction, temperature_kelvin)
    if reasons:
        scores.missing_reasons["delta_g"] = " ".join(dict.fromkeys(reasons))
    scores.set_pair("delta_g_kcal_per_mol", free_energies["reference"], free_energies["ensemble"])
    scores.values["delta_g_error_kcal_per_mol"] = abs(free_energies["ensemble"] - free_energies["reference"])


def score_ensemble(
    ensemble: EnsembleObservables,
    reference: EnsembleObservables,
    reference_replicas: Sequence[EnsembleObservables],
    pairwise_rmsds: tuple[Array, Array],
    folding_threshold: float,
    temperature_kelvin: float | None,
) -> EnsembleScores:
    """Compute the scores that depend only on per-frame observables.

    Args:
        ensemble: The frames to score.
        reference: The concatenated `reference_replicas`, possibly resampled by weight.
        reference_replicas: The time-ordered reference trajectories.
        pairwise_rmsds: RMSDs in Å of frame pairs within the reference, and within the ensemble.
        folding_threshold: The FNC that separates the folded and unfolded states.
        temperature_kelvin: Temperature of the reference. None leaves the free energies undefined.
    """
    scores = EnsembleScores()
    _add_rmsf_scores(scores, reference, ensemble)
    rmsd_histograms = compute_shared_histograms(*pairwise_rmsds, bins=50)
    scores.values["pairwise_rmsd_jsd"] = compute_js_divergence(*rmsd_histograms, base=2)
    scores.set_pair("pairwise_rmsd_angstrom", *map(np.mean, pairwise_rmsds))
    _add_series_scores(scores, reference, ensemble)
    _add_msm_scores(scores, reference_replicas, ensemble)
    fnc_by_side = {"reference": reference.series["fnc"], "ensemble": ensemble.series["fnc"]}
    _add_free_energy_scores(scores, fnc_by_side, folding_threshold, temperature_kelvin)
    return scores


def reduce_finite_values(values: Sequence[float], reduction: Callable[[Array], SupportsFloat] = np.mean) -> float:
    """Apply `reduction` to the finite `values`, or return NaN if there are none."""
    array = np.array(values, dtype=float)
    finite_values = array[np.isfinite(array)]
    return float(reduction(finite_values)) if len(finite_values) else np.nan


def average_scores(rows: Sequence[Mapping[str, float]]) -> dict[str, float]:
    """Return the mean of the finite values in `rows` for each key of the first row."""
    return {name: reduce_finite_values([row.get(name, np.nan) for row in rows]) for name in rows[0]}


def serialize_scores(values: Mapping[str, float]) -> dict[str, float | None]:
    """Return `values` as metrics.json stores them: rounded, with None for NaN."""
    return {name: to_json_value(value) for name, value in values.items()}
