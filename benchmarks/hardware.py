"""Measure each network's fraction of the peak matrix-multiply rate, and the time of a training step.

python benchmarks/hardware.py ../shared/data [measure_peak_fraction] [time_training_steps]
"""

import math
import time
from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np
import torch
from inputs import build_paper_size_model, build_trajectory_directory, get_structure_path, save_untrained_force_field
from timing import format_median_and_range, run_selected_benchmarks, time_interleaved
from torch.utils.flop_counter import FlopCounterMode

import kinemol
from kinemol.configs.recipe import read_cgschnet_recipe, read_marsfm_recipe, read_moljepa_recipe
from kinemol.data.calpha_dataset import load_calpha_datasets
from kinemol.data.calpha_replicas import ArrayUnits
from kinemol.data.discovery import discover_datasets
from kinemol.data.heavy_atom_dataset import load_heavy_atom_datasets
from kinemol.inference.dynamics.langevin import LangevinIntegrator
from kinemol.inference.forecasting.latents import encode_frames
from kinemol.inference.sampling.conditioning import build_gaussian_conditioning
from kinemol.inference.sampling.flow import FlowIntegrator
from kinemol.training.cgschnet.train import train_cgschnet
from kinemol.training.marsfm.train import train_marsfm
from kinemol.training.moljepa.train import train_moljepa
from kinemol.training.runner import TrainingRunner
from kinemol.utils.device import supports_bfloat16

RESIDUE_COUNT = 150
MATRIX_SIZE = 3072


class Workload(NamedTuple):
    label: str
    job: Callable[[], object]
    flop_count: float
    dtype: torch.dtype = torch.float32


def count_flops(job):
    """Return the floating-point operations of the matrix products in `job`, with the CPU attention that torch omits."""

    def count_attention_flops(query_shape, key_shape, *_arguments, **_options):
        return 4 * math.prod(query_shape) * key_shape[-2]

    custom_mapping = {torch.ops.aten._scaled_dot_product_flash_attention_for_cpu: count_attention_flops}
    with FlopCounterMode(display=False, custom_mapping=custom_mapping) as counter:
        job()
    return counter.get_total_flops()


def build_sampler_workload(structure: kinemol.Structure, dtype, rng):
    model = build_paper_size_model()
    model.config.update({"solver": "euler", "solver_steps": 4, "bfloat16": dtype == torch.bfloat16})
    integrator = FlowIntegrator(model, build_gaussian_conditioning(structure, structure.xyz_angstrom[None]))
    noise = rng.normal(size=(1, 27, RESIDUE_COUNT, 21))
    integrator(noise)  # caches the trunk, which is not counted
    model.requires_grad_(False)  # the counter needs this
    flop_count = noise.shape[1] * count_flops(partial(integrator, noise[:, :1]))
    model.requires_grad_()
    return Workload(f"MarS-FM at the paper's size, {dtype}", partial(integrator, noise), flop_count, dtype)


def build_encoder_workload(structure: kinemol.Structure, rng):
    calpha_xyz = structure.frames.origin + rng.normal(0, 0.3, (108, RESIDUE_COUNT, 3))
    model = kinemol.MolJEPAWorld(kinemol.MolJEPAConfig()).eval()
    frame_flop_count = count_flops(partial(model, [[6] * RESIDUE_COUNT], kinemol.prepare_coords(calpha_xyz[:1])))
    return Workload(
        "MolJEPA-World's encoder",
        lambda: encode_frames(model, calpha_xyz, None, None),
        len(calpha_xyz) * frame_flop_count,
    )


