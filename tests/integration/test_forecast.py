"""`forecast`, with its baselines and prediction intervals."""

import csv
import json

import mdtraj
import numpy as np
import pytest
import torch
from scipy.signal import lfilter
from support.processes import run_cli

import kinemol
from kinemol import KinemolError, demo_data
from kinemol.data.time_splits import split_frames_in_time
from kinemol.evaluation.forecast_baselines import AR1Forecaster, PersistenceForecaster, TICAForecaster
from kinemol.evaluation.forecast_dataset import ForecastDataset
from kinemol.inference.forecasting.forecasters import DriftCorrectedForecaster
from kinemol.metrics.observables import compute_pair_distances
from kinemol.training.moljepa import adaptation

FORECAST_ARGUMENTS = ("forecast", demo_data.TRAJECTORY, "--top", demo_data.STRUCTURE, "--temperature", 390)


@pytest.fixture(scope="module")
def linear_trajectory(chignolin_trajectory):
    """Chignolin's Cα atoms, displaced by two processes with relaxation times of 40 and 8 frames, and by white noise."""
    rng = np.random.default_rng(0)
    frame_count = 60_000
    trace = chignolin_trajectory[0].atom_slice(chignolin_trajectory.topology.select("name CA"))
    decays = np.exp(-1 / np.array([40, 8]))
    modes = [lfilter([np.sqrt(1 - decay**2)], [1, -decay], rng.normal(size=frame_count)) for decay in decays]
    displacements = np.tensordot(np.column_stack(modes), rng.normal(0, 0.008, (2, 10, 3)), 1)
    displacements += rng.normal(0, 0.002, (frame_count, 10, 3))
    return mdtraj.Trajectory(trace.xyz + displacements, trace.topology, time=10.0 * np.arange(frame_count))


@pytest.fixture
def short_adaptation(monkeypatch, tmp_path):
    path = tmp_path / "short.toml"
    path.write_text('extends = "adapt"\n[optimiser]\nsteps = 15\n')
    recipe = adaptation.read_moljepa_recipe(path)
    monkeypatch.setattr(adaptation, "read_moljepa_recipe", lambda name: recipe)


def compute_mean_structure_distances(result):
    return compute_pair_distances(result.mean_structures.xyz * 10)


def test_splits_are_one_horizon_apart_and_within_replicas():
    fit_blocks, tuning_blocks, test_blocks = split_frames_in_time([1000, 30, 400], 20, 1.0)
    assert list(map(len, fit_blocks.ranges)) == [576, 30, 216]
    assert test_blocks.ranges[-1].stop == 1430
    for earlier, later in ((fit_blocks, tuning_blocks), (tuning_blocks, test_blocks)):
        gaps = np.abs(earlier.frame_indices[:, None] - later.frame_indices)
        assert gaps[earlier.frame_indices < 1000].min() == 21


def test_split_rejects_too_long_horizon():
    with pytest.raises(KinemolError, match="longest horizon for it is 139 ns"):
        split_frames_in_time([1000], 200, 1.0)


def test_ar1_has_analytic_error_and_tica_is_better(linear_trajectory):
    xyz = linear_trajectory.xyz * 10
    fit_blocks, tuning_blocks, test_blocks = split_frames_in_time([len(xyz)], 10, 0.01)
    dataset = ForecastDataset(xyz, [len(xyz)], 0.01, 10, fit_blocks, tuning_blocks)
    correlations = np.array([np.corrcoef(series[:-10], series[10:])[0, 1] for series in compute_pair_distances(xyz).T])
    persistence_error = dataset.compute_errors(PersistenceForecaster(dataset), test_blocks).mean()
    ar1_error = dataset.compute_errors(AR1Forecaster(dataset), test_blocks).mean()
    tica_error = dataset.compute_errors(TICAForecaster(dataset), test_blocks).mean()
    expected_ratio = (1 - correlations**2).sum() / (2 * (1 - correlations)).sum()
    assert ar1_error / persistence_error == pytest.approx(expected_ratio, abs=0.02)
    assert tica_error < 0.96 * ar1_error


@pytest.mark.slow
def test_adaptation_recovers_timescales_of_new_protein(linear_trajectory, short_adaptation, tmp_path):
    result = kinemol.forecast(linear_trajectory, 0.1, output=tmp_path / "out")
    error_ratios = result.metrics["mse_over_persistence"]
    # The square of the slow process relaxes twice as fast, and a nonlinear encoder may find that mode too.
    assert result.relaxation_times_ns[0] == pytest.approx(0.4, rel=0.1)
    assert np.abs(result.relaxation_times_ns[1:4] / 0.08 - 1).min() < 0.1
    assert error_ratios["model"] < error_ratios["ar1"] < 1
    assert error_ratios["model"] < 1.02 * error_ratios["tica"]
    assert result.metrics["adaptation"] == "training and adapter"
    assert 0.87 < result.metrics["interval_coverage"] < 0.93
    assert (result.low_angstrom < result.expected_angstrom).all()
    assert (result.expected_angstrom < result.high_angstrom).all()
    np.testing.assert_allclose(compute_mean_structure_distances(result), result.expected_angstrom[:, 1:], atol=0.05)
    assert mdtraj.rmsd(result.mean_structures, linear_trajectory[-1])[0] < 0.04

    saved_model = kinemol.load_pretrained(tmp_path / "out/model")
    positions = kinemol.prepare_coords(linear_trajectory.xyz[-1:] * 10)
    z = saved_model.encode([[6] * 10], positions, None, kinemol.esm_embeddings(saved_model, "YYDPETGTWY"))
    np.testing.assert_allclose(saved_model.advance(z, 20), result.latents, atol=2e-2)
    with pytest.raises(KinemolError, match="adapted to one protein"):
        saved_model.encode([[6] * 9], positions[:, :9])


