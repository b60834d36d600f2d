"""Keeping everything that is derived from a visitor's upload from outliving that upload."""

import filecmp
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

import gradio as gr

from kinemol import demo_data
from kinemol.utils.filesystem import suspend_cache_writes


class StatelessBlocks(gr.Blocks):
    """A page that retains no component values between events.

    Gradio keeps each session's last inputs and outputs for deep links, without expiry. A report contains coordinates.
    """

    async def process_api(self, *args: Any, **kwargs: Any) -> dict[str, Any]:
        """Run an event as `gr.Blocks` does, then discard the values that it recorded in the session."""
        try:
            return await super().process_api(*args, **kwargs)
        finally:
            if (session_state := kwargs.get("state")) is not None:
                session_state.config_values.clear()


@contextmanager
def protect_uploads(upload_paths: Sequence[str]) -> Iterator[None]:
    """Run a job that writes nothing to the persistent cache, unless its inputs are the bundled examples.

    Gradio deletes files by age. The uploads' ages are reset before the job, so that they outlast it, and after it, so
    that its results expire no later than they do.
    """
    with ExitStack() as stack:
        _reset_file_ages(upload_paths)
        stack.callback(_reset_file_ages, upload_paths)
        if not all(map(_is_bundled_example, upload_paths)):
            stack.enter_context(suspend_cache_writes())
        yield


def _reset_file_ages(paths: Sequence[str]) -> None:
    for path in paths:
        with suppress(OSError):  # the job reports an upload that has expired
            os.utime(path)


def _is_bundled_example(path: str) -> bool:
    examples = (demo_data.STRUCTURE, demo_data.TRAJECTORY)
    return Path(path).is_file() and any(filecmp.cmp(path, example, shallow=False) for example in examples)