def build_dynamics_workload(structure: kinemol.Structure):
    integrator = LangevinIntegrator(kinemol.CGSchNet.from_pretrained(save_untrained_force_field()), structure.sequence)
    replica_count = 2
    step_count = 200
    # Only the dense layers, equal to 11.5 of width 128: two operations per weight, in the forward and backward pass.
    bead_step_flop_count = 2 * 2 * 11.5 * 128**2
    start_xyz = np.stack([structure.frames.origin] * replica_count)
    return Workload(
        "CGSchNet dynamics",
        lambda: integrator.run(integrator.initialize_state(start_xyz, 0), 1, step_count),
        replica_count * step_count * RESIDUE_COUNT * bead_step_flop_count,
    )


def measure_peak_fraction(data_directory):
    """Print each network's fraction of the matrix-multiply rate in its own precision, with the two interleaved."""
    structure = kinemol.read_structure(get_structure_path(data_directory, RESIDUE_COUNT), apo=True)
    rng = np.random.default_rng(0)
    workloads = [build_sampler_workload(structure, torch.float32, rng)]
    if supports_bfloat16(torch.device("cpu")):
        workloads.append(build_sampler_workload(structure, torch.bfloat16, rng))
    workloads += [build_encoder_workload(structure, rng), build_dynamics_workload(structure)]
    for workload in workloads:
        matrix = torch.randn(MATRIX_SIZE, MATRIX_SIZE).to(workload.dtype)
        product_jobs = [partial(torch.matmul, matrix, matrix)]
        if workload.dtype == torch.float32:  # oneDNN's float32 product is sometimes faster than torch's default
            onednn_matrix = matrix.to_mkldnn()
            product_jobs.append(partial(torch.nn.functional.linear, onednn_matrix, onednn_matrix))
        seconds = time_interleaved(workload.job, *product_jobs, repeats=7)
        gflops = workload.flop_count / seconds[:, 0] / 1e9
        peak_gflops = 2 * MATRIX_SIZE**3 / seconds[:, 1:].min(axis=1) / 1e9
        print(
            f"{workload.label}: {format_median_and_range(gflops)} of {format_median_and_range(peak_gflops)} GFLOP/s, "
            f"a fraction of {format_median_and_range(gflops / peak_gflops)}",
            flush=True,
        )


def time_recipe_steps(train_function, datasets, recipe, step_count, **data_settings):
    """Train for `step_count` steps of one batch, and print the time per step of the last training stage."""
    step_end_times: list[float] = []

    def open_progress_bar(_label, _total):
        step_end_times.clear()
        return nullcontext(lambda _completed: step_end_times.append(time.perf_counter()))

    short_recipe = replace(
        recipe,
        data=replace(recipe.data, **data_settings),
        optimiser=replace(recipe.optimiser, steps=step_count, batches_per_step=1),
    )
    train_function(datasets, short_recipe, runner=TrainingRunner(open_progress_bar))
    step_seconds = np.diff(step_end_times)[1:]
    print(
        f"{train_function.__name__}, {recipe.name}: {format_median_and_range(step_seconds, ' s')} per step", flush=True
    )


def time_training_steps(data_directory):
    """Print the time of one batch of each recipe at 150 residues. MarS-FM's `paper` has eight batches per step."""
    specs = discover_datasets([build_trajectory_directory(data_directory, RESIDUE_COUNT, 500)], None, 300.0)
    heavy_atom_datasets = load_heavy_atom_datasets(specs)
    calpha_datasets = load_calpha_datasets(specs, ArrayUnits())
    for recipe_name, step_count in (("equilibrium", 6), ("paper", 2)):
        time_recipe_steps(
            train_marsfm, heavy_atom_datasets, read_marsfm_recipe(recipe_name), step_count, pairs="independent"
        )
    for recipe_name in ("laptop", "paper"):
        time_recipe_steps(train_cgschnet, calpha_datasets, read_cgschnet_recipe(recipe_name), 6, lambda_energy=0.0)
    for recipe_name in ("laptop", "paper"):
        time_recipe_steps(train_moljepa, calpha_datasets, read_moljepa_recipe(recipe_name), 6, head_steps=1)


if __name__ == "__main__":
    run_selected_benchmarks(measure_peak_fraction, time_training_steps)
