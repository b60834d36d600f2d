"""Every numba kernel, and the SIMD helpers that the kernels are built from."""
