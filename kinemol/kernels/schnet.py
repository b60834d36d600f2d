"""The compiled SchNet of one replica: its energy, and its analytic derivative with respect to each pair distance."""

from typing import Any, NamedTuple

import numpy as np

from kinemol.kernels.force_field_tables import SchNetTables
from kinemol.kernels.jit import jit_inline_helper, jit_inner, jit_kernel
from kinemol.kernels.simd import (
    LANE_COUNT,
    accumulate_vector,
    apply_dense_layer,
    approximate_tanh,
    broadcast_element,
    copy_aligned,
    load_vector,
    splat,
    store_vector,
    sum_lanes,
)
from kinemol.utils.arrays import Array


class SchNetBuffers(NamedTuple):
    """The activations of one replica. Each thread needs a separate set."""

    sources: Array  # (layers, rows, width) inputs of the convolutions
    mixed: Array  # (layers, rows, width) outputs of the tanh
    scratch: Array  # (4, rows, width)
    hidden: Array  # (rows, head width)
    zero: Array  # (width,) the bias of a matrix that has none
    volumes: Array  # (rows + 1,) signed volumes of four consecutive beads


def allocate_schnet_buffers(network: SchNetTables) -> SchNetBuffers:
    """Return aligned buffers for one thread that evaluates `network`."""
    layer_count = len(network.splines)
    row_count, width = network.embedded.shape
    buffers = SchNetBuffers(
        sources=copy_aligned(np.zeros((layer_count, row_count, width))),
        mixed=copy_aligned(np.zeros((layer_count, row_count, width))),
        scratch=copy_aligned(np.zeros((4, row_count, width))),
        hidden=copy_aligned(np.zeros((row_count, len(network.readout)))),
        zero=copy_aligned(np.zeros(width)),
        volumes=copy_aligned(np.zeros(row_count + 1)),
    )
    buffers.sources[0] = network.first_source
    return buffers


@jit_inline_helper
def load_pair_product(features: Array, gradient: Array, first_offset: int, second_offset: int) -> Any:
    """Return the vector gᵢ hⱼ + gⱼ hᵢ of `gradient` g and `features` h, at the offsets of a pair's beads i and j."""
    first_term = load_vector(gradient, first_offset) * load_vector(features, second_offset)
    return first_term + load_vector(gradient, second_offset) * load_vector(features, first_offset)


@jit_inner
def _fill_with_zeros(array: Array) -> None:
    for offset in range(0, array.size, LANE_COUNT):
        store_vector(array, offset, splat(0))


@jit_kernel
def convolve_spline_filters(spline: Array, pairs: Array, basis_weights: Array, features: Array, output: Array) -> None:
    """Evaluate each pair's filter, multiply it by the neighbour's features and sum, in both directions.

    Args:
        spline: The spline coefficients, with shape (knots, width).
        pairs: The two beads and the first knot of each pair, with shape (pairs, 3).
        basis_weights: One row per pair, which starts with the four B-spline values.
        features: Shape (beads, width).
        output: Receives the sums, with shape (beads, width).
    """
    width = features.shape[1]
    stride = basis_weights.shape[1]
    _fill_with_zeros(output)
    for pair in range(len(pairs)):
        first_offset = pairs[pair, 0] * width
        second_offset = pairs[pair, 1] * width
        knot_offset = pairs[pair, 2] * width
        weight0 = broadcast_element(basis_weights, stride * pair)
        weight1 = broadcast_element(basis_weights, stride * pair + 1)
        weight2 = broadcast_element(basis_weights, stride * pair + 2)
        weight3 = broadcast_element(basis_weights, stride * pair + 3)
        for column in range(0, width, LANE_COUNT):
            offset = knot_offset + column
            filter_value = weight0 * load_vector(spline, offset) + weight1 * load_vector(spline, offset + width)
            filter_value = (
                filter_value
                + weight2 * load_vector(spline, offset + 2 * width)
                + weight3 * load_vector(spline, offset + 3 * width)
            )
            accumulate_vector(
                output, first_offset + column, filter_value * load_vector(features, second_offset + column)
            )
            accumulate_vector(
                output, second_offset + column, filter_value * load_vector(features, first_offset + column)
            )


