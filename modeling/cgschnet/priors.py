"""Prior energies that keep a chain physical outside the training data."""

import torch
from torch import Tensor, nn

from kinemol.modeling.chain_geometry import compute_internal_coordinates
from kinemol.utils.constants import CALPHA_BOND_LENGTH_ANGSTROM


def compute_cutoff_envelope(distances: Tensor, cutoff: float) -> Tensor:
    """Return a factor that falls from 1 at zero to 0, with zero slope, at `cutoff`. `distances` must not exceed it."""
    return (1 - (distances / cutoff) ** 2) ** 2


def compute_fourier_basis(dihedrals: Tensor, order: int) -> Tensor:
    """Return the cosine and sine of the first `order` multiples of `dihedrals` (in radians), as (..., order, 2)."""
    multiples = dihedrals[..., None] * torch.arange(1, order + 1, device=dihedrals.device)
    return torch.stack([multiples.cos(), multiples.sin()], dim=-1)


class PriorEnergy(nn.Module):
    """The prior terms, in kcal/mol and Å. Each table has a row per bead type; a bonded term uses its second bead's.

    Attributes:
        bonds: (k, r₀) of ½ k (r − r₀)².
        angles: (a, b) of −a ln(1 + cos θ) − b ln(1 − cos θ). The divergence at 180° keeps the dihedral defined.
        dihedrals: The coefficients of a Fourier series, which depends on chirality. Training refines them.
        repulsion: s of sᵢ sⱼ / r⁶ between beads that are not bonded, switched off at the cutoff.
    """

    bonds: Tensor
    angles: Tensor
    repulsion: Tensor

    def __init__(self, type_count: int, dihedral_order: int) -> None:
        super().__init__()
        self.register_buffer("bonds", torch.tensor([[100.0, CALPHA_BOND_LENGTH_ANGSTROM]] * type_count))
        self.register_buffer("angles", torch.tensor([[2.0, 4.0]] * type_count))
        self.register_buffer("repulsion", torch.full((type_count,), 50.0))
        self.dihedrals = nn.Parameter(torch.zeros(type_count, dihedral_order, 2))

    def compute_bonded_energy(self, xyz: Tensor, type_ids: Tensor) -> Tensor:
        """Return the bond, angle and dihedral energy, (...,), of `xyz` (..., beads, 3) with `type_ids` (beads,)."""
        lengths, cosines, dihedrals = compute_internal_coordinates(xyz)
        stiffnesses, rest_lengths = self.bonds[type_ids[1:]].T
        straight_coefficients, acute_coefficients = self.angles[type_ids[1:-1]].T
        fourier_coefficients = self.dihedrals[type_ids[1:-2]]
        bond_energy = (0.5 * stiffnesses * (lengths - rest_lengths) ** 2).sum(dim=-1)
        angle_terms = straight_coefficients * torch.log1p(cosines) + acute_coefficients * torch.log1p(-cosines)
        energy = bond_energy - angle_terms.sum(dim=-1)
        fourier_basis = compute_fourier_basis(dihedrals, fourier_coefficients.shape[1])
        return energy + (fourier_coefficients * fourier_basis).sum(dim=(-3, -2, -1))

    def compute_repulsion_energy(
        self, distances: Tensor, first_type_ids: Tensor, second_type_ids: Tensor, cutoff: float
    ) -> Tensor:
        """Return the repulsion of each pair, (pairs,), from its distance within `cutoff` and its two bead types."""
        strengths = self.repulsion[first_type_ids] * self.repulsion[second_type_ids]
        return strengths * compute_cutoff_envelope(distances, cutoff) / distances**6
