"""The losses of the force field: force matching with denoising, the paper's energy term, and a reweighted KL term."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from kinemol.configs.recipe import CGSchNetData
from kinemol.data.calpha_dataset import CalphaDataset
from kinemol.inference.dynamics.langevin import LangevinIntegrator
from kinemol.metrics.divergences import compute_kl_divergence
from kinemol.modeling.cgschnet.model import CGSchNet
from kinemol.training.cgschnet.compiled_convolution import select_convolution_backend
from kinemol.training.cgschnet.free_energy_target import FreeEnergyTarget
from kinemol.utils.errors import KinemolError
from kinemol.utils.units import BOLTZMANN_KCAL_PER_MOL_KELVIN

_STEPS_PER_SIMULATED_FRAME = 40


def get_frames_per_step(settings: CGSchNetData, dataset: CalphaDataset) -> int:
    """Return the batch size, in frames of `dataset`, that corresponds to `settings.beads_per_step`."""
    return max(4, settings.beads_per_step // len(dataset.trace))


class ForceMatchingObjective:
    """λ_force × the mean squared force error + λ_energy × the paper's energy term, on one protein per batch.

    Under noise σε on the coordinates, both the recorded force and −kT ε/σ estimate the force of the broadened
    distribution (Durumeric et al., 2024). The target is their inverse-variance weighted mean.

    Args:
        model: The force field. `config.noise_angstrom` is σ.
        datasets: One dataset per protein.
        settings: The batch size and λ_energy.
        free_energy_targets: One target per dataset, or none to omit the energy term.
    """

    def __init__(
        self,
        model: CGSchNet,
        datasets: Sequence[CalphaDataset],
        settings: CGSchNetData,
        free_energy_targets: Sequence[FreeEnergyTarget] = (),
    ) -> None:
        self.model = model
        self.datasets = datasets
        self.settings = settings
        self.thermal_energy = BOLTZMANN_KCAL_PER_MOL_KELVIN * model.config.temperature_kelvin  # kT in kcal/mol
        self._free_energies = [self.thermal_energy * target.compute_free_energies() for target in free_energy_targets]
        self._force_variances = [np.nanmean(dataset.forces**2) if dataset.has_forces else 1.0 for dataset in datasets]

    def __call__(self, rng: np.random.Generator) -> Iterator[Tensor]:
        """Yield the loss of one batch of a random protein."""
        yield self.compute_loss(int(rng.integers(len(self.datasets))), rng)

    def compute_loss(self, dataset_index: int, rng: np.random.Generator) -> Tensor:
        """Return the scalar loss of a batch that `rng` samples from `datasets[dataset_index]`."""
        dataset = self.datasets[dataset_index]
        noise_scale = self.model.config.noise_angstrom
        device = self.model.device
        frame_indices = rng.integers(len(dataset.xyz), size=get_frames_per_step(self.settings, dataset))
        xyz = dataset.xyz[frame_indices]
        target_forces = dataset.forces[frame_indices]
        if noise_scale:
            noise = rng.standard_normal(xyz.shape, dtype=np.float32)
            xyz = xyz + noise_scale * noise
            force_weight = 1 / (1 + self._force_variances[dataset_index] * (noise_scale / self.thermal_energy) ** 2)
            denoising_forces = -self.thermal_energy * noise / noise_scale
            mixed_forces = force_weight * target_forces + (1 - force_weight) * denoising_forces
            target_forces = np.where(np.isnan(target_forces), denoising_forces, mixed_forces)
        with torch.autocast(device.type, enabled=False):  # forces are small differences, which bfloat16 rounds away
            output = self.model(torch.from_numpy(xyz), dataset.trace.sequence, select_convolution_backend(self.model))
        force_loss = ((output.forces - torch.from_numpy(target_forces).to(device)) ** 2).mean()
        if not self._free_energies:
            return force_loss
        # U − G is the network's energy minus ΔE = G − E_prior. The optimal constant for a protein is the mean of
        # U − G, so the energy term is a variance.
        free_energies = torch.from_numpy(self._free_energies[dataset_index][frame_indices]).to(output.energy)
        return torch.lerp(force_loss, (output.energy - free_energies).var(correction=0), self.settings.lambda_energy)


class ReweightedKLObjective:
    """λ_force × the force loss + λ_energy × kT × KL(data ‖ model) over discrete states.

    Each round simulates one protein. A state's model population is its count in that simulation times its mean
    exp(−ΔU / kT), where ΔU is the change of the energy since the simulation. The true potential minimises this
    loss, because the entropy within each state is that of the model.

    Args:
        force_objective: The force loss, which also supplies the model, the datasets and the settings.
        free_energy_targets: The states and populations of each dataset.

    Attributes:
        divergences: KL(data ‖ model) at the start of each round.
    """

    def __init__(
        self, force_objective: ForceMatchingObjective, free_energy_targets: Sequence[FreeEnergyTarget]
    ) -> None:
        self._force_objective = force_objective
        self._model = force_objective.model
        self._settings = force_objective.settings
        self._free_energy_targets = free_energy_targets
        self._dataset_index = 0
        self._replica_positions: dict[int, Tensor] = {}  # by dataset index; NaN for an unstable replica
        self._round_samples: dict[str, Tensor] = {}  # the simulated frames, sorted by state
        self.divergences: list[float] = []

    def state_dict(self) -> dict[str, Any]:
        """Return the replica positions, the current round's samples and the divergences, for a checkpoint."""
        return {"_positions": self._replica_positions, "_round": self._round_samples, "divergences": self.divergences}

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Restore the `state` that `state_dict` returned."""
        self._replica_positions = state["_positions"]
        self._round_samples = state["_round"]
        self.divergences = state["divergences"]

    def prepare_step(self, step: int, rng: np.random.Generator) -> None:
        """Select the protein of `step`, and simulate it with `rng` if a round begins.

        Raises:
            KinemolError: If more than half of the replicas become unstable.
        """
        round_index, step_in_round = divmod(step, self._settings.steps_per_round)
        self._dataset_index = round_index % len(self._free_energy_targets)
        if step_in_round == 0:
            self._simulate_round(rng)

    def __call__(self, rng: np.random.Generator) -> Iterator[Tensor]:
        """Yield the weighted force loss, and then the weighted KL loss."""
        lambda_energy = self._settings.lambda_energy
        yield (1 - lambda_energy) * self._force_objective.compute_loss(self._dataset_index, rng)
        yield lambda_energy * self._force_objective.thermal_energy * self._compute_reweighted_divergence(rng)

    def _compute_reweighted_divergence(self, rng: np.random.Generator) -> Tensor:
        model = self._model
        frames_per_state = self._settings.frames_per_state
        state_counts = self._round_samples["counts"]
        offsets = torch.from_numpy(rng.integers(state_counts.numpy(), size=(frames_per_state, len(state_counts))))
        frame_indices = (state_counts.cumsum(0) - state_counts + offsets).ravel()
        xyz = self._round_samples["xyz"][frame_indices].to(model.device, model.dtype)
        simulated_energies = self._round_samples["energies"][frame_indices].to(xyz)
        bead_type_ids = model.get_bead_type_ids(self._force_objective.datasets[self._dataset_index].trace.sequence)
        with torch.autocast(model.device.type, enabled=False):
            energies = model.compute_energy(xyz, bead_type_ids, select_convolution_backend(model))
        energy_changes = (energies - simulated_energies).view(frames_per_state, -1)
        log_weights = torch.logsumexp(-energy_changes / self._force_objective.thermal_energy, dim=0)
        log_populations = (state_counts.to(xyz).log() + log_weights).log_softmax(0)
        return torch.nn.functional.kl_div(log_populations, self._round_samples["target"].to(xyz), reduction="sum")

    def _simulate_round(self, rng: np.random.Generator) -> None:
        """Continue the replicas of the previous round. New and unstable replicas start from frames of the data."""
        dataset = self._force_objective.datasets[self._dataset_index]
        free_energy_target = self._free_energy_targets[self._dataset_index]
        integrator = LangevinIntegrator(self._model, dataset.trace.sequence, batched=self._model.device.type != "cpu")
        data_xyz = dataset.xyz[rng.integers(len(dataset.xyz), size=self._settings.replicas)]
        previous_xyz = np.asarray(self._replica_positions.get(self._dataset_index, data_xyz))
        initial_xyz = np.where(np.isnan(previous_xyz), data_xyz, previous_xyz)
        integrator_state = integrator.initialize_state(initial_xyz, int(rng.integers(2**62)))
        total_bead_count = initial_xyz[..., 0].size
        frame_count = math.ceil(self._settings.bead_steps / (total_bead_count * _STEPS_PER_SIMULATED_FRAME))
        frames = integrator.run(integrator_state, frame_count, _STEPS_PER_SIMULATED_FRAME)
        stable_fraction = integrator_state.is_stable.mean()
        if stable_fraction < 0.5:
            raise KinemolError(
                f"Only {stable_fraction:.0%} of the replicas of {dataset.name} are stable under the force field.",
                "Give more data, or a recipe with a smaller step_fs.",
            )
        self._replica_positions[self._dataset_index] = torch.tensor(frames.xyz_angstrom[:, -1])

        xyz = frames.xyz_angstrom[frames.is_stable]
        energies = frames.potential_kcal_per_mol[frames.is_stable]
        state_indices = free_energy_target.assign_states(xyz)
        frame_order = np.argsort(state_indices, kind="stable")
        visited_states, state_counts = np.unique(state_indices, return_counts=True)
        target_populations = free_energy_target.populations[visited_states] + 1e-9
        target_populations /= target_populations.sum()
        self.divergences.append(compute_kl_divergence(target_populations, state_counts))
        self._round_samples = {
            "xyz": torch.from_numpy((xyz - xyz.mean(axis=1, keepdims=True))[frame_order]),
            "energies": torch.from_numpy(energies[frame_order]),
            "counts": torch.from_numpy(state_counts),
            "target": torch.from_numpy(target_populations),
        }
