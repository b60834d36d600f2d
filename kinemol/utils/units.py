"""Physical constants in kinemol's units, and parsing the units of input arrays."""

import re

from scipy import constants

from kinemol.utils.errors import InvalidParameterError

BOLTZMANN_KCAL_PER_MOL_KELVIN = constants.R / (1000 * constants.calorie)  # kcal/mol/K
KCAL_PER_MOL_IN_MD_UNITS = 100 * constants.calorie  # in Da Å²/ps²

_ANGSTROM_PER_UNIT = {"a": 1.0, "å": 1.0, "ang": 1.0, "angstrom": 1.0, "ångström": 1.0, "nm": 10.0, "nanometer": 10.0}
_KCAL_PER_UNIT = {"kcal": 1.0, "kj": 1 / constants.calorie}


def parse_length_unit(unit: str) -> float:
    """Return the size of `unit`, such as nm or angstroms, in Å.

    Raises:
        InvalidParameterError: If `unit` is unknown.
    """
    name = unit.strip().casefold().removesuffix("s")
    if name not in _ANGSTROM_PER_UNIT:
        raise InvalidParameterError(
            f"{unit!r} is not a length unit.", "Set $length_unit to angstrom or nm.", parameter="length_unit"
        )
    return _ANGSTROM_PER_UNIT[name]


def parse_force_unit(unit: str) -> tuple[float, float]:
    """Return the size of `unit`, such as kJ/mol/nm or kcal/(mol Å), in kcal/mol/Å, and that of its length unit in Å.

    Raises:
        InvalidParameterError: If `unit` is unknown.
    """
    match re.split(r"[\s/()*·]+", unit.casefold().strip(" )")):
        case [energy_unit, "mol", length_unit] if energy_unit in _KCAL_PER_UNIT and length_unit in _ANGSTROM_PER_UNIT:
            length_angstrom = _ANGSTROM_PER_UNIT[length_unit]
            return _KCAL_PER_UNIT[energy_unit] / length_angstrom, length_angstrom
    raise InvalidParameterError(
        f"{unit!r} is not a force unit.", "Write $force_unit like kcal/mol/A or kJ/mol/nm.", parameter="force_unit"
    )
