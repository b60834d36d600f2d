"""What a command prints on stderr: each of its notes once, and no Python warnings."""

import logging
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

import typer

from kinemol.workflows.notes import LOGGER, KinemolWarning

_MAX_NOTE_LENGTH = 300


class _NoteHandler(logging.Handler):
    """Prints each note on stderr, truncated to `_MAX_NOTE_LENGTH` characters."""

    def emit(self, record: logging.LogRecord) -> None:
        note = record.getMessage()
        if len(note) > _MAX_NOTE_LENGTH:
            note = f"{note[:_MAX_NOTE_LENGTH]}… (in full in the output)"
        typer.echo(note, err=True)


@contextmanager
def print_notes_only() -> Iterator[None]:
    """Print notes as plain lines. The libraries' warnings appear only under `python -W` or PYTHONWARNINGS."""
    handler = _NoteHandler()
    previous_level = LOGGER.level
    LOGGER.addHandler(handler)
    LOGGER.setLevel(logging.INFO)
    LOGGER.propagate = False
    try:
        with warnings.catch_warnings(action="ignore", category=KinemolWarning if sys.warnoptions else Warning):
            yield
    finally:
        LOGGER.propagate = True
        LOGGER.setLevel(previous_level)
        LOGGER.removeHandler(handler)
