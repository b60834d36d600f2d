"""The compiled message passing against torch's autograd."""

import pytest
import torch

from kinemol.modeling.moljepa import compiled_message_passing
from kinemol.modeling.moljepa.encoder import EGNNLayer, build_neighbour_graph, pass_messages
from kinemol.training.moljepa.compiled_message_passing import pass_messages_compiled


@pytest.mark.parametrize("thread_count", [1, 6])
def test_outputs_and_gradients_match_autograd(thread_count, monkeypatch):
    monkeypatch.setattr(compiled_message_passing, "get_thread_count", lambda: thread_count)
    torch.manual_seed(0)
    layer = EGNNLayer(32, 96)
    mask = (torch.arange(23) < torch.randint(5, 24, (51, 1))).float()
    features = torch.randn(51 * 23, 32, requires_grad=True)
    positions = torch.randn(51 * 23, 3, requires_grad=True)
    graph = build_neighbour_graph(positions.view(51, 23, 3), mask, 16)
    output_gradients = torch.randn(51 * 23, 35)
    edge_weights = [weight for name, weight in layer.named_parameters() if not name.startswith(("node", "norm"))]

    def compute_outputs_and_gradients(message_passing):
        outputs = torch.hstack(message_passing(layer, features, positions, graph))
        return outputs, *torch.autograd.grad(outputs, [features, positions, *edge_weights], output_gradients)

    compiled_results = compute_outputs_and_gradients(pass_messages_compiled)
    for actual, expected in zip(compiled_results, compute_outputs_and_gradients(pass_messages), strict=True):
        assert (actual - expected).norm() < 1e-4 * expected.norm()
