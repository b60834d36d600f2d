"""Time sampling against the unoptimized paper-size network, in one run. Use an idle machine.

python benchmarks/speed.py ../shared/data [time_default_model] [time_protein_sizes] [time_paper_size]
"""

from functools import partial

import numpy as np
import torch
from inputs import PROTEIN_137_RESIDUES_PATH, build_paper_size_model, get_structure_path
from reference_network import UnoptimizedMarsFM
from timing import format_median_and_range, run_selected_benchmarks, time_interleaved

import kinemol
from kinemol.inference.sampling.conditioning import build_gaussian_conditioning
from kinemol.inference.sampling.flow import FlowIntegrator
from kinemol.inference.sampling.sampler import EnsembleSampler

ORIGINAL_EVALUATION_COUNT = 92  # of the original's dopri5 solver on the released weights


def build_baseline_job(model: kinemol.MarsFM, structure: kinemol.Structure):
    """Return a function that evaluates the unoptimized network at its fastest batch size, and that batch size."""
    baseline = UnoptimizedMarsFM(model)
    conditioning = build_gaussian_conditioning(structure, structure.xyz_angstrom[None])
    flow_states = torch.randn(8, len(structure), 21)
    with torch.no_grad():
        velocity = model(flow_states[None], torch.tensor([0.3]), conditioning)[0]
    torch.testing.assert_close(baseline(flow_states, 0.3, conditioning), velocity, atol=1e-3, rtol=0)
    batch_sizes = (1, 2, 4, 8)
    jobs = [partial(baseline, flow_states[:batch_size], 0.3, conditioning) for batch_size in batch_sizes]
    best_index = (np.median(time_interleaved(*jobs, repeats=3), axis=0) / batch_sizes).argmin()
    return jobs[best_index], batch_sizes[best_index]


def time_default_model(data_directory):
    """Print the time of 500 frames from `marsfm-native`, against one frame from the unoptimized network."""
    path = data_directory / PROTEIN_137_RESIDUES_PATH
    structure = kinemol.read_structure(path)
    model = kinemol.MarsFM.from_pretrained("marsfm-native")
    baseline_job, batch_size = build_baseline_job(build_paper_size_model(), structure)
    sample_job = partial(kinemol.sample, path, 500, model=model, progress=False)
    sample_seconds, baseline_batch_seconds = time_interleaved(sample_job, baseline_job).T
    baseline_frame_seconds = baseline_batch_seconds / batch_size * ORIGINAL_EVALUATION_COUNT
    print(f"kinemol.sample, 500 frames of {len(structure)} residues: {format_median_and_range(sample_seconds, ' s')}")
    print(
        f"unoptimized network, one frame at {ORIGINAL_EVALUATION_COUNT} evaluations (batch {batch_size}): "
        f"{format_median_and_range(baseline_frame_seconds, ' s')}"
    )
    speedups = baseline_frame_seconds * 500 / sample_seconds
    print(f"ratio of conformations per second: {format_median_and_range(speedups)}")


def time_protein_sizes(data_directory):
    """Print the time of 500 frames for inputs of 137 to 1,460 residues."""
    model = kinemol.MarsFM.from_pretrained("marsfm-native")
    paths = [
        data_directory / PROTEIN_137_RESIDUES_PATH,
        data_directory / "inputs/2src.pdb",
        data_directory / "inputs/NRAS_BRAF_GDP_model_0.cif",
        get_structure_path(data_directory, 1460),
    ]
    jobs = [partial(kinemol.sample, path, 500, model=model, progress=False) for path in paths]
    seconds = time_interleaved(*jobs, repeats=3)
    for path, job_seconds in zip(paths, seconds.T, strict=True):
        print(
            f"{path.name}, {len(kinemol.read_structure(path))} residues: {format_median_and_range(job_seconds, ' s')}, "
            f"{format_median_and_range(job_seconds / seconds[:, 0])} × the first"
        )


def time_paper_size(data_directory):
    """Print the speed-up of one evaluation, and of a projected tree, with the same paper-size weights."""
    structure = kinemol.read_structure(data_directory / PROTEIN_137_RESIDUES_PATH, apo=True)
    model = build_paper_size_model()
    baseline_job, batch_size = build_baseline_job(model, structure)
    conditioning = build_gaussian_conditioning(structure, structure.xyz_angstrom[None])
    noise = np.random.default_rng(0).normal(size=(1, 24, 137, 21))
    model.config.update({"solver": "euler", "solver_steps": 1})
    default_precision_job = partial(FlowIntegrator(model, conditioning), noise)
    model.config.bfloat16 = False
    float32_job = partial(FlowIntegrator(model, conditioning), noise)
    seconds = time_interleaved(baseline_job, float32_job, default_precision_job) / [batch_size, 24, 24]
    labels = ("unoptimized", "cached trunk, float32", "cached trunk, default precision")
    for label, job_seconds in zip(labels, seconds.T, strict=True):
        print(
            f"{label}: {format_median_and_range(1000 * job_seconds, ' ms')} per sample, "
            f"speed-up {format_median_and_range(seconds[:, 0] / job_seconds)}"
        )

    default_config = kinemol.MarsFMConfig()
    model.config.update({name: getattr(default_config, name) for name in ("solver", "solver_steps", "bfloat16")})
    tree_seconds, baseline_batch_seconds = time_interleaved(
        lambda: list(EnsembleSampler(model, structure).iterate_frames(40, 0)), baseline_job, repeats=2
    ).T
    speedups = baseline_batch_seconds / batch_size * ORIGINAL_EVALUATION_COUNT * 40 / tree_seconds
    print(
        f"a projected tree of 16 + 24: {format_median_and_range(tree_seconds / 40, ' s')} per frame, "
        f"speed-up {format_median_and_range(speedups)}"
    )


if __name__ == "__main__":
    run_selected_benchmarks(time_default_model, time_protein_sizes, time_paper_size)
