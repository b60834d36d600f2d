"""Validating numeric arguments."""

from numbers import Integral

from kinemol.utils.errors import InvalidParameterError


def validate_integer(name: str, value: object, minimum: int, maximum: int) -> int:
    """Return `value` as an int.

    Args:
        name: The Python keyword of the parameter.
        value: The argument.
        minimum: The lowest valid value.
        maximum: The highest valid value.

    Raises:
        InvalidParameterError: If `value` is not an integer in that range.
    """
    if not isinstance(value, Integral) or not minimum <= int(value) <= maximum:
        raise InvalidParameterError(
            f"{name} must be a whole number from {minimum} to {maximum:,}, got {value!r}.", parameter=name
        )
    return int(value)