def test_drift_correction_beats_persistence_on_random_walk(linear_trajectory, short_adaptation):
    """The optimal forecast of a random walk with white noise is a moving average. Any fixed mean becomes outdated."""
    rng = np.random.default_rng(1)
    trajectory = linear_trajectory[:600]
    random_walk = rng.normal(0, 0.0004, (600, 10, 3)).cumsum(axis=0)
    trajectory.xyz = linear_trajectory.xyz[0] + random_walk + rng.normal(0, 0.002, (600, 10, 3))
    result = kinemol.forecast(trajectory, 0.1)
    assert result.method == "model"
    assert result.metrics["drift_weight"] > 0.7
    assert result.metrics["mse_over_persistence"]["model"] < 0.8
    assert result.metrics["mse_over_persistence_without_drift"] > 1
    np.testing.assert_allclose(compute_mean_structure_distances(result), result.expected_angstrom[:, 1:], atol=0.03)


def test_test_frames_do_not_affect_weights(chignolin_trajectory, short_adaptation):
    modified_trajectory = chignolin_trajectory[:]
    modified_trajectory.xyz[-50:] = chignolin_trajectory.xyz[300:350]
    original = kinemol.forecast(chignolin_trajectory, 0.2)
    modified = kinemol.forecast(modified_trajectory, 0.2)
    torch.testing.assert_close(modified.model.state_dict(), original.model.state_dict(), atol=0, rtol=0)
    assert modified.metrics["mse_over_persistence"] != original.metrics["mse_over_persistence"]


def test_forecast_falls_back_to_best_baseline(chignolin_trajectory, monkeypatch):
    def predict_negated_distances(self, start_indices):
        return -self._dataset.standardized_distances[start_indices]

    monkeypatch.setattr(DriftCorrectedForecaster, "predict_distances", predict_negated_distances)
    result = kinemol.forecast(chignolin_trajectory, 0.2, temperature_kelvin=390)
    error_ratios = result.metrics["mse_over_persistence"] | {"persistence": 1}
    assert error_ratios["model"] > 1
    assert result.method == min(error_ratios, key=error_ratios.get)
    assert "did not beat" in result.notes[0]
    assert np.corrcoef(compute_mean_structure_distances(result)[0], result.expected_angstrom[0, 1:])[0, 1] > 0.97


@pytest.mark.parametrize(
    ("horizon", "message"), [("5ps", "at least the 0.02 ns"), ("33ns", "longest horizon for it is 4.2 ns")]
)
def test_command_rejects_horizon_out_of_range(tmp_path, monkeypatch, horizon, message):
    assert message in run_cli(monkeypatch, *FORECAST_ARGUMENTS, "-o", tmp_path, "--horizon", horizon)


def test_command_rejects_horizon_without_unit(tmp_path, monkeypatch):
    assert run_cli(monkeypatch, *FORECAST_ARGUMENTS, "-o", tmp_path, "--horizon", "200") == 2


def test_command_forecasts_training_protein(tmp_path, monkeypatch):
    assert run_cli(monkeypatch, *FORECAST_ARGUMENTS, "-o", tmp_path, "--horizon", "205ps") == 0
    metrics = json.loads((tmp_path / "metrics.json").read_text())
    error_ratios = metrics["mse_over_persistence"]
    lower_bound, upper_bound = metrics["mse_over_persistence_95"]["model"]
    assert error_ratios.keys() == {"model", "ar1", "tica"}
    assert lower_bound < error_ratios["model"] < min(upper_bound, error_ratios["ar1"], 1)
    assert metrics["horizon_ns"] == 0.2
    assert "Rounded" in metrics["warnings"][0]
    with (tmp_path / "observables.csv").open() as file:
        assert len(list(csv.DictReader(file))) == 37
    assert mdtraj.load(tmp_path / "mean_structures/replica_0.pdb").n_atoms == 10


def test_trajectory_without_timestamps_is_rejected(chignolin_trajectory, tmp_path):
    chignolin_trajectory.save(tmp_path / "run.dcd")
    with pytest.raises(KinemolError, match="`timestep_ns`"):
        kinemol.forecast(tmp_path / "run.dcd", 1, top=demo_data.STRUCTURE)


def test_coarse_grained_simulation_is_rejected():
    with pytest.raises(KinemolError, match="no physical time"):
        kinemol.forecast(kinemol.simulate(demo_data.STRUCTURE, 200, replicas=1, stride=1), 0.01)
