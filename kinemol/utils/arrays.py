"""Array types, whose axes run frame, residue, atom, xyz; and conversions between NumPy and torch."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
type DeviceArray = Any  # a NumPy array or a torch tensor; a function returns the kind that it is given


def get_namespace(array: DeviceArray) -> Any:
    """Return the module, `numpy` or `torch`, whose functions take `array`."""
    return np if isinstance(array, np.ndarray | np.generic) else sys.modules["torch"]


def convert_like(values: DeviceArray, like: DeviceArray) -> DeviceArray:
    """Return `values` with the library, device and dtype of `like`."""
    if isinstance(values, np.ndarray) and not isinstance(like, np.ndarray):
        return like.new_tensor(np.ascontiguousarray(values))
    return get_namespace(like).asarray(values, dtype=like.dtype)


def convert_to_float32(array: DeviceArray) -> DeviceArray:
    """Return a float32 copy of `array` on its own device."""
    xp = get_namespace(array)
    return xp.asarray(array, dtype=xp.float32, copy=True)


def convert_to_numpy(array: DeviceArray) -> Array:
    """Return `array` in host memory."""
    return array if isinstance(array, np.ndarray) else array.cpu().numpy()


def select_evenly_spaced_indices(length: int, max_count: int) -> Array:
    """Return up to `max_count` evenly spaced indices from 0 to `length - 1`."""
    return np.unique(np.linspace(0, length - 1, min(length, max_count)).astype(int))
