"""Running the command line and subprocesses."""

import os
import socket
import subprocess
import sys
import time
from pathlib import Path

import pytest

import kinemol
from kinemol.cli.main import main


def run_cli(monkeypatch, *arguments):
    """Run the command line in this process, and return its exit code: 0, or the message for stderr."""
    monkeypatch.setattr(sys, "argv", ["kinemol", *map(str, arguments)])
    with pytest.raises(SystemExit) as exit_info:
        main()
    return exit_info.value.code


def start_subprocess(*arguments, **options):
    """Start `python -m` with `arguments` on one thread. `options` override the defaults for `subprocess.Popen`."""
    default_options = {
        "stdout": subprocess.PIPE,
        "stderr": subprocess.PIPE,
        "text": True,
        "env": build_subprocess_environment(),
    }
    return subprocess.Popen([sys.executable, "-m", *map(str, arguments)], **default_options | options)


def build_subprocess_environment(**variables):
    """Return the environment with `variables`, in which a subprocess imports this kinemol and uses one thread."""
    return os.environ | {"PYTHONPATH": str(Path(kinemol.__file__).parents[1]), "OMP_NUM_THREADS": "1"} | variables


def wait_until(condition, timeout_seconds=120):
    """Poll `condition` until it returns a true value, and fail after `timeout_seconds`."""
    deadline = time.monotonic() + timeout_seconds
    while not condition():
        assert time.monotonic() < deadline, f"timed out after {timeout_seconds} s"
        time.sleep(0.02)


def find_free_port():
    """Return a TCP port that is unused on the loopback interface."""
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]
