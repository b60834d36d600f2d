"""Parsing durations with a unit."""

import pytest

from kinemol.utils.durations import parse_duration_ns
from kinemol.utils.errors import KinemolError


@pytest.mark.parametrize(
    ("text", "expected_ns"),
    [("50ns", 50), (" 10 PS ", 0.01), ("1.5µs", 1500), ("2us", 2000), (".5ns", 0.5), ("1e3fs", 1e-3)],
)
def test_duration_is_converted_to_nanoseconds(text, expected_ns):
    assert parse_duration_ns(text) == pytest.approx(expected_ns)


@pytest.mark.parametrize("text", ["50", "ns", "-1ns", "0ps", "1e999ns", "1,000ps", "5 frames", ""])
def test_invalid_duration_is_rejected_with_example(text):
    with pytest.raises(KinemolError, match="10ps"):
        parse_duration_ns(text)
