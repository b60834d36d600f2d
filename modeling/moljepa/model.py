"""MolJEPA-World: encode a Cα frame, advance its latent in time, and decode it."""

import os
from typing import Any, cast

import torch
from torch import Tensor, nn
from transformers import initialization as init

from kinemol.configs.moljepa import (
    DESCRIPTORS_HEAD,
    DISTOGRAM_HEAD,
    ELECTROSTATICS_HEAD,
    FORCES_HEAD,
    MIN_RESIDUES,
    PRST_CORRECTIONS,
    PRST_HEAD,
    MolJEPAConfig,
    format_displacement_head_id,
)
from kinemol.modeling.layers import build_mlp
from kinemol.modeling.moljepa.compiled_message_passing import select_message_backend
from kinemol.modeling.moljepa.decoder import DistanceDecoder, LinearAdapter, get_all_pair_indices
from kinemol.modeling.moljepa.encoder import COORDINATE_SCALE_ANGSTROM, EGNNEncoder, pass_messages
from kinemol.modeling.moljepa.koopman import KoopmanOperator
from kinemol.modeling.moljepa.smacof import reconstruct_coordinates, to_distance_matrix
from kinemol.modeling.outputs import DistanceDecoderOutput, EncoderOutput
from kinemol.modeling.pretrained import KinemolPreTrainedModel
from kinemol.utils.errors import DomainError, InvalidParameterError
from kinemol.utils.filesystem import BundledModelName
from kinemol.utils.parallel import map_in_torch_threads

DEFAULT_MOLJEPA_CHECKPOINT = BundledModelName("moljepa-world-small")
CALPHA_ATOM_TYPE = 6
DESCRIPTOR_NAMES = ("radius_of_gyration_angstrom", "end_to_end_angstrom", "contacts_per_residue")
DISTOGRAM_EDGES_ANGSTROM = tuple(range(3, 66))
FORCE_SCALE = 10.0  # kcal/mol/Å in one unit of the force head
POTENTIAL_SCALE = 0.3  # kcal/mol/e in one unit of the electrostatics head
MAX_BLOCK_COUNT = 100_000
_ENCODER_CHUNK_RESIDUES = 2200  # the activations of one chunk fit in the CPU cache
_DECODER_CHUNK_ROWS = 1 << 14


