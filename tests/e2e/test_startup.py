"""What a kinemol process prints as it exits."""

import subprocess
import sys

import pytest
from support.processes import build_subprocess_environment


def run_python(*arguments):
    return subprocess.run(
        [sys.executable, *arguments], env=build_subprocess_environment(), capture_output=True, text=True
    )


def test_exit_keeps_status_output_and_finalization_errors():
    code = """
import os, sys
from kinemol.utils.garbage_collection import configure_garbage_collector
configure_garbage_collector()
class Resource:
    def __del__(self):
        raise RuntimeError("error during finalization")
os.resource = Resource()
print("result", end="")
sys.exit("error message")
"""
    result = run_python("-c", code)
    assert (result.returncode, result.stdout) == (1, "result")
    assert result.stderr.startswith("error message\n")
    assert "RuntimeError: error during finalization" in result.stderr


@pytest.mark.slow
def test_sample_command_prints_only_its_result(chignolin_path, tmp_path):
    result = run_python("-m", "kinemol", "sample", chignolin_path, "-n", "3", "-o", tmp_path / "ensemble")
    assert result.returncode == 0
    assert [line for line in result.stderr.splitlines() if "OXT" not in line] == []  # the reader notes this atom
    assert result.stdout.startswith("Wrote 3 conformations")
    assert result.stdout.count("\n") == 1


@pytest.mark.slow
@pytest.mark.parametrize("encoding", ["ascii", "latin-1", "utf-8:strict"])
def test_command_prints_path_that_locale_cannot_encode(encoding, chignolin_trajectory, tmp_path):
    chignolin_trajectory[:20].save(tmp_path / "frames.pdb")
    output_path = tmp_path / "蛋白\udce9.npz"  # the last character is a byte that is not UTF-8
    arguments = ["featurize", tmp_path / "frames.pdb", "--complex", "alpha-ca", "-o", output_path]
    environment = build_subprocess_environment(PYTHONIOENCODING=encoding)
    result = subprocess.run([sys.executable, "-m", "kinemol", *arguments], env=environment, capture_output=True)
    assert result.returncode == 0, result.stderr
    assert result.stdout.startswith(b"Wrote 20 alpha-ca vectors")
    assert output_path.is_file()
