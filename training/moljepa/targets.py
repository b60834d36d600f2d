"""The training targets of the descriptor and electrostatics heads."""

import torch
from torch import Tensor

_COULOMB_CONSTANT_IN_WATER = 332.06 / 78.5  # kcal Å/mol/e²
_DEBYE_LENGTH_ANGSTROM = 7.9  # at an ionic strength of 0.15 M
_CONTACT_DISTANCE_ANGSTROM = 8.0
_MIN_CONTACT_SEPARATION = 3  # residues along the chain
_FORMAL_CHARGES = {"K": 1.0, "R": 1.0, "D": -1.0, "E": -1.0}


def get_formal_charges(sequence: str) -> Tensor:
    """Return the side-chain charge in e of each residue of the one-letter `sequence`, (residues,)."""
    return torch.tensor([_FORMAL_CHARGES.get(code, 0.0) for code in sequence])


def compute_electrostatic_potentials(xyz: Tensor, charges: Tensor) -> Tensor:
    """Return the Debye–Hückel potential of the other residues at each Cα, in kcal/mol/e, (frames, residues).

    Args:
        xyz: The Cα coordinates in Å, (frames, residues, 3).
        charges: The charge in e that is placed on each Cα, (residues,).
    """
    distances = torch.cdist(xyz, xyz) + torch.diag(torch.full_like(charges, torch.inf))
    return _COULOMB_CONSTANT_IN_WATER * (torch.exp(-distances / _DEBYE_LENGTH_ANGSTROM) / distances) @ charges


def compute_shape_descriptors(xyz: Tensor) -> Tensor:
    """Return the descriptors of `xyz` (frames, residues, 3) in Å, with shape (frames, 3).

    They are the radius of gyration in Å, the end-to-end distance in Å, and the smoothed contacts per residue.
    """
    contact_map = torch.sigmoid(2 * (_CONTACT_DISTANCE_ANGSTROM - torch.cdist(xyz, xyz)))
    contacts_per_residue = contact_map.triu(_MIN_CONTACT_SEPARATION).sum(dim=(1, 2)) * 2 / xyz.shape[1]
    radius_of_gyration = xyz.var(dim=1, correction=0).sum(dim=-1).sqrt()
    end_to_end_distance = (xyz[:, -1] - xyz[:, 0]).norm(dim=-1)
    return torch.stack([radius_of_gyration, end_to_end_distance, contacts_per_residue], dim=-1)
