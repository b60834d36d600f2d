"""The numba decorators. A kernel is called from Python and cached on disk; an inner function is called from kernels.

Omitting the wrappers that nothing calls shortens the compilation in the first run.
"""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import binding

from kinemol.kernels.cache import enable_kernel_cache, hash_source_file

FASTMATH_FLAGS = ("contract", "reassoc", "nsz")  # not all of fastmath: a NaN must still fail a comparison


def select_lane_count() -> int:
    """Return the number of float32 lanes in a SIMD vector on this CPU."""
    return 16 if binding.get_host_cpu_features().get("avx512f") else 8


def _create_decorator(*, is_cached: bool = False, **options: Any) -> Callable[[Any], Any]:
    def compile_lazily(function: Any) -> Any:
        hash_source_file(function.__code__.co_filename)  # now, since the file may change before the first call
        dispatcher = numba.njit(function, nogil=True, error_model="numpy", no_cfunc_wrapper=True, **options)
        if is_cached:
            enable_kernel_cache(dispatcher, select_lane_count())
        return dispatcher

    return compile_lazily


jit_kernel = _create_decorator(is_cached=True, fastmath={*FASTMATH_FLAGS, "arcp"})
jit_inner = _create_decorator(no_cpython_wrapper=True, fastmath={*FASTMATH_FLAGS, "arcp"})
# For helpers that kernels of both kinds share. They must not allocate, and they make no assumption of finite values.
jit_inline_helper = _create_decorator(
    no_cpython_wrapper=True, fastmath={*FASTMATH_FLAGS, "arcp"}, _nrt=False, forceinline=True
)

# For values that are known to be finite
jit_fastmath_kernel = _create_decorator(is_cached=True, fastmath=True)
jit_fastmath_inner = _create_decorator(no_cpython_wrapper=True, fastmath=True)
# For functions that allocate nothing. It omits reference counting, which would dominate their run time.
jit_inline_inner = _create_decorator(no_cpython_wrapper=True, fastmath=True, _nrt=False, forceinline=True)
