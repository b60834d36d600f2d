"""Validating the fields of configs and recipes against their annotations, with huggingface_hub's strict dataclasses."""

import dataclasses
import functools
import inspect
from collections.abc import Callable, Collection
from typing import Annotated, Any, TypedDict, cast

from huggingface_hub.dataclasses import validate_typed_dict
from huggingface_hub.errors import StrictDataclassFieldValidationError

from kinemol.utils.errors import KinemolError

type Validator = Callable[[Any], None]


def require_at_least(minimum: float) -> Validator:
    """Return a field validator that rejects NaN and values below `minimum`."""

    def validate(value: float) -> None:
        if not value >= minimum:
            raise ValueError(f"must be at least {minimum}, got {value}")

    return validate


def require_greater_than(bound: float) -> Validator:
    """Return a field validator that rejects NaN and values up to and including `bound`."""

    def validate(value: float) -> None:
        if not value > bound:
            raise ValueError(f"must be greater than {bound}, got {value}")

    return validate


def require_one_of(choices: Collection[str]) -> Validator:
    """Return a field validator that rejects values outside `choices`."""

    def validate(value: str) -> None:
        if value not in choices:
            raise ValueError(f"must be one of {', '.join(choices)}, got {value!r}")

    return validate


# These are not `type` statements, because huggingface_hub does not unwrap those.
Number = float | int  # the library's `float` excludes an integer such as TOML's `300`
PositiveInt = Annotated[int, require_at_least(1)]
NonNegativeInt = Annotated[int, require_at_least(0)]
PositiveNumber = Annotated[Number, require_greater_than(0)]
NonNegativeNumber = Annotated[Number, require_at_least(0)]


def validate_fields(instance: object, declaring_class: type, *, allow_equal_values: bool = False) -> None:
    """Validate the dataclass fields of `instance` that `declaring_class` itself declares. No field is modified.

    Args:
        instance: A config, or a table of a recipe.
        declaring_class: The class whose annotations apply.
        allow_equal_values: Whether to accept 1e4 for an `int`, and 0 or 1 for a `bool`. Stored configs may have them.

    Raises:
        KinemolError: If a value does not have the annotated type, or fails the validator in its `Annotated` type.
    """
    schema = _build_schema(declaring_class)
    values = {name: getattr(instance, name) for name in schema.__annotations__}
    if allow_equal_values:
        values = {name: _normalize_value(value, schema.__annotations__[name]) for name, value in values.items()}
    try:
        validate_typed_dict(schema, values)
    except StrictDataclassFieldValidationError as error:
        raise KinemolError(" ".join(str(error).split()) + ".") from error


def _normalize_value(value: Any, annotation: object) -> Any:
    if annotation is bool and value in (0, 1):
        return bool(value)
    if isinstance(value, float) and value.is_integer():
        return int(value)
    return value


@functools.cache
def _build_schema(declaring_class: type) -> Any:
    annotations = inspect.get_annotations(declaring_class, eval_str=True)
    field_names = [field.name for field in dataclasses.fields(declaring_class) if field.name in annotations]
    return cast(Any, TypedDict)(declaring_class.__name__, {name: annotations[name] for name in field_names})


def validate_format_version(version: object, latest_version: int) -> None:
    """Reject a config whose `format_version` is above `latest_version`, before its other fields are interpreted.

    Raises:
        KinemolError: If a later release of kinemol wrote the config.
    """
    if isinstance(version, int) and version > latest_version:
        raise KinemolError(
            f"format_version is {version}, and this release reads up to {latest_version}.",
            "Upgrade kinemol to open it.",
        )
