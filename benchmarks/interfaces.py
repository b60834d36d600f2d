"""Time every job through every interface, cold and warm. Use an idle machine.

python benchmarks/interfaces.py ../shared/data [time_interfaces[:JOB...]] [time_warm_space]
"""

import os
import shutil
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple
from unittest.mock import patch

import numpy as np
import torch
from gradio_client import Client, handle_file
from gradio_client.exceptions import AppError
from huggingface_hub.constants import HF_HOME
from inputs import (
    PROTEIN_137_RESIDUES_PATH,
    build_trajectory_directory,
    create_scratch_path,
    get_structure_path,
    save_untrained_force_field,
    write_recipe,
)
from timing import (
    format_median_and_range,
    run_cli_with_peak_memory,
    run_selected_benchmarks,
    time_call,
    time_interleaved,
)

import kinemol
from kinemol.app.inputs import MAX_UPLOAD_MB
from kinemol.utils.filesystem import get_cache_directory

MAX_ROUND_COUNT = 3
CASE_TIME_BUDGET_SECONDS = 100  # no round of a case starts after this time
FLAG_BY_KEYWORD = {
    "n_states": "--states",
    "horizon_ns": "--horizon",
    "lag_ns": "--lag",
    "temperature_kelvin": "--temperature",
}
INTERFACES = ("python", "command", "batch", "space")


class BenchmarkCase(NamedTuple):
    label: str
    input_path: Path
    options: dict[str, Any]


@cache
def get_space_client():
    return Client(kinemol.demo(models=[str(save_untrained_force_field())], block=False).local_url, verbose=False)


def clear_stage_cache():
    shutil.rmtree(get_cache_directory() / "stages", ignore_errors=True)


def format_flags(options):
    """Convert Python keyword arguments to command-line arguments."""
    flags = []
    for keyword, value in options.items():
        unit = "ns" if keyword.endswith("_ns") else ""
        flags += [FLAG_BY_KEYWORD.get(keyword, f"--{keyword}"), f"{value}{unit}"]
    return flags


def build_interface_runners(job_name, case):
    """Return {interface: function that runs `case` without cache hits} for the interfaces that offer `job_name`."""
    command_name, *subcommand = job_name.split()
    positional_arguments = [*subcommand, case.input_path]
    references = [case.input_path] if command_name == "evaluate" else []
    flags = format_flags(case.options)

    def prepare_output_path():
        clear_stage_cache()
        return create_scratch_path() / "features.npz" if command_name == "featurize" else create_scratch_path()

    def run_in_python():
        function = getattr(kinemol, command_name)
        function(*positional_arguments, *references, output=prepare_output_path(), progress=False, **case.options)

    def run_as_command():
        reference_flags = ["--reference", *references] if references else []
        return run_cli_with_peak_memory(
            command_name, *positional_arguments, *reference_flags, *flags, "-o", prepare_output_path()
        )

    def run_in_batch():
        manifest_path = create_scratch_path()
        manifest_path.write_text(f"path\n{case.input_path}\n")
        batch_flags = ["--job", command_name, "--threads", torch.get_num_threads()]
        return run_cli_with_peak_memory("batch", manifest_path, *batch_flags, *flags, "-o", create_scratch_path())

    def run_in_space():
        client = get_space_client()
        if case.input_path.is_file():
            fields = dict(case.options)
            if "model" in fields:
                fields["model"] = Path(fields["model"]).name
            return client.predict(handle_file(case.input_path), api_name=f"/{command_name}", **fields)
        clear_stage_cache()
        uploads = [handle_file(case.input_path / "run.xtc")], handle_file(case.input_path / "topology.pdb")
        if command_name == "msm":
            return client.predict(*uploads, api_name="/states", features=case.options["features"], lag="0.1ns")
        return client.predict(*uploads, api_name="/forecast", horizon="0.1ns")

    runners = {"python": run_in_python, "command": run_as_command}
    if command_name in ("sample", "simulate", "featurize", "forecast"):
        runners["batch"] = run_in_batch
    upload_path = case.input_path if case.input_path.is_file() else case.input_path / "run.xtc"
    if command_name in ("sample", "simulate", "msm", "forecast") and upload_path.stat().st_size <= MAX_UPLOAD_MB << 20:
        runners["space"] = run_in_space
    return runners


