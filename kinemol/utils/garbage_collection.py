"""Garbage collector settings that shorten start-up and exit, for the command line and its worker processes."""

import atexit
import gc
import os
import sys


def configure_garbage_collector() -> None:
    """Collect garbage less often, and not at exit.

    The imports create about a million long-lived objects, and traversing them at start-up and at exit takes seconds.
    """
    gc.set_threshold(200_000)
    atexit.unregister(_skip_final_collection)
    atexit.register(_skip_final_collection)


def _skip_final_collection() -> None:
    """Leave all live objects to the operating system, and discard the leak reports that this causes.

    After the interpreter has finalized, extensions built with nanobind, such as triton, list every object that was not
    freed on file descriptor 2. Python has no switch for that report. `sys.stderr` moves to a duplicate descriptor, so
    Python's own errors during finalization stay visible.
    """
    gc.freeze()
    stream = sys.__stderr__
    if stream is None or stream.closed or stream is not sys.stderr:
        return
    stream.flush()
    # Finalization resets sys.stderr to sys.__stderr__, and would warn about an unclosed file with closefd=True.
    sys.stderr = sys.__stderr__ = os.fdopen(  # type: ignore[misc]
        os.dup(2), "w", buffering=1, encoding=stream.encoding, errors="backslashreplace", closefd=False
    )
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
