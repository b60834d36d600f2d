"""The records that the models return."""

from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor
from transformers.utils.generic import ModelOutput


@dataclass
class CGSchNetOutput(ModelOutput):
    """The result of calling a `CGSchNet`.

    Attributes:
        energy: The free energy in kcal/mol, (batch,).
        forces: Its negative gradient in kcal/mol/Å, (batch, beads, 3).
    """

    energy: Tensor | None = None
    forces: Tensor | None = None


class DistanceDecoderOutput(NamedTuple):
    """The geometry that a latent encodes. Pairs default to the order of `torch.triu_indices(residues, residues, 1)`.

    Attributes:
        distances: The expected Cα distances in Å, (batch, pairs).
        standard_deviations: Their standard deviations in Å, (batch, pairs).
        signed_volumes: The expected values of `compute_signed_volumes`, (batch, residues − 3).
    """

    distances: Tensor
    standard_deviations: Tensor
    signed_volumes: Tensor


class EncoderOutput(NamedTuple):
    """The result of calling a `MolJEPAWorld`.

    Attributes:
        z: The invariant latents, (batch, latent_dim).
        residue_embeddings: The invariant features of the last layer, (batch, residues, embed_dim).
        coordinate_updates: The equivariant vectors of the last layer, (batch, residues, 3).
    """

    z: Tensor
    residue_embeddings: Tensor
    coordinate_updates: Tensor
