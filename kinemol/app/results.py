"""Turning a job's output directory into the report and the downloads that a visitor receives."""

import html
import secrets
import shutil
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple
from zipfile import ZipFile

from gradio.utils import get_upload_folder

_DOWNLOAD_NAMES = ("topology.pdb", "ensemble.xtc", "states.csv", "observables.csv", "metrics.json", "report.html")
_IFRAME_STYLE = "width:100%;height:860px;border:0;background:#fff"
_EMBEDDED_REPORT_STYLE = (
    "<style>body { margin: .5rem auto } a { pointer-events: none; color: inherit; text-decoration: none }</style>"
)


class JobResult(NamedTuple):
    """The values of a tab's two output components."""

    report_html: str
    download_paths: list[str]


def remove_server_directories(text: str, directories: Sequence[Path]) -> str:
    """Return `text` with each path in one of `directories` reduced to its file name."""
    for directory in directories:
        text = text.replace(f"{directory}/", "")
    return text


def publish_results(output_directory: Path, upload_directories: Sequence[Path], result_paths: set[str]) -> JobResult:
    """Move the downloads to a randomly named directory in Gradio's cache, and embed the report in a sandboxed iframe.

    Args:
        output_directory: The job's output, in a temporary directory.
        upload_directories: The server's directories, which are removed from the paths in run.json.
        result_paths: Receives the path of each download, so that Gradio deletes it when it expires.
    """
    record_path = output_directory / "run.json"
    record_text = remove_server_directories(record_path.read_text(encoding="utf-8"), upload_directories)
    record_path.write_text(record_text, encoding="utf-8")

    archive_path = output_directory.with_suffix(".zip")
    with ZipFile(archive_path, "w") as archive:  # uncompressed, because XTC is already compressed
        for path in sorted(output_directory.rglob("*")):
            archive.write(path, path.relative_to(output_directory))

    report = html.escape((output_directory / "report.html").read_text(encoding="utf-8") + _EMBEDDED_REPORT_STYLE)
    iframe = f'<iframe title="Report" sandbox="allow-scripts" style="{_IFRAME_STYLE}" srcdoc="{report}"></iframe>'

    download_directory = Path(get_upload_folder(), secrets.token_hex(16))
    download_directory.mkdir(0o700, parents=True)
    candidate_paths = [*(output_directory / name for name in _DOWNLOAD_NAMES), archive_path]
    source_paths = [path for path in candidate_paths if path.exists()]
    result_paths.update(str(download_directory / path.name) for path in source_paths)
    return JobResult(iframe, [str(shutil.move(path, download_directory)) for path in source_paths])
