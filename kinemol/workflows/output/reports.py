"""Writing reports. A rendering error is reported in a note, and the job's other results are kept."""

import html
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from kinemol.utils.serialization import write_json
from kinemol.workflows.output.run_files import RUN_FILE_NAME
from kinemol.workflows.output.run_schema import RunRecord


def write_page(path: Path, render_page: Callable[[], str]) -> list[str]:
    """Write the page that `render_page` returns. If that fails, write a page that states the error.

    Returns:
        A note that names the error, or no note on success.
    """
    try:
        path.write_text(render_page(), encoding="utf-8")
    except Exception as error:
        cause = f"{type(error).__name__}: {error}" if str(error) else type(error).__name__
    else:
        return []
    note = f"Could not create {path.name} ({cause}). All other results were written."
    page = f'<!doctype html>\n<meta charset="utf-8">\n<title>No report</title>\n<p>{html.escape(note)}</p>\n'
    with suppress(OSError):
        path.unlink(missing_ok=True)
        path.write_text(page, encoding="utf-8", errors="replace")
    return [note]


def write_report(directory: Path, run: RunRecord | dict[str, Any], render_page: Callable[[], str]) -> None:
    """Write report.html in `directory`. A failure is added to the notes of `run` and of run.json."""
    if notes := write_page(directory / "report.html", render_page):
        run["notes"] = [*notes, *run["notes"]]
        write_json(directory / RUN_FILE_NAME, run)
