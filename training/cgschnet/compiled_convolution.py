"""The twice differentiable convolution for training on a CPU. It uses splines, and no array of pairs × width.

Everything derives from one form, T = Σ pairs Σ k weight[pair, k] · spline[knot + k] · (gᵢ hⱼ + gⱼ hᵢ), which is linear
in each of its four arguments: the spline coefficients, the basis weights, the features h and the gradient g. The
convolution is ∂T/∂g, and every derivative of a partial derivative is another partial derivative.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from kinemol.kernels.schnet import convolve_spline_filters
from kinemol.kernels.schnet_gradients import accumulate_spline_gradient, compute_basis_weight_gradient
from kinemol.kernels.simd import LANE_COUNT
from kinemol.modeling.cgschnet.model import CGSchNet, ContinuousFilterConvolution, InteractionBlock
from kinemol.utils.arrays import Array

_INTERVAL_COUNT = 192
_SPLINE_ARGUMENT_INDEX = 0
_WEIGHTS_ARGUMENT_INDEX = 1
# Maps (1, t, t², t³) to the values of the four cubic B-splines that are non-zero on an interval.
_BSPLINE_MATRIX = torch.tensor([[1, 4, 1, 0], [-3, 0, 3, 0], [3, -6, 3, 0], [-1, 3, -3, 1]]) / 6


class _PartialDerivative(torch.autograd.Function):
    """The derivative of T with respect to the argument that is None."""

    @staticmethod
    def forward(context: Any, pairs: Array, *arguments: Tensor | None) -> Tensor:
        context.pairs = pairs
        context.save_for_backward(*arguments)
        argument_index = [argument is None for argument in arguments].index(True)
        operands = [argument.detach().contiguous().numpy() for argument in arguments if argument is not None]
        if argument_index == _SPLINE_ARGUMENT_INDEX:
            output = torch.zeros(_INTERVAL_COUNT + 3, operands[-1].shape[1])
            accumulate_spline_gradient(pairs, *operands, output.numpy())
        elif argument_index == _WEIGHTS_ARGUMENT_INDEX:
            output = torch.empty(len(pairs), 4)
            compute_basis_weight_gradient(pairs, *operands, output.numpy())
        else:  # T is symmetric in h and g
            spline, basis_weights, features = operands
            output = torch.empty(features.shape)
            convolve_spline_filters(spline, pairs, basis_weights, features, output.numpy())
        return output

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        arguments = [gradient if argument is None else argument for argument in context.saved_tensors]
        gradients: list[Tensor | None] = [None] * len(arguments)
        for index, needs_gradient in enumerate(context.needs_input_grad[1:]):
            if needs_gradient:
                gradients[index] = _PartialDerivative.apply(
                    context.pairs, *arguments[:index], None, *arguments[index + 1 :]
                )
        return None, *gradients


class CompiledConvolution(ContinuousFilterConvolution):
    """The convolution over one list of bead pairs, computed by the numba kernels.

    Args:
        model: The force field, whose cutoff is the range of the splines.
        first_indices: The first bead of each pair, with shape (pairs,).
        second_indices: The second bead of each pair, with shape (pairs,).
        distances: The pair distances in Å, with shape (pairs,).
    """

    def __init__(self, model: CGSchNet, first_indices: Tensor, second_indices: Tensor, distances: Tensor) -> None:
        knot_positions = distances * (_INTERVAL_COUNT / model.config.cutoff_angstrom)
        knot_indices = knot_positions.detach().long().clamp(0, _INTERVAL_COUNT - 1)
        fraction = knot_positions - knot_indices
        powers = torch.stack([torch.ones_like(fraction), fraction, fraction * fraction, fraction * fraction * fraction])
        self._basis_weights = powers.T @ _BSPLINE_MATRIX
        self._pairs = torch.stack([first_indices, second_indices, knot_indices], dim=1).numpy().astype(np.int32)

    def __call__(self, layer: InteractionBlock, features: Tensor) -> Tensor:
        """Convolve `features`, with shape (beads, width), with the filter of `layer`."""
        spline = layer.compute_spline_coefficients(_INTERVAL_COUNT)
        return _PartialDerivative.apply(self._pairs, spline, self._basis_weights, features, None)


def select_convolution_backend(model: CGSchNet) -> type[ContinuousFilterConvolution]:
    """Return the compiled convolution if it supports the device, dtype and width of `model`, else the torch one."""
    is_supported = model.device.type == "cpu" and model.dtype == torch.float32 and model.config.width % LANE_COUNT == 0
    return CompiledConvolution if is_supported else ContinuousFilterConvolution
