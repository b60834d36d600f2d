"""Building typer's options from the declarations in `workflows.option_specs`."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from kinemol.utils.errors import KinemolError
from kinemol.workflows import option_specs as specs
from kinemol.workflows.option_types import IntegerOption, OptionSpec, get_option_name

_VARIADIC_FLAGS = ("--reference", "--validation")


def format_flag(keyword: str) -> str:
    """Return the flag of a Python keyword, such as `--lag` for `lag_ns`."""
    return f"--{get_option_name(keyword)}"


def build_option(spec: OptionSpec[Any], description: str | None = None) -> Any:
    """Return the typer option of `spec`, with `description` in place of its help text if that is given."""
    flags = [format_flag(spec.keyword)]
    if len(spec.name) == 1:
        flags.insert(0, f"-{spec.name}")
    parse_text = spec.get_text_parser()
    return typer.Option(
        *flags,
        help=description or spec.description,
        metavar=spec.metavar,
        min=spec.minimum if isinstance(spec, IntegerOption) else None,
        parser=None if parse_text is None else _wrap_parser(parse_text),
    )


def _wrap_parser(parse_text: Callable[[str], float]) -> Callable[[str], float]:
    """Return `parse_text` with its errors reported as usage errors."""

    def parse_argument(text: str) -> float:
        try:
            return parse_text(text)
        except KinemolError as error:
            raise typer.BadParameter(error.format_message(format_flag)) from None

    return parse_argument


def build_output_option(description: str) -> Any:
    """Return the option `-o` with the help text `description`."""
    return typer.Option("-o", "--output", help=description)


def build_model_option(default_model: str, sources: str = "A bundled name, a directory or a Hub id") -> Any:
    """Return the option `--model`, whose help text lists the accepted `sources` and `default_model`."""
    return typer.Option(help=f"{sources}.  [default: {default_model}]")


StructureArgument = Annotated[str, typer.Argument(help="A PDB, mmCIF or GRO file, gzipped or not, or a PDB id.")]
TrajectoriesArgument = Annotated[
    list[Path], typer.Argument(help="The replicas of one protein: XTC, DCD, TRR, NetCDF or PDB.")
]
OutputDirectoryFlag = Annotated[Path, build_output_option("The output directory.")]
SeedFlag = Annotated[int, build_option(specs.SEED)]
DeviceFlag = Annotated[str | None, build_option(specs.DEVICE)]
UnusedDeviceFlag = Annotated[
    str | None, build_option(specs.DEVICE, "Validated as in the other commands. This one always uses the CPU.")
]
OverwriteFlag = Annotated[bool, build_option(specs.OVERWRITE)]
ChainsFlag = Annotated[str | None, build_option(specs.CHAINS)]
ModelTemperatureFlag = Annotated[float | None, build_option(specs.MODEL_TEMPERATURE)]
DataTemperatureFlag = Annotated[float | None, build_option(specs.DATA_TEMPERATURE)]
TopologyFlag = Annotated[Path | None, build_option(specs.TOPOLOGY)]
TimestepFlag = Annotated[float | None, build_option(specs.TIMESTEP)]
LagFlag = Annotated[float | None, build_option(specs.LAG)]
SplitFlag = Annotated[Path | None, build_option(specs.SPLIT)]
ReplicaSelectionFlag = Annotated[str | None, build_option(specs.REPLICA_SELECTION)]
LengthUnitFlag = Annotated[str | None, build_option(specs.LENGTH_UNIT)]


class VariadicOptionCommand(TyperCommand):
    """A command that accepts `--reference A B C`, which click would parse as one reference and two arguments."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        """Repeat a variadic flag before each of its values in `args`, and parse the result."""
        expanded_arguments: list[str] = []
        for argument in args:
            follows_variadic_value = len(expanded_arguments) >= 2 and expanded_arguments[-2] in _VARIADIC_FLAGS
            if follows_variadic_value and not argument.startswith("-"):
                expanded_arguments.append(expanded_arguments[-2])
            expanded_arguments.append(argument)
        return super().parse_args(ctx, expanded_arguments)
