"""The spring Jacobian of the elastic network, and the triangular solve that samples from it."""

import numpy as np

from kinemol.kernels.jit import jit_kernel
from kinemol.kernels.vectors import get_displacement, subtract_rows
from kinemol.utils.arrays import Array


@jit_kernel
def back_substitute(row_starts: Array, column_indices: Array, entries: Array, values: Array) -> None:
    """Solve a unit upper triangular system in place for all samples at once. SuperLU would solve them one by one.

    Args:
        row_starts: The CSR row pointers of the matrix.
        column_indices: Its CSR column indices.
        entries: Its CSR values.
        values: The right-hand sides, with shape (rows, samples). The solutions replace them.
    """
    for row in range(len(values) - 1, -1, -1):
        remainder = values[row].copy()
        for entry_index in range(row_starts[row], row_starts[row + 1]):
            if column_indices[entry_index] != row:
                entry = entries[entry_index]
                solved_row = values[column_indices[entry_index]]
                for sample in range(len(remainder)):
                    remainder[sample] -= entry * solved_row[sample]
        for sample in range(len(remainder)):  # an array assignment takes numba seconds to compile
            values[row, sample] = remainder[sample]


@jit_kernel
def compute_spring_jacobian(
    xyz: Array, pairs: Array, stiffness: Array, body_indices: Array, body_origins: Array, body_rotations: Array
) -> tuple[Array, Array]:
    """Compute the derivatives of each spring's √stiffness × length with respect to the twists of its two bodies.

    Args:
        xyz: Atom coordinates in Å, with shape (atoms, 3).
        pairs: The atoms of each spring, with shape (springs, 2).
        stiffness: The spring constants, with shape (springs,).
        body_indices: The rigid body of each atom, with shape (atoms,).
        body_origins: The origin of each body in Å, with shape (bodies, 3).
        body_rotations: The axes of each body as columns, with shape (bodies, 3, 3).

    Returns:
        The Jacobian's values and their column indices, each with shape (12 × springs,).
    """
    values = np.empty((len(pairs), 2, 6))
    column_indices = np.empty((len(pairs), 2, 6), dtype=np.int32)
    for spring in range(len(pairs)):
        for end in range(2):
            atom = pairs[spring, end]
            body = body_indices[atom]
            bond_x, bond_y, bond_z = get_displacement(xyz, pairs[spring, 1 - end], atom)
            arm_x, arm_y, arm_z = subtract_rows(xyz, atom, body_origins, body)
            scale = np.sqrt(stiffness[spring] / (bond_x * bond_x + bond_y * bond_y + bond_z * bond_z + 1e-12))
            for axis in range(3):
                axis_x = body_rotations[body, 0, axis]
                axis_y = body_rotations[body, 1, axis]
                axis_z = body_rotations[body, 2, axis]
                # `dot` and `cross` would round differently here, which changes the ensemble for a given seed.
                values[spring, end, axis] = scale * (
                    axis_x * (arm_y * bond_z - arm_z * bond_y)
                    + axis_y * (arm_z * bond_x - arm_x * bond_z)
                    + axis_z * (arm_x * bond_y - arm_y * bond_x)
                )
                values[spring, end, 3 + axis] = scale * (axis_x * bond_x + axis_y * bond_y + axis_z * bond_z)
                column_indices[spring, end, axis] = 6 * body + axis
                column_indices[spring, end, 3 + axis] = 6 * body + 3 + axis
    return values.ravel(), column_indices.ravel()