class MolJEPAWorld(KinemolPreTrainedModel):
    """A world model of Cα dynamics: an encoder, a Koopman operator on its latents, and prediction heads.

    Positions come from `prepare_coords`. Padding follows a frame's residues, where `atom_mask` is 0.
    A head that is not in `config.trained_heads` raises `DomainError`.
    """

    config: MolJEPAConfig
    main_input_name = "pos"
    coord_scale = COORDINATE_SCALE_ANGSTROM
    stored_embeddings: Tensor

    def __init__(self, config: MolJEPAConfig) -> None:
        super().__init__(config)
        latent_dim = config.latent_dim
        width = config.head_width
        self.encoder = EGNNEncoder(config)
        self.operator = KoopmanOperator(config)
        self.decoder = DistanceDecoder(config)
        self.descriptor_head = build_mlp([latent_dim + 1, width // 2, len(DESCRIPTOR_NAMES)], nn.SiLU)
        self.potential_head = build_mlp([config.embed_dim, config.hidden_dim, 1], nn.SiLU)
        self.displacement_heads = nn.ModuleList(
            build_mlp([latent_dim, width // 2, width // 4, latent_dim], nn.SiLU) for _ in config.v2_frames
        )
        self.adapter = LinearAdapter(latent_dim, config.adapted_residues) if config.adapted_residues else None
        self.register_buffer("stored_embeddings", torch.zeros(config.stored_residues, config.esm_dim))
        self.post_init()

    def _require_trained_head(self, head_id: str) -> None:
        if head_id not in self.config.trained_heads:
            raise DomainError(
                f"{self.name_or_path or 'This model'} had no training targets for the head {head_id!r}. "
                f"Its trained_heads are {list(self.config.trained_heads)}.",
                "Train a model on data that have those targets with `kinemol train moljepa`.",
            )

    def _validate_frames(self, pos: Any, atom_mask: Any) -> tuple[Tensor, Tensor]:
        """Return the positions with zeros in the padding, and the mask, on the model's device."""
        positions = torch.as_tensor(pos).to(self.device, self.dtype)
        if positions.ndim != 3 or positions.shape[2] != 3:
            raise InvalidParameterError(
                f"pos must have the shape (batch, residues, 3), got {tuple(positions.shape)}.", parameter="pos"
            )
        mask = (
            positions.new_ones(positions.shape[:2]) if atom_mask is None else torch.as_tensor(atom_mask).to(positions)
        )
        if mask.shape != positions.shape[:2]:
            raise InvalidParameterError(
                f"atom_mask must have the shape {tuple(positions.shape[:2])}, got {tuple(mask.shape)}.",
                parameter="atom_mask",
            )
        if (mask.diff(dim=1) > 0).any():
            raise InvalidParameterError("atom_mask must have its padding after the residues.", parameter="atom_mask")
        residue_counts = mask.sum(dim=1)
        if residue_counts.min() < MIN_RESIDUES:
            raise DomainError(f"Each frame needs at least {MIN_RESIDUES} residues, got {int(residue_counts.min())}.")
        adapted_count = self.config.adapted_residues
        if adapted_count and (residue_counts != adapted_count).any():
            raise DomainError(
                f"This model is adapted to one protein of {adapted_count} residues, "
                f"got {residue_counts.long().unique().tolist()}."
            )
        return torch.where(mask[..., None] > 0, positions, 0), mask

    def forward(
        self, atom_types: Any, pos: Any, atom_mask: Any = None, esm_emb: Any = None, sim_temp: Any = None
    ) -> EncoderOutput:
        """Run the encoder. The parameters and errors are those of `encode`."""
        positions, mask = self._validate_frames(pos, atom_mask)
        residue_count = positions.shape[1]
        type_ids = torch.atleast_2d(torch.as_tensor(atom_types, device=positions.device)).long()
        esm_embeddings = None if esm_emb is None else torch.as_tensor(esm_emb).to(positions)
        temperatures_kelvin = None if sim_temp is None else torch.as_tensor(sim_temp).to(positions).view(-1)
        if esm_embeddings is not None and esm_embeddings.shape[1:] != (residue_count, self.config.esm_dim):
            raise InvalidParameterError(
                f"esm_emb must have the shape (batch or 1, {residue_count}, {self.config.esm_dim}), "
                f"got {tuple(esm_embeddings.shape)}.",
                parameter="esm_emb",
            )
        inputs = (type_ids, positions, mask, esm_embeddings, temperatures_kelvin)
        message_passing = select_message_backend(self)

        def encode_chunk(rows: slice) -> EncoderOutput:
            chunk_inputs = (tensor if tensor is None or len(tensor) == 1 else tensor[rows] for tensor in inputs)
            return self.encoder(*chunk_inputs, message_passing=message_passing)

        if message_passing is pass_messages:
            output = encode_chunk(slice(None))
        else:
            chunk_size = max(1, _ENCODER_CHUNK_RESIDUES // residue_count)
            chunks = [slice(start, start + chunk_size) for start in range(0, len(positions), chunk_size)]
            chunk_outputs = map_in_torch_threads(encode_chunk, chunks)
            output = EncoderOutput(*map(torch.cat, zip(*chunk_outputs, strict=True)))
        if self.adapter is None:
            return output
        xyz_angstrom = positions[:, : self.config.adapted_residues] * COORDINATE_SCALE_ANGSTROM
        return output._replace(z=self.adapter.encode(output.z, xyz_angstrom))

    def encode(
        self, atom_types: Any, pos: Any, atom_mask: Any = None, esm_emb: Any = None, sim_temp: Any = None
    ) -> Tensor:
        """Return the latent of each frame, with shape (batch, latent_dim). It has no gradient in evaluation mode.

        Args:
            atom_types: The atom type indices, (batch or 1, residues). A Cα atom is 6.
            pos: The positions from `prepare_coords`, (batch, residues, 3).
            atom_mask: 1 for a residue and 0 for padding, (batch, residues).
            esm_emb: The ESM-2 embeddings from `esm_embeddings`, (batch or 1, residues, esm_dim).
            sim_temp: The temperatures in K, (batch or 1,).

        Raises:
            InvalidParameterError: If a shape is wrong, or padding precedes a residue.
            DomainError: If a frame has too few residues, or another number than the adapter was fitted for.
        """
        with torch.set_grad_enabled(self.training and torch.is_grad_enabled()):
            return self(atom_types, pos, atom_mask, esm_emb, sim_temp).z

    @torch.no_grad()
    def advance(self, z: Tensor, frames: float = 1, *, prst: str | None = None, v2: bool = False) -> Tensor:
        """Return the expected latents at a later time, with the shape of `z`.

        Args:
            z: The latents, (batch, latent_dim).
            frames: The horizon in units of `config.step_ns`. It may be fractional.
            prst: The correction to apply in place of `config.prst`: "none", "round1" or "round2".
            v2: Whether to use the displacement head of that horizon in place of the operator.

        Raises:
            InvalidParameterError: If `frames` is out of range or `prst` is unknown.
            DomainError: If the correction or the displacement head was not trained.
        """
        config = self.config
        prst = prst or config.prst
        max_frames = MAX_BLOCK_COUNT * config.block_frames
        if not 0 <= frames <= max_frames:
            raise InvalidParameterError(f"frames must be from 0 to {max_frames}, got {frames}.", parameter="frames")
        if prst not in PRST_CORRECTIONS:
            raise InvalidParameterError(
                f"prst must be one of {', '.join(PRST_CORRECTIONS)}, got {prst!r}.", parameter="prst"
            )
        if v2:
            self._require_trained_head(format_displacement_head_id(frames))
            return z + self.displacement_heads[list(config.v2_frames).index(int(frames))](z)
        if prst == "none":
            return self.operator(z, frames * config.step_ns)
        self._require_trained_head(PRST_HEAD)
        correction = self.operator.corrections[PRST_CORRECTIONS.index(prst) - 1]
        return self.operator.advance_with_correction(z, frames / config.block_frames, correction)

    @torch.no_grad()
    def decode(self, z: Tensor, pos: Any, pairs: Tensor | None = None) -> DistanceDecoderOutput:
        """Return the Cα distances and signed volumes that the latents encode.

        Args:
            z: The latents, (batch, latent_dim).
            pos: Any conformation of the protein as a template, (batch or 1, residues, 3), without padding.
            pairs: The residue indices i < j of the distances, (2, pair_count). By default all pairs.
        """
        self._require_trained_head(DISTOGRAM_HEAD)
        templates, mask = self._validate_frames(pos, None)
        templates = templates.expand(len(z), -1, -1)
        mask = mask.expand(len(z), -1)
        residue_count = templates.shape[1]
        if self.adapter is not None:
            output = self.adapter.decode(z)
            if pairs is None:
                return output
            triu_indices = pairs[0] * (2 * residue_count - pairs[0] - 3) // 2 + pairs[1] - 1
            return DistanceDecoderOutput(
                output.distances[:, triu_indices], output.standard_deviations[:, triu_indices], output.signed_volumes
            )
        if pairs is None:
            pairs = get_all_pair_indices(residue_count, templates.device)
        chunk_size = max(1, _DECODER_CHUNK_ROWS // (pairs.shape[1] + 4 * residue_count))
        chunks = zip(z.split(chunk_size), templates.split(chunk_size), mask.split(chunk_size), strict=True)
        chunk_outputs = [
            self.decoder(chunk_z, chunk_templates * COORDINATE_SCALE_ANGSTROM, chunk_mask, pairs)
            for chunk_z, chunk_templates, chunk_mask in chunks
        ]
        return DistanceDecoderOutput(*map(torch.cat, zip(*chunk_outputs, strict=True)))

    def distogram(self, z: Tensor, pos: Any) -> Tensor:
        """Return each distance's normal distribution as bin probabilities, with shape (batch, residues, residues, 64).

        `z` and `pos` are as in `decode`. The bins are separated at `DISTOGRAM_EDGES_ANGSTROM`.
        """
        output = self.decode(z, pos)
        residue_count = pos.shape[1]
        means = to_distance_matrix(output.distances, residue_count)[..., None]
        deviations = to_distance_matrix(output.standard_deviations, residue_count)[..., None]
        cumulative = torch.special.ndtr((z.new_tensor(DISTOGRAM_EDGES_ANGSTROM) - means) / deviations.clamp(min=1e-3))
        return cumulative.diff(prepend=torch.zeros_like(means), append=torch.ones_like(means))

    @torch.no_grad()
    def generate_3d(
        self, atom_types: Any, pos: Any, z: Tensor | None = None, atom_mask: Any = None, **conditions: Any
    ) -> Tensor:
        """Return centred coordinates in units of `coord_scale`, with shape (batch, residues, 3) and zero padding.

        An advanced latent gives a mean structure, which is not a conformation.

        Args:
            atom_types: As in `encode`. Used only if `z` is None.
            pos: The template conformations, (batch or 1, residues, 3).
            z: The latents to decode, (batch, latent_dim). By default those of `pos`.
            atom_mask: As in `encode`.
            **conditions: `esm_emb` and `sim_temp`, as in `encode`. Used only if `z` is None.
        """
        templates, mask = self._validate_frames(pos, atom_mask)
        if z is None:
            z = self.encode(atom_types, templates, mask, **conditions)
        templates = templates.expand(len(z), -1, -1)
        residue_counts = mask.sum(dim=1).long().expand(len(z))
        coordinates = templates.new_zeros(templates.shape)
        for residue_count in residue_counts.unique().tolist():
            rows = residue_counts == residue_count
            output = self.decode(z[rows], templates[rows, :residue_count])
            xyz_angstrom = reconstruct_coordinates(output.distances, output.signed_volumes)
            coordinates[rows, :residue_count] = xyz_angstrom / COORDINATE_SCALE_ANGSTROM
        return coordinates

    def descriptors(self, z: Tensor, n_residues: int) -> Tensor:
        """Return the `DESCRIPTOR_NAMES` of the latents `z` of a protein with `n_residues`, with shape (batch, 3)."""
        self._require_trained_head(DESCRIPTORS_HEAD)
        residue_counts = z.new_full((len(z), 1), n_residues)
        normalized = self.descriptor_head(torch.cat([z, residue_counts.log() - 3], dim=-1))
        return normalized * compute_descriptor_scales(residue_counts)

    def forces(self, *frames: Any, **conditions: Any) -> Tensor:
        """Return non-conservative mean forces in kcal/mol/Å, (batch, residues, 3), from the arguments of `encode`."""
        self._require_trained_head(FORCES_HEAD)
        return self(*frames, **conditions).coordinate_updates * FORCE_SCALE

    def electrostatics(self, *frames: Any, **conditions: Any) -> Tensor:
        """Return screened Coulomb potentials in kcal/mol/e, (batch, residues), from the arguments of `encode`."""
        self._require_trained_head(ELECTROSTATICS_HEAD)
        return self.potential_head(self(*frames, **conditions).residue_embeddings)[..., 0] * POTENTIAL_SCALE

    def _init_weights(self, module: nn.Module) -> None:
        if isinstance(module, nn.Linear):
            residual_layers = [self.operator.write, self.decoder.pair[-1]]
            residual_layers += [cast(nn.Sequential, head)[-1] for head in self.displacement_heads]
            gain = 0.05 if module in residual_layers else 1.0
            init.normal_(module.weight, std=gain / module.in_features**0.5)
            if module.bias is not None:
                init.zeros_(module.bias)
        elif isinstance(module, nn.Embedding):
            init.normal_(module.weight, std=0.1)
        else:
            super()._init_weights(module)


def compute_descriptor_scales(residue_counts: Tensor) -> Tensor:
    """Return typical descriptor values, (batch, 3), for `residue_counts` (batch, 1). They keep the outputs near 1."""
    length_scale = residue_counts**0.38
    return torch.cat([2.2 * length_scale, 5.0 * length_scale, torch.full_like(residue_counts, 3)], dim=-1)


def load_pretrained(
    name: str | os.PathLike[str] = DEFAULT_MOLJEPA_CHECKPOINT, prst: str | None = "auto", **options: Any
) -> MolJEPAWorld:
    """Load a MolJEPA-World checkpoint and select its PRST correction.

    Args:
        name: A bundled name, a directory or a Hub id.
        prst: "auto" for the checkpoint's setting, "none" or None, "round1" or "round2".
        **options: The keywords of `MolJEPAWorld.from_pretrained`.

    Raises:
        KinemolError: If the checkpoint cannot be loaded, or `prst` is unknown or was not trained.
    """
    model = MolJEPAWorld.from_pretrained(name, **options)
    if prst != "auto":
        model.config.prst = str(prst).lower()
        model.advance(model.operator.z_mean, 0)  # validates the correction
    return model


def prepare_coords(coords_angstrom: Any, atom_mask: Any = None) -> Tensor:
    """Centre Cα coordinates and divide them by `coord_scale`.

    Args:
        coords_angstrom: The coordinates in Å, (batch, residues, 3) or (residues, 3).
        atom_mask: 1 for a residue and 0 for padding, (batch, residues).

    Returns:
        The `pos` argument of the model, (batch, residues, 3), with zeros in the padding.
    """
    xyz = torch.as_tensor(coords_angstrom, dtype=torch.float32)
    if xyz.ndim == 2:
        xyz = xyz[None]
    mask = torch.ones_like(xyz[..., :1]) if atom_mask is None else torch.as_tensor(atom_mask).to(xyz)[..., None]
    xyz = torch.where(mask > 0, xyz, 0)
    centroids = xyz.sum(dim=1, keepdim=True) / mask.sum(dim=1, keepdim=True)
    return (xyz - centroids) * mask / COORDINATE_SCALE_ANGSTROM


def advance(model: MolJEPAWorld, z: Tensor, frames: float = 1, **options: Any) -> Tensor:
    """Return `model.advance(z, frames, **options)`, in the calling convention of the MolJEPA-World model card."""
    return model.advance(z, frames, **options)
