"""A full disk, a read-only directory and a truncated input each give a clear error."""

import os
import resource
import signal

import pytest
from support.processes import run_cli, start_subprocess

import kinemol
from kinemol import KinemolError, demo_data


def limit_file_size():
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    resource.setrlimit(resource.RLIMIT_FSIZE, (200_000, 200_000))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "options"),
    [("sample", ["-n", 3000]), ("simulate", ["--stride", 1, "--steps", 3000])],
    ids=["sample", "simulate"],
)
def test_full_disk_reports_cause_and_keeps_previous_result(command, options, tmp_path, chignolin_path):
    getattr(kinemol, command)(chignolin_path, 3, output=tmp_path)
    expected_contents = {path: path.read_bytes() for path in tmp_path.rglob("*.*") if path.is_file()}
    process = start_subprocess(
        "kinemol", command, chignolin_path, *options, "-o", tmp_path, "--overwrite", preexec_fn=limit_file_size
    )
    _, stderr = process.communicate()
    assert process.returncode == 1, stderr
    assert "disk" in stderr
    assert "Traceback" not in stderr
    assert len(stderr) < 1000
    assert all(path.read_bytes() == content for path, content in expected_contents.items())


def test_read_only_output_directory_is_rejected(tmp_path, monkeypatch, chignolin_path):
    read_only_directory = tmp_path / "read_only"
    read_only_directory.mkdir(0o555)
    if os.access(read_only_directory, os.W_OK):  # root has write access to every directory
        monkeypatch.setattr(os, "access", lambda path, mode, **options: path != read_only_directory)
    commands = [
        ["simulate", chignolin_path],
        ["train", "cgschnet", demo_data.TRAJECTORY, "--top", demo_data.STRUCTURE, "--temperature", 390],
        ["batch", chignolin_path.parent],
    ]
    for command in commands:
        assert "Cannot write in" in run_cli(monkeypatch, *command, "-o", read_only_directory / "output")


@pytest.mark.parametrize("suffix", ["xtc", "trr", "dcd", "nc"])
def test_truncated_trajectory_raises(suffix, chignolin_trajectory, tmp_path):
    path = tmp_path / f"run.{suffix}"
    chignolin_trajectory[:50].save(path)
    path.write_bytes(path.read_bytes()[:-200])
    with pytest.raises(KinemolError, match=f"run.{suffix}.* truncated"):
        kinemol.featurize(path, top=demo_data.STRUCTURE, complex="alpha-ca")
