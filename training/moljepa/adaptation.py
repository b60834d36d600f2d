"""Adapting a world model to one protein's trajectories: brief fine-tuning, and then a closed-form linear adapter.

A few dozen relaxation times of data are too little to fit an operator by gradient descent. So the adapter computes the
slow modes of the encoder's latent and the distances together, and these become the latent and the operator's rates.
"""

import copy
import math
from dataclasses import replace

import numpy as np
import torch
from scipy.linalg import block_diag

from kinemol.configs.moljepa import DISTOGRAM_HEAD, MolJEPAConfig
from kinemol.configs.recipe import read_moljepa_recipe
from kinemol.data.calpha_dataset import CalphaDataset
from kinemol.data.calpha_replicas import CalphaReplica
from kinemol.evaluation.forecast_dataset import ForecastDataset
from kinemol.inference.forecasting.forecasters import MolJEPAForecaster
from kinemol.inference.forecasting.latents import encode_frames
from kinemol.kinetics.linear_modes import (
    RelaxationModes,
    build_nested_bases,
    compute_whitened_principal_axes,
    fit_relaxation_modes,
    score_mode_candidates,
)
from kinemol.modeling.moljepa.decoder import LinearAdapter
from kinemol.modeling.moljepa.koopman import KoopmanOperator
from kinemol.modeling.moljepa.model import MolJEPAWorld
from kinemol.training.moljepa.dataset import MolJEPADataset
from kinemol.training.moljepa.objective import MIN_PAIRS_PER_STEP, JEPAObjective
from kinemol.training.moljepa.train import build_moljepa_dataset, initialize_moljepa
from kinemol.training.runner import TrainingRunner
from kinemol.training.trainer import TrainingStage, train_model
from kinemol.utils.arrays import Array
from kinemol.utils.progress import ProgressBarFactory

_LATENT_MODE_COUNTS = (2, 8)  # the candidate numbers of the encoder's slowest modes to combine with the distances
_MEMORYLESS_RATE_PER_FRAME = 30.0
_FULL_TRAINING_FRAME_COUNT = 1000  # fewer frames get proportionally fewer steps
_MIN_TRAINING_STEPS = 10
_ADAPTATION_STAGE = TrainingStage("adapting", "Adapting")


def adapt_moljepa(
    parent: MolJEPAWorld,
    calpha_dataset: CalphaDataset,
    dataset: ForecastDataset,
    *,
    train: bool,
    seed: int,
    progress: ProgressBarFactory,
) -> tuple[MolJEPAForecaster, Array]:
    """Adapt a copy of `parent`, with one block equal to the horizon. No held-out test frame affects it.

    Args:
        parent: The model to adapt. It is not modified.
        calpha_dataset: The trajectories as they were read, for their topology and temperature.
        dataset: Their frames, horizon, and fit and tuning blocks.
        train: Whether to fine-tune the network before fitting the adapter.
        seed: The seed of the fine-tuning.
        progress: Opens the progress bar.

    Returns:
        The adapted model's forecaster, and the relaxation times of its modes in ns.
    """
    config = copy.deepcopy(parent.config)
    config.step_ns = dataset.horizon_frames * dataset.timestep_ns / config.block_frames
    temperature_kelvin = calpha_dataset.temperature_kelvin
    fit_replicas = [
        CalphaReplica(str(index), xyz, None, np.zeros(len(xyz)))
        for index, xyz in enumerate(dataset.fit_blocks.slice_blocks(dataset.xyz))
        if len(xyz) > 1
    ]
    fit_dataset = CalphaDataset(
        calpha_dataset.name, calpha_dataset.trace, temperature_kelvin, fit_replicas, dataset.timestep_ns
    )
    model = initialize_moljepa(config, [fit_dataset], parent, seed)
    torch.nn.Module.to(model, parent.device)
    training_dataset = build_moljepa_dataset(model, fit_dataset)
    if train:
        _fine_tune_model(model, training_dataset, seed, progress)
    model.eval()
    encoder_latents = encode_frames(model, dataset.xyz, training_dataset.esm_embeddings, temperature_kelvin)
    latent_array = encoder_latents.cpu().numpy()
    latent_mean = latent_array[dataset.fit_blocks.frame_indices].mean(axis=0)
    features = np.hstack([latent_array - latent_mean, dataset.standardized_distances])
    modes = _select_relaxation_modes(features, dataset)
    latents = _install_adapter(model, dataset, features, latent_mean, modes)
    return MolJEPAForecaster(dataset, model, latents), dataset.timestep_ns / modes.rates_per_frame


def _fine_tune_model(model: MolJEPAWorld, dataset: MolJEPADataset, seed: int, progress: ProgressBarFactory) -> None:
    """Run the "adapt" recipe, with fewer steps for a long protein or a short trajectory."""
    recipe = read_moljepa_recipe("adapt")
    frame_count, residue_count, _ = dataset.calpha_dataset.xyz.shape
    step_fraction = min(
        1,
        recipe.data.residues_per_step / (MIN_PAIRS_PER_STEP * residue_count),
        frame_count / _FULL_TRAINING_FRAME_COUNT,
    )
    settings = replace(recipe.optimiser, steps=max(_MIN_TRAINING_STEPS, int(step_fraction * recipe.optimiser.steps)))
    objective = JEPAObjective(model, [dataset], recipe.data)
    train_model(model, objective, settings, seed, TrainingRunner(progress), _ADAPTATION_STAGE)


