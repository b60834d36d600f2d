"""CGSchNet (Husic et al., 2020): priors plus a SchNet of continuous-filter convolutions, on Cα beads.

The attribute names of submodules are the tensor names in stored checkpoints.
"""

from collections.abc import Callable
from typing import cast

import torch
from torch import Tensor, nn
from transformers import initialization as init

from kinemol.configs.cgschnet import MIN_BEAD_COUNT, CGSchNetConfig
from kinemol.modeling.cgschnet.priors import PriorEnergy, compute_cutoff_envelope
from kinemol.modeling.chain_geometry import compute_signed_volumes
from kinemol.modeling.outputs import CGSchNetOutput
from kinemol.modeling.pretrained import KinemolPreTrainedModel
from kinemol.protein.residue_constants import ONE_LETTER_CODES
from kinemol.utils.errors import DomainError, InvalidParameterError, MissingParameterError

_MIN_DISTANCE_ANGSTROM = 3.0  # the basis starts here, because Cα atoms are never closer
_MAX_EXPONENT = 30  # avoids denormal numbers, which are slow


def expand_exp_normal_basis(distances: Tensor, basis_size: int, cutoff: float) -> Tensor:
    """Return `basis_size` Gaussians of `distances` up to `cutoff` (both in Å), with shape (..., basis_size).

    They are evenly spaced in exp(−distance), and so finer at short range.
    """
    decayed = torch.exp(-2 * (distances - _MIN_DISTANCE_ANGSTROM) / (cutoff - _MIN_DISTANCE_ANGSTROM))
    centres = torch.linspace(0.135, 1, basis_size, dtype=distances.dtype, device=distances.device)
    exponents = ((decayed[..., None] - centres) * (basis_size / 1.3)) ** 2
    return torch.exp(-exponents.clamp(max=_MAX_EXPONENT))


class InteractionBlock(nn.Module):
    """The weights of one SchNet layer: the filter network, and the linear maps before and after the convolution."""

    def __init__(self, config: CGSchNetConfig) -> None:
        super().__init__()
        width = config.width
        self.cutoff = config.cutoff_angstrom
        self.basis_size = config.n_basis
        self.filter = nn.Sequential(nn.Linear(config.n_basis, width), nn.Tanh(), nn.Linear(width, width))
        self.source = nn.Linear(width, width, bias=False)
        self.mix = nn.Linear(width, width)
        self.update = nn.Linear(width, width)

    def expand_distances(self, distances: Tensor) -> tuple[Tensor, Tensor]:
        """Return the radial basis, (pairs, basis_size), and the cutoff envelope, (pairs, 1), of `distances` in Å."""
        basis = expand_exp_normal_basis(distances, self.basis_size, self.cutoff)
        return basis, compute_cutoff_envelope(distances, self.cutoff)[:, None]

    def compute_spline_coefficients(self, interval_count: int) -> Tensor:
        """Return the filter as uniform cubic B-splines, (interval_count + 3, width), accurate to fourth order."""
        weight = self.source.weight
        knot_indices = torch.arange(-2, interval_count + 3, dtype=weight.dtype, device=weight.device)
        basis, envelope = self.expand_distances(knot_indices * (self.cutoff / interval_count))
        values = self.filter(basis) * envelope
        return (8 * values[1:-1] - values[:-2] - values[2:]) / 6


class ContinuousFilterConvolution:
    """Sums the filtered features of each bead's neighbours. A pair is listed once and serves both directions.

    Args:
        model: The model whose layers are applied.
        first: The index of each pair's first bead among the beads of all frames, (pairs,).
        second: The index of its second bead, (pairs,).
        distances: The distance between them in Å, (pairs,).
    """

    def __init__(self, model: CGSchNet, first: Tensor, second: Tensor, distances: Tensor, /) -> None:
        self.first = first
        self.second = second
        self.basis, self.envelope = model.layers[0].expand_distances(distances)

    def __call__(self, layer: InteractionBlock, features: Tensor, /) -> Tensor:
        """Convolve `features` (batch × beads, width) with the filter of `layer`."""
        filters = layer.filter(self.basis) * self.envelope
        sums = torch.zeros_like(features).index_add_(0, self.first, filters * features.index_select(0, self.second))
        return sums.index_add_(0, self.second, filters * features.index_select(0, self.first))


