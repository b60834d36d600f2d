"""Selecting proteins by a split file, and mdCATH replicas by number."""

import os
import re
from collections.abc import Collection
from pathlib import Path

from kinemol.utils.errors import InvalidParameterError, KinemolError
from kinemol.utils.tables import read_table

_RANGE_PATTERN = re.compile(r"(?P<first>[0-9]{1,3})(?:-(?P<last>[0-9]{1,3}))?")


def read_split_names(path: str | os.PathLike[str] | None) -> set[str] | None:
    """Return the column `name` of the CSV file `path`, as in MarS-FM's splits, or None if `path` is None.

    Raises:
        KinemolError: If the file is unreadable, or the column is missing or empty.
    """
    if path is None:
        return None
    names = {row["name"] for row in read_table(Path(path).expanduser(), ["name"]) if row["name"]}
    if not names:
        raise KinemolError(f"{path} names no protein.")
    return names


def parse_replica_selection(replicas: str | Collection[int] | None) -> set[int] | None:
    """Return the replica numbers in `replicas`, such as "0,1", "0-3" or [0, 1], or None if it is None.

    Raises:
        InvalidParameterError: If the string is empty or malformed, or has a descending range.
    """
    if not isinstance(replicas, str):
        return None if replicas is None else set(replicas)
    tokens = re.sub(r"\s*-\s*", "-", replicas).replace(",", " ").replace(";", " ").split()
    ranges = [_parse_range(token) for token in tokens]
    if not ranges or not all(ranges):
        raise InvalidParameterError(
            f"{replicas!r} is not a valid selection of replicas.", "Write it like 0,1 or 0-3.", parameter="replicas"
        )
    return {number for number_range in ranges for number in number_range}


def _parse_range(token: str) -> range:
    """Return the inclusive range that `token` denotes, or an empty range if it is malformed."""
    match = _RANGE_PATTERN.fullmatch(token)
    if match is None:
        return range(0)
    return range(int(match["first"]), int(match["last"] or match["first"]) + 1)
