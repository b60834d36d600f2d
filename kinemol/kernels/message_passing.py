"""The forward and backward passes of the MolJEPA-World encoder's message passing, one tile of edges at a time.

The kernels take four tuples of float32 arrays, except for the integer neighbour indices:

- graph: neighbour indices (nodes, neighbours), edge weights (nodes, neighbours), chain features (nodes, neighbours, 2).
- nodes: the projections of the receiver and of the sender, each (nodes, width), and coordinates (nodes, 3).
- weights: the packed edge matrix, the packed message matrix, the message bias and the coordinate weights.
- buffers: edge features, hidden layer, its SiLU and messages, each with a row for every edge of TILE_ROWS nodes.
"""

import math
from typing import Any

import numpy as np

from kinemol.kernels.jit import jit_inner, jit_kernel
from kinemol.kernels.simd import (
    LANE_COUNT,
    TILE_COLUMNS,
    TILE_ROWS,
    accumulate_vector,
    apply_dense_layer,
    approximate_tanh,
    broadcast_element,
    load_vector,
    splat,
    store_vector,
    sum_lanes,
)
from kinemol.kernels.vectors import dot, get_displacement
from kinemol.utils.arrays import Array
from kinemol.utils.constants import EDGE_FEATURE_RADII


@jit_inner
def _approximate_sigmoid(value: Any) -> Any:
    return splat(0.5) + splat(0.5) * approximate_tanh(value * splat(0.5))


@jit_inner
def _compute_edge_tile(graph: Any, nodes: Any, weights: Any, buffers: Any, start: int, end: int) -> None:
    """Fill `buffers` for the edges of the nodes from `start` to `end`, which are at most TILE_ROWS."""
    neighbour_indices, _, chain_features = graph
    receiver_terms, sender_terms, xyz = nodes
    edge_matrix, message_matrix, bias, _ = weights
    features, hidden, activations, messages = buffers
    neighbour_count = neighbour_indices.shape[1]
    width = receiver_terms.shape[1]
    for node in range(start, end):
        for neighbour_rank in range(neighbour_count):
            neighbour = neighbour_indices[node, neighbour_rank]
            row = (node - start) * neighbour_count + neighbour_rank
            displacement = get_displacement(xyz, neighbour, node)
            distance = math.sqrt(dot(displacement, displacement) + 1e-8)
            for radius_index in range(len(EDGE_FEATURE_RADII)):
                features[row, radius_index] = 2 / (1 + (6 * (distance / EDGE_FEATURE_RADII[radius_index] - 1)) ** 2)
            features[row, 5] = 2 * distance - 2
            features[row, 6] = chain_features[node, neighbour_rank, 0]
            features[row, 7] = chain_features[node, neighbour_rank, 1]
            for column in range(0, width, LANE_COUNT):
                receiver_term = load_vector(receiver_terms, node * width + column)
                sender_term = load_vector(sender_terms, neighbour * width + column)
                store_vector(hidden, row * width + column, receiver_term + sender_term)
    apply_dense_layer(features, edge_matrix, hidden, width, hidden)
    for offset in range(0, hidden.size, LANE_COUNT):
        preactivation = load_vector(hidden, offset)
        store_vector(activations, offset, preactivation * _approximate_sigmoid(preactivation))
    apply_dense_layer(activations, message_matrix, bias, 0, messages)


