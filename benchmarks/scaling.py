"""Measure how time and memory scale with workers, frames, items and residues.

python benchmarks/scaling.py ../shared/data [measure_worker_scaling] [measure_size_scaling] \
    [measure_residue_scaling[:FRAME_COUNT]]
"""

import shutil
import subprocess
import sys
import time
from functools import partial

import psutil
from inputs import create_scratch_path, get_structure_path, write_lattice_complex
from timing import run_cli_with_peak_memory, run_selected_benchmarks, time_call

from kinemol import demo_data, read_structure


def write_copies(path, copy_count):
    """Copy the file `path` into a new directory `copy_count` times, and return the directory."""
    directory = create_scratch_path()
    directory.mkdir()
    for index in range(copy_count):
        shutil.copy(path, directory / f"{index}{''.join(path.suffixes)}")
    return directory


def measure_worker_scaling(data_directory):
    """Print the time of `kinemol batch` with one and two workers, start-up included."""
    run_batch = partial(run_cli_with_peak_memory, "batch", write_copies(get_structure_path(data_directory, 150), 24))
    serial_seconds, _ = time_call(partial(run_batch, "--workers", 1, "-o", create_scratch_path()))
    parallel_seconds, _ = time_call(partial(run_batch, "--workers", 2, "-o", create_scratch_path()))
    print(
        f"24 items of 150 residues: one worker {serial_seconds:.1f} s, two {parallel_seconds:.1f} s, "
        f"ratio {serial_seconds / parallel_seconds:.2f}"
    )


def measure_process_tree_memory(*arguments):
    """Run the command line, and return the peak total RSS of it and its child processes, in GB."""
    process = psutil.Popen([sys.executable, "-m", "kinemol", *map(str, arguments)], stdout=subprocess.DEVNULL)
    peak_bytes = 0
    while process.poll() is None:
        try:
            members = [process, *process.children(recursive=True)]
            peak_bytes = max(peak_bytes, sum(member.memory_info().rss for member in members))
        except psutil.Error:
            continue
        time.sleep(0.2)
    return peak_bytes / 1e9


def measure_size_scaling(data_directory):
    """Print the time and peak RSS of `sample`, `simulate` and `batch` at two sizes, a factor of 10 apart."""
    peptide_path = get_structure_path(data_directory, 20)
    protein_path = get_structure_path(data_directory, 150)
    commands_by_label: dict[str, list[tuple]] = {
        "sample, frames": [("sample", protein_path, "-n", frame_count) for frame_count in (500, 5000)],
        "simulate, frames": [
            ("simulate", demo_data.STRUCTURE, "--stride", 10, "--steps", step_count) for step_count in (20_000, 200_000)
        ],
        "batch, items": [("batch", write_copies(peptide_path, item_count), "-n", 50) for item_count in (12, 120)],
    }
    for label, commands in commands_by_label.items():
        cells = []
        for command in commands:
            seconds, peak_gb = time_call(partial(measure_process_tree_memory, *command, "-o", create_scratch_path()))
            cells.append(f"{seconds:.1f} s and {peak_gb:.2f} GB")
        print(f"{label} × 10: {' to '.join(cells)}", flush=True)


def measure_residue_scaling(data_directory, frame_count=500):
    """Print the peak RSS, time and report size of `kinemol sample` on complexes of 1,000 to 10,000 residues."""
    monomer = read_structure(get_structure_path(data_directory, 100), apo=True)
    for copy_count in (10, 30, 100):
        path = write_lattice_complex(monomer, copy_count, create_scratch_path(".cif"))
        output_directory = create_scratch_path()
        seconds, peak_gb = time_call(
            partial(run_cli_with_peak_memory, "sample", path, "-n", frame_count, "-o", output_directory)
        )
        report_mb = (output_directory / "report.html").stat().st_size / 1e6
        print(
            f"sample, {copy_count * len(monomer):,} residues, {frame_count} frames: "
            f"{peak_gb:.2f} GB, {seconds:.0f} s, report {report_mb:.1f} MB",
            flush=True,
        )


if __name__ == "__main__":
    run_selected_benchmarks(measure_worker_scaling, measure_size_scaling, measure_residue_scaling)
