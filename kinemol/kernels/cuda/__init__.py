"""Triton kernels. Import these modules only where `inference.device.supports_triton` is true."""

from typing import Any

# Every program is one warp. Triton warns unless the choice of fused multiply-adds is explicit.
LAUNCH_OPTIONS: dict[str, Any] = {"num_warps": 1, "enable_fp_fusion": True}
