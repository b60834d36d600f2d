"""The MarS-FM velocity network (Kapuśniak et al., arXiv:2509.24779).

Hidden states are (starts, samples, residues, channels). The trunk reads only a start structure and a flow time, so it
runs once for all the samples of a start. Attribute names are the released checkpoint's tensor names.
"""

from collections.abc import Callable
from dataclasses import dataclass, fields
from functools import cached_property
from typing import NamedTuple, cast

import torch
from torch import Tensor, nn
from torch.nn import functional

from kinemol.configs.marsfm import MarsFMConfig
from kinemol.modeling.marsfm.attention import AttentionMask, InvariantPointAttention, RotaryAttention
from kinemol.protein.flow_state import FLOW_STATE_SIZE

_TIME_FREQUENCY_COUNT = 128
_RESIDUE_TYPE_COUNT = 21


@dataclass(frozen=True)
class MarsFMConditioning:
    """The start structures that samples are conditioned on.

    Attributes:
        aatype: The residue type indices, (starts, residues).
        segment_ids: The index of each residue's unbroken backbone segment, or -1 for padding, (starts, residues).
        rotation: The rotations of the residue frames, (starts, residues, 3, 3).
        origin: The origins of the residue frames in Å, with a mean near zero, (starts, residues, 3).
        start_flow_state: The flow state of the start itself, (starts, residues, 21). For an anchored model it may be
            (starts, samples, residues, 21).
        site_features: The structural features, (starts, residues, n_site_features).
        neighbour_indices: The nearest residues, (starts, residues, ipa_neighbours).
    """

    aatype: Tensor
    segment_ids: Tensor
    rotation: Tensor
    origin: Tensor
    start_flow_state: Tensor
    site_features: Tensor | None = None
    neighbour_indices: Tensor | None = None

    def map_tensors(self, function: Callable[[Tensor], Tensor]) -> MarsFMConditioning:
        """Return a copy with `function` applied to every tensor."""
        tensors = {field.name: getattr(self, field.name) for field in fields(self)}
        return MarsFMConditioning(**{name: function(tensor) for name, tensor in tensors.items() if tensor is not None})

    def to(self, device: torch.device) -> MarsFMConditioning:
        """Return a copy on `device`."""
        return self.map_tensors(lambda tensor: tensor.to(device))

    @cached_property
    def residue_mask(self) -> Tensor:
        """False for padding, (starts, residues)."""
        return self.segment_ids >= 0


@dataclass(frozen=True)
class TrunkContext:
    """Everything that is independent of the noisy flow state, for a batch of starts and their flow times.

    Attributes:
        offset: The trunk's output plus the embedded start, which is added to the embedded flow state.
        modulations: The adaptive layer norm parameters of each main block, and then of the output layer.
        attention_mask: The allowed keys along the chain.
    """

    offset: Tensor
    modulations: list[tuple[Tensor, ...]]
    attention_mask: AttentionMask


class GatedModulation(NamedTuple):
    """The adaptive layer norm's shift and scale before a sublayer, and the gate of its residual connection."""

    shift: Tensor
    scale: Tensor
    gate: Tensor


class Modulation(nn.Sequential):
    """Projects the time embedding to `chunk_count` adaptive layer norm parameters of `width` channels each."""

    def __init__(self, width: int, chunk_count: int) -> None:
        super().__init__(nn.SiLU(), nn.Linear(width, chunk_count * width))
        self.chunk_count = chunk_count

    def compute_chunks(self, time_embedding: Tensor) -> tuple[Tensor, ...]:
        """Return the parameters, each (starts or 1, 1, 1, width), from `time_embedding` (starts or 1, width)."""
        return self(time_embedding).float()[:, None, None].chunk(self.chunk_count, dim=-1)