@jit_kernel
def aggregate_messages(
    graph: Any,
    nodes: Any,
    weights: Any,
    buffers: Any,
    first_node: int,
    end_node: int,
    message_sums: Array,
    coordinate_updates: Array,
) -> None:
    """Accumulate the weighted messages and the coordinate updates of a range of nodes.

    Args:
        graph: See the module docstring.
        nodes: See the module docstring.
        weights: See the module docstring.
        buffers: Scratch arrays, separate for each thread.
        first_node: The first node to process.
        end_node: The node after the last one.
        message_sums: The accumulator with shape (nodes, message width).
        coordinate_updates: The accumulator with shape (nodes, 3).
    """
    neighbour_indices, edge_weights, _ = graph
    xyz = nodes[2]
    coordinate_weights = weights[3]
    messages = buffers[3]
    neighbour_count = neighbour_indices.shape[1]
    message_width = len(coordinate_weights)
    for tile_start in range(first_node, end_node, TILE_ROWS):
        _compute_edge_tile(graph, nodes, weights, buffers, tile_start, min(tile_start + TILE_ROWS, end_node))
        for node in range(tile_start, min(tile_start + TILE_ROWS, end_node)):
            for neighbour_rank in range(neighbour_count):
                neighbour = neighbour_indices[node, neighbour_rank]
                row = (node - tile_start) * neighbour_count + neighbour_rank
                scale_lanes = splat(0)
                for column in range(0, message_width, LANE_COUNT):
                    preactivation = load_vector(messages, row * message_width + column)
                    message = preactivation * _approximate_sigmoid(preactivation)
                    message = message * broadcast_element(edge_weights, node * neighbour_count + neighbour_rank)
                    accumulate_vector(message_sums, node * message_width + column, message)
                    scale_lanes = scale_lanes + message * load_vector(coordinate_weights, column)
                scale = sum_lanes(scale_lanes)
                for axis in range(3):
                    coordinate_updates[node, axis] += (xyz[node, axis] - xyz[neighbour, axis]) * scale


@jit_inner
def _accumulate_matrix_gradient(inputs: Array, gradients: Array, row_count: int, output: Array) -> None:
    """Add `inputs.T @ gradients` over `row_count` rows to `output`. `inputs` has a multiple of four columns."""
    depth, width = output.shape
    for input_column in range(0, depth, 4):
        for column in range(0, width, TILE_COLUMNS):
            left0 = left1 = left2 = left3 = right0 = right1 = right2 = right3 = splat(0)
            for row in range(row_count):
                left = load_vector(gradients, row * width + column)
                right = load_vector(gradients, row * width + column + LANE_COUNT)
                offset = row * depth + input_column
                input0 = broadcast_element(inputs, offset)
                input1 = broadcast_element(inputs, offset + 1)
                input2 = broadcast_element(inputs, offset + 2)
                input3 = broadcast_element(inputs, offset + 3)
                left0 = left0 + input0 * left
                left1 = left1 + input1 * left
                left2 = left2 + input2 * left
                left3 = left3 + input3 * left
                right0 = right0 + input0 * right
                right1 = right1 + input1 * right
                right2 = right2 + input2 * right
                right3 = right3 + input3 * right
            offset = input_column * width + column
            for left, right in ((left0, right0), (left1, right1), (left2, right2), (left3, right3)):
                accumulate_vector(output, offset, left)
                accumulate_vector(output, offset + LANE_COUNT, right)
                offset += width


