"""Evaluate MolJEPA-World on replicas and proteins outside its training set.

python benchmarks/forecasts.py ../shared/data [evaluate_latents] [evaluate_unseen_replicas] [evaluate_adaptation] \
    [evaluate_decoder]
python benchmarks/forecasts.py ../shared/data link_training_data:DIRECTORY
"""

import time
from collections import defaultdict
from itertools import pairwise
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from timing import run_selected_benchmarks

import kinemol
from kinemol.data.calpha_dataset import CalphaDataset, load_calpha_datasets
from kinemol.data.calpha_replicas import ArrayUnits
from kinemol.data.discovery import discover_datasets
from kinemol.data.time_splits import FrameBlocks
from kinemol.evaluation.forecast_baselines import (
    AR1Forecaster,
    PersistenceForecaster,
    TICAForecaster,
    compute_autocorrelation,
)
from kinemol.evaluation.forecast_dataset import ForecastDataset, build_forecast_dataset
from kinemol.inference.forecasting.forecasters import DriftCorrectedForecaster, MolJEPAForecaster
from kinemol.inference.forecasting.latents import encode_frames
from kinemol.inference.forecasting.observables import ObservablePredictor
from kinemol.kinetics.linear_modes import select_tica_modes
from kinemol.metrics import forecast_skill
from kinemol.metrics.observables import compute_radius_of_gyration, compute_rmsd
from kinemol.training.moljepa.train import build_moljepa_dataset
from kinemol.utils.progress import open_null_progress_bar
from kinemol.utils.tables import write_table
from kinemol.workflows.forecast import select_moljepa_forecaster


class TrajectorySet(NamedTuple):
    directory: str
    training_pattern: str
    test_pattern: str | None
    temperature_kelvin: float
    timestep_ns: float


TRAJECTORY_SETS = {
    "chignolin": TrajectorySet("chignolin_md", "train_?_ca.npz", "test_?_ca.npz", 390, 0.002),
    "pentapeptide": TrajectorySet("peptides/pentapeptide_WLALL", "traj_[01]?.xtc", "traj_2?.xtc", 300, 0.1),
    "chignolin-300K": TrajectorySet("peptides/cln025_amber_300K", "traj_[01].dcd", "traj_2.dcd", 300, 5.0),
    "ntl9": TrajectorySet("proteins/md/2hbaA00_320K", "trajectory.xtc", None, 320, 1.0),
}
SLOWEST_TIMESCALES_NS = {"chignolin": 1.1, "pentapeptide": 4.0}
PSI_DOMAIN_TIMESCALE_NS = 2.4  # nominal: its replicas are too short to estimate one
HORIZON_FACTORS = (0.25, 0.5, 1, 2)  # multiples of the slowest timescale
ADVANCE_OPTIONS: dict[str, dict] = {
    "operator": {"prst": "none"},
    "PRST round 1": {"prst": "round1"},
    "full chain": {"prst": "round2"},
    "v2 heads": {"v2": True},
}
# The columns of an error matrix, in the order of `build_forecasters`.
MODEL_COLUMN, AR1_COLUMN, TICA_COLUMN, PERSISTENCE_COLUMN, NO_DRIFT_COLUMN = range(5)


def load_split(data_directory, set_name, split_name) -> CalphaDataset:
    """Load the "training" or "test" replicas of one of `TRAJECTORY_SETS`."""
    trajectory_set = TRAJECTORY_SETS[set_name]
    directory = data_directory / trajectory_set.directory
    pattern = {"training": trajectory_set.training_pattern, "test": trajectory_set.test_pattern}[split_name]
    specs = discover_datasets(
        sorted(directory.glob(pattern)),
        directory / "topology.pdb",
        trajectory_set.temperature_kelvin,
        trajectory_set.timestep_ns,
    )
    return load_calpha_datasets(specs, ArrayUnits(length="angstrom"), for_training=False)[0]


def load_psi_domain(data_directory) -> CalphaDataset:
    """Load the protein that the checkpoint's training excluded. Its files record no temperature."""
    directory = data_directory / "proteins/md"
    specs = discover_datasets(sorted(directory.glob("psi_?/trajectory.xtc")), directory / "psi_1/topology.pdb")
    return load_calpha_datasets(specs, ArrayUnits(), for_training=False)[0]


def prepend_replicas(dataset: CalphaDataset, replicas) -> CalphaDataset:
    return CalphaDataset(dataset.name, dataset.trace, dataset.temperature_kelvin, [*replicas, *dataset.replicas])


def get_replica_ranges(dataset: CalphaDataset):
    """Return each replica's range of frame indices in `dataset.xyz`."""
    boundaries = np.cumsum([0, *(len(replica.xyz) for replica in dataset.replicas)]).tolist()
    return [range(start, stop) for start, stop in pairwise(boundaries)]


