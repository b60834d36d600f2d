"""An E(3)-equivariant graph network (Satorras et al., 2021) on Cα atoms, pooled into an invariant latent.

The attribute names of submodules are the tensor names in stored checkpoints.
"""

from collections.abc import Callable
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn

from kinemol.configs.moljepa import MolJEPAConfig
from kinemol.modeling.layers import build_mlp
from kinemol.modeling.outputs import EncoderOutput
from kinemol.utils.constants import EDGE_FEATURE_RADII

COORDINATE_SCALE_ANGSTROM = 8.5  # Å in one unit of the network's coordinates
POSITION_FEATURE_COUNT = 34
EDGE_FEATURE_COUNT = 8
_ATOM_TYPE_COUNT = 20


def compute_position_features(mask: Tensor) -> Tensor:
    """Encode each residue's position in the chain as (batch, residues, 34), ignoring the padding in `mask`."""
    positions = mask.cumsum(dim=1) - 0.5
    lengths = mask.sum(dim=1, keepdim=True)
    frequencies = torch.arange(1, 25, device=mask.device) * torch.pi
    decay_lengths = 2.0 ** torch.arange(4, device=mask.device)
    terminus_distances = torch.stack([positions, lengths - positions], dim=-1).abs()
    terminus_features = torch.exp(-terminus_distances[..., None] / decay_lengths).flatten(2)
    length_features = torch.stack([lengths.log() - 3, 10 / lengths], dim=-1).expand(-1, mask.shape[1], -1)
    cosine_features = torch.cos((positions / lengths)[..., None] * frequencies)
    return torch.cat([cosine_features, terminus_features, length_features], dim=-1)


class NeighbourGraph(NamedTuple):
    """The nearest neighbours of each node. The nodes are the residues of all frames, concatenated.

    Attributes:
        neighbour_indices: The node index of each neighbour, (nodes, neighbours).
        edge_weights: The weight of each message in the sum, which is 0 for padding, (nodes, neighbours).
        sequence_separation: Two features of the separation along the chain, (nodes, neighbours, 2).
    """

    neighbour_indices: Tensor
    edge_weights: Tensor
    sequence_separation: Tensor


def build_neighbour_graph(positions: Tensor, mask: Tensor, neighbour_count: int) -> NeighbourGraph:
    """Connect each residue of `positions` (batch, residues, 3) to its `neighbour_count` nearest within `mask`."""
    frame_count, residue_count = mask.shape
    with torch.no_grad():
        distances = torch.cdist(positions, positions, compute_mode="donot_use_mm_for_euclid_dist")
        distances.masked_fill_(mask[:, None] == 0, torch.inf)
        distances.diagonal(dim1=1, dim2=2).fill_(torch.inf)
        distances, neighbours = distances.topk(min(neighbour_count, residue_count - 1), largest=False, sorted=False)
        edge_mask = distances.isfinite() * mask[..., None]
        residue_numbers = mask.cumsum(dim=1)
        separations = residue_numbers.gather(1, neighbours.flatten(1)).view_as(neighbours) - residue_numbers[..., None]
        separation_features = torch.stack(
            [separations.abs().clamp(min=1).reciprocal(), separations.sign() * separations.abs().log1p() / 2], dim=-1
        )
    node_indices = neighbours + residue_count * torch.arange(frame_count, device=positions.device)[:, None, None]
    edge_weights = edge_mask / edge_mask.sum(dim=-1, keepdim=True).clamp(min=1).sqrt() / 2
    return NeighbourGraph(node_indices.flatten(0, 1), edge_weights.flatten(0, 1), separation_features.flatten(0, 1))


def compute_edge_features(offsets: Tensor, sequence_separation: Tensor) -> Tensor:
    """Return (..., EDGE_FEATURE_COUNT) features of edges with `offsets` (..., 3) and `sequence_separation` (..., 2)."""
    distances = (offsets.square().sum(dim=-1, keepdim=True) + 1e-8).sqrt()
    radial_features = 2 / (1 + (6 * (distances / distances.new_tensor(EDGE_FEATURE_RADII) - 1)).square())
    return torch.cat([radial_features, 2 * distances - 2, sequence_separation], dim=-1)


