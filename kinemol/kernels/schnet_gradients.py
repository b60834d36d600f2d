"""The gradients of the spline convolution with respect to its coefficients and its basis weights."""

from kinemol.kernels.jit import jit_kernel
from kinemol.kernels.schnet import load_pair_product
from kinemol.kernels.simd import LANE_COUNT, accumulate_vector, broadcast_element, load_vector, splat, sum_lanes
from kinemol.utils.arrays import Array


@jit_kernel
def accumulate_spline_gradient(
    pairs: Array, basis_weights: Array, features: Array, gradient: Array, output: Array
) -> None:
    """Add the gradient with respect to the spline coefficients to `output`.

    Args:
        pairs: The two beads and the first knot of each pair, with shape (pairs, 3).
        basis_weights: The four B-spline values of each pair, with shape (pairs, 4).
        features: The convolution's input, with shape (beads, width).
        gradient: The gradient of the convolution's output, with shape (beads, width).
        output: Shape (knots, width).
    """
    width = features.shape[1]
    for pair in range(len(pairs)):
        first_offset = pairs[pair, 0] * width
        second_offset = pairs[pair, 1] * width
        knot_offset = pairs[pair, 2] * width
        for column in range(0, width, LANE_COUNT):
            product = load_pair_product(features, gradient, first_offset + column, second_offset + column)
            for basis_index in range(4):
                weight = broadcast_element(basis_weights, 4 * pair + basis_index)
                accumulate_vector(output, knot_offset + basis_index * width + column, weight * product)


@jit_kernel
def compute_basis_weight_gradient(pairs: Array, spline: Array, features: Array, gradient: Array, output: Array) -> None:
    """Write the gradient with respect to each pair's four B-spline values to `output`.

    Args:
        pairs: The two beads and the first knot of each pair, with shape (pairs, 3).
        spline: The spline coefficients, with shape (knots, width).
        features: The convolution's input, with shape (beads, width).
        gradient: The gradient of the convolution's output, with shape (beads, width).
        output: Shape (pairs, 4).
    """
    width = features.shape[1]
    for pair in range(len(pairs)):
        first_offset = pairs[pair, 0] * width
        second_offset = pairs[pair, 1] * width
        knot_offset = pairs[pair, 2] * width
        sum0 = sum1 = sum2 = sum3 = splat(0)
        for column in range(0, width, LANE_COUNT):
            product = load_pair_product(features, gradient, first_offset + column, second_offset + column)
            offset = knot_offset + column
            sum0 = sum0 + product * load_vector(spline, offset)
            sum1 = sum1 + product * load_vector(spline, offset + width)
            sum2 = sum2 + product * load_vector(spline, offset + 2 * width)
            sum3 = sum3 + product * load_vector(spline, offset + 3 * width)
        output[pair, 0] = sum_lanes(sum0)
        output[pair, 1] = sum_lanes(sum1)
        output[pair, 2] = sum_lanes(sum2)
        output[pair, 3] = sum_lanes(sum3)