def encode_dataset(model, dataset: CalphaDataset):
    esm_embeddings = build_moljepa_dataset(model, dataset).esm_embeddings
    return encode_frames(model, dataset.xyz, esm_embeddings, dataset.temperature_kelvin)


def format_interval(value, resampled_values):
    lower, upper = np.percentile(resampled_values, [2.5, 97.5])
    return f"{value:.3f} [{lower:.3f}, {upper:.3f}]"


def link_training_data(data_directory, output_directory):
    """Link the training data of `moljepa-world-small` into `output_directory`, with an index.csv."""
    rows = []
    for set_name, trajectory_set in TRAJECTORY_SETS.items():
        source_directory = data_directory / trajectory_set.directory
        Path(output_directory, set_name).mkdir(parents=True)
        for path in [*source_directory.glob(trajectory_set.training_pattern), source_directory / "topology.pdb"]:
            Path(output_directory, set_name, path.name).symlink_to(path.resolve())
        rows.append((set_name, "md", set_name, trajectory_set.temperature_kelvin, 1000 * trajectory_set.timestep_ns))
    write_table(Path(output_directory, "index.csv"), ["name", "kind", "path", "temperature_K", "time_step_ps"], rows)


def compute_latent_error_ratios(model: kinemol.MolJEPAWorld, latents, test_range, other_ranges, model_frames, lag):
    """Return {method: latent squared error over that of persistence} on the frames `test_range`.

    The baselines are fitted and tuned on `other_ranges`. The horizon is `model_frames` in the model's time steps, and
    `lag` in the data's.
    """
    fit_blocks = FrameBlocks(other_ranges[:-1] or other_ranges)
    tuning_blocks = FrameBlocks(other_ranges[-1:])
    test_starts = FrameBlocks([test_range]).get_start_indices(lag)
    fit_starts = fit_blocks.get_start_indices(lag)
    fit_indices = fit_blocks.frame_indices
    centred = (latents - latents[fit_indices].mean(0)).numpy()
    displacements = {
        method: (model.advance(latents[test_starts], model_frames, **options) - latents[test_starts]).numpy()
        for method, options in ADVANCE_OPTIONS.items()
    }
    autocorrelation = compute_autocorrelation(centred[fit_starts], centred[fit_starts + lag])
    displacements["AR(1)"] = centred[test_starts] * (autocorrelation - 1)
    modes = select_tica_modes(centred, fit_blocks, tuning_blocks, lag)
    tics = centred @ modes.projection
    decoding_matrix = tics[fit_indices].T @ centred[fit_indices] / len(fit_indices)
    tica_forecast = tics[test_starts] * modes.compute_decay_factors(lag) @ decoding_matrix
    displacements["linear TICA"] = tica_forecast - centred[test_starts]
    observed = centred[test_starts + lag] - centred[test_starts]
    return {
        method: ((predicted - observed) ** 2).sum() / (observed**2).sum() for method, predicted in displacements.items()
    }


def print_latent_table(model: kinemol.MolJEPAWorld, title, splits: list[tuple[list, CalphaDataset]]):
    """Print the median error ratio over the test replicas of `splits`, each (training replicas, test data set)."""
    ratios: dict[str, dict[int, list]] = defaultdict(lambda: defaultdict(list))
    for training_replicas, test_dataset in splits:
        dataset = prepend_replicas(test_dataset, training_replicas)
        latents = encode_dataset(model, dataset)
        effective_rank = forecast_skill.compute_effective_rank(latents[-len(test_dataset.xyz) :].numpy())
        print(f"{title}: effective rank {effective_rank:.1f}")
        replica_ranges = get_replica_ranges(dataset)
        training_ranges = replica_ranges[: len(training_replicas)]
        assert test_dataset.timestep_ns is not None
        for model_frames in model.config.v2_frames:
            lag = round(model_frames * model.config.step_ns / test_dataset.timestep_ns)
            for test_range in replica_ranges[len(training_replicas) :]:
                # Without training replicas, the baselines are fitted to the protein's other test replicas.
                other_ranges = training_ranges or [frames for frames in replica_ranges if frames != test_range]
                scores = compute_latent_error_ratios(model, latents, test_range, other_ranges, model_frames, lag)
                for method, ratio in scores.items():
                    ratios[method][model_frames].append(ratio)
    for method, ratios_by_horizon in ratios.items():
        cells = []
        for values in ratios_by_horizon.values():
            medians = np.median(np.random.default_rng(0).choice(values, (2000, len(values))), axis=1)
            cells.append(f"{format_interval(np.median(values), medians)} {np.mean(np.less(values, 1)):.0%}")
        print(f"| {method} | {' | '.join(cells)} |", flush=True)


