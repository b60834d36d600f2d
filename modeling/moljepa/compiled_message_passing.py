"""The encoder's message passing as one compiled kernel, for inference on a CPU.

The kernel processes one tile of edges at a time, so that per-edge arrays stay in the CPU cache.
"""

import math
from collections.abc import Callable
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from kinemol.kernels.message_passing import aggregate_messages
from kinemol.kernels.simd import TILE_COLUMNS, TILE_ROWS, copy_aligned, pack_weight_panels
from kinemol.modeling.moljepa.encoder import (
    EDGE_FEATURE_COUNT,
    EGNNLayer,
    MessagePassingFunction,
    NeighbourGraph,
    pass_messages,
)
from kinemol.utils.arrays import Array
from kinemol.utils.parallel import get_thread_count, map_in_threads

_NODES_PER_THREAD = 500


class MessageOperands(NamedTuple):
    """The differentiable inputs of the kernels, in the order of their gradients."""

    receiver_projections: Tensor  # (nodes, hidden_dim)
    sender_projections: Tensor  # (nodes, hidden_dim)
    positions: Tensor  # (nodes, 3)
    edge_weight: Tensor  # (EDGE_FEATURE_COUNT, hidden_dim)
    message_weight: Tensor  # (hidden_dim, embed_dim)
    message_bias: Tensor  # (embed_dim,)
    coordinate_weight: Tensor  # (embed_dim,)


def get_message_operands(layer: EGNNLayer, features: Tensor, positions: Tensor) -> MessageOperands:
    """Project the node `features` (nodes, embed_dim), and collect them with `positions` and the weights of `layer`."""
    weights = (layer.edge.weight.T, layer.message.weight.T, layer.message.bias, layer.pull.weight[0])
    return MessageOperands(layer.own(features), layer.other(features), positions, *weights)


def _to_array(tensor: Tensor) -> Array:
    return tensor.detach().contiguous().numpy()


class CompiledEdgeBatch:
    """One layer's `graph` and `operands` in the memory layout of the kernels."""

    def __init__(self, graph: NeighbourGraph, operands: MessageOperands) -> None:
        self._node_count, self._neighbour_count = graph.neighbour_indices.shape
        self._hidden_dim, self._embed_dim = operands.message_weight.shape
        self._graph = tuple(_to_array(tensor) for tensor in graph)
        self._nodes = (
            _to_array(operands.receiver_projections),
            _to_array(operands.sender_projections),
            _to_array(operands.positions),
        )
        self._weights = (
            pack_weight_panels(_to_array(operands.edge_weight)),
            pack_weight_panels(_to_array(operands.message_weight)),
            copy_aligned(_to_array(operands.message_bias)),
            copy_aligned(_to_array(operands.coordinate_weight)),
        )

    def map_node_ranges[Result](self, kernel: Callable[..., Result]) -> list[Result]:
        """Call `kernel(graph, nodes, weights, buffers, start, stop)` on each thread's range of nodes."""
        buffer_widths = (EDGE_FEATURE_COUNT, self._hidden_dim, self._hidden_dim, self._embed_dim)
        edges_per_tile = TILE_ROWS * self._neighbour_count

        def process_range(node_range: tuple[int, int]) -> Result:
            buffers = tuple(copy_aligned(np.zeros((edges_per_tile, width))) for width in buffer_widths)
            return kernel(self._graph, self._nodes, self._weights, buffers, *node_range)

        # Half of the threads, because torch's worker threads are still busy-waiting.
        thread_count = min(math.ceil(get_thread_count() / 2), 1 + self._node_count // _NODES_PER_THREAD)
        boundaries = [self._node_count * index // thread_count for index in range(thread_count + 1)]
        return map_in_threads(process_range, list(pairwise(boundaries)))

    def compute_messages(self) -> tuple[Tensor, Tensor]:
        """Return the results of `pass_messages`, without gradients."""
        message_sums = np.zeros((self._node_count, self._embed_dim), np.float32)
        coordinate_updates = np.zeros((self._node_count, 3), np.float32)
        self.map_node_ranges(lambda *arguments: aggregate_messages(*arguments, message_sums, coordinate_updates))
        return torch.from_numpy(message_sums), torch.from_numpy(coordinate_updates)


def _pass_messages_without_gradients(
    layer: EGNNLayer, features: Tensor, positions: Tensor, graph: NeighbourGraph
) -> tuple[Tensor, Tensor]:
    return CompiledEdgeBatch(graph, get_message_operands(layer, features, positions)).compute_messages()


def supports_compiled_messages(model: Any) -> bool:
    """Return whether the `MolJEPAWorld` `model` runs in float32 on a CPU, with widths that fill whole tiles."""
    if model.config.embed_dim % TILE_COLUMNS or model.config.hidden_dim % TILE_COLUMNS:
        return False
    return model.device.type == "cpu" and model.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")


def select_message_backend(model: Any) -> MessagePassingFunction:
    """Return the compiled kernel if `model` supports it and gradients are disabled, and otherwise `pass_messages`."""
    if supports_compiled_messages(model) and not torch.is_grad_enabled():
        return _pass_messages_without_gradients
    return pass_messages
