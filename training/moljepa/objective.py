"""The losses of the MolJEPA-World model card, on time-lagged frame pairs of one protein at a time."""

import copy
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import mse_loss

from kinemol.configs.recipe import MolJEPAData
from kinemol.metrics.observables import compute_pair_distances
from kinemol.modeling.chain_geometry import compute_signed_volumes
from kinemol.modeling.moljepa.decoder import gather_pair_distances, get_all_pair_indices
from kinemol.modeling.moljepa.koopman import KoopmanOperator, multiply_complex
from kinemol.modeling.moljepa.model import CALPHA_ATOM_TYPE, FORCE_SCALE, POTENTIAL_SCALE, MolJEPAWorld, prepare_coords
from kinemol.training.moljepa.compiled_message_passing import select_training_message_backend
from kinemol.training.moljepa.dataset import MolJEPADataset, sample_start_indices
from kinemol.training.moljepa.targets import (
    compute_electrostatic_potentials,
    compute_shape_descriptors,
    get_formal_charges,
)
from kinemol.utils.arrays import Array

MIN_PAIRS_PER_STEP = 8
_DECODED_RESIDUE_PAIR_COUNT = 400  # drawn again in each step
_MAX_STATISTICS_FRAME_COUNT = 500
# These scale the decoder's errors, from encoded and from advanced latents, to the magnitude of the other losses.
_RECONSTRUCTION_WEIGHT = 40.0
_FORECAST_WEIGHT = 15.0


def compute_latent_losses(
    operator: KoopmanOperator, start_latents: Tensor, end_latents: Tensor, teacher_latents: Tensor, tau_ns: Tensor
) -> dict[str, Tensor]:
    """Return the unweighted losses on the latents, by the name of their weight in `MolJEPAData`.

    Args:
        operator: The operator that predicts the end of each pair from its start.
        start_latents: The student's latents of the earlier frames, (pairs, latent_dim).
        end_latents: The student's latents of the later frames, (pairs, latent_dim).
        teacher_latents: The teacher's latents of the earlier and the later frames, (2, pairs, latent_dim).
        tau_ns: The lag of each pair in ns, (pairs, 1).
    """
    teacher_start, teacher_end = teacher_latents
    predicted = operator(start_latents, tau_ns)
    covariance = torch.cov(torch.cat([start_latents, end_latents]).T)
    spectrum_loss = _compute_spectrum_loss(operator, teacher_start, teacher_end, tau_ns)
    fractions = torch.linspace(0.1, 0.9, len(start_latents), device=start_latents.device)[:, None]
    expert_usage = operator.gate(start_latents).softmax(dim=-1).mean(dim=0)
    return {
        "variance": (1 - (covariance.diagonal() + 1e-4).sqrt()).relu().mean(),
        "covariance": (covariance - torch.diag(covariance.diagonal())).square().sum() / len(covariance),
        "prediction": mse_loss(predicted, teacher_end),
        "displacement": mse_loss(predicted - start_latents, teacher_end - teacher_start),
        "spectrum": spectrum_loss,
        "semigroup": mse_loss(
            operator(operator(start_latents, fractions * tau_ns), (1 - fractions) * tau_ns), predicted
        ),
        "balance": (len(expert_usage) * expert_usage - 1).square().mean(),
    }


def _compute_spectrum_loss(
    operator: KoopmanOperator, start_latents: Tensor, end_latents: Tensor, tau_ns: Tensor
) -> Tensor:
    """Return the relative error of each eigenvalue as the regression of its mode's end on its start."""
    centre = operator.centre.detach()
    start_real, start_imaginary = operator.split_modes(start_latents - centre)
    end_real, end_imaginary = operator.split_modes(end_latents - centre)
    real, imaginary = multiply_complex(operator.compute_eigenvalues(tau_ns), (start_real, start_imaginary))
    squared_errors = ((real - end_real).square() + (imaginary - end_imaginary).square()).mean(0)
    second_moments = (start_real * start_real + start_imaginary * start_imaginary + 0.1).mean(0)
    return (squared_errors / second_moments).mean()