def evaluate_latents(data_directory):
    """Print the MolJEPA-World card's score: latent error over that of persistence, without adaptation."""
    model = kinemol.load_pretrained()
    splits = [
        (load_split(data_directory, set_name, "training").replicas, load_split(data_directory, set_name, "test"))
        for set_name in SLOWEST_TIMESCALES_NS
    ]
    print_latent_table(model, "unseen replicas", splits)
    print_latent_table(model, "unseen protein", [([], load_psi_domain(data_directory))])


def build_forecasters(forecast_dataset: ForecastDataset, model_forecaster):
    """Return the model with its drift term, AR(1), TICA, persistence, and the model without its drift term."""
    return (
        DriftCorrectedForecaster(forecast_dataset, model_forecaster),
        AR1Forecaster(forecast_dataset),
        TICAForecaster(forecast_dataset),
        PersistenceForecaster(forecast_dataset),
        model_forecaster,
    )


def compute_error_matrix(forecast_dataset: ForecastDataset, forecasters, blocks: FrameBlocks):
    """Return errors with shape (start_frame_count, forecaster_count)."""
    return np.column_stack([forecast_dataset.compute_errors(forecaster, blocks) for forecaster in forecasters])


def print_skill_row(label, replica_errors, bootstrap_block_frames, coverage):
    """Print errors over that of persistence, from one error matrix per replica."""
    errors = np.concatenate(replica_errors)
    ratios = errors.mean(axis=0) / errors[:, PERSISTENCE_COLUMN].mean()
    resampled_means = forecast_skill.block_bootstrap_means(errors, bootstrap_block_frames)
    resampled_ratios = resampled_means / resampled_means[:, [PERSISTENCE_COLUMN]]
    difference_cells = [
        format_interval(
            ratios[MODEL_COLUMN] - ratios[column], resampled_ratios[:, MODEL_COLUMN] - resampled_ratios[:, column]
        )
        for column in (AR1_COLUMN, TICA_COLUMN)
    ]
    worst_ratio = max(
        matrix[:, MODEL_COLUMN].mean() / matrix[:, PERSISTENCE_COLUMN].mean() for matrix in replica_errors
    )
    print(
        f"| {label} | {format_interval(ratios[MODEL_COLUMN], resampled_ratios[:, MODEL_COLUMN])} | {worst_ratio:.2f} "
        f"| {ratios[NO_DRIFT_COLUMN]:.3f} | {' | '.join(difference_cells)} | {coverage:.0%} |",
        flush=True,
    )


def compute_coverage(forecast_dataset: ForecastDataset, forecaster: DriftCorrectedForecaster, test_blocks):
    """Return the coverage on `test_blocks` of conformal intervals, from every fifth start frame."""

    def predict(blocks: FrameBlocks):
        start_indices = blocks.get_start_indices(forecast_dataset.horizon_frames)[::5]
        targets = forecast_dataset.standardized_distances[start_indices + forecast_dataset.horizon_frames]
        return forecaster.predict_distances(start_indices), targets

    intervals = forecast_skill.ConformalIntervals.calibrate(
        *predict(forecast_dataset.fit_blocks), *predict(forecast_dataset.tuning_blocks)
    )
    return intervals.compute_coverage(*predict(test_blocks))


