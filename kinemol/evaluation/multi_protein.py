"""Scoring the ensembles of many proteins, and aggregating their scores."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from kinemol.data.discovery import DatasetSpec
from kinemol.evaluation.comparison import EvaluationOptions, compare_ensembles
from kinemol.evaluation.ensemble_scores import EnsembleScores, average_scores, reduce_finite_values, serialize_scores
from kinemol.evaluation.reading import EnsembleSpec
from kinemol.metrics.divergences import compute_pearson_correlation
from kinemol.metrics.labels import METRIC_LABELS
from kinemol.utils.errors import KinemolError, MissingParameterError
from kinemol.utils.progress import ProgressOption, open_progress_bar


class MultiProteinResult(NamedTuple):
    """The result of `evaluate_proteins`."""

    metrics: dict[str, Any]  # the contents of metrics.json
    notes: list[str]


def aggregate_protein_scores(protein_scores: Sequence[EnsembleScores]) -> dict[str, float]:
    """Return the papers' table entries for `protein_scores`: correlations, medians and means over finite values."""

    def collect_values(name: str) -> list[float]:
        return [scores.values.get(name, np.nan) for scores in protein_scores]

    def correlate_across_proteins(name: str) -> float:
        pairs = np.array([(scores.reference_values[name], scores.values[name]) for scores in protein_scores])
        return compute_pearson_correlation(*pairs[np.isfinite(pairs).all(axis=1)].T)

    reference_rmsfs, ensemble_rmsfs = zip(*(scores.rmsf for scores in protein_scores), strict=True)
    rmsf_correlations = [compute_pearson_correlation(*scores.rmsf) for scores in protein_scores]
    averaged_names = [name for name in METRIC_LABELS if name.endswith(("kl", "jsd", "rmsz"))]
    return {
        "pairwise_rmsd_r": correlate_across_proteins("pairwise_rmsd_angstrom"),
        "global_rmsf_r": compute_pearson_correlation(np.concatenate(reference_rmsfs), np.concatenate(ensemble_rmsfs)),
        "per_target_rmsf_r": reduce_finite_values(rmsf_correlations, np.median),
        "delta_g_r": correlate_across_proteins("delta_g_kcal_per_mol"),
        "delta_g_mae_kcal_per_mol": reduce_finite_values(collect_values("delta_g_error_kcal_per_mol")),
        "rmsf_r": reduce_finite_values(collect_values("rmsf_r"), np.median),
        **{name: reduce_finite_values(collect_values(name)) for name in averaged_names},
    }


def _aggregate_oracle_scores(oracles_by_protein: Sequence[Sequence[EnsembleScores]]) -> dict[str, float]:
    """Aggregate the k-th oracle of every protein, cycling through shorter lists, and average over k."""
    rows = [
        aggregate_protein_scores([oracles[index % len(oracles)] for oracles in oracles_by_protein])
        for index in range(max(map(len, oracles_by_protein)))
    ]
    return average_scores(rows)


def evaluate_proteins(
    ensemble_specs: Mapping[str, EnsembleSpec],
    reference_specs: Sequence[DatasetSpec],
    options: EvaluationOptions,
    progress: ProgressOption,
) -> MultiProteinResult:
    """Compare each reference with the ensemble of the same name. A protein that fails is skipped with a note.

    Args:
        ensemble_specs: Ensembles by name.
        reference_specs: References, each named after one of the ensembles.
        options: The settings of every comparison.
        progress: Whether to show a progress bar, or a progress callback.

    Raises:
        MissingParameterError: If a protein has references at several temperatures.
        KinemolError: If no protein can be scored.
    """
    reference_names = {spec.name for spec in reference_specs}
    if len(reference_names) < len(reference_specs):
        raise MissingParameterError(
            "The references have several temperatures.",
            "Select one with $temperature_kelvin.",
            parameter="temperature_kelvin",
        )
    warnings = [f"{name} has no reference of that name." for name in sorted(ensemble_specs.keys() - reference_names)]
    input_notes: list[str] = []
    metrics_by_protein = {}
    protein_scores = []
    oracles_by_protein = []
    with open_progress_bar("Evaluating", len(reference_specs), progress) as advance:
        for spec in reference_specs:
            try:
                result = compare_ensembles([ensemble_specs[spec.name]], spec, options)
            except KinemolError as error:
                warnings.append(f"Skipped {spec.name}: {error}")
            else:
                metrics_by_protein[spec.name] = result.metrics
                input_notes += [f"{spec.name}: {note}" for note in (*spec.notes, *result.structure.notes)]
                protein_scores.append(result.scores)
                if result.oracle_scores:
                    oracles_by_protein.append(result.oracle_scores)
            advance(1)
    if not metrics_by_protein:
        raise KinemolError(f"No protein could be scored. {warnings[-1]}")
    metrics = {
        "protocol": options.protocol.name,
        **serialize_scores(aggregate_protein_scores(protein_scores)),
        "oracle": serialize_scores(_aggregate_oracle_scores(oracles_by_protein)) if oracles_by_protein else None,
        "warnings": warnings,
        "proteins": metrics_by_protein,
    }
    return MultiProteinResult(metrics, [*warnings, *input_notes])
