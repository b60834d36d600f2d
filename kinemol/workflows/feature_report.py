"""The report of a feature file: rendering it, and recognising one that `featurize` may replace."""

import re
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from kinemol import __version__
from kinemol.data.replicas import ReplicaSet
from kinemol.evaluation.ensemble_summary import VIEWER_FRAME_COUNT, EnsembleSummary
from kinemol.inference.featurization import compute_frame_diagrams
from kinemol.utils.arrays import select_evenly_spaced_indices
from kinemol.utils.hashing import hash_content, hash_file
from kinemol.workflows.output.reports import write_page

if TYPE_CHECKING:
    from kinemol.workflows.featurize import Features

_CHECKSUM_COMMENT = re.compile(rb"<!-- kinemol sha256 ([0-9a-f]{64}) -->\n")
# 0.2.1 stored no checksum. Its version stamp identifies these reports: in every other one, a link to run.json follows.
_LEGACY_VERSION_STAMP = re.compile(rb"<footer>kinemol [0-9.]+, seed [0-9]+\.</footer>")


def get_report_path(features_path: Path) -> Path:
    """Return the path of the report that belongs to the feature file `features_path`."""
    return features_path.with_name(f"{features_path.stem}.report.html")


def write_feature_report(path: Path, features: Features, replicas: ReplicaSet, seed: int) -> list[str]:
    """Write the report of `features` to `path`, followed by its checksum as an HTML comment.

    Args:
        path: The HTML file.
        features: The vectors to describe.
        replicas: The trajectories that they were computed from.
        seed: The job's seed, for the footer.

    Returns:
        A note that names the error if the report could not be rendered, or else no note.
    """
    notes = write_page(path, lambda: _render_report(features, replicas, seed))
    with suppress(OSError):  # the features must still be published if the disk is full
        checksum = hash_file(path)
        with path.open("ab") as file:
            file.write(f"<!-- kinemol sha256 {checksum} -->\n".encode())
    return notes


def is_owned_feature_report(path: Path) -> bool:
    """Return whether `path` is the report of a feature file, and matches its checksum if it has one."""
    content = path.read_bytes()
    match = _CHECKSUM_COMMENT.search(content)
    if match is None:
        return _LEGACY_VERSION_STAMP.search(content) is not None
    return match.end() == len(content) and hash_content(content[: match.start()]) == match[1].decode()


def _render_report(features: Features, replicas: ReplicaSet, seed: int) -> str:
    from kinemol.report.pages import render_features_page  # matplotlib takes longer to import than a short job to run

    frame_count, feature_count = features.vectors.shape
    frames = replicas.read_frames(select_evenly_spaced_indices(frame_count, VIEWER_FRAME_COUNT))
    first_diagrams, last_diagrams = compute_frame_diagrams(replicas.structure, frames[[0, -1]], features.complex)
    run = {
        "frames": frame_count,
        "width": feature_count,
        "complex": features.complex,
        "elements": features.elements.hash,
        "notes": features.notes,
        "seed": seed,
        "kinemol_version": __version__,
    }
    summary = EnsembleSummary.from_frames(replicas.structure, frames)
    return render_features_page(summary, {"First frame": first_diagrams, "Last frame": last_diagrams}, run)
