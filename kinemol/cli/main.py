"""The `kinemol` command: its subcommands, and how it reports errors."""

import errno
import io
import sys
from typing import Annotated

import typer

from kinemol import __version__
from kinemol.cli.commands.batch import run_batch
from kinemol.cli.commands.demo import run_demo
from kinemol.cli.commands.structures import run_sample, run_simulate
from kinemol.cli.commands.train import run_train
from kinemol.cli.commands.trajectories import run_evaluate, run_featurize, run_forecast, run_msm
from kinemol.cli.notes import print_notes_only
from kinemol.cli.options import VariadicOptionCommand, format_flag
from kinemol.utils.errors import KinemolError
from kinemol.utils.garbage_collection import configure_garbage_collector
from kinemol.utils.termination import unwind_on_termination

_INTERRUPT_EXIT_STATUS = 130  # typer's exit status for Ctrl-C
_DISK_FULL_ERRNOS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)

app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command("sample")(run_sample)
app.command("featurize")(run_featurize)
app.command("msm")(run_msm)
app.command("simulate")(run_simulate)
app.command("forecast")(run_forecast)
app.command("evaluate", cls=VariadicOptionCommand)(run_evaluate)
app.command("train", cls=VariadicOptionCommand)(run_train)
app.command("batch")(run_batch)
app.command("demo")(run_demo)


def _print_version(is_requested: bool) -> None:
    if is_requested:
        typer.echo(f"kinemol {__version__}")
        raise typer.Exit


@app.callback()
def _parse_global_options(
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Show the version.")] = False,
) -> None:
    """Protein motion in seconds."""


def main() -> None:
    """Run the command in `sys.argv`, and exit. An error that the user can fix is printed without a traceback."""
    configure_garbage_collector()
    if isinstance(sys.stdout, io.TextIOWrapper):
        # As on stderr, escape what the locale cannot encode, such as Å or the undecodable bytes of a path.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with unwind_on_termination(), print_notes_only():
            app(prog_name="kinemol")
    except SystemExit as system_exit:
        if system_exit.code == _INTERRUPT_EXIT_STATUS:
            typer.echo(
                "kinemol: stopped. Earlier results are intact. Run simulate, train or batch again to resume.", err=True
            )
        raise
    except KinemolError as error:
        sys.exit(f"kinemol: {error.format_message(format_flag)}")
    except OSError as error:
        message = f"kinemol: {error}"
        if error.errno in _DISK_FULL_ERRNOS:
            message += ". The disk is full. Earlier results are intact: free some space, and run again."
        sys.exit(message)
    except MemoryError:
        sys.exit("kinemol: out of memory. Select fewer chains with --chains, or use less data.")
