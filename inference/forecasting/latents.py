"""Encoding whole trajectories."""

import numpy as np
import torch
from torch import Tensor

from kinemol.modeling.moljepa.model import CALPHA_ATOM_TYPE, MolJEPAWorld, prepare_coords
from kinemol.utils.arrays import Array

_RESIDUES_PER_BATCH = 1 << 16


@torch.no_grad()
def encode_frames(
    model: MolJEPAWorld, xyz_angstrom: Array, esm_embeddings: Tensor | None, temperature_kelvin: float | None
) -> Tensor:
    """Return the latent of every frame, with shape (frames, latent_dim), on the model's device.

    Args:
        model: The model whose encoder is run.
        xyz_angstrom: The Cα coordinates in Å, (frames, residues, 3).
        esm_embeddings: The protein's ESM-2 embeddings, (1, residues, esm_dim).
        temperature_kelvin: The temperature in K, or None if it is unknown.
    """
    frame_count, residue_count, _ = xyz_angstrom.shape
    atom_types = torch.full((1, residue_count), CALPHA_ATOM_TYPE)
    temperatures = None if temperature_kelvin is None else [temperature_kelvin]
    batch_size = max(1, _RESIDUES_PER_BATCH // residue_count)
    batches = np.split(xyz_angstrom, range(batch_size, frame_count, batch_size))
    latents = [model.encode(atom_types, prepare_coords(xyz), None, esm_embeddings, temperatures) for xyz in batches]
    return torch.cat(latents)
