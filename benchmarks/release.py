"""Time each job in this checkout and in a release's checkout, interleaved. Use an idle machine.

python benchmarks/release.py CHECKOUT_OF_RELEASE ../shared/data [--jobs sample msm] [--rounds 4]

Each checkout runs in one long-lived worker process, through the public API. Every call writes its files and report
to a new directory, with an empty stage cache. This module must not import kinemol at the top level, because both
workers import it before their search paths are set.
"""

import argparse
import gc
import os
import shutil
import subprocess
import sys
import tempfile
import warnings
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from multiprocessing import get_context
from pathlib import Path

import numpy as np
from huggingface_hub.constants import HF_HOME
from timing import format_median_and_range, time_call

CURRENT_CHECKOUT = Path(__file__).resolve().parents[1]
SAMPLE_COMMAND = "sample_command"


def initialize_worker(checkout, cache_directory):
    """Import kinemol from `checkout`, with `cache_directory` as its cache. The Hub's cache stays shared."""
    os.environ |= {"HF_HOME": HF_HOME, "XDG_CACHE_HOME": str(cache_directory), "PYTHONPATH": str(checkout)}
    os.chdir(checkout)
    sys.path.insert(0, str(checkout))
    warnings.simplefilter("ignore")
    import kinemol

    if not Path(kinemol.__file__).is_relative_to(checkout):
        raise ImportError(f"Expected to import kinemol from {checkout}, got {kinemol.__file__}")


def start_worker(checkout, cache_directory):
    return ProcessPoolExecutor(1, get_context("spawn"), initialize_worker, (checkout, cache_directory))


def build_jobs(data_directory):
    """Write the inputs, and return {job name: (function name, positional arguments, keyword arguments)}."""
    from inputs import PROTEIN_137_RESIDUES_PATH, build_trajectory_directory, write_recipe

    from kinemol import demo_data

    build_trajectory = partial(build_trajectory_directory, data_directory)
    structure_path = data_directory / PROTEIN_137_RESIDUES_PATH
    long_trajectory = build_trajectory(150, 1000)
    short_trajectory = build_trajectory(150, 100)
    peptide_trajectory = build_trajectory(20, 300)
    forecast_options = {"top": demo_data.STRUCTURE, "temperature_kelvin": demo_data.TEMPERATURE_KELVIN}

    def build_training_job(model_type, trajectory, recipe_path, **options):
        return "train", [model_type, trajectory], {"recipe": recipe_path, "temperature_kelvin": 300, **options}

    return {
        "sample": ("sample", [structure_path], {"n": 200}),
        "simulate": ("simulate", [demo_data.STRUCTURE], {"steps": 12_000}),
        "featurize": ("featurize", [short_trajectory], {}),
        "msm": ("msm", [long_trajectory], {"features": "tica", "lag_ns": 0.1}),
        "forecast": ("forecast", [demo_data.TRAJECTORY, 0.2], forecast_options),
        "evaluate": ("evaluate", [short_trajectory, short_trajectory], {}),
        "train_marsfm": build_training_job("marsfm", peptide_trajectory, write_recipe("equilibrium", 2, lag_ns=0.05)),
        "train_cgschnet": build_training_job("cgschnet", peptide_trajectory, write_recipe("force-matching", 30)),
        "train_moljepa": build_training_job("moljepa", peptide_trajectory, write_recipe("laptop", 6, head_steps=4)),
        "train_vampnet": build_training_job("vampnet", peptide_trajectory, write_recipe("laptop", 8), lag_ns=0.05),
        SAMPLE_COMMAND: (SAMPLE_COMMAND, [structure_path, "-n", 100], {}),
    }


def time_job(function_name, arguments, options):
    """Run one job in this worker, and return its duration in seconds."""
    import kinemol

    shutil.rmtree(Path(os.environ["XDG_CACHE_HOME"], "kinemol", "stages"), ignore_errors=True)
    gc.collect()
    with tempfile.TemporaryDirectory() as scratch_directory:
        output_path = Path(scratch_directory, "features.npz" if function_name == "featurize" else "output")
        if function_name == SAMPLE_COMMAND:
            command = [sys.executable, "-m", "kinemol", "sample", *map(str, arguments), "-o", str(output_path)]
            job = partial(subprocess.run, command, capture_output=True, check=True)
        else:
            job = partial(getattr(kinemol, function_name), *arguments, output=output_path, progress=False, **options)
        try:
            return time_call(job)[0]
        except kinemol.KinemolError as error:  # the parent process cannot unpickle kinemol's classes
            raise RuntimeError(f"{function_name} failed in {Path.cwd()}: {error}") from error


def time_workers_interleaved(workers, job, round_count):
    """Return seconds with shape (round_count, 2), after one warm-up round. The first worker to run alternates."""
    seconds = np.empty((round_count + 1, 2))
    for round_index in range(round_count + 1):
        for worker_index in (1, 0) if round_index % 2 else (0, 1):
            seconds[round_index, worker_index] = workers[worker_index].submit(time_job, *job).result()
    return seconds[1:]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("release_checkout", type=Path)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--jobs", nargs="+", help="job names, as in the first column (default: all)")
    parser.add_argument("--rounds", type=int, default=4, help="timed rounds per job, after one warm-up")
    arguments = parser.parse_args()
    if not (arguments.release_checkout / "kinemol" / "__init__.py").is_file():
        parser.error(f"release_checkout must be a checkout of kinemol, got {arguments.release_checkout}")
    if arguments.rounds < 1:
        parser.error(f"--rounds must be at least 1, got {arguments.rounds}")

    with (
        tempfile.TemporaryDirectory() as cache_root,
        start_worker(CURRENT_CHECKOUT, Path(cache_root, "current")) as current_worker,
        start_worker(arguments.release_checkout.resolve(), Path(cache_root, "release")) as release_worker,
    ):
        jobs = current_worker.submit(build_jobs, arguments.data_directory.resolve()).result()
        job_names = arguments.jobs or list(jobs)
        if unknown_names := sorted(set(job_names) - jobs.keys()):
            parser.error(f"--jobs must be among {list(jobs)}, got {unknown_names}")
        print("Median (minimum to maximum). A ratio below 1 means that this checkout is faster.\n")
        print("| Job | This checkout, s | Release, s | Ratio per round |\n|---|---|---|---|")
        for job_name in job_names:
            seconds = time_workers_interleaved((current_worker, release_worker), jobs[job_name], arguments.rounds)
            cells = map(format_median_and_range, (*seconds.T, seconds[:, 0] / seconds[:, 1]))
            print(f"| {job_name} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