@jit_kernel
def backpropagate_messages(
    graph: Any,
    nodes: Any,
    weights: Any,
    buffers: Any,
    first_node: int,
    end_node: int,
    output_gradients: Any,
    input_gradients: Any,
) -> None:
    """Accumulate the gradients of `aggregate_messages`, recomputing each tile of edges.

    Args:
        graph: See the module docstring.
        nodes: See the module docstring.
        weights: See the module docstring.
        buffers: Scratch arrays, separate for each thread. Gradients overwrite the activations.
        first_node: The first node to process.
        end_node: The node after the last one.
        output_gradients: The gradients of the message sums and the coordinate updates, and then the packed transpose of
            the message matrix.
        input_gradients: One accumulator for each array of `nodes` and `weights`. Its matrices are not packed.
    """
    neighbour_indices, edge_weights, _ = graph
    xyz = nodes[2]
    edge_matrix, _, _, coordinate_weights = weights
    features, hidden, activations, messages = buffers
    sum_gradient, update_gradient, transposed_matrix = output_gradients
    (
        receiver_gradient,
        sender_gradient,
        xyz_gradient,
        edge_matrix_gradient,
        message_matrix_gradient,
        bias_gradient,
        coordinate_weight_gradient,
    ) = input_gradients
    neighbour_count = neighbour_indices.shape[1]
    width, message_width = message_matrix_gradient.shape
    feature_slopes = np.zeros_like(features)
    hidden_slopes = np.empty_like(hidden)
    zero = np.zeros(width, np.float32)
    for tile_start in range(first_node, end_node, TILE_ROWS):
        tile_end = min(tile_start + TILE_ROWS, end_node)
        _compute_edge_tile(graph, nodes, weights, buffers, tile_start, tile_end)
        for node in range(tile_start, tile_end):
            for neighbour_rank in range(neighbour_count):
                neighbour = neighbour_indices[node, neighbour_rank]
                row = (node - tile_start) * neighbour_count + neighbour_rank
                scale_gradient = 0.0
                scale_lanes = splat(0)
                for axis in range(3):
                    scale_gradient += update_gradient[node, axis] * (xyz[node, axis] - xyz[neighbour, axis])
                for column in range(0, message_width, LANE_COUNT):
                    preactivation = load_vector(messages, row * message_width + column)
                    gate = _approximate_sigmoid(preactivation)
                    weighted_gate = gate * broadcast_element(edge_weights, node * neighbour_count + neighbour_rank)
                    scale_lanes = scale_lanes + preactivation * weighted_gate * load_vector(coordinate_weights, column)
                    accumulate_vector(
                        coordinate_weight_gradient, column, preactivation * weighted_gate * splat(scale_gradient)
                    )
                    gradient = load_vector(sum_gradient, node * message_width + column)
                    gradient = gradient + splat(scale_gradient) * load_vector(coordinate_weights, column)
                    gradient = gradient * weighted_gate * (splat(1) + preactivation - preactivation * gate)
                    store_vector(messages, row * message_width + column, gradient)
                    accumulate_vector(bias_gradient, column, gradient)
                scale = sum_lanes(scale_lanes)
                for axis in range(3):
                    xyz_gradient[node, axis] += update_gradient[node, axis] * scale
                    xyz_gradient[neighbour, axis] -= update_gradient[node, axis] * scale
                for radius_index in range(len(EDGE_FEATURE_RADII)):
                    radius = EDGE_FEATURE_RADII[radius_index]
                    relative_offset = (features[row, 5] / 2 + 1) / radius - 1
                    feature_slopes[row, radius_index] = (
                        -36 / radius * relative_offset * features[row, radius_index] ** 2
                    )
                feature_slopes[row, 5] = 2
        _accumulate_matrix_gradient(
            activations, messages, (tile_end - tile_start) * neighbour_count, message_matrix_gradient
        )
        apply_dense_layer(messages, transposed_matrix, zero, 0, activations)
        apply_dense_layer(feature_slopes, edge_matrix, zero, 0, hidden_slopes)
        for node in range(tile_start, tile_end):
            for neighbour_rank in range(neighbour_count):
                neighbour = neighbour_indices[node, neighbour_rank]
                row = (node - tile_start) * neighbour_count + neighbour_rank
                slope = splat(0)
                for column in range(0, width, LANE_COUNT):
                    preactivation = load_vector(hidden, row * width + column)
                    gate = _approximate_sigmoid(preactivation)
                    gradient = load_vector(activations, row * width + column) * gate
                    gradient = gradient * (splat(1) + preactivation - preactivation * gate)
                    store_vector(hidden, row * width + column, gradient)
                    accumulate_vector(receiver_gradient, node * width + column, gradient)
                    accumulate_vector(sender_gradient, neighbour * width + column, gradient)
                    slope = slope + gradient * load_vector(hidden_slopes, row * width + column)
                scale = sum_lanes(slope) / (features[row, 5] / 2 + 1)
                for axis in range(3):
                    xyz_gradient[node, axis] += scale * (xyz[node, axis] - xyz[neighbour, axis])
                    xyz_gradient[neighbour, axis] -= scale * (xyz[node, axis] - xyz[neighbour, axis])
        _accumulate_matrix_gradient(features, hidden, (tile_end - tile_start) * neighbour_count, edge_matrix_gradient)
