"""A vector of float32 lanes for numba kernels, with + − × ÷, and the dense layer that is built on it.

LLVM's auto-vectoriser does not keep a tile of sums in registers, and a BLAS call costs more than a ten-row product.
Offsets count floats from the start of a C-contiguous array, and have no bounds check.
"""

import math
import operator
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, models, overload, register_model

from kinemol.kernels.jit import FASTMATH_FLAGS, jit_inline_helper, jit_inner, select_lane_count
from kinemol.utils.arrays import Array

LANE_COUNT = select_lane_count()
# The ten vector sums of a tile fit in the registers of any CPU.
TILE_ROWS = 5
TILE_COLUMNS = 2 * LANE_COUNT
_CACHE_LINE_BYTES = 64
_LLVM_VECTOR_TYPE = ir.VectorType(ir.FloatType(), LANE_COUNT)


class _VectorType(types.Type):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__("Vector")


_VECTOR_TYPE = _VectorType()
register_model(_VectorType)(lambda manager, numba_type: models.PrimitiveModel(manager, numba_type, _LLVM_VECTOR_TYPE))


def _emit_address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    return builder.gep(data, [arguments[1]], inbounds=True)


def _emit_broadcast(builder: Any, scalar: Any) -> Any:
    first_lane = builder.insert_element(_LLVM_VECTOR_TYPE(None), scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first_lane, first_lane, ir.VectorType(ir.IntType(32), LANE_COUNT)(None))


@intrinsic
def load_vector(_: Any, array: Any, offset: Any) -> Any:
    """Return the vector that starts at `offset` in `array`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        address = builder.bitcast(_emit_address(context, builder, signature, arguments), _LLVM_VECTOR_TYPE.as_pointer())
        return builder.load(address, align=4)

    return _VECTOR_TYPE(array, types.intp), generate_code


@intrinsic
def store_vector(_: Any, array: Any, offset: Any, value: Any) -> Any:
    """Write the vector `value` to `array`, starting at `offset`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        address = builder.bitcast(_emit_address(context, builder, signature, arguments), _LLVM_VECTOR_TYPE.as_pointer())
        builder.store(arguments[2], address, align=4)

    return types.none(array, types.intp, _VECTOR_TYPE), generate_code


@intrinsic
def broadcast_element(_: Any, array: Any, offset: Any) -> Any:
    """Return a vector with the element of `array` at `offset` in every lane."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _emit_broadcast(builder, builder.load(_emit_address(context, builder, signature, arguments)))

    return _VECTOR_TYPE(array, types.intp), generate_code


@intrinsic
def splat(_: Any, scalar: Any) -> Any:
    """Return a vector with `scalar` in every lane."""
    return _VECTOR_TYPE(types.float32), lambda context, builder, signature, arguments: _emit_broadcast(
        builder, arguments[0]
    )


@intrinsic
def sum_lanes(_: Any, value: Any) -> Any:
    """Return the sum of the lanes of the vector `value`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        function_type = ir.FunctionType(ir.FloatType(), [ir.FloatType(), _LLVM_VECTOR_TYPE])
        reduction = cgutils.get_or_insert_function(
            builder.module, function_type, f"llvm.vector.reduce.fadd.v{LANE_COUNT}f32"
        )
        return builder.call(reduction, [ir.FloatType()(0), arguments[0]], fastmath=FASTMATH_FLAGS)

    return types.float32(_VECTOR_TYPE), generate_code


@intrinsic
def _clip(_: Any, value: Any, low: Any, high: Any) -> Any:
    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        lanes, low, high = arguments
        lanes = builder.select(builder.fcmp_ordered("<", lanes, low), low, lanes)
        return builder.select(builder.fcmp_ordered(">", lanes, high), high, lanes)

    return _VECTOR_TYPE(_VECTOR_TYPE, _VECTOR_TYPE, _VECTOR_TYPE), generate_code


