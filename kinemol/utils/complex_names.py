"""The names of the simplicial complexes, which configs validate without importing `homology`."""

from kinemol.utils.errors import InvalidParameterError

COMPLEXES = ("mflood", "flood", "alpha", "alpha-ca", "rips-ca")


def validate_complex_name(name: str) -> str:
    """Return `name` in lower case.

    Raises:
        InvalidParameterError: If `name` is not in `COMPLEXES`.
    """
    if name.lower() not in COMPLEXES:
        raise InvalidParameterError(f"There is no complex {name!r}.", f"Choose from {', '.join(COMPLEXES)}.")
    return name.lower()
