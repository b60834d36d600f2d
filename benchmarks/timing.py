"""Shared timing helpers: interleaved repeats, summary formatting and benchmark selection."""

import re
import subprocess
import sys
import time
from pathlib import Path

import numpy as np


def time_call(job):
    """Call `job`, and return its duration in seconds and its result."""
    start_time = time.perf_counter()
    result = job()
    return time.perf_counter() - start_time, result


def time_interleaved(*jobs, repeats=5):
    """Return seconds with shape (repeats, job_count). The jobs alternate, after one warm-up call each."""
    return np.array([[time_call(job)[0] for job in jobs] for _ in range(repeats + 1)])[1:]


def call_repeatedly(job, call_count):
    for _ in range(call_count):
        job()


def format_median_and_range(values, unit=""):
    return f"{np.median(values):.4g}{unit} ({values.min():.4g} to {values.max():.4g})"


def run_cli_with_peak_memory(*arguments):
    """Run the command line, and return its peak RSS in GB. Linux's ru_maxrss would include this process's RSS."""
    script = "from kinemol.cli.main import main\ntry: main()\nfinally: print(open('/proc/self/status').read())"
    process = subprocess.run(
        [sys.executable, "-c", script, *map(str, arguments)], capture_output=True, text=True, check=True
    )
    peak_kib = re.findall(r"VmHWM:\s*(\d+)", process.stdout)[0]
    return int(peak_kib) * 1024 / 1e9


def run_selected_benchmarks(*benchmarks, default_benchmarks=()):
    """Run the benchmarks named after the data directory on the command line.

    `name:a:b` passes the strings a and b as further arguments. Without names, `default_benchmarks` run, or else all.
    """
    benchmarks_by_name = {benchmark.__name__: benchmark for benchmark in benchmarks}
    selections = sys.argv[2:] or [benchmark.__name__ for benchmark in default_benchmarks or benchmarks]
    if len(sys.argv) < 2 or any(selection.split(":")[0] not in benchmarks_by_name for selection in selections):
        sys.exit(f"Usage: {sys.argv[0]} DATA_DIRECTORY " + " ".join(f"[{name}]" for name in benchmarks_by_name))
    for selection in selections:
        name, *arguments = selection.split(":")
        benchmarks_by_name[name](Path(sys.argv[1]).absolute(), *arguments)
