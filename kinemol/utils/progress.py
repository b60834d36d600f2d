"""Progress bars and progress callbacks."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

# Takes a label and a total, and yields a function that advances the bar by a number of units.
ProgressBarFactory = Callable[[str, int], AbstractContextManager[Callable[[int], None]]]

# Whether to show a bar, or a callback that receives each stage's label, completed count and total.
type ProgressOption = bool | Callable[[str, int, int], None]


def open_null_progress_bar(label: str, total: int) -> AbstractContextManager[Callable[[int], None]]:
    """Return a progress bar that shows nothing. This function is a `ProgressBarFactory`."""
    return nullcontext(lambda increment: None)


@contextmanager
def open_progress_bar(label: str, total: int, progress: ProgressOption) -> Iterator[Callable[[int], None]]:
    """Yield a function that advances the progress of one stage by a number of units.

    Args:
        label: The name of the stage.
        total: The number of units in the stage.
        progress: A callback, or whether to show a bar on stderr. Only terminals and notebooks show one.
    """
    if callable(progress):
        completed_count = 0

        def report_progress(increment: int) -> None:
            nonlocal completed_count
            completed_count += increment
            progress(label, completed_count, total)

        report_progress(0)
        yield report_progress
        return
    console = Console(stderr=True)
    if not progress or not (console.is_terminal or console.is_jupyter):
        yield lambda increment: None
        return
    with Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=console) as progress_bar:
        task_id = progress_bar.add_task(label, total=total)
        yield lambda increment: progress_bar.advance(task_id, increment)