class EGNNLayer(nn.Module):
    """The weights of one layer.

    The edge network's first matrix is split by input, so that the node terms are computed once per node.

    Attributes:
        own: The block of that matrix for the receiving node.
        other: The block for the sending node.
        edge: The block for the edge features.
        message: The edge network's second layer.
        pull: The map from a message to the weight of its offset in the coordinate update.
        node: The node network.
        norm: The layer norm after the residual connection.
    """

    def __init__(self, embed_dim: int, hidden_dim: int) -> None:
        super().__init__()
        self.own = nn.Linear(embed_dim, hidden_dim)
        self.other = nn.Linear(embed_dim, hidden_dim, bias=False)
        self.edge = nn.Linear(EDGE_FEATURE_COUNT, hidden_dim, bias=False)
        self.message = nn.Linear(hidden_dim, embed_dim)
        self.pull = nn.Linear(embed_dim, 1, bias=False)
        self.node = build_mlp([2 * embed_dim, hidden_dim, embed_dim], nn.SiLU)
        self.norm = nn.LayerNorm(embed_dim)


def pass_messages(
    layer: EGNNLayer, features: Tensor, positions: Tensor, graph: NeighbourGraph
) -> tuple[Tensor, Tensor]:
    """Run the edge network of `layer` over `graph`, on node `features` (nodes, embed_dim) and `positions` (nodes, 3).

    Returns:
        Each node's summed messages, (nodes, embed_dim), and its equivariant coordinate update, (nodes, 3).
    """
    sender_indices = graph.neighbour_indices.flatten()
    edge_shape = graph.neighbour_indices.shape
    receiver_projections = layer.own(features)
    sender_projections = layer.other(features)
    offsets = positions[:, None] - positions.index_select(0, sender_indices).unflatten(0, edge_shape)
    hidden = (
        receiver_projections[:, None]
        + sender_projections.index_select(0, sender_indices).unflatten(0, edge_shape)
        + layer.edge(compute_edge_features(offsets, graph.sequence_separation))
    )
    messages = nn.functional.silu(layer.message(nn.functional.silu(hidden))) * graph.edge_weights[..., None]
    return messages.sum(dim=1), (offsets * layer.pull(messages)).sum(dim=1)


type MessagePassingFunction = Callable[[EGNNLayer, Tensor, Tensor, NeighbourGraph], tuple[Tensor, Tensor]]


class EGNNEncoder(nn.Module):
    """Input embeddings, EGNN layers, and attention pooling whose weights do not depend on the conformation."""

    def __init__(self, config: MolJEPAConfig) -> None:
        super().__init__()
        embed_dim = config.embed_dim
        self.neighbour_count = config.neighbours
        self.atom = nn.Embedding(_ATOM_TYPE_COUNT, embed_dim)
        self.place = nn.Linear(POSITION_FEATURE_COUNT, embed_dim)
        self.sequence = nn.Linear(config.esm_dim, embed_dim, bias=False)
        self.temperature = nn.Linear(1, embed_dim, bias=False)
        self.layers = nn.ModuleList(EGNNLayer(embed_dim, config.hidden_dim) for _ in range(config.num_layers))
        self.attention = nn.Linear(embed_dim, config.pool_heads)
        self.pool = build_mlp([config.pool_heads * embed_dim, config.head_width, config.latent_dim], nn.SiLU)

    def forward(
        self,
        atom_types: Tensor,
        positions: Tensor,
        mask: Tensor,
        esm_embeddings: Tensor | None,
        temperatures_kelvin: Tensor | None,
        message_passing: MessagePassingFunction = pass_messages,
    ) -> EncoderOutput:
        """Encode a batch of frames.

        Args:
            atom_types: The atom type indices, (batch or 1, residues).
            positions: The coordinates in units of `COORDINATE_SCALE_ANGSTROM`, (batch, residues, 3).
            mask: 1 for a residue and 0 for padding, (batch, residues).
            esm_embeddings: The ESM-2 embeddings, (batch or 1, residues, esm_dim).
            temperatures_kelvin: The temperatures in K, (batch or 1,).
            message_passing: `pass_messages`, or a compiled equivalent.
        """
        features = self.atom(atom_types) + self.place(compute_position_features(mask))
        if esm_embeddings is not None:
            features = features + self.sequence(esm_embeddings)
        if temperatures_kelvin is not None:
            features = features + self.temperature((temperatures_kelvin[:, None, None] - 350) / 50)
        pooling_weights = self.attention(features).masked_fill(mask[..., None] == 0, -torch.inf).softmax(dim=1)
        graph = build_neighbour_graph(positions, mask, self.neighbour_count)
        features = features.flatten(0, 1)
        positions = positions.flatten(0, 1)
        for layer in cast(list[EGNNLayer], self.layers):
            messages, coordinate_updates = message_passing(layer, features, positions, graph)
            features = layer.norm(features + layer.node(torch.cat([features, messages], dim=-1)))
            positions = positions + 0.1 * coordinate_updates
        features = features.unflatten(0, mask.shape)
        z = self.pool((pooling_weights.transpose(1, 2) @ features).flatten(1))
        return EncoderOutput(z, features, coordinate_updates.unflatten(0, mask.shape))
