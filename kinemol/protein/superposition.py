"""Least-squares superposition of many frames on one reference."""

from kinemol.protein.residue_constants import CA
from kinemol.utils.arrays import Array, DeviceArray, convert_like, get_namespace


def compute_kabsch_rotations(covariances: DeviceArray) -> DeviceArray:
    """Return the proper rotations R that minimise |X R - Y|, from the (frames, 3, 3) `covariances` Xᵀ Y."""
    xp = get_namespace(covariances)
    left_vectors, _, right_vectors = xp.linalg.svd(covariances)
    left_vectors[..., 2] *= xp.sign(xp.linalg.det(left_vectors @ right_vectors))[:, None]
    return left_vectors @ right_vectors


def superpose_coordinates(xyz: DeviceArray, reference: Array, fit_indices: Array | slice = slice(None)) -> DeviceArray:
    """Return `xyz` with each frame rotated and translated to minimise its RMSD to `reference`.

    Args:
        xyz: Coordinates with shape (frames, atoms, 3).
        reference: Coordinates with shape (atoms, 3).
        fit_indices: The atoms that enter the RMSD. All by default.
    """
    xp = get_namespace(xyz)
    mobile_xyz = xp.asarray(xyz[:, fit_indices], dtype=xp.float64)
    reference_xyz = convert_like(reference[fit_indices], mobile_xyz)
    mobile_centroids = xp.full_like(reference_xyz[None, :, 0], 1 / len(reference_xyz)) @ mobile_xyz
    reference_centroid = reference_xyz.mean(axis=0)
    rotations = compute_kabsch_rotations(mobile_xyz.mT @ (reference_xyz - reference_centroid))
    return xyz @ convert_like(rotations, xyz) + convert_like(reference_centroid - mobile_centroids @ rotations, xyz)


def centre_on_calpha(xyz: Array) -> Array:
    """Return (..., residues, 14, 3) `xyz` translated so that the Cα centroid is the origin."""
    return xyz - xyz[..., CA, :].mean(axis=-2)[..., None, None, :]


def superpose_atom14_frames(xyz: Array, reference: Array) -> Array:
    """Superpose (frames, residues, 14, 3) `xyz` on (residues, 14, 3) `reference` by their Cα atoms."""
    calpha_indices = slice(CA, None, 14)
    return superpose_coordinates(xyz.reshape(len(xyz), -1, 3), reference.reshape(-1, 3), calpha_indices).reshape(
        xyz.shape
    )
