"""The `demo` command."""

from pathlib import Path
from typing import Annotated

import typer

from kinemol.cli.options import DeviceFlag, build_option
from kinemol.utils.errors import InvalidParameterError
from kinemol.workflows import option_specs as specs


def run_demo(
    host: Annotated[str, build_option(specs.HOST)] = specs.HOST.default,
    port: Annotated[int | None, typer.Option(min=1, max=65535, help="[default: the first free one from 7860]")] = None,
    extra_models: Annotated[
        list[str] | None, typer.Option("--model", help="Offer this model in addition to the bundled ones.")
    ] = None,
    export_directory: Annotated[
        Path | None, typer.Option("--write", help="Write a directory to push as a Space, and start no server.")
    ] = None,
    device: DeviceFlag = None,
) -> None:
    """Open the Space in a browser."""
    if export_directory is None:
        from kinemol.app.interface import demo

        demo(host=host, port=port, models=extra_models or (), device=device)
        return
    from kinemol.app.export import export_space

    if extra_models:
        raise InvalidParameterError(
            "An exported Space has only the bundled models, unless you pass Hub ids as `models` in "
            f"{export_directory / 'space_app.py'}.",
            "Leave out $model.",
            parameter="model",
        )
    export_space(export_directory)
    typer.echo(f"Wrote {export_directory}. Push it with: hf upload OWNER/NAME {export_directory} . --repo-type space")
