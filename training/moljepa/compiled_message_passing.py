"""The encoder's message passing for training on a CPU. The backward pass recomputes each tile of edges."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from kinemol.kernels.message_passing import backpropagate_messages
from kinemol.kernels.simd import copy_aligned, pack_weight_panels
from kinemol.modeling.moljepa.compiled_message_passing import (
    CompiledEdgeBatch,
    MessageOperands,
    get_message_operands,
    supports_compiled_messages,
)
from kinemol.modeling.moljepa.encoder import EGNNLayer, MessagePassingFunction, NeighbourGraph, pass_messages
from kinemol.modeling.moljepa.model import MolJEPAWorld
from kinemol.utils.arrays import Array


class _CompiledMessagePassing(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, graph: NeighbourGraph, *operands: Tensor) -> tuple[Tensor, Tensor]:
        context.save_for_backward(*operands)
        context.edge_batch = CompiledEdgeBatch(graph, MessageOperands(*operands))
        return context.edge_batch.compute_messages()

    @staticmethod
    @once_differentiable
    def backward(context: Any, message_gradients: Tensor, update_gradients: Tensor) -> tuple[Tensor | None, ...]:
        operands = MessageOperands(*context.saved_tensors)
        backward_inputs = (
            copy_aligned(message_gradients.numpy()),
            copy_aligned(update_gradients.numpy()),
            pack_weight_panels(operands.message_weight.detach().numpy().T),
        )

        def backpropagate_range(*arguments: Any) -> tuple[Array, ...]:
            gradients = tuple(np.zeros(operand.shape, np.float32) for operand in operands)
            backpropagate_messages(*arguments, backward_inputs, gradients)
            return gradients

        gradients_by_thread = context.edge_batch.map_node_ranges(backpropagate_range)
        totals = [sum(partial_sums[1:], partial_sums[0]) for partial_sums in zip(*gradients_by_thread, strict=True)]
        return None, *map(torch.from_numpy, totals)


def pass_messages_compiled(
    layer: EGNNLayer, features: Tensor, positions: Tensor, graph: NeighbourGraph
) -> tuple[Tensor, Tensor]:
    """Compute `pass_messages`, with the same parameters and results, in once-differentiable compiled kernels."""
    return _CompiledMessagePassing.apply(graph, *get_message_operands(layer, features, positions))


def select_training_message_backend(model: MolJEPAWorld) -> MessagePassingFunction:
    """Return `pass_messages_compiled` if `model` supports it, and otherwise `pass_messages`."""
    return pass_messages_compiled if supports_compiled_messages(model) else pass_messages