@jit_inner
def _backpropagate_convolution(
    spline: Array,
    pairs: Array,
    basis_weights: Array,
    features: Array,
    gradient: Array,
    output: Array,
    slopes: Array,
    needs_input_gradient: bool,
) -> None:
    """Add each pair's distance derivative to `slopes`, and optionally write the gradient of `features` to `output`."""
    width = features.shape[1]
    _fill_with_zeros(output)
    for pair in range(len(pairs)):
        first_offset = pairs[pair, 0] * width
        second_offset = pairs[pair, 1] * width
        knot_offset = pairs[pair, 2] * width
        weight0 = broadcast_element(basis_weights, 8 * pair)
        weight1 = broadcast_element(basis_weights, 8 * pair + 1)
        weight2 = broadcast_element(basis_weights, 8 * pair + 2)
        weight3 = broadcast_element(basis_weights, 8 * pair + 3)
        slope0 = broadcast_element(basis_weights, 8 * pair + 4)
        slope1 = broadcast_element(basis_weights, 8 * pair + 5)
        slope2 = broadcast_element(basis_weights, 8 * pair + 6)
        slope3 = broadcast_element(basis_weights, 8 * pair + 7)
        slope = splat(0)
        for column in range(0, width, LANE_COUNT):
            offset = knot_offset + column
            knot0 = load_vector(spline, offset)
            knot1 = load_vector(spline, offset + width)
            knot2 = load_vector(spline, offset + 2 * width)
            knot3 = load_vector(spline, offset + 3 * width)
            first_gradient = load_vector(gradient, first_offset + column)
            second_gradient = load_vector(gradient, second_offset + column)
            filter_slope = slope0 * knot0 + slope1 * knot1 + slope2 * knot2 + slope3 * knot3
            slope = slope + filter_slope * load_pair_product(
                features, gradient, first_offset + column, second_offset + column
            )
            if needs_input_gradient:
                filter_value = weight0 * knot0 + weight1 * knot1 + weight2 * knot2 + weight3 * knot3
                accumulate_vector(output, first_offset + column, filter_value * second_gradient)
                accumulate_vector(output, second_offset + column, filter_value * first_gradient)
        slopes[pair] += sum_lanes(slope)


@jit_inner
def _apply_tanh(array: Array) -> None:
    for offset in range(0, array.size, LANE_COUNT):
        store_vector(array, offset, approximate_tanh(load_vector(array, offset)))


@jit_inner
def _backpropagate_tanh(activations: Array, gradient: Array) -> None:
    for offset in range(0, gradient.size, LANE_COUNT):
        activation = load_vector(activations, offset)
        store_vector(gradient, offset, load_vector(gradient, offset) * (splat(1) - activation * activation))


@jit_inner
def _add_bias(array: Array, bias: Array) -> None:
    for row_offset in range(0, array.size, len(bias)):
        for column in range(0, len(bias), LANE_COUNT):
            accumulate_vector(array, row_offset + column, load_vector(bias, column))


@jit_inner
def _apply_readout(hidden: Array, readout: Array, bead_count: int) -> float:
    """Return the energy, and replace `hidden` with the energy's gradient with respect to it."""
    energy = splat(0)
    for row_offset in range(0, bead_count * len(readout), len(readout)):
        for column in range(0, len(readout), LANE_COUNT):
            activation = approximate_tanh(load_vector(hidden, row_offset + column))
            weight = load_vector(readout, column)
            energy = energy + weight * activation
            store_vector(hidden, row_offset + column, weight * (splat(1) - activation * activation))
    return sum_lanes(energy)


