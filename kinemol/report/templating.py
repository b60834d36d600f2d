"""The Jinja environment, which escapes every value, and the table page, which needs no plots."""

import functools
import re
from collections.abc import Mapping, Sequence
from importlib import import_module
from importlib.resources import files
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

_MAX_TABLE_ROW_COUNT = 1000


class _LazyPlots:
    """The templates' `plots` global. It imports `kinemol.report.plots`, and so matplotlib, on first use."""

    def __getattr__(self, name: str) -> Any:
        return getattr(import_module("kinemol.report.plots"), name)


@functools.cache
def _read_viewer_library() -> str:
    return files("kinemol.report").joinpath("vendor", "3Dmol-min.js").read_text(encoding="utf-8")


def _escape_markdown(text: str) -> str:
    """Return `text` on one line, with Markdown's control characters escaped."""
    return re.sub(r"([\\`*\[\]!|#])", r"\\\1", " ".join(text.split()))


_ENVIRONMENT = Environment(
    loader=PackageLoader("kinemol.report", "templates"),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    keep_trailing_newline=True,
)
_ENVIRONMENT.globals.update(plots=_LazyPlots(), read_viewer_library=_read_viewer_library)
_ENVIRONMENT.filters["escape_markdown"] = _escape_markdown


def render_template(template_name: str, **context: Any) -> str:
    """Render the file `template_name` in templates/ with the variables in `context`."""
    return _ENVIRONMENT.get_template(template_name).render(**context)


def render_table_page(
    heading: str,
    summary: str,
    columns: Sequence[str],
    rows: Sequence[tuple[str | None, Sequence[object]]],
    run: Mapping[str, Any],
    scores: Mapping[str, tuple[float | None, float | None]] | None = None,
) -> str:
    """Render the index page of a job with many items.

    Args:
        heading: The title of the page.
        summary: The paragraph under the title.
        columns: The column names.
        rows: For each item, the relative path that its first cell links to (or None) and its cells. Only the first
            1,000 rows are shown.
        run: The run record.
        scores: The score of the ensembles and of the MD oracle, keyed by metric label.
    """
    return render_template(
        "table.html",
        heading=heading,
        summary=summary,
        columns=columns,
        rows=rows[:_MAX_TABLE_ROW_COUNT],
        scores=scores,
        run=run,
    )
