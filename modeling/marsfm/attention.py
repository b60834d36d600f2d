"""The three kinds of attention in MarS-FM. Attribute names are the released checkpoint's tensor names."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional

from kinemol.configs.marsfm import MarsFMConfig

_BLOCK_SIZE = 24  # the residues whose windows share one fused attention call
_MASKED_LOGIT = 1e9  # subtracted from the logits of padding


@dataclass(frozen=True)
class AttentionMask:
    """The allowed keys of attention along the chain, for hidden states of (starts, samples, residues, channels).

    Attributes:
        lengths: The number of residues without padding, (starts,).
        bias: The term added to the logits, or None if every key is allowed.
        window: The attention radius in residues, or None for the whole chain.
    """

    lengths: Tensor
    bias: Tensor | None
    window: int | None

    @classmethod
    def from_segment_ids(cls, segment_ids: Tensor, window: int | None) -> AttentionMask:
        """Build the mask from `segment_ids` (starts, residues): the unbroken backbone segment, or -1 for padding."""
        residue_mask = segment_ids >= 0
        lengths = residue_mask.sum(dim=1)
        if window is not None:
            query_segments = _split_into_blocks(segment_ids[..., None], 0, fill_value=-1)
            key_segments = _split_into_blocks(segment_ids[..., None], window, fill_value=-1)
            offsets = torch.arange(_BLOCK_SIZE + 2 * window) - window - torch.arange(_BLOCK_SIZE)[:, None]
            is_in_window = (offsets.abs() <= window).to(residue_mask.device)
            is_allowed = ((query_segments == key_segments.mT) & is_in_window)[:, :, None]
        elif residue_mask.all():
            return cls(lengths, None, window)
        else:
            is_allowed = functional.pad(residue_mask, (0, 1), value=True)[:, None, None, :]  # with the learned token
        return cls(lengths, torch.where(is_allowed, 0.0, -math.inf), window)


def _split_into_blocks(values: Tensor, halo: int, fill_value: int = 0) -> Tensor:
    """Split (..., residues, channels) into overlapping (..., blocks, _BLOCK_SIZE + 2 × halo, channels)."""
    end_padding = -values.shape[-2] % _BLOCK_SIZE
    padded = functional.pad(values, (0, 0, halo, halo + end_padding), value=fill_value)
    return padded.unfold(-2, _BLOCK_SIZE + 2 * halo, _BLOCK_SIZE).mT


class RotaryEmbedding(nn.Module):
    """A rotary position embedding in which channel i is paired with channel i + head_dim / 2."""

    inv_freq: Tensor

    def __init__(self, head_dim: int) -> None:
        super().__init__()
        self.register_buffer("inv_freq", 10000 ** (-torch.arange(0, head_dim, 2) / head_dim))

    def forward(self, heads: Tensor, positions: Tensor) -> Tensor:
        """Rotate `heads` (..., head_count, head_dim) by the angles of `positions` (...)."""
        angles = positions[..., None, None] * self.inv_freq
        cosines = angles.cos().to(heads.dtype)
        sines = angles.sin().to(heads.dtype)
        first_half, second_half = heads.chunk(2, dim=-1)
        return torch.addcmul(
            heads * torch.cat([cosines, cosines], dim=-1),
            torch.cat([second_half, first_half], dim=-1),
            torch.cat([-sines, sines], dim=-1),
        )


class RotaryAttention(nn.Module):
    """Rotary attention whose keys and values end with one learned token."""

    def __init__(self, config: MarsFMConfig) -> None:
        super().__init__()
        width = config.embed_dim
        self.head_shape = (config.mha_heads, width // config.mha_heads)
        self.q_proj = nn.Linear(width, width)
        self.k_proj = nn.Linear(width, width)
        self.v_proj = nn.Linear(width, width)
        self.out_proj = nn.Linear(width, width)
        self.bias_k = nn.Parameter(torch.empty(1, 1, width))
        self.bias_v = nn.Parameter(torch.empty(1, 1, width))
        self.rot_emb = RotaryEmbedding(self.head_shape[1])

    def _project_heads(self, hidden: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        queries = self.q_proj(hidden).unflatten(-1, self.head_shape)
        keys = self.k_proj(hidden).unflatten(-1, self.head_shape)
        values = self.v_proj(hidden).unflatten(-1, self.head_shape)
        return queries, keys, values

    def _split_heads_into_blocks(self, heads: Tensor, halo: int) -> Tensor:
        return _split_into_blocks(heads.flatten(-2), halo).unflatten(-1, self.head_shape)

    def forward(self, hidden: Tensor, mask: AttentionMask) -> Tensor:
        """Attend along the chain of `hidden` (starts, samples, residues, channels), to the keys that `mask` allows."""
        start_count, sample_count, residue_count, width = hidden.shape
        queries, keys, values = self._project_heads(hidden)
        positions = torch.arange(residue_count, device=hidden.device)
        queries = self.rot_emb(queries, positions)
        keys = self.rot_emb(keys, positions)
        if mask.window is None:
            # The token's position is each protein's unpadded length, so that padding has no effect.
            token_shape = (start_count, sample_count, 1, *self.head_shape)
            token_key = self.rot_emb(self.bias_k.view(self.head_shape), mask.lengths[:, None, None])
            keys = torch.cat([keys, token_key.to(keys.dtype).expand(token_shape)], dim=2)
            token_value = self.bias_v.view(self.head_shape)
            values = torch.cat([values, token_value.to(values.dtype).expand(token_shape)], dim=2)
        else:  # no token: its distance from a residue would make a local network depend on the protein's length
            queries = self._split_heads_into_blocks(queries, 0)
            keys = self._split_heads_into_blocks(keys, mask.window)
            values = self._split_heads_into_blocks(values, mask.window)
        bias = mask.bias
        if bias is not None:
            bias = bias.to(queries.dtype)[:, None].expand(start_count, sample_count, *bias.shape[1:]).flatten(0, -4)
        queries, keys, values = (tensor.flatten(0, -4).transpose(1, 2) for tensor in (queries, keys, values))
        attended = functional.scaled_dot_product_attention(queries, keys, values, bias)
        attended = attended.transpose(1, 2).reshape(start_count, sample_count, -1, width)
        return self.out_proj(attended[:, :, :residue_count])

    def attend_single_timestep(self, hidden: Tensor) -> Tensor:
        """Attend along a time axis of length one, where each head interpolates between `hidden` and the token."""
        queries, keys, values = self._project_heads(hidden)
        token_key = self.rot_emb(self.bias_k.view(self.head_shape), torch.ones((), device=hidden.device))
        logit_differences = (queries * (keys - token_key.to(keys.dtype))).sum(dim=-1, keepdim=True)
        residue_weights = torch.sigmoid(logit_differences * self.head_shape[1] ** -0.5)
        token_value = self.bias_v.view(self.head_shape).to(values.dtype)
        return self.out_proj(torch.lerp(token_value, values, residue_weights.to(values.dtype)).flatten(-2))


class InvariantPointAttention(nn.Module):
    """Invariant point attention without a pair representation, computed as dot-product attention on longer vectors."""

    def __init__(self, config: MarsFMConfig) -> None:
        super().__init__()
        width = config.embed_dim
        head_count = config.ipa_heads
        self.head_dim = config.ipa_head_dim
        self.query_point_count = config.ipa_qk
        self.value_point_count = config.ipa_v
        self.head_weights = nn.Parameter(torch.empty(head_count))
        self.linear_q = nn.Linear(width, head_count * self.head_dim)
        self.linear_kv = nn.Linear(width, head_count * 2 * self.head_dim)
        self.linear_q_points = nn.Linear(width, 3 * head_count * self.query_point_count)
        self.linear_kv_points = nn.Linear(width, 3 * head_count * (self.query_point_count + self.value_point_count))
        self.linear_out = nn.Linear(head_count * (self.head_dim + 4 * self.value_point_count), width)

    def forward(
        self, hidden: Tensor, rotation: Tensor, origin: Tensor, residue_mask: Tensor, neighbour_indices: Tensor | None
    ) -> Tensor:
        """Return the update of `hidden`, with its shape.

        Args:
            hidden: The hidden states, (starts, residues, channels).
            rotation: The rotation of each residue frame, (starts, residues, 3, 3).
            origin: The origin of each residue frame in Å, (starts, residues, 3).
            residue_mask: False for padding, (starts, residues).
            neighbour_indices: The keys of each residue, (starts, residues, neighbours). None allows all residues.
        """
        head_shape = (len(self.head_weights), -1)
        queries = self.linear_q(hidden).float()
        keys_values = self.linear_kv(hidden).float()
        local_query_points = self.linear_q_points(hidden).float()
        local_key_value_points = self.linear_kv_points(hidden).float()

        def transform_to_global(local_points: Tensor) -> Tensor:
            points = rotation @ local_points.unflatten(-1, (3, -1)) + origin[..., None]
            return points.mT.unflatten(2, head_shape).flatten(-2)

        with torch.autocast(hidden.device.type, enabled=False):  # large terms cancel in the logits
            queries = queries.unflatten(-1, head_shape)
            keys, values = keys_values.unflatten(-1, head_shape).chunk(2, dim=-1)
            query_points = transform_to_global(local_query_points)
            key_points, value_points = transform_to_global(local_key_value_points).split(
                [3 * self.query_point_count, 3 * self.value_point_count], dim=-1
            )
            gamma = functional.softplus(self.head_weights)[:, None] * math.sqrt(2 / (27 * self.query_point_count))
            queries = queries / math.sqrt(3 * self.head_dim)
            values = torch.cat([values, value_points], dim=-1)
            if neighbour_indices is None:
                attended = _attend_to_all(queries, query_points, keys, key_points, values, gamma, residue_mask)
            else:
                attended = _attend_to_neighbours(
                    queries, query_points, keys, key_points, values, gamma, residue_mask, neighbour_indices
                )
            scalars, global_points = attended.split([self.head_dim, 3 * self.value_point_count], dim=-1)
            local_points = rotation.mT @ (global_points.reshape(*origin.shape[:2], -1, 3) - origin[:, :, None]).mT
            point_norms = (local_points.square().sum(dim=-2) + 1e-8).sqrt()
        return self.linear_out(torch.cat([scalars.flatten(-2), local_points.flatten(-2), point_norms], dim=-1))


def _attend_to_all(
    queries: Tensor,
    query_points: Tensor,
    keys: Tensor,
    key_points: Tensor,
    values: Tensor,
    gamma: Tensor,
    residue_mask: Tensor,
) -> Tensor:
    """Expand −γ/2 |q − k|² into a dot product. Its |q|² term is constant for a query, so the softmax ignores it."""
    key_bias = -gamma / 2 * key_points.square().sum(dim=-1, keepdim=True)
    key_bias = key_bias - _MASKED_LOGIT * ~residue_mask[..., None, None]
    queries = torch.cat([queries, gamma * query_points, torch.ones_like(key_bias)], dim=-1)
    keys = torch.cat([keys, key_points, key_bias], dim=-1)
    value_width = values.shape[-1]
    padded_width = max(queries.shape[-1], value_width)  # the fused kernels require equal widths
    queries, keys, values = (
        functional.pad(tensor, (0, padded_width - tensor.shape[-1])).transpose(1, 2)
        for tensor in (queries, keys, values)
    )
    return functional.scaled_dot_product_attention(queries, keys, values, scale=1.0).transpose(1, 2)[..., :value_width]


def _attend_to_neighbours(
    queries: Tensor,
    query_points: Tensor,
    keys: Tensor,
    key_points: Tensor,
    values: Tensor,
    gamma: Tensor,
    residue_mask: Tensor,
    neighbour_indices: Tensor,
) -> Tensor:
    start_count, residue_count = queries.shape[:2]
    rows = neighbour_indices + torch.arange(start_count, device=queries.device)[:, None, None] * residue_count
    keys, key_points, values, key_mask = (
        tensor.flatten(0, 1).index_select(0, rows.flatten()).unflatten(0, rows.shape)
        for tensor in (keys, key_points, values, residue_mask)
    )
    squared_distances = (query_points[:, :, None] - key_points).square().sum(dim=-1)
    logits = (queries[:, :, None] * keys).sum(dim=-1) - gamma.T / 2 * squared_distances
    logits = logits - _MASKED_LOGIT * ~key_mask[..., None]
    return (logits.softmax(dim=2)[..., None] * values).sum(dim=2)
