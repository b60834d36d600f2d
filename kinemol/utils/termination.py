"""Running cleanup code when the process receives SIGTERM or SIGHUP."""

import signal
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from types import FrameType

_TERMINATION_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
_RESEND_INTERVAL_SECONDS = 1.0


class _TerminationExit(SystemExit):
    """Raised in the main thread on SIGTERM or SIGHUP."""


def _is_unwinding() -> bool:
    error = sys.exception()
    while error is not None and not isinstance(error, _TerminationExit):
        error = error.__context__
    return error is not None


def _resend_signal(signal_number: int) -> None:
    """Python discards an exception raised in a finaliser or a ctypes callback, so one attempt may not stop the job."""
    while True:
        time.sleep(_RESEND_INTERVAL_SECONDS)
        signal.raise_signal(signal_number)


@contextmanager
def unwind_on_termination() -> Iterator[None]:
    """Unwind the block on SIGTERM or SIGHUP, and then terminate the process with that signal.

    A signal that the program handles or ignores (as under `nohup`) is unaffected. Outside the main thread, where
    Python cannot install handlers, this does nothing.
    """
    is_main_thread = threading.current_thread() is threading.main_thread()
    handled_signals = [
        signal_number
        for signal_number in _TERMINATION_SIGNALS
        if is_main_thread and signal.getsignal(signal_number) == signal.SIG_DFL
    ]
    received_signal: int | None = None

    def raise_system_exit(signal_number: int, frame: FrameType | None) -> None:
        nonlocal received_signal
        if received_signal is None:
            received_signal = signal_number
            threading.Thread(target=_resend_signal, args=(signal_number,), daemon=True).start()
        if not _is_unwinding():  # a repeated signal must not interrupt the cleanup
            raise _TerminationExit(128 + signal_number)

    try:
        for signal_number in handled_signals:
            signal.signal(signal_number, raise_system_exit)
        yield
    finally:
        for signal_number in handled_signals:
            signal.signal(signal_number, signal.SIG_DFL)
        if received_signal is not None:
            signal.raise_signal(received_signal)