class CGSchNet(KinemolPreTrainedModel):
    """The free energy of one unbroken Cα chain at `config.temperature_kelvin`."""

    config: CGSchNetConfig
    main_input_name = "positions_angstrom"

    def __init__(self, config: CGSchNetConfig) -> None:
        super().__init__(config)
        width = config.width
        self.priors = PriorEnergy(config.bead_type_count, config.dihedral_order)
        self.embedding = nn.Embedding(config.bead_type_count, width)
        self.twist = nn.Embedding(config.bead_type_count, 2 * width) if config.chiral else None
        self.interactions = nn.ModuleList(InteractionBlock(config) for _ in range(config.num_layers))
        self.head = nn.Linear(width, width // 2)
        self.readout = nn.Linear(width // 2, 1, bias=False)
        self.post_init()

    @property
    def layers(self) -> list[InteractionBlock]:
        """The interaction blocks, as a typed list."""
        return cast(list[InteractionBlock], list(self.interactions))

    def get_bead_type_ids(self, sequence: str | None = None) -> Tensor:
        """Return the embedding index of each residue, with shape (residue_count,).

        Args:
            sequence: One-letter amino acid sequence. Optional if `config.sequences` has exactly one entry.

        Raises:
            MissingParameterError: If `sequence` is needed and is None.
            DomainError: If `sequence` is not in `config.sequences`, or its length or a residue is not supported.
        """
        config = self.config
        if sequence is not None:
            sequence = sequence.upper()
        elif config.sequences is not None and len(config.sequences) == 1:
            sequence = config.sequences[0]
        else:
            raise MissingParameterError("This model accepts several proteins.", "Give $sequence.", parameter="sequence")
        if config.sequences is not None and sequence not in config.sequences:
            raise DomainError(
                f"{self.name_or_path or 'This model'} was trained on {', '.join(config.sequences)[:200]}, "
                f"not on {sequence[:200]}. Train a force field for that protein: "
                "kinemol train cgschnet TRAJECTORY... --top FILE --temperature KELVIN -o MODEL"
            )
        if not MIN_BEAD_COUNT <= len(sequence) <= config.max_residues:
            raise DomainError(
                f"A chain must have {MIN_BEAD_COUNT} to {config.max_residues} standard residues, got {len(sequence)}."
            )
        unknown_codes = sorted(set(sequence) - set(ONE_LETTER_CODES))
        if unknown_codes:
            raise DomainError(f"A chain must have only standard residues, got {', '.join(unknown_codes)}.")
        if config.by_position:
            return torch.arange(len(sequence), device=self.device)
        return torch.tensor([ONE_LETTER_CODES.index(code) for code in sequence], device=self.device)

    def embed_beads(self, type_ids: Tensor, signed_volumes: Tensor) -> Tensor:
        """Return the (batch × beads, width) input features, from `type_ids` and (batch, beads − 3) `signed_volumes`."""
        features = self.embedding(type_ids).expand(len(signed_volumes), -1, -1)
        if self.twist is not None:  # each volume is an input of the middle two of its four beads
            padded_volumes = nn.functional.pad(signed_volumes, (2, 2))
            bead_volumes = torch.stack([padded_volumes[:, 1:], padded_volumes[:, :-1]], dim=-1)
            volume_weights = self.twist(type_ids).view(len(type_ids), 2, -1)
            features = features + torch.einsum("fbk,bkw->fbw", bead_volumes, volume_weights)
        return features.flatten(0, 1)

    def compute_bead_energies(self, features: Tensor, convolve: Callable[[InteractionBlock, Tensor], Tensor]) -> Tensor:
        """Return the network's energy of each bead in kcal/mol, (batch × beads, 1), from `embed_beads`' features."""
        for layer in self.layers:
            features = features + layer.update(torch.tanh(layer.mix(convolve(layer, layer.source(features)))))
        return self.readout(torch.tanh(self.head(features)))

    def compute_energy(
        self,
        xyz: Tensor,
        type_ids: Tensor,
        convolution: type[ContinuousFilterConvolution] = ContinuousFilterConvolution,
    ) -> Tensor:
        """Return the energy of the network and the priors in kcal/mol, with shape (batch,).

        Args:
            xyz: The positions in Å, (batch, beads, 3).
            type_ids: The result of `get_bead_type_ids`.
            convolution: The implementation of the convolution.
        """
        frame_count, bead_count, _ = xyz.shape
        cutoff = self.config.cutoff_angstrom
        with torch.no_grad():
            is_within_cutoff = torch.cdist(xyz, xyz, compute_mode="donot_use_mm_for_euclid_dist") < cutoff
            frame_indices, first_beads, second_beads = is_within_cutoff.triu(1).nonzero(as_tuple=True)
        first_rows = frame_indices * bead_count + first_beads
        second_rows = frame_indices * bead_count + second_beads
        flat_xyz = xyz.flatten(0, 1)
        distances = (flat_xyz.index_select(0, first_rows) - flat_xyz.index_select(0, second_rows)).norm(dim=-1)
        features = self.embed_beads(type_ids, compute_signed_volumes(xyz))
        convolve = convolution(self, first_rows, second_rows, distances)
        network_energy = self.compute_bead_energies(features, convolve).view(frame_count, bead_count).sum(dim=1)
        repulsion = self.priors.compute_repulsion_energy(
            distances, type_ids[first_beads], type_ids[second_beads], cutoff
        )
        nonbonded_repulsion = repulsion * (second_beads > first_beads + 1)
        energy = network_energy + self.priors.compute_bonded_energy(xyz, type_ids)
        return energy.index_add(0, frame_indices, nonbonded_repulsion)

    def forward(
        self,
        positions_angstrom: Tensor,
        sequence: str | None = None,
        convolution: type[ContinuousFilterConvolution] = ContinuousFilterConvolution,
    ) -> CGSchNetOutput:
        """Return energies and forces. In training mode both are differentiable with respect to the weights.

        Args:
            positions_angstrom: The Cα positions in Å, (batch, beads, 3).
            sequence: As in `get_bead_type_ids`, whose errors also apply.
            convolution: The implementation of the convolution.

        Raises:
            InvalidParameterError: If `positions_angstrom` has another shape.
        """
        type_ids = self.get_bead_type_ids(sequence)
        xyz = torch.as_tensor(positions_angstrom).to(self.device, self.dtype)
        if xyz.shape[1:] != (len(type_ids), 3):
            raise InvalidParameterError(
                f"positions_angstrom must have the shape (batch, {len(type_ids)}, 3), got {tuple(xyz.shape)}.",
                parameter="positions_angstrom",
            )
        with torch.enable_grad():
            xyz = xyz.detach().requires_grad_()
            energy = self.compute_energy(xyz, type_ids, convolution)
            (gradient,) = torch.autograd.grad(energy.sum(), xyz, create_graph=self.training)
        return CGSchNetOutput(energy=energy if self.training else energy.detach(), forces=-gradient)

    def _init_weights(self, module: nn.Module) -> None:
        if isinstance(module, nn.Linear):
            init.xavier_uniform_(module.weight, gain=0.1 if module is self.readout else 1.0)
            if module.bias is not None:
                init.zeros_(module.bias)
        elif isinstance(module, nn.Embedding):
            init.normal_(module.weight, std=0.5)