@jit_inner
def _embed_beads(network: SchNetTables, volumes: Array, features: Array) -> None:
    width = features.shape[1]
    for offset in range(0, features.size, LANE_COUNT):
        store_vector(features, offset, load_vector(network.embedded, offset))
    for bead in range(len(network.twist)):
        volume = broadcast_element(volumes, bead + 1)
        previous_volume = broadcast_element(volumes, bead)
        for column in range(0, width, LANE_COUNT):
            offset = bead * width + column
            twist_offset = 2 * bead * width + column
            value = load_vector(features, offset) + volume * load_vector(network.twist, twist_offset)
            store_vector(features, offset, value + previous_volume * load_vector(network.twist, twist_offset + width))


@jit_inner
def _backpropagate_embedding(twist: Array, gradient: Array, volumes: Array) -> None:
    width = gradient.shape[1]
    for bead in range(1, len(twist)):
        slope = splat(0)
        for column in range(0, width, LANE_COUNT):
            slope = slope + load_vector(gradient, (bead - 1) * width + column) * load_vector(
                twist, 2 * (bead - 1) * width + column
            )
            slope = slope + load_vector(gradient, bead * width + column) * load_vector(
                twist, (2 * bead + 1) * width + column
            )
        volumes[bead] = sum_lanes(slope)


@jit_inner
def evaluate_schnet(
    network: SchNetTables, buffers: SchNetBuffers, bead_count: int, pairs: Array, basis_weights: Array, slopes: Array
) -> float:
    """Return the network's energy in kcal/mol, and compute its derivatives.

    Args:
        network: The weights.
        buffers: The activations. `volumes` holds the signed volumes, with two zeros at each end, and receives the
            derivatives with respect to them.
        bead_count: The number of rows that are not padding.
        pairs: The two beads and the first knot of each pair, with shape (pairs, 3).
        basis_weights: The four B-spline values of each pair and then their four derivatives, with shape (pairs, 8).
        slopes: The derivative with respect to each pair's distance is added to it.
    """
    layer_count = len(network.splines)
    width = network.embedded.shape[1]
    zero = buffers.zero
    has_twist = len(network.twist) > 0
    features = buffers.scratch[0]
    first_scratch = buffers.scratch[1]
    second_scratch = buffers.scratch[2]
    gradient = buffers.scratch[3]
    _embed_beads(network, buffers.volumes, features)
    for layer in range(layer_count):
        source = buffers.sources[layer]
        mixed = buffers.mixed[layer]
        matrices = network.forward[layer]
        biases = network.biases[layer]
        if layer or has_twist:
            apply_dense_layer(features, matrices[0], zero, 0, source)
        convolve_spline_filters(network.splines[layer], pairs, basis_weights, source, first_scratch)
        apply_dense_layer(first_scratch, matrices[1], biases[1], 0, mixed)
        _apply_tanh(mixed)
        _add_bias(features, biases[2])
        apply_dense_layer(mixed, matrices[2], features, width, features)
    apply_dense_layer(features, network.head_forward, network.head_bias, 0, buffers.hidden)
    energy = _apply_readout(buffers.hidden, network.readout, bead_count)
    apply_dense_layer(buffers.hidden, network.head_backward, zero, 0, gradient)
    for layer in range(layer_count - 1, -1, -1):
        matrices = network.backward[layer]
        needs_input_gradient = layer > 0 or has_twist
        apply_dense_layer(gradient, matrices[2], zero, 0, first_scratch)
        _backpropagate_tanh(buffers.mixed[layer], first_scratch)
        apply_dense_layer(first_scratch, matrices[1], zero, 0, second_scratch)
        _backpropagate_convolution(
            network.splines[layer],
            pairs,
            basis_weights,
            buffers.sources[layer],
            second_scratch,
            first_scratch,
            slopes,
            needs_input_gradient,
        )
        if needs_input_gradient:
            apply_dense_layer(first_scratch, matrices[0], gradient, width, gradient)
    _backpropagate_embedding(network.twist, gradient, buffers.volumes)
    return energy
