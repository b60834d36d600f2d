"""Three-vectors in Triton kernels, as tuples of their x, y and z components."""

import triton
import triton.language as tl

# Triton evaluates annotations and accepts only its own names there, which rules out a `type` statement.
from triton.language import tensor as Block  # numbers or pointers, scalars too
from triton.language import tuple as Vector  # of three blocks

__all__ = [
    "Block",
    "Vector",
    "add_scaled_vector",
    "cross",
    "dot",
    "load_displacement",
    "load_vector",
    "scale_vector",
    "store_vector",
    "subtract_vectors",
]


@triton.jit
def load_vector(pointer: Block, index: Block, mask: Block) -> Vector:
    """Return row `index` of a contiguous (rows, 3) array, or zeros where `mask` is false."""
    row = pointer + 3 * index
    return tl.load(row, mask, other=0), tl.load(row + 1, mask, other=0), tl.load(row + 2, mask, other=0)


@triton.jit
def store_vector(pointer: Block, index: Block, vector: Vector, mask: Block) -> None:
    """Write row `index` of a contiguous (rows, 3) array where `mask` is true."""
    row = pointer + 3 * index
    tl.store(row, vector[0], mask)
    tl.store(row + 1, vector[1], mask)
    tl.store(row + 2, vector[2], mask)


@triton.jit
def subtract_vectors(a: Vector, b: Vector) -> Vector:
    """Return `a - b`."""
    return a[0] - b[0], a[1] - b[1], a[2] - b[2]


@triton.jit
def scale_vector(factor: Block, a: Vector) -> Vector:
    """Return `factor * a`."""
    return factor * a[0], factor * a[1], factor * a[2]


@triton.jit
def add_scaled_vector(a: Vector, factor: Block, b: Vector) -> Vector:
    """Return `a + factor * b`."""
    return a[0] + factor * b[0], a[1] + factor * b[1], a[2] + factor * b[2]


@triton.jit
def dot(a: Vector, b: Vector) -> Block:
    """Return the dot product of `a` and `b`."""
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@triton.jit
def cross(a: Vector, b: Vector) -> Vector:
    """Return the cross product of `a` and `b`."""
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@triton.jit
def load_displacement(pointer: Block, start: Block, end: Block, mask: Block) -> Vector:
    """Return row `end` minus row `start`, subtracted in the array's own precision and rounded to float32."""
    x, y, z = subtract_vectors(load_vector(pointer, end, mask), load_vector(pointer, start, mask))
    return x.to(tl.float32), y.to(tl.float32), z.to(tl.float32)