def _apply_adaptive_layer_norm(hidden: Tensor, shift: Tensor, scale: Tensor) -> Tensor:
    if len(shift) == 1:  # one flow time for all starts, so the norm's fused affine transform applies
        return functional.layer_norm(hidden, hidden.shape[-1:], 1 + scale.flatten(), shift.flatten(), eps=1e-6)
    return torch.addcmul(shift, functional.layer_norm(hidden, hidden.shape[-1:], eps=1e-6), 1 + scale)


class TransformerBlock(nn.Module):
    """The sublayers that trunk and main blocks share: attention along the chain, and a feed-forward network."""

    def __init__(self, config: MarsFMConfig, modulated_sublayer_count: int) -> None:
        super().__init__()
        self.adaLN_modulation = Modulation(config.embed_dim, 3 * modulated_sublayer_count)
        self.mha_l = nn.ModuleDict({"attn": RotaryAttention(config)})
        self.fc1 = nn.Linear(config.embed_dim, 4 * config.embed_dim)
        self.fc2 = nn.Linear(4 * config.embed_dim, config.embed_dim)

    def _apply_chain_attention(self, hidden: Tensor, mask: AttentionMask, modulation: GatedModulation) -> Tensor:
        normalized = _apply_adaptive_layer_norm(hidden, modulation.shift, modulation.scale)
        return torch.addcmul(hidden, modulation.gate, self.mha_l["attn"](normalized, mask))

    def _apply_feed_forward(self, hidden: Tensor, modulation: GatedModulation) -> Tensor:
        normalized = _apply_adaptive_layer_norm(hidden, modulation.shift, modulation.scale)
        return torch.addcmul(hidden, modulation.gate, self.fc2(functional.gelu(self.fc1(normalized))))


class TrunkBlock(TransformerBlock):
    """Invariant point attention on the start structure, followed by the shared sublayers."""

    def __init__(self, config: MarsFMConfig) -> None:
        super().__init__(config, modulated_sublayer_count=2)
        self.ipa_norm = nn.LayerNorm(config.embed_dim)
        self.ipa = InvariantPointAttention(config)

    def forward(self, hidden: Tensor, time_embedding: Tensor, start: MarsFMConditioning, mask: AttentionMask) -> Tensor:
        """Update `hidden`, which has the shape (starts, 1, residues, channels)."""
        chunks = self.adaLN_modulation.compute_chunks(time_embedding)
        update = self.ipa(
            self.ipa_norm(hidden[:, 0]), start.rotation, start.origin, start.residue_mask, start.neighbour_indices
        )
        hidden = self._apply_chain_attention(hidden + update[:, None], mask, GatedModulation(*chunks[:3]))
        return self._apply_feed_forward(hidden, GatedModulation(*chunks[3:]))


class MainBlock(TransformerBlock):
    """The shared sublayers, with attention along a time axis of length one between them."""

    def __init__(self, config: MarsFMConfig) -> None:
        super().__init__(config, modulated_sublayer_count=3)
        self.mha_t = nn.ModuleDict({"attn": RotaryAttention(config)})

    def forward(self, hidden: Tensor, chunks: tuple[Tensor, ...], mask: AttentionMask) -> Tensor:
        """Update `hidden` (starts, samples, residues, channels), with this block's entry of `modulations`."""
        hidden = self._apply_chain_attention(hidden, mask, GatedModulation(*chunks[:3]))
        hidden = self._apply_time_attention(hidden, GatedModulation(*chunks[3:6]))
        return self._apply_feed_forward(hidden, GatedModulation(*chunks[6:]))

    def _apply_time_attention(self, hidden: Tensor, modulation: GatedModulation) -> Tensor:
        attention = cast(RotaryAttention, self.mha_t["attn"])
        normalized = _apply_adaptive_layer_norm(hidden, modulation.shift, modulation.scale)
        return torch.addcmul(hidden, modulation.gate, attention.attend_single_timestep(normalized))


