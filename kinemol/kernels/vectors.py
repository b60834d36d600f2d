"""Three-vectors in numba kernels, as tuples of their x, y and z components in the precision of their source."""

from typing import Any

from kinemol.kernels.jit import jit_inline_helper
from kinemol.utils.arrays import Array

type Vector3 = tuple[Any, Any, Any]


@jit_inline_helper
def subtract_rows(left: Array, left_index: int, right: Array, right_index: int) -> Vector3:
    """Return the first three columns of `left[left_index] - right[right_index]`."""
    return (
        left[left_index, 0] - right[right_index, 0],
        left[left_index, 1] - right[right_index, 1],
        left[left_index, 2] - right[right_index, 2],
    )


@jit_inline_helper
def get_displacement(xyz: Array, from_index: int, to_index: int) -> Vector3:
    """Return the vector from `xyz[from_index]` to `xyz[to_index]`."""
    return subtract_rows(xyz, to_index, xyz, from_index)


@jit_inline_helper
def dot(left: Vector3, right: Vector3) -> Any:
    """Return the scalar product of `left` and `right`."""
    return left[0] * right[0] + left[1] * right[1] + left[2] * right[2]


@jit_inline_helper
def cross(left: Vector3, right: Vector3) -> Vector3:
    """Return the vector product of `left` and `right`."""
    return (
        left[1] * right[2] - left[2] * right[1],
        left[2] * right[0] - left[0] * right[2],
        left[0] * right[1] - left[1] * right[0],
    )


@jit_inline_helper
def add_to_row(rows: Array, row_index: int, scale: Any, vector: Vector3) -> None:
    """Add `scale * vector` to `rows[row_index]` in place."""
    rows[row_index, 0] += scale * vector[0]
    rows[row_index, 1] += scale * vector[1]
    rows[row_index, 2] += scale * vector[2]
