"""Exact samples from a normal distribution with a sparse precision matrix."""

from typing import NamedTuple

import numpy as np
import torch
from scipy import sparse
from scipy.sparse.linalg import splu

from kinemol.kernels.elastic_network import back_substitute
from kinemol.utils.arrays import DeviceArray, convert_like, get_namespace

_PANEL_ROW_COUNT = 512


class _Panel(NamedTuple):
    """Consecutive rows of an upper triangular matrix, stored densely in their non-zero columns."""

    rows: slice
    column_indices: torch.Tensor
    values: torch.Tensor


class SparseGaussian:
    """The zero-mean normal distribution whose inverse covariance is `precision`, of shape (size, size)."""

    def __init__(self, precision: sparse.sparray) -> None:
        factors = splu(
            precision.tocsc(), permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True}
        )
        # Without pivoting U = D Lᵀ, so the solution of Lᵀ x = z / √D has the required covariance.
        self._lower_factor = factors.L
        self._permutation = factors.perm_c.astype(np.int64)
        self._noise_scales = factors.U.diagonal() ** -0.5
        self._panels_by_device: dict[torch.device, list[_Panel]] = {}
        self.size = len(self._permutation)

    def transform(self, noise: DeviceArray) -> DeviceArray:
        """Return float64 samples from the standard normal `noise`. Both have the shape (samples, size)."""
        xp = get_namespace(noise)
        samples = xp.empty((self.size, len(noise)), dtype=xp.float64, device=noise.device)
        samples[self._permutation] = convert_like(noise.T, samples)
        samples *= convert_like(self._noise_scales[:, None], samples)
        if isinstance(samples, np.ndarray):
            back_substitute(self._lower_factor.indptr, self._lower_factor.indices, self._lower_factor.data, samples)
        else:
            for rows, column_indices, values in self._get_panels(samples.device):
                row_count = len(values)
                remainder = samples[rows] - values[:, row_count:] @ samples[column_indices[row_count:]]
                samples[rows] = torch.linalg.solve_triangular(values[:, :row_count], remainder, upper=True)
        return samples[self._permutation].T

    def _get_panels(self, device: torch.device) -> list[_Panel]:
        """Return Lᵀ on `device`, last rows first."""
        if device not in self._panels_by_device:
            upper_factor = sparse.csr_array(self._lower_factor.T)
            panels = []
            for first_row in reversed(range(0, self.size, _PANEL_ROW_COUNT)):
                rows = slice(first_row, first_row + _PANEL_ROW_COUNT)
                column_indices = np.unique(upper_factor[rows].indices).astype(np.int64)
                values = torch.tensor(upper_factor[rows][:, column_indices].toarray(), device=device)
                panels.append(_Panel(rows, torch.tensor(column_indices, device=device), values))
            self._panels_by_device[device] = panels
        return self._panels_by_device[device]
