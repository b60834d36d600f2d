"""Converting between atoms and internal coordinates: a backbone frame and seven torsions per residue.

The torsions are (sin, cos) of ω, φ, ψ and χ1 to χ4, with shape (..., residues, 7, 2). Coordinates `xyz` have shape
(..., residues, 14, 3), in Å. `aatype` and `is_bonded_to_previous` are the per-residue arrays of a `Structure`.
"""

from typing import NamedTuple

import numpy as np

from kinemol.protein import residue_constants
from kinemol.protein.geometry import compute_chiral_volume, compute_dihedral, compute_orthonormal_axes
from kinemol.protein.residue_constants import CA, CB, C, N, O
from kinemol.utils.arrays import Array, DeviceArray, convert_like, get_namespace

OMEGA_INDEX, PHI_INDEX, PSI_INDEX, CHI1_INDEX = range(4)
# Rigid group 0 is the backbone, and group k + 1 rotates with torsion k. The ω and φ groups hold no heavy atoms.
PSI_GROUP = PSI_INDEX + 1
CHI1_GROUP = CHI1_INDEX + 1
_RIGID_GROUP_COUNT = 8
_MAX_D_CHIRAL_VOLUME = -1.0  # Å³


class ResidueFrames(NamedTuple):
    """Rigid transforms from residue to global coordinates.

    Attributes:
        rotation: Matrices with shape (..., residues, 3, 3).
        origin: The Cα positions in Å, with shape (..., residues, 3).
    """

    rotation: DeviceArray
    origin: DeviceArray


def compute_residue_frames(xyz: DeviceArray) -> ResidueFrames:
    """Return the residue frames of `xyz`, with Cα at the origin, C on the x axis and N in the xy plane."""
    origin = xyz[..., CA, :]
    axes = compute_orthonormal_axes(xyz[..., C, :] - origin, xyz[..., N, :] - origin)
    return ResidueFrames(get_namespace(xyz).stack(axes, axis=-1), origin)


def get_torsion_mask(aatype: Array, is_bonded_to_previous: Array) -> Array:
    """Return the (residues, 7) mask of the defined torsions: χ by `aatype`, ω and φ by `is_bonded_to_previous`."""
    has_psi = np.ones_like(is_bonded_to_previous)
    return np.column_stack([is_bonded_to_previous, is_bonded_to_previous, has_psi, residue_constants.CHI_MASK[aatype]])


def compute_torsions(xyz: Array, aatype: Array, is_bonded_to_previous: Array) -> Array:
    """Return the torsions of `xyz`. ψ is measured from O, and an undefined χ or ω is (0, 0).

    The φ of a chain's first residue uses the origin for the missing atom, as the released weights expect.
    """
    nitrogen, calpha, carbon, oxygen = (xyz[..., slot, :] for slot in (N, CA, C, O))
    has_previous = is_bonded_to_previous[:, None]
    previous_calpha = np.roll(calpha, 1, axis=-2) * has_previous
    previous_carbon = np.roll(carbon, 1, axis=-2) * has_previous
    omega = compute_dihedral(previous_calpha, previous_carbon, nitrogen, calpha) * has_previous
    phi = compute_dihedral(previous_carbon, nitrogen, calpha, carbon)
    psi = -compute_dihedral(nitrogen, calpha, carbon, oxygen)
    residue_indices = np.arange(len(aatype))[:, None]
    chi_slots = residue_constants.CHI_ATOM_SLOTS[aatype]
    chi = compute_dihedral(*(xyz[..., residue_indices, chi_slots[..., position], :] for position in range(4)))
    chi = chi * residue_constants.CHI_MASK[aatype, :, None]
    return np.concatenate([np.stack([omega, phi, psi], axis=-2), chi], axis=-2)


def compute_phi_psi(xyz: DeviceArray, is_bonded_to_previous: Array) -> tuple[DeviceArray, DeviceArray]:
    """Return the φ after and the ψ before each peptide bond, from N, CA and C of `xyz`, as (..., bonds, 2) each."""
    bonded_residues = np.flatnonzero(is_bonded_to_previous)
    nitrogen, calpha, carbon = (xyz[..., bonded_residues - 1, slot, :] for slot in (N, CA, C))
    next_nitrogen, next_calpha, next_carbon = (xyz[..., bonded_residues, slot, :] for slot in (N, CA, C))
    phi = compute_dihedral(carbon, next_nitrogen, next_calpha, next_carbon)
    psi = compute_dihedral(nitrogen, calpha, carbon, next_nitrogen)
    return phi, psi


def find_d_residues(xyz: Array, atom_mask: Array) -> Array:
    """Return which residues of (residues, 14, 3) `xyz` are D-amino acids. Those without Cβ in `atom_mask` are not."""
    chiral_volumes = compute_chiral_volume(xyz[:, CA], xyz[:, N], xyz[:, C], xyz[:, CB])
    return atom_mask[:, CB] & (chiral_volumes < _MAX_D_CHIRAL_VOLUME)


def build_atoms(
    residue_frames: ResidueFrames, torsions: DeviceArray, aatype: Array, is_d_residue: Array | bool = False
) -> DeviceArray:
    """Return the (..., residues, 14, 3) atoms in Å with ideal geometry. Unused slots are zero.

    Args:
        residue_frames: The backbone frames.
        torsions: The (sin, cos) pairs. They are not normalised: a length other than 1 distorts the geometry.
        aatype: The residue types.
        is_d_residue: Which residues to build as mirror images.
    """
    origin = residue_frames.origin
    xp = get_namespace(origin)
    reflection = np.ones((len(aatype), 1, 4))
    reflection[:, 0, 2] = np.where(is_d_residue, -1, 1)
    atom_groups = residue_constants.ATOM_RIGID_GROUPS[aatype]
    batch_shape = np.broadcast_shapes(origin.shape[:-1], torsions.shape[:-2])
    group_transforms = xp.zeros((*batch_shape, _RIGID_GROUP_COUNT, 3, 4), dtype=origin.dtype, device=origin.device)
    group_transforms[..., 0, :, :3] = residue_frames.rotation
    group_transforms[..., 0, :, 3] = origin
    for group in range(PSI_GROUP, _RIGID_GROUP_COUNT):
        residues = np.flatnonzero((atom_groups == group).any(axis=1))
        parent_group = group - 1 if group > CHI1_GROUP else 0
        default_transforms = residue_constants.RIGID_GROUP_FRAMES[aatype[residues], group]
        default_transforms = convert_like(default_transforms * reflection[residues] * reflection[residues].mT, origin)
        transforms = group_transforms[..., residues, parent_group, :, :] @ default_transforms
        sin = torsions[..., residues, group - 1, 0, None]
        cos = torsions[..., residues, group - 1, 1, None]
        y_axis = cos * transforms[..., 1] + sin * transforms[..., 2]
        z_axis = cos * transforms[..., 2] - sin * transforms[..., 1]
        transforms[..., 1] = y_axis
        transforms[..., 2] = z_axis
        group_transforms[..., residues, group, :, :] = transforms
    # The homogeneous coordinate of an unused slot is 0, so that it stays at the global origin.
    homogeneous_xyz = np.concatenate(
        [residue_constants.ATOM_LOCAL_POSITIONS[aatype], residue_constants.ATOM_MASK[aatype][..., None]], axis=-1
    )
    atom_transforms = group_transforms[..., np.arange(len(aatype))[:, None], atom_groups, :, :]
    return xp.einsum("...ij,...j->...i", atom_transforms, convert_like(homogeneous_xyz * reflection, origin))
