"""Unit vectors, dihedral angles and chiral volumes of (..., 3) points."""

import numpy as np

from kinemol.utils.arrays import Array, DeviceArray, get_namespace

_SQUARED_NORM_EPSILON = 1e-8


def normalize_vectors(vectors: DeviceArray) -> DeviceArray:
    """Scale `vectors` to unit length along the last axis. A zero vector stays zero."""
    return vectors / get_namespace(vectors).sqrt(_compute_dot_product(vectors, vectors) + _SQUARED_NORM_EPSILON)


def compute_orthonormal_axes(
    x_direction: DeviceArray, xy_plane_direction: DeviceArray
) -> tuple[DeviceArray, DeviceArray, DeviceArray]:
    """Return right-handed x, y and z axes by Gram-Schmidt from `x_direction` and `xy_plane_direction`."""
    x_axis = normalize_vectors(x_direction)
    y_axis = normalize_vectors(xy_plane_direction - _compute_dot_product(xy_plane_direction, x_axis) * x_axis)
    return x_axis, y_axis, get_namespace(x_axis).linalg.cross(x_axis, y_axis)


def compute_dihedral(first: DeviceArray, second: DeviceArray, third: DeviceArray, fourth: DeviceArray) -> DeviceArray:
    """Return the (..., 2) sine and cosine of the IUPAC dihedral of four points, about the axis `second`-`third`."""
    _, y_axis, z_axis = compute_orthonormal_axes(third - second, first - third)
    last_bond = fourth - third
    components = [_compute_dot_product(z_axis, last_bond), _compute_dot_product(y_axis, last_bond)]
    return normalize_vectors(get_namespace(first).concatenate(components, axis=-1))


def sin_cos_to_radians(sin_cos: Array) -> Array:
    """Convert (..., 2) `sin_cos` to angles from -π to π."""
    return np.arctan2(sin_cos[..., 0], sin_cos[..., 1])


def radians_to_sin_cos(radians: Array) -> Array:
    """Convert `radians` to (..., 2) sine and cosine."""
    return np.stack([np.sin(radians), np.cos(radians)], axis=-1)


def compute_chiral_volume(centre: Array, first: Array, second: Array, third: Array) -> Array:
    """Return the triple product of the bonds from `centre`. It is positive for (CA, N, C, CB) of an L-amino acid."""
    return (np.cross(first - centre, second - centre) * (third - centre)).sum(axis=-1)


def _compute_dot_product(left: DeviceArray, right: DeviceArray) -> DeviceArray:
    return get_namespace(left).einsum("...i,...i->...", left, right)[..., None]
