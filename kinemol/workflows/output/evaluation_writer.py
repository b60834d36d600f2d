"""Writing the output files of `evaluate`."""

from pathlib import Path
from typing import Any

from kinemol.evaluation.comparison import ComparisonResult
from kinemol.evaluation.figure_data import build_figure_data
from kinemol.metrics.labels import METRIC_LABELS, MULTI_PROTEIN_METRIC_LABELS
from kinemol.report.pages import render_evaluation_page
from kinemol.report.templating import render_table_page
from kinemol.utils.serialization import write_json
from kinemol.utils.tables import write_table
from kinemol.workflows.output.reports import write_report

_SUMMARY_METRIC_NAMES = (
    "rmsf_r",
    "rg_jsd",
    "ssf_jsd",
    "fnc_jsd",
    "tic_kl",
    "delta_g_error_kcal_per_mol",
    "clashes_per_frame",
)


def write_comparison(directory: Path, title: str, result: ComparisonResult, run_record: dict[str, Any]) -> None:
    """Write the metrics.json of `result` to `directory`, and a report.html named `title` that shows `run_record`."""

    def render_page() -> str:
        return render_evaluation_page(title, result.metrics, build_figure_data(result), run_record)

    write_json(directory / "metrics.json", result.metrics)
    write_report(directory, run_record, render_page)


def write_multi_protein_results(directory: Path, metrics: dict[str, Any], run_record: dict[str, Any]) -> None:
    """Write `metrics` to metrics.json and summary.csv in `directory`, and a report.html that shows `run_record`."""
    column_names = ["name", *_SUMMARY_METRIC_NAMES]
    rows = [
        (protein_name, *(protein_metrics[name] for name in _SUMMARY_METRIC_NAMES))
        for protein_name, protein_metrics in metrics["proteins"].items()
    ]

    def render_page() -> str:
        oracle = metrics["oracle"]
        aggregates = {
            label: (metrics[name], None if oracle is None else oracle[name])
            for name, label in (MULTI_PROTEIN_METRIC_LABELS | METRIC_LABELS).items()
            if name in metrics
        }
        return render_table_page(
            f"{len(rows)} ensembles against their references",
            f"By the {metrics['protocol']} protocol. The MD oracle is one replica of each reference.",
            column_names,
            [(None, row) for row in rows],
            run_record,
            aggregates,
        )

    write_json(directory / "metrics.json", metrics)
    write_table(directory / "summary.csv", column_names, rows)
    write_report(directory, run_record, render_page)
