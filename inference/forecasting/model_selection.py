"""Scoring the model against its baselines, and forecasting with the best of them."""

from dataclasses import dataclass, field
from typing import Any

import mdtraj
import numpy as np
import torch

from kinemol.data.calpha_dataset import CalphaDataset
from kinemol.data.time_splits import FrameBlocks
from kinemol.evaluation.forecast_baselines import AR1Forecaster, PersistenceForecaster, TICAForecaster
from kinemol.evaluation.forecast_dataset import ForecastDataset, Forecaster
from kinemol.inference.forecasting.forecasters import DriftCorrectedForecaster, MolJEPAForecaster
from kinemol.inference.forecasting.observables import ObservablePredictor, list_observable_names
from kinemol.io.mdtraj_conversion import to_mdtraj_trajectory
from kinemol.metrics import forecast_skill
from kinemol.metrics.labels import FORECAST_METHOD_LABELS
from kinemol.modeling.moljepa.model import MolJEPAWorld
from kinemol.modeling.moljepa.smacof import reconstruct_coordinates
from kinemol.protein.superposition import superpose_coordinates
from kinemol.utils.arrays import Array
from kinemol.utils.serialization import to_json_value

_MIN_RELIABLE_HORIZON_COUNT = 10
_NEW_PROTEIN_ADAPTATION = "training and adapter"  # a stored value of "adaptation" in metrics.json


@dataclass(frozen=True, eq=False)
class ForecastResult:
    """The forecast for one horizon after the last frame of each replica.

    Attributes:
        horizon_ns: The horizon in ns, rounded to whole frames.
        method: The source of the structures and observables: "model", or the baseline that it did not beat.
        latents: The model's expected latents, whatever `method` is, (replicas, latent_dim).
        mean_structures: One Cα frame per replica. These are averages over possible futures, not conformations.
        observable_names: The label of each column of the four arrays below.
        current_angstrom: The observables of the last frame in Å, (replicas, observables).
        expected_angstrom: Their expected values in Å, (replicas, observables).
        low_angstrom: The lower bounds of their 90% prediction intervals, in Å.
        high_angstrom: The upper bounds, in Å.
        relaxation_times_ns: The relaxation times of the model's modes, in ns.
        metrics: The contents of metrics.json.
        model: The model after any adaptation.
        notes: The warnings for the user.
    """

    horizon_ns: float
    method: str
    latents: Array = field(repr=False)
    mean_structures: mdtraj.Trajectory = field(repr=False)
    observable_names: list[str] = field(repr=False)
    current_angstrom: Array = field(repr=False)
    expected_angstrom: Array = field(repr=False)
    low_angstrom: Array = field(repr=False)
    high_angstrom: Array = field(repr=False)
    relaxation_times_ns: Array
    metrics: dict[str, Any] = field(repr=False)
    model: MolJEPAWorld = field(repr=False)
    notes: list[str]


