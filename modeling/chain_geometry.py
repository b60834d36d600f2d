"""The internal coordinates of a Cα chain, from tensors of shape (..., beads, 3) in Å."""

import torch
from torch import Tensor

from kinemol.utils.constants import CALPHA_BOND_LENGTH_ANGSTROM


def compute_internal_coordinates(xyz: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Return the internal coordinates of `xyz`, which has the shape (..., beads, 3) in Å.

    Returns:
        The bond lengths in Å, (..., beads − 1); the cosines of the bond angles, (..., beads − 2); and the dihedrals in
        radians, (..., beads − 3).
    """
    bonds = xyz.diff(dim=-2)
    lengths = bonds.norm(dim=-1)
    angle_cosines = -(bonds[..., :-1, :] * bonds[..., 1:, :]).sum(dim=-1) / (lengths[..., :-1] * lengths[..., 1:])
    normals = torch.linalg.cross(bonds[..., :-1, :], bonds[..., 1:, :])
    scaled_sines = lengths[..., 1:-1] * (bonds[..., :-2, :] * normals[..., 1:, :]).sum(dim=-1)
    scaled_cosines = (normals[..., :-1, :] * normals[..., 1:, :]).sum(dim=-1)
    return lengths, angle_cosines, torch.atan2(scaled_sines, scaled_cosines)


def compute_signed_volumes(xyz: Tensor) -> Tensor:
    """Return the triple product of every three consecutive bonds of `xyz`, (..., beads − 3), from about −1 to 1.

    Its sign gives the local chirality. Unlike a dihedral, it is smooth through a bond angle of 180°.
    """
    bonds = xyz.diff(dim=-2) / CALPHA_BOND_LENGTH_ANGSTROM
    return (torch.linalg.cross(bonds[..., :-2, :], bonds[..., 1:-1, :]) * bonds[..., 2:, :]).sum(dim=-1)
