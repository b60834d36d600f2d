"""Decoding a latent into Cα distances, and into signed volumes for the chirality that distances cannot express.

The attribute names of submodules and buffers are the tensor names in stored checkpoints.
"""

import torch
from torch import Tensor, nn

from kinemol.configs.moljepa import MolJEPAConfig
from kinemol.modeling.chain_geometry import compute_signed_volumes
from kinemol.modeling.layers import build_mlp
from kinemol.modeling.moljepa.encoder import POSITION_FEATURE_COUNT, compute_position_features
from kinemol.modeling.outputs import DistanceDecoderOutput
from kinemol.protein.residue_pairs import select_distance_pairs
from kinemol.utils.constants import CALPHA_BOND_LENGTH_ANGSTROM


def get_all_pair_indices(residue_count: int, device: torch.device | None = None) -> Tensor:
    """Return the indices i < j of all pairs among `residue_count` residues, with shape (2, pairs), on `device`."""
    return torch.triu_indices(residue_count, residue_count, 1, device=device)


def gather_pair_distances(xyz: Tensor, pairs: Tensor) -> Tensor:
    """Return the distances of `pairs` (2, pairs) in `xyz` (batch, residues, 3), with shape (batch, pairs)."""
    return (xyz.index_select(1, pairs[0]) - xyz.index_select(1, pairs[1])).norm(dim=-1)


class DistanceDecoder(nn.Module):
    """Decodes a latent together with a template, any conformation of the protein: 32 channels cannot store a fold."""

    def __init__(self, config: MolJEPAConfig) -> None:
        super().__init__()
        width = config.head_width
        pair_width = width // 4
        self.state = build_mlp([config.latent_dim, width, width], nn.SiLU)
        self.place = nn.Linear(POSITION_FEATURE_COUNT, 2 * width)
        self.residue = build_mlp([width, width, 2 * pair_width + 2], nn.SiLU)
        self.template = nn.Linear(4, pair_width)
        self.pair = build_mlp([pair_width, pair_width, 3], nn.SiLU)

    def forward(self, z: Tensor, template: Tensor, mask: Tensor, pairs: Tensor) -> DistanceDecoderOutput:
        """Decode the latents.

        Args:
            z: The latents, (batch, latent_dim).
            template: The template's coordinates in Å, (batch, residues, 3).
            mask: 1 for a residue and 0 for the padding after them, (batch, residues).
            pairs: The residue indices i < j of the distances, (2, pairs).
        """
        gain, shift = self.place(compute_position_features(mask)).chunk(2, dim=-1)
        residue_features = self.residue(nn.functional.silu(self.state(z)[:, None] * (1 + gain) + shift))
        first_features, second_features = residue_features[..., 2:].chunk(2, dim=-1)
        volume_outputs = residue_features[:, 1:-2, :2].to(template)  # a volume, and the logit of the template's weight
        first_features = first_features.index_select(1, pairs[0])
        second_features = second_features.index_select(1, pairs[1])

        template_distances = gather_pair_distances(template, pairs)
        separations = (pairs[1] - pairs[0]).to(z.dtype).expand(len(z), -1)
        template_features = torch.stack(
            [template_distances / 10 - 1, 4 / (template_distances + 1), separations.log() - 1, 1 / separations], dim=-1
        )
        pair_features = nn.functional.silu(first_features + second_features + self.template(template_features))
        residuals, template_logits, raw_deviations = self.pair(pair_features).to(template_distances).unbind(-1)

        scales = 0.1 + (separations - 1).sqrt().clamp(max=4)
        random_coil_distances = CALPHA_BOND_LENGTH_ANGSTROM * separations.sqrt()
        distances = torch.lerp(random_coil_distances, template_distances, template_logits.sigmoid())
        distances = distances + scales * residuals
        volumes = torch.lerp(volume_outputs[..., 0], compute_signed_volumes(template), volume_outputs[..., 1].sigmoid())
        return DistanceDecoderOutput(distances, scales * (nn.functional.softplus(raw_deviations) + 0.02), volumes)


class LinearAdapter(nn.Module):
    """Linear maps for one protein: from the encoder's latent and selected distances to a new latent, and back.

    Attributes:
        mean: The mean of the inputs, (inputs,).
        projection: The map from centred inputs to the latent, (inputs, latent_dim).
        decoding: The intercept and then the coefficients of all distances and signed volumes,
            (1 + latent_dim, pairs + residues − 3).
        spreads: The standard deviation of each distance's residual in Å, (pairs,).
    """

    mean: Tensor
    projection: Tensor
    decoding: Tensor
    spreads: Tensor

    def __init__(self, latent_dim: int, residue_count: int) -> None:
        super().__init__()
        self.pair_count = residue_count * (residue_count - 1) // 2
        input_count = latent_dim + len(select_distance_pairs(residue_count)[0])
        self.register_buffer("mean", torch.zeros(input_count))
        self.register_buffer("projection", torch.zeros(input_count, latent_dim))
        self.register_buffer("decoding", torch.zeros(1 + latent_dim, self.pair_count + residue_count - 3))
        self.register_buffer("spreads", torch.ones(self.pair_count))

    def encode(self, z: Tensor, xyz_angstrom: Tensor) -> Tensor:
        """Return the adapted latents from the encoder's `z` and the frames' `xyz_angstrom` (batch, residues, 3)."""
        pair_indices = select_distance_pairs(xyz_angstrom.shape[1])
        pairs = torch.stack([torch.from_numpy(indices) for indices in pair_indices]).to(z.device)
        return (torch.cat([z, gather_pair_distances(xyz_angstrom, pairs)], dim=-1) - self.mean) @ self.projection

    def decode(self, z: Tensor) -> DistanceDecoderOutput:
        """Return all distances and signed volumes at the adapted latents `z` (batch, latent_dim)."""
        geometry = self.decoding[0] + z @ self.decoding[1:]
        return DistanceDecoderOutput(
            geometry[:, : self.pair_count], self.spreads.expand(len(z), -1), geometry[:, self.pair_count :]
        )
