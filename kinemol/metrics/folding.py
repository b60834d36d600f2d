"""The free energy of folding, from the fraction of native contacts (FNC)."""

import numpy as np
from scipy.special import expit, logit
from scipy.stats import gaussian_kde

from kinemol.utils.arrays import Array
from kinemol.utils.units import BOLTZMANN_KCAL_PER_MOL_KELVIN

_DEFAULT_THRESHOLD = 0.70
_SIGMOID_STEEPNESS = 20.0
_MAX_KDE_SAMPLE_COUNT = 10_000


def find_folding_threshold(fnc: Array, search_range: tuple[float, float]) -> float:
    """Return the deepest local minimum of the density of `fnc` within `search_range`, or 0.70 if there is none."""
    if not np.ptp(fnc) > 1e-6:  # also true for NaN
        return _DEFAULT_THRESHOLD
    grid = np.linspace(0, 1, 1000)
    density = gaussian_kde(fnc[:: 1 + len(fnc) // _MAX_KDE_SAMPLE_COUNT].astype(float))(grid)
    minimum_indices = 1 + np.flatnonzero((density[1:-1] < density[:-2]) & (density[1:-1] < density[2:]))
    lower_bound, upper_bound = search_range
    minimum_indices = minimum_indices[(lower_bound <= grid[minimum_indices]) & (grid[minimum_indices] <= upper_bound)]
    if len(minimum_indices) == 0:
        return _DEFAULT_THRESHOLD
    return float(grid[minimum_indices[density[minimum_indices].argmin()]])


def compute_folded_fraction(fnc: Array, threshold: float) -> float:
    """Return the mean over frames of a sigmoid of `fnc` that is 0.5 at `threshold`."""
    return float(expit(_SIGMOID_STEEPNESS * (fnc.astype(float) - threshold)).mean())


def compute_folding_free_energy(folded_fraction: float, temperature_kelvin: float) -> float:
    """Return ΔG in kcal/mol at `temperature_kelvin`. It is negative if `folded_fraction` exceeds 0.5."""
    return float(-BOLTZMANN_KCAL_PER_MOL_KELVIN * temperature_kelvin * logit(folded_fraction))
