"""BAOAB Langevin dynamics (Leimkuhler and Matthews, 2013) of many replicas of one chain.

Each replica has its own random numbers, so its path does not depend on the others, the threads or the chunks.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch

from kinemol.inference.dynamics.batched_integrator import BatchedIntegrator
from kinemol.inference.dynamics.integrator_state import IntegratorState
from kinemol.inference.dynamics.tabulation import tabulate_force_field
from kinemol.kernels.langevin import BAOABCoefficients, integrate_baoab
from kinemol.kernels.schnet import allocate_schnet_buffers
from kinemol.modeling.cgschnet.model import CGSchNet
from kinemol.utils.arrays import Array
from kinemol.utils.device import supports_triton
from kinemol.utils.parallel import map_in_threads
from kinemol.utils.units import BOLTZMANN_KCAL_PER_MOL_KELVIN, KCAL_PER_MOL_IN_MD_UNITS

_NOISE_VALUES_PER_CALL = 1 << 18  # for each replica; bounds memory


@dataclass(frozen=True)
class SimulationFrames:
    """Arrays of shape (replicas, frames, ...). They are NaN from the frame at which a replica became unstable."""

    xyz_angstrom: Array
    potential_kcal_per_mol: Array
    kinetic_temperature_kelvin: Array

    @property
    def is_stable(self) -> Array:
        """The (replicas, frames) mask of the frames that hold values."""
        return np.isfinite(self.potential_kcal_per_mol)


def build_extended_chain(bead_count: int) -> Array:
    """Return the (bead_count, 3) positions in Å of a flat zigzag with the bonds and angles of a β strand."""
    bead_indices = np.arange(bead_count)
    return np.column_stack([3.3 * bead_indices, 1.9 * (bead_indices % 2), np.zeros(bead_count)])


class LangevinIntegrator:
    """Integrates at the temperature, mass, time step and friction of the model's config.

    Args:
        model: The force field. On the CPU, each replica runs in a compiled kernel on its own thread. On a GPU,
            all replicas advance together.
        sequence: The one-letter sequence, which a model of one protein does not need.
        batched: Advance all replicas together through the torch model and autograd, without compiled kernels.
    """

    def __init__(self, model: CGSchNet, sequence: str | None = None, *, batched: bool = False) -> None:
        config = model.config
        self._model = model
        self._sequence = sequence
        self._use_triton = not batched and supports_triton(model.device) and model.dtype == torch.float32
        self._tables = None if batched or model.device.type != "cpu" else tabulate_force_field(model, sequence)
        self._batched_integrator: BatchedIntegrator | None = None
        thermal_energy = BOLTZMANN_KCAL_PER_MOL_KELVIN * config.temperature_kelvin * KCAL_PER_MOL_IN_MD_UNITS
        self._thermal_speed = math.sqrt(thermal_energy / config.mass_dalton)
        half_step_ps = config.step_fs / 2000
        velocity_decay = math.exp(-2 * half_step_ps * config.friction_per_ps)
        self._coefficients = BAOABCoefficients(
            half_step_ps=half_step_ps,
            force_scale=half_step_ps * KCAL_PER_MOL_IN_MD_UNITS / config.mass_dalton,
            velocity_decay=velocity_decay,
            noise_scale=self._thermal_speed * math.sqrt(1 - velocity_decay**2),
        )

    def initialize_state(self, xyz_angstrom: Array, seed: int) -> IntegratorState:
        """Return a state at `xyz_angstrom` (replicas, beads, 3) with thermal velocities drawn from `seed`."""
        positions = np.array(xyz_angstrom, dtype=np.float64, order="C")
        replica_count = len(positions)
        generators = [np.random.default_rng([seed, replica]) for replica in range(replica_count)]
        velocities = [generator.normal(scale=self._thermal_speed, size=positions.shape[1:]) for generator in generators]
        return IntegratorState(
            positions=positions,
            velocities=np.array(velocities),
            generators=generators,
            step_counts=np.zeros(replica_count, dtype=np.int64),
            is_stable=np.ones(replica_count, dtype=bool),
        )

    def compute_energy_and_forces(self, xyz_angstrom: Array) -> tuple[Array, Array]:
        """Return the CPU kernel's energies (kcal/mol) and forces (kcal/mol/Å) of `xyz_angstrom` (frames, beads, 3)."""
        assert self._tables is not None
        positions = np.array(xyz_angstrom, dtype=np.float64, order="C")
        buffers = allocate_schnet_buffers(self._tables[0])
        forces = np.zeros_like(positions)
        energies = np.zeros((len(positions), 1, 2))
        no_steps = np.zeros((1, 0, *positions.shape[1:]), np.float32)
        unused_frames = np.zeros(positions[:1].shape, np.float32)
        unused_velocities = np.zeros_like(positions[0])
        for frame_positions, frame_forces, frame_energies in zip(positions, forces, energies, strict=True):
            integrate_baoab(
                *self._tables, buffers, self._coefficients, frame_positions, unused_velocities, frame_forces, no_steps,
                unused_frames, frame_energies,
            )  # fmt: skip
        return energies[:, 0, 0], forces

    def run(self, state: IntegratorState, frame_count: int, stride: int) -> SimulationFrames:
        """Advance `state` in place by `frame_count` × `stride` steps, and return a frame after every `stride` steps."""
        if self._tables is None:
            xyz, energies = self._get_batched_integrator(state.positions.shape).run(state, frame_count, stride)
        else:
            replica_count, bead_count, _ = state.positions.shape
            xyz = np.full((replica_count, frame_count, bead_count, 3), np.nan, dtype=np.float32)
            energies = np.full((replica_count, frame_count, 2), np.nan)
            map_in_threads(
                lambda replica: self._run_replica(state, replica, stride, xyz[replica], energies[replica]),
                np.flatnonzero(state.is_stable).tolist(),
            )
        kelvin_per_squared_speed = self._model.config.temperature_kelvin / self._thermal_speed**2
        return SimulationFrames(xyz, energies[..., 0], energies[..., 1] * kelvin_per_squared_speed)

    def _run_replica(self, state: IntegratorState, replica: int, stride: int, xyz: Array, energies: Array) -> None:
        assert self._tables is not None
        buffers = allocate_schnet_buffers(self._tables[0])
        positions = state.positions[replica]
        forces = np.empty_like(positions)
        frames_per_call = max(1, _NOISE_VALUES_PER_CALL // (stride * positions.size))
        for first_frame in range(0, len(xyz), frames_per_call):
            frames = slice(first_frame, first_frame + frames_per_call)
            noise_shape = (len(xyz[frames]), stride, *positions.shape)
            noise = state.generators[replica].standard_normal(noise_shape, dtype=np.float32)
            stable_step_count = integrate_baoab(
                *self._tables, buffers, self._coefficients, positions, state.velocities[replica], forces, noise,
                xyz[frames], energies[frames],
            )  # fmt: skip
            state.step_counts[replica] += stable_step_count
            if stable_step_count < len(noise) * stride:
                state.is_stable[replica] = False
                return

    def _get_batched_integrator(self, shape: tuple[int, ...]) -> BatchedIntegrator:
        if self._batched_integrator is None or self._batched_integrator.shape != shape:
            self._batched_integrator = BatchedIntegrator(
                self._model, self._sequence, self._coefficients, shape, use_triton=self._use_triton
            )
        return self._batched_integrator
