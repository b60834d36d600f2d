"""Resolving the `device`, `model` and input arguments of a job. `option_specs` declares the other options."""

import os
from typing import TYPE_CHECKING

from kinemol.io.mdcath import MDCathRun
from kinemol.protein.structure import Structure
from kinemol.utils.errors import InvalidParameterError

if TYPE_CHECKING:
    import torch

    from kinemol.modeling.pretrained import KinemolPreTrainedModel


def validate_device_name(name: str | torch.device | None) -> None:
    """Raise `KinemolError` if the device `name` is unavailable. torch is imported only for a name other than "cpu"."""
    if name is not None and str(name).lower() != "cpu":
        from kinemol.utils.device import resolve_device

        resolve_device(name)


def load_model[ModelT: KinemolPreTrainedModel](
    model_class: type[ModelT], model: object, device: torch.device | None = None
) -> ModelT:
    """Return `model` as an instance of `model_class` on `device`.

    Args:
        model_class: The class that the job needs.
        model: An instance of `model_class`, or a name or path that its `from_pretrained` accepts.
        device: The device to move the model to. None leaves it where it is.

    Raises:
        InvalidParameterError: If `model` is an object of another type.
    """
    instance = model_class.from_pretrained(model) if isinstance(model, str | os.PathLike) else model
    if not isinstance(instance, model_class):
        raise InvalidParameterError(
            f"This job needs a {model_class.__name__} or its name, not a {type(model).__name__}.", parameter="model"
        )
    return instance if device is None else instance.to(device)


def describe_input(source: object) -> str:
    """Return the text that run.json stores for `source`: its path, its name, or else the name of its type."""
    if isinstance(source, str | os.PathLike):
        return os.fspath(source)
    if isinstance(source, Structure | MDCathRun):
        return source.name
    return type(source).__name__
