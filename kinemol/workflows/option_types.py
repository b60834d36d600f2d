"""The types of job options, and how each parses command-line text and manifest cells.

`kinemol --help` imports this module, so it must not import NumPy or any other large library.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import ClassVar

from kinemol.utils.errors import KinemolError
from kinemol.utils.validation import validate_integer

_IRREGULAR_OPTION_NAMES = {"n_states": "states", "from_model": "from"}
_BOOLEAN_CELLS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def get_option_name(keyword: str) -> str:
    """Return the flag name and manifest column of a Python `keyword`, such as `lag` for `lag_ns`."""
    name = _IRREGULAR_OPTION_NAMES.get(keyword, keyword.removesuffix("_ns").removesuffix("_kelvin"))
    return name.replace("_", "-")


@dataclass(frozen=True, kw_only=True)
class OptionSpec[Value]:
    """The declaration of one option. The base class is an option whose value is text.

    Attributes:
        keyword: The Python keyword.
        default: The value if the option is omitted.
        description: The help text of the flag.
        value_type: The type of a given value.
        metavar: The placeholder for the value in `--help`, if it is not the type's name.
    """

    keyword: str
    default: Value
    description: str
    value_type: ClassVar[type] = str
    metavar: ClassVar[str | None] = None

    @property
    def name(self) -> str:
        """The flag without its dashes, which is also the manifest column."""
        return get_option_name(self.keyword)

    def get_text_parser(self) -> Callable[[str], float] | None:
        """Return the parser of a command-line value, which raises `KinemolError`, or None to use `value_type`."""
        return None

    def parse_cell(self, cell: str) -> object:
        """Return the value of a non-empty manifest `cell`.

        Raises:
            ValueError: If `cell` is malformed. The message is the expected format.
        """
        return cell


@dataclass(frozen=True, kw_only=True)
class PathOption(OptionSpec[None]):
    """A file path."""

    default: None = None
    value_type: ClassVar[type] = Path


@dataclass(frozen=True, kw_only=True)
class BooleanOption(OptionSpec[bool]):
    """A flag that takes no value."""

    default: bool = False
    value_type: ClassVar[type] = bool

    def parse_cell(self, cell: str) -> bool:
        if cell.lower() not in _BOOLEAN_CELLS:
            raise ValueError("yes or no")
        return _BOOLEAN_CELLS[cell.lower()]


@dataclass(frozen=True, kw_only=True)
class IntegerOption(OptionSpec[int]):
    """An integer from `minimum` to `maximum`, inclusive."""

    minimum: int
    maximum: int
    value_type: ClassVar[type] = int

    def validate(self, value: object) -> int:
        """Return `value` as an `int`, or raise `KinemolError` if it is not an integer within the range."""
        return validate_integer(self.keyword, value, self.minimum, self.maximum)

    def parse_cell(self, cell: str) -> int:
        # Spreadsheets may write 500 as 500.0 or 500,00. In 1,000 the comma could be either separator.
        match = re.fullmatch(r"([0-9]{1,19})(?:[.,]0{1,2})?", cell)
        if match is None:
            raise ValueError("a whole number without separators")
        return int(match[1])


@dataclass(frozen=True, kw_only=True)
class TemperatureOption(OptionSpec[None]):
    """A temperature in kelvin, written with or without the suffix K."""

    default: None = None
    value_type: ClassVar[type] = float
    metavar: ClassVar[str | None] = "KELVIN"

    def get_text_parser(self) -> Callable[[str], float]:
        return _parse_temperature_kelvin

    def parse_cell(self, cell: str) -> float:
        match = re.fullmatch(r"([0-9]{1,4}(?:[.,][0-9]+)?) ?k?", cell.lower())
        if match is None:
            raise ValueError("a temperature in kelvin")
        return _parse_temperature_kelvin(match[1].replace(",", "."))


@dataclass(frozen=True, kw_only=True)
class DurationOption(OptionSpec[None]):
    """A duration in nanoseconds, written with a unit such as ps."""

    default: None = None
    value_type: ClassVar[type] = float
    metavar: ClassVar[str | None] = "TIME"

    def get_text_parser(self) -> Callable[[str], float]:
        return _parse_duration_ns

    def parse_cell(self, cell: str) -> float:
        may_group_thousands = re.search(r"[1-9],[0-9]{3}", cell) is not None
        try:
            return _parse_duration_ns(cell if may_group_thousands else cell.replace(",", "."))
        except KinemolError:
            raise ValueError("a duration with its unit, such as 10ps") from None


def _parse_temperature_kelvin(text: str) -> float:
    try:
        return float(text.strip().removesuffix("K").removesuffix("k"))
    except ValueError:
        raise KinemolError(f"{text!r} is not a temperature in kelvin, such as 310.") from None


def _parse_duration_ns(text: str) -> float:
    from kinemol.utils.durations import parse_duration_ns

    return parse_duration_ns(text)
