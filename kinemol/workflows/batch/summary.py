"""Writing a batch's own files: summary.csv, run.json and the index page."""

from collections import Counter
from pathlib import Path
from typing import Any

from kinemol.utils.tables import write_table
from kinemol.workflows.batch.worker import BatchPlan
from kinemol.workflows.option_specs import SEED
from kinemol.workflows.output.reports import write_report
from kinemol.workflows.output.run_record import write_run_record
from kinemol.workflows.output.run_schema import BatchRunRecord

type SummaryRow = dict[str, Any]  # the cells of one item, by column

OUTPUT_FILE_PATTERNS = ("summary.csv", "report.html")


def write_summary(
    directory: Path, rows: list[SummaryRow], notes: list[str], source: str, plan: BatchPlan, settings: dict[str, Any]
) -> BatchRunRecord:
    """Write the batch's files, and return the content of run.json.

    Args:
        directory: The staging directory.
        rows: One row for each item.
        notes: The notes about the batch as a whole.
        source: The path of the manifest or the input directory.
        plan: The job, model and thread count.
        settings: The job's options that apply to every item.
    """
    columns = [*dict.fromkeys(column for row in rows for column in row if column != "reason"), "reason"]
    run: BatchRunRecord = write_run_record(
        directory,
        "batch",
        inputs={"manifest": source},
        model={"name": plan.model.name},
        seed=settings.get("seed", SEED.default),
        settings={"job": plan.job, "threads": plan.thread_count, **settings},
        items=Counter(row["status"] for row in rows),
        notes=notes,
    )
    write_table(directory / "summary.csv", columns, ([row.get(column) for column in columns] for row in rows))
    write_report(directory, run, lambda: _render_index_page(plan.job, rows, columns, run))
    return run


def _render_index_page(job: str, rows: list[SummaryRow], columns: list[str], run: BatchRunRecord) -> str:
    """Return a table that lists the failed items first, and links to the reports of the others."""
    from kinemol.report.templating import render_table_page

    report_name = "features.report.html" if job == "featurize" else "report.html"
    visible_columns = [column for column in columns if column != "folder"]
    linked_rows = []
    for row in sorted(rows, key=lambda row: row["status"] != "failed"):
        link = None if row["status"] == "failed" else f"{row['folder']}/{report_name}"
        linked_rows.append((link, [row.get(column) for column in visible_columns]))
    status_summary = ", ".join(f"{count} {status}" for status, count in run["items"].items())
    return render_table_page(f"A batch of {job}", f"{status_summary}.", visible_columns, linked_rows, dict(run))
