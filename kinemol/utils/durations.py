"""Parsing durations such as 10ps."""

import math
import re

from kinemol.utils.errors import InvalidParameterError

_NANOSECONDS_PER_UNIT = {"fs": 1e-6, "ps": 1e-3, "ns": 1.0, "us": 1e3, "μs": 1e3, "ms": 1e6}
_DURATION_PATTERN = re.compile(r"\s*(?P<value>(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)\s*(?P<unit>[fpnuμm]s)\s*")


def parse_duration_ns(text: str) -> float:
    """Return the duration `text`, a number with a unit from fs to ms, in ns.

    Raises:
        InvalidParameterError: If `text` has no such unit, or its value is not positive and finite.
    """
    if match := _DURATION_PATTERN.fullmatch(text.casefold()):
        duration_ns = float(match["value"]) * _NANOSECONDS_PER_UNIT[match["unit"]]
        if 0 < duration_ns < math.inf:
            return duration_ns
    raise InvalidParameterError(
        f"{text!r} is not a positive duration with a unit.", "Write it like 10ps, 0.5ns or 2us."
    )
