"""The errors that a user's input can cause. Each interface formats their remedies with its own parameter names."""

from collections.abc import Callable
from string import Template


class KinemolError(ValueError):
    """Input that kinemol cannot use. `str(error)` is the cause and then the remedy, with Python keywords.

    Args:
        cause: What is wrong, with the values at fault.
        remedy: How to correct it. `$keyword` stands for the parameter with that Python keyword.
        parameter: The Python keyword of the parameter at fault, if there is one.
    """

    def __init__(self, cause: str, remedy: str = "", *, parameter: str | None = None) -> None:
        super().__init__(cause)
        self.cause = cause
        self.remedy = remedy
        self.parameter = parameter
        self.args = (self.format_message(lambda keyword: f"`{keyword}`"),)

    def format_message(self, format_parameter: Callable[[str], str | None]) -> str:
        """Return the cause and the remedy with the parameter names of one interface.

        Args:
            format_parameter: Maps a Python keyword to the interface's name for it, such as a flag or a form field.
                None means that the interface lacks the parameter; the remedy is then omitted.
        """
        template = Template(self.remedy)
        names = {keyword: format_parameter(keyword) for keyword in template.get_identifiers()}
        if not self.remedy or None in names.values():
            return self.cause
        return f"{self.cause} {template.safe_substitute(names)}"


class MissingParameterError(KinemolError):
    """The input does not state a value, and `parameter` must supply it."""


class InvalidParameterError(KinemolError):
    """The value of `parameter` is malformed, out of range, or incompatible with the input."""


class DomainError(KinemolError):
    """The input lies outside what the model was trained for."""


class OutputConflictError(KinemolError):
    """Writing the results would replace files that must be kept."""
