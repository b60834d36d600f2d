"""Compare each solver's error against a converged solution, on a trained Gaussian-source model.

kinemol train marsfm ../shared/data/chignolin_md/train_?.xtc --top ../shared/data/chignolin_md/topology.pdb \
    --temperature 390 --recipe pairs -o pairs
python benchmarks/solver.py pairs examples/chignolin.pdb
"""

import sys

import numpy as np

import kinemol
from kinemol.inference.sampling.conditioning import build_gaussian_conditioning
from kinemol.inference.sampling.flow import FlowIntegrator
from kinemol.protein.flow_state import decode_flow_state, normalize_flow_state_torsions


def main(model_name, structure_path):
    model = kinemol.MarsFM.from_pretrained(model_name)
    structure = kinemol.read_structure(structure_path)
    conditioning = build_gaussian_conditioning(structure, structure.xyz_angstrom[None])
    noise = np.random.default_rng(1).normal(size=(1, 200, len(structure), 21))

    def integrate_flow(solver, step_count, use_bfloat16, **tolerances):
        """Return heavy-atom coordinates in Å, and the number of network evaluations."""
        model.config.update({"solver": solver, "solver_steps": step_count, "bfloat16": use_bfloat16})
        integrator = FlowIntegrator(model, conditioning)
        evaluations: list[None] = []
        with model.model.register_forward_hook(lambda *_: evaluations.append(None)):
            flow_states = normalize_flow_state_torsions(integrator(noise, **tolerances)[0])
        xyz = decode_flow_state(structure.frames, flow_states, structure.aatype)[:, structure.atom_mask]
        return xyz, len(evaluations)

    default_config = kinemol.MarsFMConfig()
    converged_xyz, _ = integrate_flow("dopri5", 1, False, rtol=1e-7)
    print("| Solver | bfloat16 | Evaluations | Median RMSD (Å) | 95th percentile | Maximum | Over 0.1 Å |")
    print("|---" * 7 + "|")
    for solver, step_count, use_bfloat16 in [
        ("dopri5", 1, False),
        ("euler", 36, False),
        ("midpoint", 18, False),
        ("rk4", 9, False),
        (default_config.solver, default_config.solver_steps, False),
        (default_config.solver, default_config.solver_steps, True),
    ]:
        xyz, evaluation_count = integrate_flow(solver, step_count, use_bfloat16)
        rmsd = np.sqrt(((xyz - converged_xyz) ** 2).sum(axis=-1).mean(axis=1))
        percentiles = " | ".join(f"{value:.3f}" for value in np.percentile(rmsd, [50, 95, 100]))
        print(
            f"| {solver} | {use_bfloat16} | {evaluation_count} | {percentiles} | {(rmsd > 0.1).sum()} of {len(rmsd)} |"
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