def evaluate_forecasters(
    calpha_dataset: CalphaDataset,
    dataset: ForecastDataset,
    test_blocks: FrameBlocks,
    last_frame_indices: Array,
    model_forecaster: MolJEPAForecaster,
    relaxation_times_ns: Array,
    adaptation: str,
) -> ForecastResult:
    """Score the model and its baselines on held-out frames, and forecast with the one of lowest error.

    Args:
        calpha_dataset: The trajectories as they were read, with their topology and notes.
        dataset: Their frames, horizon, and fit and tuning blocks.
        test_blocks: The held-out frames that the reported scores come from.
        last_frame_indices: The index of each replica's last frame, (replicas,).
        model_forecaster: The world model's forecaster.
        relaxation_times_ns: The relaxation times of its modes, in ns.
        adaptation: How the model was adapted, as it is stored in metrics.json.
    """
    corrected_forecaster = DriftCorrectedForecaster(dataset, model_forecaster)
    baselines: dict[str, Forecaster] = {
        "ar1": AR1Forecaster(dataset),
        "tica": TICAForecaster(dataset),
        "persistence": PersistenceForecaster(dataset),  # the reference of every ratio, and the last column of `errors`
    }
    forecasters: dict[str, Forecaster] = {"model": corrected_forecaster, **baselines}
    errors = np.column_stack([dataset.compute_errors(forecaster, test_blocks) for forecaster in forecasters.values()])
    persistence_error = errors[:, -1].mean()
    error_ratios = dict(zip(forecasters, errors.mean(axis=0) / persistence_error, strict=True))
    bootstrap_means = forecast_skill.block_bootstrap_means(errors, 2 * dataset.horizon_frames)
    ratio_bounds = np.percentile(bootstrap_means / bootstrap_means[:, -1:], [2.5, 97.5], axis=0).T
    best_baseline = min(baselines, key=error_ratios.__getitem__)
    method = "model" if error_ratios["model"] < error_ratios[best_baseline] else best_baseline
    test_horizon_count = len(errors) / dataset.horizon_frames
    notes = [*calpha_dataset.notes, *_build_notes(method, error_ratios, test_horizon_count, adaptation)]

    model_predictor = ObservablePredictor(dataset, corrected_forecaster)
    predictor = model_predictor if method == "model" else ObservablePredictor(dataset, forecasters[method])
    start_indices = test_blocks.get_start_indices(dataset.horizon_frames)
    uncorrected_error = dataset.compute_errors(model_forecaster, test_blocks).mean()
    scored_methods = [name for name in forecasters if name != "persistence"]
    metrics = {
        "horizon_ns": to_json_value(dataset.horizon_frames * dataset.timestep_ns),
        "timestep_ns": calpha_dataset.timestep_ns,
        "method": method,
        "adaptation": adaptation,
        "mse_over_persistence": {name: to_json_value(error_ratios[name]) for name in scored_methods},
        "mse_over_persistence_95": dict(zip(scored_methods, to_json_value(ratio_bounds[:-1]), strict=True)),
        "drift_weight": to_json_value(corrected_forecaster.drift_weights.sum()),
        "mse_over_persistence_without_drift": to_json_value(uncorrected_error / persistence_error),
        **_compute_latent_metrics(model_forecaster, start_indices),
        "interval_level": forecast_skill.PREDICTION_INTERVAL_LEVEL,
        "interval_coverage": to_json_value(predictor.compute_coverage(start_indices)),
        "model_interval_coverage": to_json_value(model_predictor.compute_coverage(start_indices)),
        "relaxation_times_ns": to_json_value(relaxation_times_ns),
        "frames": {
            "fit": len(dataset.fit_blocks.frame_indices),
            "tune": len(dataset.tuning_blocks.frame_indices),
            "report": len(test_blocks.frame_indices),
        },
        "warnings": notes,
    }

    mean_xyz = _predict_mean_structures(dataset, forecasters[method], last_frame_indices)
    expected_angstrom = predictor.predict_observables(last_frame_indices)
    low_angstrom, high_angstrom = predictor.intervals(expected_angstrom)
    return ForecastResult(
        horizon_ns=metrics["horizon_ns"],
        method=method,
        latents=model_forecaster.predict_latents(last_frame_indices).cpu().numpy(),
        mean_structures=to_mdtraj_trajectory(calpha_dataset.trace, mean_xyz),
        observable_names=list_observable_names(calpha_dataset.trace),
        current_angstrom=predictor.measure_observables(last_frame_indices),
        expected_angstrom=expected_angstrom,
        low_angstrom=low_angstrom,
        high_angstrom=high_angstrom,
        relaxation_times_ns=relaxation_times_ns,
        metrics=metrics,
        model=model_forecaster.model,
        notes=notes,
    )


def _build_notes(method: str, error_ratios: dict[str, float], test_horizon_count: float, adaptation: str) -> list[str]:
    notes = []
    if method != "model":
        notes.append(
            f"The model did not beat {FORECAST_METHOD_LABELS[method]} on the held-out frames "
            f"({error_ratios['model']:.3f} against {error_ratios[method]:.3f} of the error of persistence), "
            "so this forecast is that baseline's."
        )
    if test_horizon_count < _MIN_RELIABLE_HORIZON_COUNT:
        notes.append(
            f"The held-out frames span only {test_horizon_count:.1f} horizons, "
            "so the skill and the intervals are imprecise."
        )
    if adaptation != _NEW_PROTEIN_ADAPTATION:
        notes.append(
            "The checkpoint was trained on this protein. If its training data included these runs, "
            "the skill is overestimated."
        )
    return notes


def _compute_latent_metrics(forecaster: MolJEPAForecaster, start_indices: Array) -> dict[str, Any]:
    start_latents = forecaster.latents[torch.from_numpy(start_indices)]
    end_latents = forecaster.latents[torch.from_numpy(start_indices + forecaster.dataset.horizon_frames)]
    model_error = (forecaster.predict_latents(start_indices) - end_latents).square().sum()
    persistence_error = (start_latents - end_latents).square().sum()
    return {
        "latent_mse_over_persistence": to_json_value((model_error / persistence_error).item()),
        "latent_effective_rank": to_json_value(forecast_skill.compute_effective_rank(start_latents.cpu().numpy())),
    }


def _predict_mean_structures(dataset: ForecastDataset, forecaster: Forecaster, start_indices: Array) -> Array:
    """Return the expected coordinates in Å, (starts, residues, 3), each superposed on its start frame."""
    geometry = torch.tensor(forecaster.predict_geometry(start_indices), dtype=torch.float32)
    volume_count = dataset.xyz.shape[1] - 3
    structures = reconstruct_coordinates(geometry[:, :-volume_count], geometry[:, -volume_count:]).numpy()
    superposed = [
        superpose_coordinates(xyz[None], dataset.xyz[start_index])
        for xyz, start_index in zip(structures, start_indices, strict=True)
    ]
    return np.concatenate(superposed)
