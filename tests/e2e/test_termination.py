"""What SIGTERM, SIGHUP and SIGKILL leave in the output directory."""

import json
import shutil
import signal
import subprocess
import sys

import pytest
from support.processes import build_subprocess_environment, start_subprocess, wait_until

import kinemol
from kinemol import demo_data
from kinemol.utils.scratch import create_scratch_directory, remove_abandoned_scratch_directories

HOLD_SCRATCH_DIRECTORY_SCRIPT = """
import pathlib, select, signal, sys
from kinemol.utils.scratch import create_scratch_directory
signal.signal(signal.SIGHUP, getattr(signal, sys.argv[2]))
with create_scratch_directory(pathlib.Path(sys.argv[1])):
    print("ready", flush=True)
    while not select.select([sys.stdin], [], [], 0.05)[0]:
        pass
"""


def start_scratch_process(parent, sighup_handler="SIG_DFL"):
    arguments = [sys.executable, "-c", HOLD_SCRATCH_DIRECTORY_SCRIPT, parent, sighup_handler]
    child = subprocess.Popen(
        arguments, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, env=build_subprocess_environment()
    )
    assert child.stdout.readline() == "ready\n"
    return child


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGHUP])
def test_signal_removes_scratch_directory_and_terminates(signal_number, tmp_path):
    with start_scratch_process(tmp_path) as child:
        assert len(list(tmp_path.iterdir())) == 1
        child.send_signal(signal_number)
        assert child.wait(timeout=60) == -signal_number
    assert not list(tmp_path.iterdir())


def test_signal_during_finaliser_still_terminates_after_cleanup(tmp_path):
    script = """
import signal, time
from kinemol.utils.termination import unwind_on_termination
class Finalised:
    def __del__(self):
        signal.raise_signal(signal.SIGTERM)
with unwind_on_termination():
    try:
        Finalised()
        for _ in range(600):
            time.sleep(0.05)
        print("continued", flush=True)
    finally:
        signal.raise_signal(signal.SIGTERM)
        print("cleaned up", flush=True)
"""
    result = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, env=build_subprocess_environment()
    )
    assert (result.returncode, result.stdout) == (-signal.SIGTERM, "cleaned up\n")


def test_ignored_signal_stays_ignored(tmp_path):
    with start_scratch_process(tmp_path, "SIG_IGN") as child:
        child.send_signal(signal.SIGHUP)
        child.communicate()
    assert child.returncode == 0


def test_signal_handlers_are_restored(tmp_path):
    previous_handler = signal.getsignal(signal.SIGTERM)
    with create_scratch_directory(tmp_path):
        pass
    assert signal.getsignal(signal.SIGTERM) == previous_handler


def test_later_job_removes_only_abandoned_scratch_directories(tmp_path):
    with start_scratch_process(tmp_path) as child:
        child.kill()
    (abandoned,) = tmp_path.iterdir()
    backup = shutil.copytree(abandoned, tmp_path / ".kinemol-backup")
    user_directory = tmp_path / ".kinemol-settings"
    user_directory.mkdir()
    with start_scratch_process(tmp_path):
        (active,) = set(tmp_path.iterdir()) - {abandoned, backup, user_directory}
        kinemol.sample(demo_data.STRUCTURE, 2, output=tmp_path / "ensemble")
        assert set(tmp_path.glob(".*")) == {backup, user_directory, active}


def test_recent_scratch_directory_of_another_host_is_kept(tmp_path):
    with start_scratch_process(tmp_path) as child:
        child.kill()
    (owner_file,) = tmp_path.glob("*/owner.json")
    owner_file.write_text(json.dumps(json.loads(owner_file.read_text()) | {"host": "another-host"}))
    remove_abandoned_scratch_directories(tmp_path)
    assert owner_file.exists()


@pytest.mark.slow
@pytest.mark.parametrize("job_name", ["sample", "batch"])
def test_terminated_command_leaves_no_hidden_directory(job_name, tmp_path, chignolin_path):
    source = chignolin_path if job_name == "sample" else chignolin_path.parent
    process = start_subprocess("kinemol", job_name, source, "-n", 1_000_000, "-o", tmp_path / "output")
    wait_until(lambda: process.poll() is not None or any(tmp_path.rglob("ensemble.xtc")), 600)
    process.terminate()
    stderr = process.communicate()[1]
    assert process.returncode == -signal.SIGTERM, stderr
    assert "Traceback" not in stderr, stderr
    assert not list(tmp_path.rglob("*"))