def build_cases(data_directory):
    """Return {job name: cases}. The first case of each job is minimal, and measures its start-up."""
    get_structure = partial(get_structure_path, data_directory)
    build_trajectory = partial(build_trajectory_directory, data_directory)

    def build_trajectory_cases(options, *sizes):
        """Each size is (residue_count, frame_count) or (residue_count, frame_count, water_count)."""
        cases = []
        for size in sizes:
            label = f"{size[0]:,} residues × {size[1]:,} frames" + (" in water" if len(size) == 3 else "")
            cases.append(BenchmarkCase(label, build_trajectory(*size), options))
        return cases

    def build_training_cases(recipe_name, step_count, **data_settings):
        def build_options(step_count):
            return {"recipe": write_recipe(recipe_name, step_count, **data_settings), "temperature_kelvin": 300}

        label = f"150 residues × 500 frames, {step_count} steps"
        return [
            BenchmarkCase("", build_trajectory(20, 300), build_options(1)),
            BenchmarkCase(label, build_trajectory(150, 500), build_options(step_count)),
        ]

    chignolin_options = {"model": "cgschnet-chignolin"}
    default_size_options = {"model": save_untrained_force_field(), "replicas": 2, "steps": 2000}
    tica_options = {"features": "tica", "lag_ns": 0.1}
    auto_options = {**tica_options, "features": "auto"}
    solvated_size = (150, 2500, 8000)
    return {
        "sample": [
            BenchmarkCase(
                f"{residue_count:,} residues × {frame_count:,}", get_structure(residue_count), {"n": frame_count}
            )
            for residue_count, frame_count in ((20, 3), (20, 2000), (150, 500), (1460, 100))
        ],
        "simulate": [
            BenchmarkCase("", get_structure(10), {**chignolin_options, "steps": 100}),
            BenchmarkCase("Chignolin, 8 × 50,000 steps", get_structure(10), chignolin_options),
            BenchmarkCase("150 residues, 2 × 2,000 steps, width 128", get_structure(150), default_size_options),
        ],
        "featurize": build_trajectory_cases({}, (20, 60), (150, 100), (1460, 100), (20, 100_000)),
        "msm": [
            *build_trajectory_cases(tica_options, (20, 300), (150, 2500), solvated_size, (20, 100_000)),
            BenchmarkCase("150 residues × 500 frames, `auto`", build_trajectory(150, 500), auto_options),
        ],
        "forecast": build_trajectory_cases({"horizon_ns": 0.1}, (20, 100), (150, 500), (20, 100_000)),
        "evaluate": build_trajectory_cases({}, (20, 100), (150, 2500), solvated_size, (1460, 100), (20, 100_000)),
        "train marsfm": build_training_cases("equilibrium", 8, lag_ns=0.05),
        "train cgschnet": build_training_cases("force-matching", 150),
        "train moljepa": build_training_cases("laptop", 60, head_steps=20),
    }


def time_runners(runners):
    """Return {interface: seconds per round}, and the command's peak RSS in GB."""
    seconds: dict[str, list[float]] = {interface: [] for interface in runners}
    results = {}
    while len(seconds["python"]) < MAX_ROUND_COUNT and sum(map(sum, seconds.values())) < CASE_TIME_BUDGET_SECONDS:
        for interface, runner in runners.items():
            with suppress(AppError):  # the case exceeds the Space's limits
                duration, results[interface] = time_call(runner)
                seconds[interface].append(duration)
    return {interface: np.array(values) for interface, values in seconds.items() if values}, results["command"]


def measure_startup(job_name, minimal_case):
    """Print the start-up row, and return {interface: seconds that `minimal_case` takes beyond the Python call}."""
    runners = build_interface_runners(job_name, minimal_case)
    with patch.dict(os.environ, NUMBA_CACHE_DIR=str(create_scratch_path())):  # an empty kernel cache
        cold_seconds, _ = time_call(runners["command"])
    for interface in runners.keys() & {"python", "space"}:
        runners[interface]()
    seconds, peak_gb = time_runners(runners)
    overheads = {interface: max(0, np.median(values - seconds["python"])) for interface, values in seconds.items()}
    cells = [f"{overheads[interface]:.1f} s" if interface in overheads else "" for interface in INTERFACES[1:]]
    cells[0] += f"; first ever {cold_seconds - np.median(seconds['python']):.0f} s"
    print(f"| `{job_name}` | Start-up | | {' | '.join(cells)} | {peak_gb:.2f} GB |", flush=True)
    return overheads


def time_interfaces(data_directory, *job_names):
    """Print each interface's time, and its ratio to the Python call in the same round after subtracting start-up."""
    print("| Job | Input | Python | Command | Batch | Space | Command's peak RSS |\n" + "|---" * 7 + "|")
    for job_name, (minimal_case, *cases) in build_cases(data_directory).items():
        if job_names and job_name not in job_names:
            continue
        overheads = measure_startup(job_name, minimal_case)
        for case in cases:
            seconds, peak_gb = time_runners(build_interface_runners(job_name, case))
            cells = dict.fromkeys(INTERFACES, "")
            for interface, values in seconds.items():
                cells[interface] = f"{np.median(values):.1f} s"
                if interface == "python":
                    continue
                ratios = (values - overheads[interface]) / seconds["python"]
                cells[interface] += f": {np.median(ratios):.2f}"
                if len(ratios) > 1:
                    cells[interface] += f" ({ratios.min():.2f} to {ratios.max():.2f})"
            print(f"| | {case.label} | {' | '.join(cells.values())} | {peak_gb:.2f} GB |", flush=True)


def time_warm_space(data_directory):
    """Print the time of a warm Space request against the Python call, with and without output files."""
    path = data_directory / PROTEIN_137_RESIDUES_PATH
    sample = partial(kinemol.sample, path, model=kinemol.MarsFM.from_pretrained("marsfm-native"), progress=False)
    jobs = {
        "Space": build_interface_runners("sample", BenchmarkCase("", path, {}))["space"],
        "Python with output files and report": lambda: sample(output=create_scratch_path()),
        "Python without output": sample,
    }
    seconds = time_interleaved(*jobs.values())
    for label, job_seconds in zip(jobs, seconds.T, strict=True):
        print(
            f"{label}: {format_median_and_range(job_seconds, ' s')}; "
            f"the Space takes {format_median_and_range(seconds[:, 0] / job_seconds)} times that"
        )


if __name__ == "__main__":
    # A scratch cache, so that the user's stage cache is not cleared. The Hub's cache stays shared.
    os.environ |= {"HF_HOME": HF_HOME, "XDG_CACHE_HOME": str(create_scratch_path())}
    run_selected_benchmarks(time_interfaces, time_warm_space)
