"""Converting values to JSON, and writing JSON files."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np


def to_json_value(values: Any) -> Any:
    """Return a number or an array as a float or nested lists, rounded to 6 decimals, with None if not finite."""
    rounded_values = np.round(np.asarray(values, dtype=float), 6)
    return np.where(np.isfinite(values), rounded_values, None).tolist()  # type: ignore[call-overload]


def write_json(path: Path, record: Mapping[str, object]) -> None:
    """Write the dictionary `record` to `path` as indented JSON."""
    path.write_text(json.dumps(record, indent=2) + "\n", encoding="utf-8")
