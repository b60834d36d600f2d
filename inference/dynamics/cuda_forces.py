"""CGSchNet's energies and forces through the Triton kernels. The dense layers are the torch model's own."""

import copy
import math
from typing import Any

import torch
import triton
from torch import Tensor

from kinemol.inference.dynamics.tabulation import tabulate_force_field
from kinemol.kernels.cuda import LAUNCH_OPTIONS, force_field
from kinemol.kernels.langevin import STABLE_BOND_RANGE_ANGSTROM
from kinemol.modeling.cgschnet.model import CGSchNet, InteractionBlock
from kinemol.utils.constants import CALPHA_BOND_LENGTH_ANGSTROM

_MIN_BEAD_VOLUME_CUBIC_ANGSTROM = 30.0  # a quarter of a residue's; a chain that packs denser has collapsed
_NEIGHBORS_PER_TILE = 4


class _SplineConvolution(torch.autograd.Function):
    """The backward pass also accumulates the evaluator's pair slopes."""

    @staticmethod
    def forward(context: Any, evaluator: TritonForceEvaluator, spline: Tensor, features: Tensor) -> Tensor:
        context.evaluator = evaluator
        context.save_for_backward(spline, features)
        return evaluator.convolve_neighbors(spline, features)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[None, None, Tensor]:
        spline, features = context.saved_tensors
        return None, None, context.evaluator.convolve_neighbors(spline, gradients[0].contiguous(), features)


class TritonForceEvaluator:
    """Evaluates a fixed number of replicas without synchronising with the host."""

    def __init__(self, model: CGSchNet, sequence: str | None, replica_count: int) -> None:
        network, chain = tabulate_force_field(model, sequence)
        self._model = copy.deepcopy(model).requires_grad_(False)
        self._types = model.get_bead_type_ids(sequence)
        self._cutoff = chain.cutoff

        def upload(values: Any) -> Tensor:
            return torch.tensor(values, dtype=torch.float32, device=model.device).contiguous()

        splines = upload(network.splines[..., : model.config.width])
        self._splines = dict(zip(self._model.layers, splines, strict=True))
        self._priors = [upload(table) for table in (chain.bonds, chain.angles, chain.dihedrals, chain.repulsion)]
        cutoff_volume = 4 / 3 * math.pi * chain.cutoff**3
        capacity = min(len(self._types), cutoff_volume / _MIN_BEAD_VOLUME_CUBIC_ANGSTROM)
        self._capacity = triton.next_power_of_2(max(32, math.ceil(capacity)))
        self._grid = (replica_count * len(self._types),)
        self._distances = splines.new_empty(*self._grid, self._capacity)
        self._slopes = torch.empty_like(self._distances)
        self._neighbors = torch.empty_like(self._distances, dtype=torch.int32)
        self._neighbor_counts = self._neighbors.new_empty(self._grid)

    def convolve_neighbors(self, spline: Tensor, inputs: Tensor, forward_features: Tensor | None = None) -> Tensor:
        """Convolve (beads, width) `inputs`. With `forward_features`, this is the backward pass."""
        output = torch.empty_like(inputs)
        interval_count, width = len(spline) - 3, inputs.shape[1]
        force_field.convolve_neighbors[self._grid](
            spline, self._neighbors, self._distances, self._neighbor_counts, inputs, output, forward_features,
            self._slopes, interval_count / self._cutoff, interval_count, self._capacity, width,
            triton.next_power_of_2(width), _NEIGHBORS_PER_TILE, is_backward=forward_features is not None,
            **LAUNCH_OPTIONS,
        )  # fmt: skip
        return output

    def _convolve_layer(self, layer: InteractionBlock, features: Tensor) -> Tensor:
        return _SplineConvolution.apply(self, self._splines[layer], features)

    def __call__(self, xyz_angstrom: Tensor) -> tuple[Tensor, Tensor]:
        """Return the energies (replicas,) and forces of contiguous (replicas, beads, 3) positions.

        The energy of an unstable replica is NaN.
        """
        model, bead_count = self._model, len(self._types)
        pair_arrays = self._neighbors, self._distances, self._slopes, self._neighbor_counts
        volumes = self._distances.new_empty(xyz_angstrom.shape[:2])
        force_field.list_neighbors[self._grid](
            xyz_angstrom,
            *pair_arrays,
            volumes,
            self._cutoff,
            CALPHA_BOND_LENGTH_ANGSTROM**3,
            bead_count,
            self._capacity,
            **LAUNCH_OPTIONS,
        )
        with torch.enable_grad():
            features = model.embed_beads(self._types, volumes.requires_grad_()[:, :-3]).requires_grad_()
            network_energies = model.compute_bead_energies(features, self._convolve_layer)
            volume_slopes, _ = torch.autograd.grad(network_energies.sum(), (volumes, features), materialize_grads=True)
        forces = torch.empty_like(xyz_angstrom)
        energies = xyz_angstrom.new_empty(volumes.shape)
        force_field.compute_forces[self._grid](
            xyz_angstrom,
            *pair_arrays,
            volume_slopes.contiguous(),
            network_energies.detach(),
            *self._priors,
            forces,
            energies,
            self._cutoff,
            CALPHA_BOND_LENGTH_ANGSTROM**3,
            *STABLE_BOND_RANGE_ANGSTROM,
            bead_count,
            self._capacity,
            model.config.dihedral_order,
            **LAUNCH_OPTIONS,
        )
        return energies.sum(dim=1), forces