def _overload_operator(operation: Any, instruction: str) -> None:
    """Implement the binary `operation` on two vectors as the LLVM `instruction`."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return getattr(builder, instruction)(*arguments, flags=FASTMATH_FLAGS)

    @intrinsic
    def apply_instruction(_: Any, left: Any, right: Any) -> Any:
        return _VECTOR_TYPE(left, right), generate_code

    @overload(operation, strict=False)
    def select_implementation(left: Any, right: Any) -> Any:
        return (lambda left, right: apply_instruction(left, right)) if left == right == _VECTOR_TYPE else None


_overload_operator(operator.add, "fadd")
_overload_operator(operator.sub, "fsub")
_overload_operator(operator.mul, "fmul")
_overload_operator(operator.truediv, "fdiv")


@jit_inline_helper
def accumulate_vector(array: Array, offset: int, value: Any) -> None:
    """Add the vector `value` to the vector that starts at `offset` in `array`."""
    store_vector(array, offset, load_vector(array, offset) + value)


@jit_inner
def approximate_tanh(value: Any) -> Any:
    """Return tanh of the vector `value` within 1e-5, by Lambert's continued fraction to its ninth level."""
    value = _clip(value, splat(-6.297), splat(6.297))
    square = value * value
    numerator = ((square + splat(990)) * square + splat(135135)) * square + splat(4729725)
    numerator = numerator * square + splat(34459425)
    denominator = ((square * splat(45) + splat(13860)) * square + splat(945945)) * square + splat(16216200)
    denominator = denominator * square + splat(34459425)
    return value * numerator / denominator


def round_up_to_multiple(size: int, multiple: int) -> int:
    """Return the smallest multiple of `multiple` that is at least `size`."""
    return math.ceil(size / multiple) * multiple


def copy_aligned(values: Array) -> Array:
    """Return a float32 copy of `values` that starts on a cache line, so that no vector spans two lines."""
    item_size = np.dtype(np.float32).itemsize
    buffer = np.empty(values.size + _CACHE_LINE_BYTES // item_size, dtype=np.float32)
    start = -buffer.ctypes.data % _CACHE_LINE_BYTES // item_size
    aligned = buffer[start : start + values.size].reshape(values.shape)
    aligned[...] = values
    return aligned


def pack_weight_panels(weights: Array) -> Array:
    """Convert `weights` from (..., inputs, outputs) to (..., outputs / TILE_COLUMNS, inputs, TILE_COLUMNS)."""
    return copy_aligned(weights.reshape(*weights.shape[:-1], -1, TILE_COLUMNS).swapaxes(-2, -3))


@jit_inner
def apply_dense_layer(inputs: Array, weights: Array, addend: Array, addend_stride: int, output: Array) -> None:
    """Compute `output = addend + inputs @ weights`, one tile of TILE_ROWS rows by two vectors at a time.

    Args:
        inputs: Shape (rows, depth), where rows is a multiple of TILE_ROWS.
        weights: A (depth, width) matrix from `pack_weight_panels`.
        addend: Shape (rows, width), or (width,) for a bias. It may be `output`.
        addend_stride: The row stride of `addend`: width, or 0 for a bias.
        output: Shape (rows, width).
    """
    depth = weights.shape[1]
    width = output.shape[1]
    row_count = len(inputs)
    for panel in range(len(weights)):
        for row in range(0, row_count, TILE_ROWS):
            offset = row * addend_stride + panel * TILE_COLUMNS
            left0 = load_vector(addend, offset)
            right0 = load_vector(addend, offset + LANE_COUNT)
            left1 = load_vector(addend, offset + addend_stride)
            right1 = load_vector(addend, offset + addend_stride + LANE_COUNT)
            left2 = load_vector(addend, offset + 2 * addend_stride)
            right2 = load_vector(addend, offset + 2 * addend_stride + LANE_COUNT)
            left3 = load_vector(addend, offset + 3 * addend_stride)
            right3 = load_vector(addend, offset + 3 * addend_stride + LANE_COUNT)
            left4 = load_vector(addend, offset + 4 * addend_stride)
            right4 = load_vector(addend, offset + 4 * addend_stride + LANE_COUNT)
            for input_column in range(depth):
                offset = (panel * depth + input_column) * TILE_COLUMNS
                left = load_vector(weights, offset)
                right = load_vector(weights, offset + LANE_COUNT)
                offset = row * depth + input_column
                input0 = broadcast_element(inputs, offset)
                input1 = broadcast_element(inputs, offset + depth)
                input2 = broadcast_element(inputs, offset + 2 * depth)
                input3 = broadcast_element(inputs, offset + 3 * depth)
                input4 = broadcast_element(inputs, offset + 4 * depth)
                left0 = left0 + input0 * left
                left1 = left1 + input1 * left
                left2 = left2 + input2 * left
                left3 = left3 + input3 * left
                left4 = left4 + input4 * left
                right0 = right0 + input0 * right
                right1 = right1 + input1 * right
                right2 = right2 + input2 * right
                right3 = right3 + input3 * right
                right4 = right4 + input4 * right
            offset = row * width + panel * TILE_COLUMNS
            for left, right in ((left0, right0), (left1, right1), (left2, right2), (left3, right3), (left4, right4)):
                store_vector(output, offset, left)
                store_vector(output, offset + LANE_COUNT, right)
                offset += width
