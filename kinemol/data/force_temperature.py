"""Checking Cα forces against a temperature, which detects wrong units and partial forces."""

import numpy as np

from kinemol.utils.arrays import Array
from kinemol.utils.units import BOLTZMANN_KCAL_PER_MOL_KELVIN

_MIN_FRAME_COUNT = 20
_MAX_BOND_LENGTH_ANGSTROM = 5.0


def find_force_temperature_mismatch(xyz: Array, forces: Array | None, temperature_kelvin: float) -> float | None:
    """Return the temperature in kelvin that the forces imply, if it contradicts `temperature_kelvin`.

    By equipartition, the extension of a bond times its restoring force averages kT.

    Args:
        xyz: Cα coordinates in Å, with shape (frames, residues, 3).
        forces: Forces in kcal/mol/Å of the same shape, or None.
        temperature_kelvin: The expected temperature.

    Returns:
        None if there are no forces, if there are fewer than 20 frames, or if the estimate is within a factor of two
        plus three standard errors of `temperature_kelvin`.
    """
    if forces is None or len(xyz) < _MIN_FRAME_COUNT:
        return None
    bond_vectors = np.diff(xyz, axis=1)
    bond_lengths = np.linalg.norm(bond_vectors, axis=-1)
    restoring_forces = -0.5 * (np.diff(forces, axis=1) * bond_vectors).sum(axis=-1) / bond_lengths
    virials = restoring_forces * (bond_lengths - bond_lengths.mean(axis=0))
    is_bonded = bond_lengths.max(axis=0) < _MAX_BOND_LENGTH_ANGSTROM
    samples_kelvin = virials[:, is_bonded] / BOLTZMANN_KCAL_PER_MOL_KELVIN
    implied_kelvin = float(samples_kelvin.mean())
    tolerance = 3 * float(samples_kelvin.std()) / samples_kelvin.size**0.5
    if temperature_kelvin / 2 - tolerance < implied_kelvin < 2 * temperature_kelvin + tolerance:
        return None
    return implied_kelvin
