"""BAOAB steps of all replicas at once, in torch. With the Triton kernels, a step is replayed as one CUDA graph."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from kinemol.inference.dynamics.integrator_state import IntegratorState
from kinemol.kernels.langevin import STABLE_BOND_RANGE_ANGSTROM, BAOABCoefficients
from kinemol.modeling.cgschnet.model import CGSchNet
from kinemol.utils.arrays import Array
from kinemol.utils.parallel import map_in_threads

_NOISE_VALUES_PER_BLOCK = 1 << 21
_MIN_NOISE_VALUES_PER_THREAD = 1 << 14


def _evaluate_with_autograd(model: CGSchNet, sequence: str | None, xyz_angstrom: Tensor) -> tuple[Tensor, Tensor]:
    """Return the energies, NaN for an unstable replica, and the forces of (replicas, beads, 3) positions."""
    bonds = xyz_angstrom.diff(dim=1).norm(dim=-1)
    is_stable = ((bonds > STABLE_BOND_RANGE_ANGSTROM[0]) & (bonds < STABLE_BOND_RANGE_ANGSTROM[1])).all(dim=1)
    # Centred, since single precision would otherwise fade as the chain drifts.
    output = model(xyz_angstrom - xyz_angstrom.mean(dim=1, keepdim=True), sequence)
    return torch.where(is_stable, output.energy.detach(), torch.nan), output.forces.detach()


class BatchedIntegrator:
    """Owns the state of the replicas on the model's device, in tensors that it updates in place."""

    def __init__(
        self,
        model: CGSchNet,
        sequence: str | None,
        step: BAOABCoefficients,
        shape: tuple[int, ...],
        *,
        use_triton: bool,
    ) -> None:
        """`shape` is (replicas, beads, 3). Without `use_triton`, forces come from autograd."""
        self.shape, self._step = shape, step
        self._xyz, self._velocities, self._forces, self._midstep_velocities = torch.zeros(
            4, *shape, dtype=torch.float64, device=model.device
        )
        self._noise = torch.zeros_like(self._xyz, dtype=torch.float32)
        self._energies = self._xyz.new_zeros(shape[0])
        self._step_counts = torch.zeros_like(self._energies, dtype=torch.int64)
        self._is_stable = torch.ones_like(self._energies, dtype=torch.bool)
        self._evaluate: Callable[[Tensor], tuple[Tensor, Tensor]] = partial(_evaluate_with_autograd, model, sequence)
        self._graph: torch.cuda.CUDAGraph | None = None
        if use_triton:
            from kinemol.inference.dynamics.cuda_forces import TritonForceEvaluator

            self._evaluate = TritonForceEvaluator(model, sequence, shape[0])
            with torch.cuda.device_of(self._xyz):
                self._take_step()  # compiles the kernels, which cannot happen during the capture
                self._graph = torch.cuda.CUDAGraph()
                with torch.cuda.graph(self._graph, stream=torch.cuda.Stream(), capture_error_mode="thread_local"):
                    self._take_step()

    def _update_forces(self) -> None:
        energies, forces = self._evaluate(self._xyz)
        self._energies.copy_(energies)
        self._forces.copy_(forces)
        self._is_stable &= self._energies.abs() < torch.inf

    def _take_step(self) -> None:
        step = self._step
        self._velocities.add_(self._forces, alpha=step.force_scale)
        torch.add(
            step.velocity_decay * self._velocities, self._noise, alpha=step.noise_scale, out=self._midstep_velocities
        )
        self._xyz.add_(self._velocities + self._midstep_velocities, alpha=step.half_step_ps)
        self._update_forces()
        torch.add(self._midstep_velocities, self._forces, alpha=step.force_scale, out=self._velocities)
        self._step_counts += self._is_stable

    def _draw_noise(self, generators: Sequence[np.random.Generator], step_count: int) -> Iterator[Tensor]:
        """Yield each step's (replicas, beads, 3) noise. A block is drawn while the device works on the one before."""
        block_size = max(1, _NOISE_VALUES_PER_BLOCK // self._noise.numel())
        for first_step in range(0, step_count, block_size):
            block = np.empty((self.shape[0], min(block_size, step_count - first_step), *self.shape[1:]), np.float32)

            def fill_rows(replicas: Array, block: Array = block) -> None:
                for replica in replicas:
                    generators[replica].standard_normal(dtype=np.float32, out=block[replica])

            part_count = min(len(block), 16, 1 + block.size // _MIN_NOISE_VALUES_PER_THREAD)
            map_in_threads(fill_rows, np.array_split(np.arange(len(block)), part_count))
            yield from torch.from_numpy(block).to(self._noise.device).unbind(1)

    def run(self, state: IntegratorState, frame_count: int, stride: int) -> tuple[Array, Array]:
        """Advance `state` in place by `frame_count` × `stride` steps.

        Returns:
            Positions in Å, (replicas, frames, beads, 3); and each frame's potential energy and mean squared velocity,
            (replicas, frames, 2). Both are NaN from the step at which a replica becomes unstable.
        """
        mirrored_arrays = [
            (self._xyz, state.positions),
            (self._velocities, state.velocities),
            (self._step_counts, state.step_counts),
            (self._is_stable, state.is_stable),
        ]
        for tensor, array in mirrored_arrays:
            tensor.copy_(torch.from_numpy(array))
        frames = self._noise.new_empty(self.shape[0], frame_count, *self.shape[1:])
        energies = self._xyz.new_empty(self.shape[0], frame_count, 2)
        take_step = self._take_step if self._graph is None else self._graph.replay
        with torch.cuda.device_of(self._xyz):
            self._update_forces()
            for step_number, noise in enumerate(self._draw_noise(state.generators, frame_count * stride), 1):
                self._noise.copy_(noise)
                take_step()
                if step_number % stride == 0:
                    frame = step_number // stride - 1
                    mean_squares = self._midstep_velocities.square().mean(dim=(1, 2))
                    recorded = torch.stack([self._energies, mean_squares], dim=1)
                    frames[:, frame] = torch.where(self._is_stable[:, None, None], self._xyz, torch.nan)
                    energies[:, frame] = torch.where(self._is_stable[:, None], recorded, torch.nan)
        for tensor, array in mirrored_arrays:
            array[...] = tensor.cpu().numpy()
        return frames.cpu().numpy(), energies.cpu().numpy()