def _select_relaxation_modes(features: Array, dataset: ForecastDataset) -> RelaxationModes:
    """Fit modes in candidate subspaces of `features` (latents, then distances), and return the best on tuning."""
    distances = dataset.standardized_distances
    latents = features[:, : features.shape[1] - distances.shape[1]]
    fit_indices = dataset.fit_blocks.frame_indices

    def build_principal_bases(values: Array) -> list[Array]:
        return build_nested_bases(compute_whitened_principal_axes(values[fit_indices].astype(float)), len(fit_indices))

    latent_basis = build_principal_bases(latents)[-1]
    distance_bases = build_principal_bases(distances)
    lag_frames = max(1, dataset.horizon_frames // 4)
    latent_modes = fit_relaxation_modes(
        dataset.fit_blocks.slice_blocks(latents @ latent_basis), latent_basis, lag_frames
    )
    candidate_bases = [
        block_diag(latent_modes.projection[:, :mode_count], distance_basis)
        for mode_count in _LATENT_MODE_COUNTS
        for distance_basis in distance_bases
    ]
    candidates = score_mode_candidates(
        features, distances, candidate_bases, dataset.fit_blocks, dataset.tuning_blocks, dataset.horizon_frames
    )
    _, best_modes = min(candidates, key=lambda candidate: candidate[0])
    return best_modes


def _build_projection(config: MolJEPAConfig, dataset: ForecastDataset, features: Array, slow_axes: Array) -> Array:
    """Return the map from `features` to the latent, (features, latent_dim).

    The slow modes come first. The principal components of the distances' residuals fill the remaining channels, so that
    a frame can be decoded from its own latent.
    """
    fit_indices = dataset.fit_blocks.frame_indices
    fit_features = features[fit_indices]
    feature_count, slow_count = slow_axes.shape
    mode_count = config.real_modes + config.complex_modes
    regression = np.linalg.lstsq(fit_features @ slow_axes, dataset.standardized_distances[fit_indices])[0]
    residual_map = np.eye(feature_count)[:, config.latent_dim :]
    residual_map -= slow_axes @ regression
    # The imaginary part of a complex mode has the rate of its real part, so it is unused only if that part is.
    slow_complex_count = max(0, slow_count - config.real_modes)
    unused_channels = [*range(slow_count, mode_count), *range(mode_count + slow_complex_count, config.latent_dim)]
    residual_axes = residual_map @ compute_whitened_principal_axes(fit_features @ residual_map)
    residual_axes = residual_axes[:, : len(unused_channels)]
    projection = np.zeros((feature_count, config.latent_dim))
    projection[:, :slow_count] = slow_axes
    projection[:, unused_channels[: residual_axes.shape[1]]] = residual_axes
    return projection


@torch.no_grad()
def _install_adapter(
    model: MolJEPAWorld, dataset: ForecastDataset, features: Array, latent_mean: Array, modes: RelaxationModes
) -> torch.Tensor:
    """Give `model` an adapter and an operator for `modes`, and return the adapted latent of every frame."""
    config = model.config
    slow_count = min(len(modes.rates_per_frame), len(model.operator.log_rates))
    projection = _build_projection(config, dataset, features, modes.projection[:, :slow_count])
    latents = features @ projection
    decoding, residual_stds = dataset.fit_geometry_decoder(latents)

    config.adapted_residues = dataset.xyz.shape[1]
    config.trained_heads = [DISTOGRAM_HEAD]
    model.adapter = LinearAdapter(config.latent_dim, config.adapted_residues).to(model.device)
    buffers = {
        "mean": np.append(latent_mean, dataset.distance_mean),
        "projection": projection / np.append(np.ones(config.latent_dim), dataset.distance_std)[:, None],
        "decoding": decoding,
        "spreads": residual_stds[: model.adapter.pair_count],
    }
    model.adapter.load_state_dict({name: torch.from_numpy(array) for name, array in buffers.items()})
    _set_operator_rates(model.operator, modes.rates_per_frame[:slow_count], dataset.timestep_ns)
    return torch.from_numpy(latents).to(model.device, model.dtype)


def _set_operator_rates(operator: KoopmanOperator, rates_per_frame: Array, timestep_ns: float) -> None:
    """Make `operator` a pure decay, at `rates_per_frame` in the first modes and within one frame in the others."""
    operator.log_rates.fill_(math.log(_MEMORYLESS_RATE_PER_FRAME / timestep_ns))
    operator.log_rates[: len(rates_per_frame)] = torch.from_numpy(np.log(rates_per_frame / timestep_ns))
    for parameter in (operator.turns, operator.centre, operator.write.weight):
        parameter.zero_()
