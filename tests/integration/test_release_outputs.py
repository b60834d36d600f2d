"""Rerunning a job over the output of 0.2.1."""

import tarfile
from pathlib import Path

import pytest
from support.processes import run_cli

import kinemol
from kinemol.workflows.feature_report import is_owned_feature_report

ARCHIVE_PATH = Path(__file__).parents[1] / "compatibility" / "release_0_2_1.tar.xz"


@pytest.fixture(autouse=True)
def extracted_archive(tmp_path, monkeypatch):
    with tarfile.open(ARCHIVE_PATH) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


def test_batch_keeps_item():
    (row,) = kinemol.batch("inputs/manifest.csv", "runs/batch", n=4)
    assert row["status"] == "kept"


def test_batch_command_keeps_item(monkeypatch, capsys):
    assert run_cli(monkeypatch, "batch", "inputs/manifest.csv", "-n", 4, "--seed", 0, "-o", "runs/batch") == 0
    assert capsys.readouterr().out.startswith("1 kept.")


def test_feature_report_is_recognised_by_version_stamp_and_not_by_title():
    report_path = Path("runs/featurize/features.report.html")
    assert is_owned_feature_report(report_path)
    report_path.write_bytes(report_path.read_bytes().replace(b"Persistent homology of ", b"Features of "))
    assert is_owned_feature_report(report_path)


def test_report_of_another_job_is_not_a_feature_report():
    report_path = Path("runs/sample/report.html")
    report_path.write_bytes(report_path.read_bytes().replace(b"<title>", b"<title>Persistent homology of "))
    assert not is_owned_feature_report(report_path)