def evaluate_unseen_replicas(data_directory):
    """Score the unadapted checkpoint on whole test replicas, against baselines fitted to its training replicas."""
    model = kinemol.load_pretrained()
    for set_name, timescale_ns in SLOWEST_TIMESCALES_NS.items():
        timestep_ns = TRAJECTORY_SETS[set_name].timestep_ns
        training_replicas = load_split(data_directory, set_name, "training").replicas
        dataset = prepend_replicas(load_split(data_directory, set_name, "test"), training_replicas)
        latents = encode_dataset(model, dataset)
        replica_ranges = get_replica_ranges(dataset)
        training_count = len(training_replicas)
        fit_count = training_count - max(1, training_count // 5)
        test_ranges = replica_ranges[training_count:]
        for horizon_factor in HORIZON_FACTORS:
            horizon_frames = round(horizon_factor * timescale_ns / timestep_ns)
            forecast_dataset = ForecastDataset(
                dataset.xyz,
                list(map(len, replica_ranges)),
                timestep_ns,
                horizon_frames,
                FrameBlocks(replica_ranges[:fit_count]),
                FrameBlocks(replica_ranges[fit_count:training_count]),
            )
            forecasters = build_forecasters(forecast_dataset, MolJEPAForecaster(forecast_dataset, model, latents))
            print_skill_row(
                f"{set_name} | {horizon_frames * timestep_ns:g} ns",
                [compute_error_matrix(forecast_dataset, forecasters, FrameBlocks([frames])) for frames in test_ranges],
                round(4 * timescale_ns / timestep_ns),
                compute_coverage(forecast_dataset, forecasters[MODEL_COLUMN], FrameBlocks(test_ranges)),
            )


def evaluate_adaptation(data_directory):
    """Score `forecast` on single replicas, before its fallback. The temperature is omitted, to force adaptation."""
    model = kinemol.load_pretrained()
    cases = [
        (set_name, load_split(data_directory, set_name, "test"), timescale_ns)
        for set_name, timescale_ns in SLOWEST_TIMESCALES_NS.items()
    ]
    cases.append(("PSI domain", load_psi_domain(data_directory), PSI_DOMAIN_TIMESCALE_NS))
    for label, dataset, timescale_ns in cases:
        for horizon_factor in HORIZON_FACTORS:
            replica_errors = []
            coverages = []
            start_time = time.perf_counter()
            for replica in dataset.replicas[:2]:
                replica_dataset = CalphaDataset(label, dataset.trace, None, [replica], dataset.timestep_ns)
                forecast_dataset, test_blocks, _ = build_forecast_dataset(
                    replica_dataset, horizon_factor * timescale_ns
                )
                model_forecaster = select_moljepa_forecaster(
                    model, replica_dataset, forecast_dataset, 0, open_null_progress_bar
                )[0]
                forecasters = build_forecasters(forecast_dataset, model_forecaster)
                replica_errors.append(compute_error_matrix(forecast_dataset, forecasters, test_blocks))
                predictor = ObservablePredictor(forecast_dataset, forecasters[MODEL_COLUMN])
                start_indices = test_blocks.get_start_indices(forecast_dataset.horizon_frames)
                coverages.append(predictor.compute_coverage(start_indices))
            replica_seconds = (time.perf_counter() - start_time) / len(replica_errors)
            horizon_ns = forecast_dataset.horizon_frames * forecast_dataset.timestep_ns
            print_skill_row(
                f"{label} | {horizon_ns:g} ns | {replica_seconds:.0f} s",
                replica_errors,
                round(2 * timescale_ns / forecast_dataset.timestep_ns),
                np.mean(coverages),
            )


def evaluate_decoder(data_directory):
    """Decode each frame from its own latent, with a random other frame as the template."""
    model = kinemol.load_pretrained()
    native_xyz = kinemol.read_structure(data_directory / "chignolin_md/folded.pdb").frames.origin
    datasets = {
        set_name: load_split(data_directory, set_name, "test")
        for set_name in ("chignolin", "pentapeptide", "chignolin-300K")
    }
    datasets["ntl9 (training frames)"] = load_split(data_directory, "ntl9", "training")
    datasets["PSI domain (not adapted)"] = load_psi_domain(data_directory)
    for label, dataset in datasets.items():
        frame_indices = np.arange(len(dataset.xyz))[:: 1 + len(dataset.xyz) // 5000]
        reference_xyz = dataset.xyz[frame_indices]
        latents = encode_dataset(model, dataset)[torch.from_numpy(frame_indices)]
        templates = kinemol.prepare_coords(np.random.default_rng(0).permutation(reference_xyz))
        decoded_xyz = model.generate_3d(None, templates, latents).numpy() * model.coord_scale
        rmsd, mirror_rmsd = np.transpose(
            [
                compute_rmsd(np.stack([decoded, -decoded]), reference)
                for decoded, reference in zip(decoded_xyz, reference_xyz, strict=True)
            ]
        )
        has_correct_chirality = rmsd < mirror_rmsd
        if label.startswith("chignolin"):  # counted in folded frames only
            has_correct_chirality = has_correct_chirality[compute_rmsd(reference_xyz, native_xyz) < 2.5]
        decoded_bonds, reference_bonds = (
            np.linalg.norm(np.diff(xyz, axis=1), axis=-1) for xyz in (decoded_xyz, reference_xyz)
        )
        radius_ratios = compute_radius_of_gyration(decoded_xyz) / compute_radius_of_gyration(reference_xyz)
        print(
            f"| {label} | Rg {np.abs(radius_ratios - 1).mean():.1%} "
            f"| spacing {np.abs(decoded_bonds - reference_bonds).mean():.3f} Å "
            f"| correct chirality {has_correct_chirality.mean():.1%} of {len(has_correct_chirality)} "
            f"| RMSD {rmsd.mean():.2f} Å |",
            flush=True,
        )


if __name__ == "__main__":
    run_selected_benchmarks(
        evaluate_latents,
        evaluate_unseen_replicas,
        evaluate_adaptation,
        evaluate_decoder,
        link_training_data,
        default_benchmarks=[evaluate_latents, evaluate_unseen_replicas, evaluate_decoder],
    )
