"""The config of a VAMPNet checkpoint."""

from typing import Any, ClassVar

from transformers import PreTrainedConfig

from kinemol.configs.validation import Number, validate_fields, validate_format_version
from kinemol.utils.complex_names import validate_complex_name

_FORMAT_VERSION = 1


class VAMPNetConfig(PreTrainedConfig):
    """The config of `VAMPNet`. The defaults are the paper's.

    Attributes:
        format_version: The version of the stored format.
        complex: The simplicial complex whose persistence diagrams are the input.
        n_elements: The number of structure elements in each of the three homology dimensions.
        hidden_dims: The number of channels of each hidden layer.
        n_outputs: The number of slow coordinates.
        lag_ns: The lag time of training, in ns.
        sequences: The accepted one-letter sequences. None accepts any sequence.

    Raises:
        KinemolError: If a field has the wrong type, or `complex` is unknown.
    """

    model_type: ClassVar[str] = "kinemol-vampnet"
    format_version: int = _FORMAT_VERSION

    complex: str = "mflood"
    n_elements: int = 128
    hidden_dims: list[int] | tuple[int, ...] = (256, 128, 64, 32, 16)
    n_outputs: int = 7

    lag_ns: Number | None = None
    sequences: list[str] | None = None

    def __post_init__(self, **kwargs: Any) -> None:
        validate_format_version(self.format_version, _FORMAT_VERSION)
        validate_fields(self, VAMPNetConfig, allow_equal_values=True)
        self.complex = validate_complex_name(self.complex)
        super().__post_init__(**kwargs)
