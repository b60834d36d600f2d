"""Time the CUDA paths beside the same host's CPU. `taskset -c 0,1` gives both sides two cores.

python benchmarks/cuda.py ../shared/data [time_sampler] [time_dynamics] [time_paper_size]
"""

import warnings
from functools import partial

import numpy as np
import torch
from hardware import count_flops
from inputs import build_paper_size_model, get_structure_path
from peers import DirectedConvolution, read_calpha_chain
from timing import format_median_and_range, run_selected_benchmarks, time_interleaved

import kinemol
from kinemol.inference.dynamics.langevin import LangevinIntegrator
from kinemol.inference.sampling.conditioning import build_gaussian_conditioning
from kinemol.inference.sampling.flow import FlowIntegrator

CPU_FRAME_COUNTS = (100, 500)


def repeat_and_synchronize(job, call_count):
    for _ in range(call_count):
        job()
    torch.cuda.synchronize()


def time_sampler(data):
    """Whole `kinemol.sample` calls. The CPU's time for many frames is its line through two smaller counts."""
    warnings.simplefilter("ignore")
    models = {device: kinemol.MarsFM.from_pretrained("marsfm-native") for device in ("cpu", "cuda")}
    print("| Residues | Frames | CPU, s | GPU, s | Ratio |")
    for path, large_count in ((get_structure_path(data, 150), 20_000), (data / "inputs/2src.pdb", 5_000)):
        cases = [*(("cpu", count) for count in CPU_FRAME_COUNTS), ("cuda", 500), ("cuda", large_count)]
        jobs = [partial(kinemol.sample, path, n, model=models[x], device=x, progress=False) for x, n in cases]
        cpu_few, cpu_500, gpu_500, gpu_many = time_interleaved(*jobs, repeats=3).T
        cpu_many = cpu_500 + (cpu_500 - cpu_few) * (large_count - 500) / (500 - CPU_FRAME_COUNTS[0])
        residue_count = len(kinemol.read_structure(path))
        for count, cpu, gpu in ((500, cpu_500, gpu_500), (large_count, cpu_many, gpu_many)):
            print(
                f"| {residue_count} | {count} | {format_median_and_range(cpu)} | {format_median_and_range(gpu)} | "
                f"{format_median_and_range(cpu / gpu)} |",
                flush=True,
            )


def time_dynamics(data):
    """Whole steps, beside the forces alone of plain autograd on the same GPU, and whole steps on the CPU."""
    torch.manual_seed(0)
    cpu_model = kinemol.CGSchNet(kinemol.CGSchNetConfig()).eval().requires_grad_(False)
    gpu_model = kinemol.CGSchNet(cpu_model.config).eval().requires_grad_(False).cuda()
    gpu_model.load_state_dict(cpu_model.state_dict())
    print("| Beads | Replicas | Steps × replicas a second | × plain autograd | × the CPU |")
    for bead_count, replica_count in ((10, 8), (10, 1024), (56, 8), (56, 128), (214, 8), (214, 64), (214, 256)):
        sequence, positions = read_calpha_chain(data, bead_count)
        xyz = np.tile(positions - positions.mean(axis=0), (replica_count, 1, 1))
        step_counts = [500, 10, max(2, 10_000 // (bead_count * replica_count))]

        def integrate(dynamics, state, step_count, xyz=xyz):
            state.positions[:] = xyz  # before random weights can unfold the chain
            dynamics.run(state, 1, step_count)
            assert state.is_stable.all()

        gpu, cpu = LangevinIntegrator(gpu_model, sequence), LangevinIntegrator(cpu_model, sequence)
        autograd = partial(gpu_model, torch.tensor(xyz, dtype=torch.float32).cuda(), sequence, DirectedConvolution)
        seconds = time_interleaved(
            partial(integrate, gpu, gpu.initialize_state(xyz, 0), step_counts[0]),
            partial(repeat_and_synchronize, autograd, step_counts[1]),
            partial(integrate, cpu, cpu.initialize_state(xyz, 0), step_counts[2]),
            repeats=3,
        )
        gpu_step, autograd_step, cpu_step = (seconds / step_counts).T
        cells = map(format_median_and_range, (replica_count / gpu_step, autograd_step / gpu_step, cpu_step / gpu_step))
        print(f"| {bead_count} | {replica_count} | {' | '.join(cells)} |", flush=True)


def time_paper_size(data):
    """The paper-size MarS-FM's fraction of the bfloat16 matrix-multiply rate, without its cached trunk."""
    protein, model = kinemol.read_structure(get_structure_path(data, 150), apo=True), build_paper_size_model()
    model.config.solver, model.config.solver_steps = "euler", 8
    start, noise = build_gaussian_conditioning(protein, protein.xyz_angstrom[None]), torch.randn(1, 800, 150, 21)
    cpu_flow = partial(FlowIntegrator(model.requires_grad_(False), start), noise[:, :1].numpy())
    cpu_flow()
    operation_count = noise.shape[1] * count_flops(cpu_flow)
    matrix = torch.randn(8192, 8192, device="cuda", dtype=torch.bfloat16)
    gpu_flow = partial(FlowIntegrator(model.cuda().requires_grad_(), start), noise.cuda())
    seconds = time_interleaved(
        partial(repeat_and_synchronize, gpu_flow, 1), partial(repeat_and_synchronize, lambda: matrix @ matrix, 20)
    )
    rate, peak = operation_count / seconds[:, 0] / 1e12, 20 * 2 * 8192**3 / seconds[:, 1] / 1e12
    print(
        f"Paper-size MarS-FM: {format_median_and_range(rate)} of {format_median_and_range(peak)} TFLOP/s, "
        f"a fraction of {format_median_and_range(rate / peak)}"
    )


if __name__ == "__main__":
    run_selected_benchmarks(time_sampler, time_dynamics, time_paper_size)
