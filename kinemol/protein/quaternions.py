"""Conversions between rotation matrices and scalar-first quaternions, on any device.

SciPy's `Rotation` takes GPU tensors only if an environment variable is set before SciPy is imported.
"""

from kinemol.utils.arrays import DeviceArray, get_namespace


def convert_quaternion_to_matrix(quaternion: DeviceArray) -> DeviceArray:
    """Return the (..., 3, 3) rotation matrices of (..., 4) quaternions of any non-zero length."""
    w, x, y, z = (quaternion[..., axis] for axis in range(4))
    scale = 2 / (w * w + x * x + y * y + z * z)
    entries = [
        *(1 - scale * (y * y + z * z), scale * (x * y - z * w), scale * (x * z + y * w)),
        *(scale * (x * y + z * w), 1 - scale * (x * x + z * z), scale * (y * z - x * w)),
        *(scale * (x * z - y * w), scale * (y * z + x * w), 1 - scale * (x * x + y * y)),
    ]
    return get_namespace(quaternion).stack(entries, axis=-1).reshape(*quaternion.shape[:-1], 3, 3)


def convert_matrix_to_quaternion(matrix: DeviceArray) -> DeviceArray:
    """Return the (..., 4) unit quaternions, with a non-negative scalar part, of (..., 3, 3) rotation matrices."""
    xp = get_namespace(matrix)
    xx, xy, xz, yx, yy, yz, zx, zy, zz = (matrix[..., row, column] for row in range(3) for column in range(3))
    # Row k is 4 qₖ q. The row with the largest diagonal entry is the best conditioned.
    rows = [
        (1 + xx + yy + zz, zy - yz, xz - zx, yx - xy),
        (zy - yz, 1 + xx - yy - zz, xy + yx, xz + zx),
        (xz - zx, xy + yx, 1 - xx + yy - zz, yz + zy),
        (yx - xy, xz + zx, yz + zy, 1 - xx - yy + zz),
    ]
    best_row, best_diagonal = rows[0], rows[0][0]
    for index in range(1, 4):
        is_better = rows[index][index] > best_diagonal
        best_row = tuple(xp.where(is_better, new, old) for new, old in zip(rows[index], best_row, strict=True))
        best_diagonal = xp.maximum(rows[index][index], best_diagonal)
    length = xp.sqrt(sum(component * component for component in best_row))
    return xp.stack(best_row, axis=-1) / xp.where(best_row[0] < 0, -length, length)[..., None]