def _estimate_distance_std(dataset: MolJEPADataset) -> float:
    """Return the mean standard deviation of the pair distances, in Å."""
    stride = 1 + sum(dataset.frame_counts) // _MAX_STATISTICS_FRAME_COUNT
    return float(compute_pair_distances(dataset.calpha_dataset.xyz[::stride]).std(axis=0).mean())


class JEPAObjective:
    """The training objective. Its targets come from a teacher, which is a moving average of the student's encoder.

    Args:
        model: The student.
        datasets: The proteins. Each batch comes from one of them.
        settings: The batch sizes, lags and loss weights.
    """

    def __init__(self, model: MolJEPAWorld, datasets: Sequence[MolJEPADataset], settings: MolJEPAData) -> None:
        self._model = model
        self._datasets = datasets
        self._settings = settings
        self.teacher = copy.deepcopy(model.encoder).requires_grad_(False)
        weights = np.sqrt([sum(dataset.frame_counts) for dataset in datasets])  # equal weights would overfit short runs
        self._protein_probabilities = weights / weights.sum()
        self._distance_stds_angstrom = [_estimate_distance_std(dataset) for dataset in datasets]

    def state_dict(self) -> dict[str, Any]:
        """Return the teacher's weights, for a training checkpoint."""
        return self.teacher.state_dict()

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore the teacher's weights from `state`."""
        self.teacher.load_state_dict(state)

    @torch.no_grad()
    def prepare_step(self, step: int, rng: np.random.Generator) -> None:
        """Update the teacher's moving average. `step` and `rng` are unused."""
        for teacher, student in zip(self.teacher.parameters(), self._model.encoder.parameters(), strict=True):
            teacher.lerp_(student, 1 - self._settings.teacher_decay)

    def with_datasets(self, datasets: Sequence[MolJEPADataset]) -> JEPAObjective:
        """Return an objective on `datasets` that shares this one's model, settings and teacher."""
        objective = JEPAObjective(self._model, datasets, self._settings)
        objective.teacher = self.teacher
        return objective

    def __call__(self, rng: np.random.Generator) -> Iterator[Tensor]:
        """Yield the weighted sum of the losses of one batch, drawn with `rng`."""
        protein_index = int(rng.choice(len(self._datasets), p=self._protein_probabilities))
        losses = self.compute_losses(protein_index, rng)
        yield torch.stack([getattr(self._settings, name) * loss for name, loss in losses.items()]).sum()

    def compute_losses(self, protein_index: int, rng: np.random.Generator) -> dict[str, Tensor]:
        """Return the unweighted losses of one batch of the protein at `protein_index`, drawn with `rng`."""
        model = self._model
        dataset = self._datasets[protein_index]
        calpha_dataset = dataset.calpha_dataset
        residue_count = len(calpha_dataset.trace)
        lags_frames = self._sample_lags(dataset, rng)
        start_indices = sample_start_indices(dataset.frame_counts, lags_frames, rng)
        frame_indices = np.concatenate([start_indices, start_indices + lags_frames])
        positions = prepare_coords(calpha_dataset.xyz[frame_indices]).to(model.device)
        tau_ns = torch.tensor(lags_frames[:, None] * calpha_dataset.timestep_ns).to(dataset.esm_embeddings)

        temperature_kelvin = calpha_dataset.temperature_kelvin
        encoder_arguments = (
            torch.full((1, residue_count), CALPHA_ATOM_TYPE, device=model.device),
            positions,
            positions.new_ones(positions.shape[:2]),
            dataset.esm_embeddings,
            None if temperature_kelvin is None else positions.new_tensor([temperature_kelvin]),
            select_training_message_backend(model),
        )
        with torch.no_grad():
            teacher_latents = self.teacher(*encoder_arguments).z.float().unflatten(0, (2, -1))
        encoded = model.encoder(*encoder_arguments)
        start_latents, end_latents = encoded.z.float().chunk(2)
        losses = compute_latent_losses(model.operator, start_latents, end_latents, teacher_latents, tau_ns)

        # The heads train on encoded latents and on advanced ones, for which the optimal prediction is a mean.
        latents = torch.cat([start_latents, model.operator(start_latents, tau_ns)])
        xyz = positions * model.coord_scale
        losses["distogram"] = self._compute_decoder_loss(protein_index, latents, xyz, rng)
        descriptors = compute_shape_descriptors(xyz)
        descriptor_scales = descriptors.std(dim=0) + 0.05 * descriptors.mean(dim=0) + 0.1
        descriptor_errors = model.descriptors(latents, residue_count) - descriptors
        losses["descriptors"] = (descriptor_errors / descriptor_scales).square().mean()
        charges = get_formal_charges(calpha_dataset.trace.sequence).to(positions)
        if charges.any():
            potentials = compute_electrostatic_potentials(xyz, charges) / POTENTIAL_SCALE
            losses["electrostatics"] = mse_loss(model.potential_head(encoded.residue_embeddings)[..., 0], potentials)
        if calpha_dataset.has_forces:
            forces = torch.from_numpy(calpha_dataset.forces[frame_indices]).to(model.device) / FORCE_SCALE
            force_errors = (encoded.coordinate_updates - forces.nan_to_num()) * forces.isfinite()
            losses["forces"] = 2 * force_errors.square().mean()
        return losses

    def _sample_lags(self, dataset: MolJEPADataset, rng: np.random.Generator) -> Array:
        """Return a log-uniform lag in frames for each pair of a batch."""
        settings = self._settings
        residue_count = len(dataset.calpha_dataset.trace)
        pair_count = np.clip(settings.residues_per_step // residue_count, MIN_PAIRS_PER_STEP, settings.pairs_per_step)
        max_lag = settings.longest_blocks * self._model.config.block_ns / dataset.calpha_dataset.timestep_ns
        max_lag = np.clip(max_lag, 4, max(dataset.frame_counts) / 3)
        min_lag = max(1, max_lag / 100)
        return np.exp(rng.uniform(np.log(min_lag), np.log(max_lag + 1), int(pair_count))).astype(int)

    def _compute_decoder_loss(
        self, protein_index: int, latents: Tensor, xyz: Tensor, rng: np.random.Generator
    ) -> Tensor:
        """Score the decoding of `latents` against `xyz` in Å. The first half is encoded, and the second advanced."""
        all_xyz = self._datasets[protein_index].calpha_dataset.xyz
        pairs = get_all_pair_indices(xyz.shape[1], xyz.device)
        pairs = pairs[:, torch.from_numpy(rng.permutation(pairs.shape[1])[:_DECODED_RESIDUE_PAIR_COUNT])]
        templates = torch.from_numpy(all_xyz[rng.integers(len(all_xyz), size=len(latents))]).to(xyz.device)
        decoded = self._model.decoder(latents, templates, xyz.new_ones(xyz.shape[:2]), pairs)
        distances = gather_pair_distances(xyz, pairs)
        scales = (distances.var(dim=0) + (0.3 * self._distance_stds_angstrom[protein_index]) ** 2).sqrt()
        errors = decoded.distances - distances
        deviations = decoded.standard_deviations
        negative_log_likelihoods = deviations.log() + 0.5 * (errors.detach() / deviations).square()
        distance_losses = (errors / scales).square().mean(dim=1)
        volume_losses = (decoded.signed_volumes - compute_signed_volumes(xyz)).square().mean(dim=1)
        reconstruction_losses, forecast_losses = (distance_losses + volume_losses).chunk(2)
        return (
            _RECONSTRUCTION_WEIGHT * reconstruction_losses.mean()
            + _FORECAST_WEIGHT * forecast_losses.mean()
            + 0.1 * negative_log_likelihoods.mean()
        )
