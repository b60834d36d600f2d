"""Selecting the device and the precision."""

import os
import shutil
from importlib.util import find_spec

import torch

from kinemol.utils.arrays import Array, DeviceArray
from kinemol.utils.errors import InvalidParameterError


def resolve_device(name: str | torch.device | None = None, *, prefer_cuda: bool = True) -> torch.device:
    """Return the device `name`. The default is CUDA if `prefer_cuda` and it is available, or else the CPU.

    Raises:
        InvalidParameterError: If `name` is not an available device.
    """
    if name is None or str(name).lower() == "auto":
        return torch.device("cuda" if prefer_cuda and torch.cuda.is_available() else "cpu")
    available_names = ["cpu"]
    if torch.cuda.is_available():
        available_names += ["cuda", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    if str(name).lower() not in available_names:
        raise InvalidParameterError(
            f"The device {name} is not available.", f"Choose from {', '.join(available_names)}.", parameter="device"
        )
    return torch.device(str(name).lower())


def supports_triton(device: torch.device) -> bool:
    """Return whether the Triton kernels run on `device`.

    They need compute capability 8.0, Triton (which torch installs on Linux) and a C compiler for its launcher.
    """
    if device.type != "cuda" or find_spec("triton") is None or torch.cuda.get_device_capability(device) < (8, 0):
        return False
    return any(shutil.which(compiler) for compiler in (os.environ.get("CC", "gcc"), "clang"))


def move_array(array: Array, device: torch.device | None) -> DeviceArray:
    """Return `array` as a tensor on `device`, or unchanged if `device` is None."""
    return array if device is None else torch.from_numpy(array).to(device)


def supports_bfloat16(device: torch.device) -> bool:
    """Return whether `device` has bfloat16 instructions. Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return bool(torch.cpu.get_capabilities().get("avx512_bf16"))


def autocast_bfloat16(device: torch.device, is_requested: bool) -> torch.autocast:
    """Return a context that computes in bfloat16 if `is_requested` and supported, or if the caller already does."""
    enabled = (is_requested and supports_bfloat16(device)) or torch.is_autocast_enabled(device.type)
    return torch.autocast(device.type, torch.bfloat16, enabled=enabled)
