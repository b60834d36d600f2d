"""Showing a job's notes: what the reader dropped or repaired, and what limits the result.

Users import `KinemolWarning` from this module to filter notes.
"""

import logging
import warnings
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

__all__ = ["LOGGER", "KinemolWarning", "capture_notes", "emit_notes"]

LOGGER = logging.getLogger("kinemol.notes")
_MAX_NOTE_COUNT = 30
_captured_notes: ContextVar[list[str] | None] = ContextVar("captured_notes", default=None)


class KinemolWarning(UserWarning):
    """A note about a job's input or result."""


def emit_notes(notes: Iterable[str]) -> None:
    """Issue each distinct one of `notes` as a `KinemolWarning` at the workflow's caller, and log it.

    The log level is INFO, so that the default configuration shows each note once.
    """
    distinct_notes = list(dict.fromkeys(notes))
    omitted_count = len(distinct_notes) - _MAX_NOTE_COUNT
    if omitted_count > 1:
        distinct_notes[_MAX_NOTE_COUNT:] = [f"{omitted_count} more notes are not shown. Each run.json lists its own."]
    captured_notes = _captured_notes.get()
    if captured_notes is not None:
        captured_notes.extend(distinct_notes)
        return
    for note in distinct_notes:
        LOGGER.info("%s", note)
        warnings.warn(note, KinemolWarning, stacklevel=3)


@contextmanager
def capture_notes() -> Iterator[list[str]]:
    """Yield a list that receives this thread's notes, which are then neither issued as warnings nor logged."""
    notes: list[str] = []
    token = _captured_notes.set(notes)
    try:
        yield notes
    finally:
        _captured_notes.reset(token)