class TimeEmbedder(nn.Module):
    """A sinusoidal embedding of the flow time, followed by a multilayer perceptron."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.mlp = nn.Sequential(nn.Linear(2 * _TIME_FREQUENCY_COUNT, width), nn.SiLU(), nn.Linear(width, width))

    def forward(self, flow_times: Tensor) -> Tensor:
        """Embed `flow_times` (starts,), from 0 to 1, as (starts, width)."""
        exponents = -torch.arange(_TIME_FREQUENCY_COUNT, device=flow_times.device) / _TIME_FREQUENCY_COUNT
        angles = 100 * flow_times[:, None] * 10000**exponents
        return self.mlp(torch.cat([angles.cos(), angles.sin()], dim=-1))


class OutputLayer(nn.Module):
    """The weights of the final adaptive layer norm and of the projection to a velocity."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.adaLN_modulation = Modulation(width, 2)
        self.linear = nn.Linear(width, FLOW_STATE_SIZE)


class VelocityNetwork(nn.Module):
    """The trunk, which `compute_context` runs, and the main blocks, which `forward` runs."""

    pos_embed: Tensor | None

    def __init__(self, config: MarsFMConfig) -> None:
        super().__init__()
        width = config.embed_dim
        self.window = config.window
        self.latent_to_emb = nn.Linear(FLOW_STATE_SIZE, width)
        self.cond_to_emb = nn.Linear(FLOW_STATE_SIZE, width)
        self.mask_to_emb = nn.Embedding(2, width)
        self.aatype_to_emb = nn.Embedding(_RESIDUE_TYPE_COUNT, width)
        self.site_to_emb = nn.Linear(config.n_site_features, width) if config.n_site_features else None
        self.t_embedder = TimeEmbedder(width)
        self.ipa_layers = nn.ModuleList(TrunkBlock(config) for _ in range(config.num_layers))
        self.layers = nn.ModuleList(MainBlock(config) for _ in range(config.num_layers))
        self.emb_to_latent = OutputLayer(width)
        position_embedding = None
        if config.abs_pos_emb:
            angles = torch.arange(config.crop)[None, :, None] * 10000 ** (-torch.arange(0, width, 2) / width)
            position_embedding = torch.cat([angles.sin(), angles.cos()], dim=-1)
        self.register_buffer("pos_embed", position_embedding)

    def compute_context(self, start: MarsFMConditioning, flow_times: Tensor) -> TrunkContext:
        """Run the trunk on `start`. `flow_times` has one time from 0 to 1 for each start, or one for all."""
        mask = AttentionMask.from_segment_ids(start.segment_ids, self.window)
        modulated_layers = cast(list[MainBlock | OutputLayer], [*self.layers, self.emb_to_latent])
        with torch.autocast(flow_times.device.type, enabled=False):
            time_embedding = self.t_embedder(flow_times)
            modulations = [layer.adaLN_modulation.compute_chunks(time_embedding) for layer in modulated_layers]
            offset = self.cond_to_emb(start.start_flow_state) + self.mask_to_emb.weight[1]
        hidden = self.aatype_to_emb(start.aatype)
        if self.site_to_emb is not None:
            hidden = hidden + self.site_to_emb(start.site_features)
        hidden = hidden[:, None]
        for block in self.ipa_layers:
            hidden = block(hidden, time_embedding, start, mask)
        if self.pos_embed is not None:
            offset = offset + self.pos_embed
        if offset.ndim == 3:  # the same for all samples
            offset = offset[:, None]
        return TrunkContext(hidden + offset, modulations, mask)

    def forward(self, flow_state: Tensor, context: TrunkContext) -> Tensor:
        """Return the velocity of `flow_state` (starts, samples, residues, 21). The outer layers use full precision."""
        *block_modulations, output_modulation = context.modulations
        with torch.autocast(flow_state.device.type, enabled=False):
            hidden = self.latent_to_emb(flow_state) + context.offset
        for block, chunks in zip(self.layers, block_modulations, strict=True):
            hidden = block(hidden, chunks, context.attention_mask)
        with torch.autocast(flow_state.device.type, enabled=False):
            return self.emb_to_latent.linear(_apply_adaptive_layer_norm(hidden, *output_modulation))
