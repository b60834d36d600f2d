"""Integrating a MarS-FM network from its source to conformations."""

import math
from collections.abc import Callable
from functools import lru_cache

import numpy as np
import torch
from torch import Tensor

from kinemol.inference.sampling.conditioning import to_float_tensor
from kinemol.inference.sampling.ode_solvers import integrate_ode
from kinemol.modeling.marsfm.model import MarsFM
from kinemol.modeling.marsfm.network import MarsFMConditioning, TrunkContext
from kinemol.utils.arrays import Array, DeviceArray
from kinemol.utils.device import autocast_bfloat16
from kinemol.utils.parallel import map_in_torch_threads

_RESIDUES_PER_THREAD = 1 << 11


class FlowIntegrator:
    """The flow from some start structures. The trunk runs once for each time, however many states are integrated.

    Args:
        model: The flow model, on the device that runs it.
        conditioning: The start structures.
        use_reference_solver: Use the original's adaptive float32 solver, which pools its error over the batch.
    """

    def __init__(self, model: MarsFM, conditioning: MarsFMConditioning, *, use_reference_solver: bool = False) -> None:
        conditioning = conditioning.to(model.device)
        self._model = model
        self._conditioning = conditioning
        self._solver = "dopri5" if use_reference_solver else model.config.solver
        self._use_bfloat16 = model.config.bfloat16 and not use_reference_solver
        # Only a single start serves several batches, and only fixed steps return to the same times.
        is_reusable = conditioning.start_flow_state.shape[:-2] == (1,) and self._solver != "dopri5"
        self._get_context: Callable[[float], TrunkContext] = lru_cache(maxsize=None if is_reusable else 1)(
            lambda time: model.model.compute_context(conditioning, torch.tensor([time], device=model.device))
        )

    def __call__(
        self, initial_states: DeviceArray, free_slot_mask: Array | None = None, rtol: float = 1e-3
    ) -> DeviceArray:
        """Integrate flow states from time 0 to 1.

        Args:
            initial_states: (starts, samples, residues, 21). A tensor must be on the model's device.
            free_slot_mask: (residues, 21). Slots outside it keep their initial values.
            rtol: The relative tolerance of the adaptive solver.

        Returns:
            The final states, with the shape and array library of `initial_states`.
        """
        start_count, sample_count, residue_count, _ = initial_states.shape
        part_count = math.ceil(start_count * sample_count * residue_count / _RESIDUES_PER_THREAD)
        part_count = min(part_count, start_count if start_count > 1 else sample_count)
        is_host_work = self._model.device.type == "cpu" and isinstance(initial_states, np.ndarray)
        is_separable = self._solver != "dopri5" and self._conditioning.start_flow_state.ndim <= 3
        if part_count == 1 or not is_host_work or not is_separable:
            return self._integrate(initial_states, free_slot_mask, rtol)

        # On a CPU, threads that each take whole samples are faster than threads that share every product.
        def integrate_samples(states: Array) -> Array:
            return self._integrate(states, free_slot_mask, rtol)

        def integrate_starts(start_indices: Array) -> Array:
            conditioning = self._conditioning.map_tensors(lambda tensor: tensor[torch.from_numpy(start_indices)])
            flow = FlowIntegrator(self._model, conditioning)
            return flow._integrate(initial_states[start_indices], free_slot_mask, rtol)

        if start_count == 1:
            sample_groups = np.array_split(initial_states, part_count, axis=1)
            return np.hstack(map_in_torch_threads(integrate_samples, sample_groups))
        start_groups = np.array_split(np.arange(start_count), part_count)
        return np.concatenate(map_in_torch_threads(integrate_starts, start_groups))

    @torch.no_grad()
    def _integrate(self, initial_states: DeviceArray, free_slot_mask: Array | None, rtol: float) -> DeviceArray:
        device = self._model.device
        velocity_mask = 1.0 if free_slot_mask is None else to_float_tensor(free_slot_mask).to(device)

        def compute_velocity(time: float, states: Tensor) -> Tensor:
            with autocast_bfloat16(device, self._use_bfloat16):
                return self._model.model(states, self._get_context(time)) * velocity_mask

        is_tensor = isinstance(initial_states, Tensor)
        states = initial_states if is_tensor else to_float_tensor(initial_states).to(device)
        with torch.autocast(device.type, enabled=False):  # torch keeps the cast weights until the outermost one ends
            states = integrate_ode(compute_velocity, states, self._solver, self._model.config.solver_steps, rtol)
        return states if is_tensor else states.cpu().numpy()
