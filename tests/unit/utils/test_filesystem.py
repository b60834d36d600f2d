"""The location of the cache, and what an interrupted atomic write leaves behind."""

import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support.processes import build_subprocess_environment

from kinemol.utils.filesystem import get_cache_directory, write_atomically, write_cache_entry
from kinemol.workflows.output.checkpoint_files import CheckpointFiles
from kinemol.workflows.output.ownership import NO_INPUTS

KILLED_WRITE_SCRIPT = """
import pathlib, signal, sys
from kinemol.utils.filesystem import write_cache_entry
def write_then_kill(path):
    path.write_text("partial")
    signal.raise_signal(signal.SIGKILL)
write_cache_entry(pathlib.Path(sys.argv[1]), write_then_kill)
"""


def run_killed_write(path):
    process = subprocess.run([sys.executable, "-c", KILLED_WRITE_SCRIPT, path], env=build_subprocess_environment())
    assert process.returncode == -signal.SIGKILL
    assert len(list(path.parent.glob(".kinemol-*"))) == 1


@pytest.mark.parametrize("cache_home", ["/scratch/cache", "relative/cache"])
def test_cache_directory_follows_xdg_cache_home(cache_home, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", cache_home)
    assert get_cache_directory() == Path(cache_home, "kinemol")


@pytest.mark.skipif(sys.platform != "linux", reason="the default depends on the platform")
def test_default_cache_directory_is_in_home_directory(tmp_path, monkeypatch):
    monkeypatch.delenv("XDG_CACHE_HOME")
    monkeypatch.setenv("HOME", str(tmp_path))
    assert get_cache_directory() == tmp_path / ".cache" / "kinemol"


def test_next_cache_write_removes_directory_of_killed_write(tmp_path):
    run_killed_write(tmp_path / "first.npy")
    write_cache_entry(tmp_path / "second.npy", lambda path: path.write_text("complete"))
    assert list(tmp_path.iterdir()) == [tmp_path / "second.npy"]


def test_removing_checkpoint_files_removes_directories_of_killed_writes(tmp_path):
    directory = tmp_path / "unfinished"
    checkpoint_files = CheckpointFiles(directory, "simulate", NO_INPUTS)
    checkpoint_files.reserve_names("state.npz")
    run_killed_write(directory / "state.npz")
    legacy_directory = directory / ".kinemol-abcd1234"  # as 0.2.1 left it, with no owner file
    legacy_directory.mkdir()
    (legacy_directory / "state.npz").write_text("partial")
    checkpoint_files.remove_files()
    assert not directory.exists()


def test_concurrent_write_keeps_active_temporary_file(tmp_path):
    with write_atomically(tmp_path / "first") as temporary_path:
        temporary_path.write_text("first")
        write_cache_entry(tmp_path / "second", lambda path: path.write_text("second"))
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"first": "first", "second": "second"}


def test_failed_write_keeps_previous_content(tmp_path):
    path = tmp_path / "owner.json"  # also the name of a file in every scratch directory
    path.write_text("previous")
    with pytest.raises(KeyboardInterrupt), write_atomically(path) as temporary_path:
        assert not temporary_path.exists()
        temporary_path.write_text("partial")
        raise KeyboardInterrupt
    assert list(tmp_path.iterdir()) == [path]
    assert path.read_text() == "previous"
