"""Time the force field, the world model and the ensemble metrics against their baselines. Use an idle machine.

python benchmarks/peers.py ../shared/data [time_dynamics] [time_all_atom_dynamics] [time_encoder] [time_smacof] \
    [time_ensemble_metrics]
"""

from functools import partial
from importlib.util import find_spec

import mdtraj
import numpy as np
import torch
from inputs import PROTEIN_137_RESIDUES_PATH
from sklearn import manifold
from timing import call_repeatedly, format_median_and_range, run_selected_benchmarks, time_interleaved
from torch.nn.functional import linear, silu

import kinemol
from kinemol.data.replicas import ReplicaSet
from kinemol.evaluation.ensemble_scores import compute_pairwise_rmsd
from kinemol.evaluation.observables import EnsembleObservables, ObservableCalculator
from kinemol.inference.dynamics.langevin import LangevinIntegrator
from kinemol.inference.forecasting.latents import encode_frames
from kinemol.io.partial_structure_reader import read_partial_structure
from kinemol.metrics import stereochemistry
from kinemol.modeling.cgschnet.model import ContinuousFilterConvolution
from kinemol.modeling.moljepa.encoder import compute_edge_features
from kinemol.modeling.moljepa.smacof import run_smacof

GEOMETRY_FRAME_COUNT = 200


class DirectedConvolution(ContinuousFilterConvolution):
    """The standard SchNet convolution, which evaluates the filter for both directions of each pair."""

    def __init__(self, model, first_indices, second_indices, distances):
        source_indices = torch.cat([first_indices, second_indices])
        target_indices = torch.cat([second_indices, first_indices])
        super().__init__(model, source_indices, target_indices, distances.repeat(2))

    def __call__(self, layer, features):
        messages = layer.filter(self.basis) * self.envelope * features.index_select(0, self.second)
        return torch.zeros_like(features).index_add_(0, self.first, messages)


def read_calpha_chain(data_directory, bead_count):
    """Return the sequence and the Cα coordinates in Å of a chain of `bead_count` residues."""
    paths = {10: "chignolin_md/folded.pdb", 56: "peptides/native/proteing_1mi0.pdb"}
    structure = kinemol.read_structure(data_directory / paths.get(bead_count, "proteins/md/p38/topology.pdb"))
    return structure.sequence[:bead_count], structure.frames.origin[:bead_count]


def sample_calpha_frames(data_directory, frame_count):
    ensemble = kinemol.sample(data_directory / PROTEIN_137_RESIDUES_PATH, frame_count, progress=False)
    return ensemble.xyz[:, ensemble.topology.select("name CA")] * 10


def build_torchmd_net_job(sequence, xyz):
    """Return a function that evaluates torchmd-net's graph network at CGSchNet's default size on all replicas."""
    from torchmdnet.models.model import create_model

    model = create_model(
        {
            "model": "graph-network", "embedding_dimension": 128, "num_layers": 4, "num_rbf": 18, "rbf_type": "expnorm",
            "trainable_rbf": False, "activation": "tanh", "cutoff_lower": 0.0, "cutoff_upper": 12.0, "max_z": 100,
            "max_num_neighbors": 128, "aggr": "add", "neighbor_embedding": False, "derivative": True, "precision": 32,
            "output_model": "Scalar", "reduce_op": "sum", "atom_filter": -1, "prior_model": None,
            "static_shapes": False,
        }
    ).eval()  # fmt: skip
    bead_types = torch.tensor([ord(letter) - 64 for letter in sequence] * len(xyz))
    replica_indices = torch.arange(len(xyz)).repeat_interleave(len(sequence))
    return lambda: model(bead_types, torch.tensor(xyz, dtype=torch.float32).flatten(0, 1), replica_indices)


def time_dynamics_case(model: kinemol.CGSchNet, sequence, start_xyz, replica_count):
    """Print one row of `time_dynamics`."""
    bead_count = len(sequence)
    xyz = np.tile(start_xyz - start_xyz.mean(axis=0), (replica_count, 1, 1))
    integrator = LangevinIntegrator(model, sequence)
    step_count = max(10, 40_000 // (bead_count * replica_count))
    call_count = max(1, 600 // (bead_count * replica_count))
    _, forces = integrator.compute_energy_and_forces(xyz[:1])
    np.testing.assert_allclose(forces, model(xyz[:1], sequence, DirectedConvolution).forces, atol=1e-3)
    baseline_jobs = [
        partial(model, xyz, sequence, convolution) for convolution in (DirectedConvolution, ContinuousFilterConvolution)
    ]
    if find_spec("torchmdnet"):
        baseline_jobs.append(build_torchmd_net_job(sequence, xyz))
    state = integrator.initialize_state(xyz, 0)

    def integrate():
        state.positions[:] = xyz  # reset before the random weights unfold the chain
        integrator.run(state, 1, step_count)

    seconds = time_interleaved(integrate, *(partial(call_repeatedly, job, call_count) for job in baseline_jobs))
    assert state.is_stable.all()
    step_seconds = seconds[:, 0] / step_count
    speedups = seconds[:, 1:].T / call_count / step_seconds
    cells = map(format_median_and_range, (replica_count / step_seconds, *speedups))
    print(f"| {bead_count} | {replica_count} | {' | '.join(cells)} |", flush=True)


def time_dynamics(data_directory):
    """Time whole integration steps against the baselines' force evaluation alone, which favours the baselines."""
    torch.manual_seed(0)
    model = kinemol.CGSchNet(kinemol.CGSchNetConfig()).eval().requires_grad_(False)
    print("| Beads | Replicas | Steps × replicas per second | × autograd | × kinemol's torch model | × torchmd-net |")
    for bead_count, replica_count in ((10, 1), (10, 64), (56, 1), (56, 32), (214, 1), (214, 8)):
        sequence, start_xyz = read_calpha_chain(data_directory, bead_count)
        time_dynamics_case(model, sequence, start_xyz, replica_count)


def time_all_atom_dynamics(data_directory):
    """Time `cgschnet-chignolin` against its training data's force field in OpenMM, with constraints and 2 fs steps."""
    import openmm
    from openmm import app

    pdb = app.PDBFile(str(data_directory / "chignolin_md/all_atoms.pdb"))
    system = app.ForceField("amber96.xml", "amber96_obc.xml").createSystem(pdb.topology, constraints=app.HBonds)
    openmm_integrator = openmm.LangevinMiddleIntegrator(390, 1, 0.002)
    context = openmm.Context(system, openmm_integrator, openmm.Platform.getPlatformByName("CPU"))
    context.setPositions(pdb.positions)
    openmm.LocalEnergyMinimizer.minimize(context, maxIterations=100)
    integrator = LangevinIntegrator(kinemol.CGSchNet.from_pretrained("cgschnet-chignolin"))
    _, start_xyz = read_calpha_chain(data_directory, 10)
    state = integrator.initialize_state(np.tile(start_xyz, (8, 1, 1)), 0)
    seconds = time_interleaved(lambda: integrator.run(state, 50, 100), lambda: openmm_integrator.step(500))
    kinemol_rates, openmm_rates = (np.array([8 * 5000, 500]) / seconds).T
    print(
        f"Steps per second: cgschnet-chignolin {format_median_and_range(kinemol_rates)}, "
        f"OpenMM {format_median_and_range(openmm_rates)}"
    )
    print(f"Ratio {format_median_and_range(kinemol_rates / openmm_rates)}")


def pass_messages_by_concatenation(layer, features, xyz, graph):
    """Run the standard EGNN message passing, which gathers and concatenates the inputs of every edge."""
    offsets = xyz[:, None] - xyz[graph.neighbour_indices]
    receiver_features = features[:, None].expand(-1, graph.neighbour_indices.shape[1], -1)
    edge_features = compute_edge_features(offsets, graph.sequence_separation)
    edge_inputs = torch.cat([receiver_features, features[graph.neighbour_indices], edge_features], dim=-1)
    input_weight = torch.cat([layer.own.weight, layer.other.weight, layer.edge.weight], dim=1)
    hidden = silu(linear(edge_inputs, input_weight, layer.own.bias))
    messages = silu(layer.message(hidden)) * graph.edge_weights[..., None]
    return messages.sum(dim=1), (offsets * layer.pull(messages)).sum(dim=1)


def time_encoder(data_directory):
    """Time MolJEPA-World's encoder against a standard EGNN with the same weights, at its fastest batch size."""
    torch.manual_seed(0)
    model = kinemol.MolJEPAWorld(kinemol.MolJEPAConfig()).eval()
    calpha_xyz = sample_calpha_frames(data_directory, 128)
    esm_embeddings = torch.randn(1, 137, 480)

    def encode():
        return encode_frames(model, calpha_xyz, esm_embeddings, 320.0)

    @torch.no_grad()
    def encode_baseline(batch_size):
        atom_types = torch.full((1, 137), 6)
        latents = []
        for xyz in kinemol.prepare_coords(calpha_xyz).split(batch_size):
            atom_mask = torch.ones(xyz.shape[:2])
            temperature = torch.tensor([320.0])
            output = model.encoder(
                atom_types, xyz, atom_mask, esm_embeddings, temperature, pass_messages_by_concatenation
            )
            latents.append(output.z)
        return torch.cat(latents)

    torch.testing.assert_close(encode(), encode_baseline(8), atol=1e-3, rtol=0)
    batch_sizes = (1, 4, 16, 64)
    seconds = time_interleaved(encode, *(partial(encode_baseline, batch_size) for batch_size in batch_sizes))
    kinemol_ms, *baseline_ms = (1000 * seconds / len(calpha_xyz)).T
    best_index = np.median(baseline_ms, axis=1).argmin()
    print(
        f"Encoding: {format_median_and_range(kinemol_ms, ' ms')} per frame; "
        f"baseline {format_median_and_range(baseline_ms[best_index], ' ms')} at batch {batch_sizes[best_index]}"
    )
    print(f"Ratio {format_median_and_range(baseline_ms[best_index] / kinemol_ms)}")


def run_sklearn_smacof(distances, use_classical_scaling):
    embeddings = []
    for matrix in distances.double().numpy():
        initial_xyz = None
        if use_classical_scaling:
            initial_xyz = manifold.ClassicalMDS(3, metric="precomputed").fit_transform(matrix)
        embeddings.append(manifold.smacof(matrix, n_components=3, init=initial_xyz, n_init=1, random_state=0)[0])
    return torch.tensor(np.array(embeddings))


def time_smacof(data_directory):
    """Time SMACOF against scikit-learn's, on distances with 5% noise that no structure fits exactly."""
    calpha_xyz = torch.tensor(sample_calpha_frames(data_directory, 32))
    noise = 0.05 * torch.randn(32, 137, 137, generator=torch.Generator().manual_seed(0))
    upper_triangle = (torch.cdist(calpha_xyz, calpha_xyz) * (1 + noise)).triu(1)
    distances = upper_triangle + upper_triangle.mT
    jobs = {
        "kinemol": partial(run_smacof, distances),
        "scikit-learn": partial(run_sklearn_smacof, distances, use_classical_scaling=False),
        "scikit-learn from classical scaling": partial(run_sklearn_smacof, distances, use_classical_scaling=True),
    }
    seconds = time_interleaved(*jobs.values(), repeats=3) / len(distances)
    for (label, job), job_seconds in zip(jobs.items(), seconds.T, strict=True):
        xyz = job()
        stress = (torch.cdist(xyz, xyz) - distances).square().sum(dim=(1, 2)).median() / 2
        print(
            f"{label}: {format_median_and_range(1000 * job_seconds, ' ms')} per frame, "
            f"{format_median_and_range(job_seconds / seconds[:, 0])} × kinemol, median stress {stress:.1f}"
        )


def compute_metrics_with_kinemol(ensemble):
    """Return the mean RMSF, Rg, SSF, FNC, GDT-TS, RMSD, pairwise RMSD and clash count."""
    structure = read_partial_structure(ensemble)
    native_xyz = structure.xyz_angstrom.astype(np.float32)
    calculator = ObservableCalculator(structure, native_xyz, native_xyz[:, 1], False)
    chunks = ReplicaSet(ensemble, structure).iterate_all_chunks()
    observables = EnsembleObservables.concatenate([calculator(chunk) for chunk in chunks])
    geometry = stereochemistry.compute_geometry_metrics(structure, ensemble.xyz[:GEOMETRY_FRAME_COUNT] * 10)
    pairwise_rmsd = compute_pairwise_rmsd(observables.calpha_xyz)
    return [
        observables.rmsf_angstrom.mean(),
        *(values.mean() for values in observables.series.values()),
        pairwise_rmsd.mean(),
        geometry["clashes_per_frame"],
    ]


def compute_geometry_with_mdtraj(trajectory):
    """Compute bonds, backbone angles and φ/ψ, as kinemol does, and return the clash count of each frame."""
    backbone_indices = trajectory.topology.select("name N CA C")
    bond_indices = [[first.index, second.index] for first, second in trajectory.topology.bonds]
    bond_lengths = mdtraj.compute_distances(trajectory, bond_indices)
    angle_indices = np.column_stack([backbone_indices[:-2], backbone_indices[1:-1], backbone_indices[2:]])
    mdtraj.compute_angles(trajectory, angle_indices)
    mdtraj.compute_phi(trajectory)
    mdtraj.compute_psi(trajectory)
    close_pair_counts = [
        sum(map(len, mdtraj.compute_neighborlist(trajectory, 0.2, frame_index))) / 2
        for frame_index in range(len(trajectory))
    ]
    return np.array(close_pair_counts) - np.count_nonzero(bond_lengths[0] < 0.2)


def compute_metrics_with_mdtraj(ensemble):
    """Return the same means as `compute_metrics_with_kinemol`."""
    calpha = ensemble.atom_slice(ensemble.topology.select("name CA"))
    native = calpha[0]
    residue_pairs = np.column_stack(np.triu_indices(calpha.n_atoms, 4))
    native_distances = 10 * mdtraj.compute_distances(native, residue_pairs)[0]
    is_contact = native_distances < 10
    contact_distances = 10 * mdtraj.compute_distances(calpha, residue_pairs[is_contact])
    contact_scores = 1 / (1 + np.exp(5 * (contact_distances - 1.2 * native_distances[is_contact])))
    deviations = 10 * np.linalg.norm(calpha.superpose(native).xyz - native.xyz, axis=-1)
    metrics = [
        10 * mdtraj.rmsf(calpha, None),
        10 * mdtraj.compute_rg(ensemble, np.array([atom.element.mass for atom in ensemble.topology.atoms])),
        mdtraj.compute_dssp(ensemble) != "C",
        contact_scores,
        np.array([deviations <= threshold for threshold in (1, 2, 4, 8)]),
        10 * mdtraj.rmsd(calpha, native),
    ]
    calpha.center_coordinates()
    rng = np.random.default_rng(0)
    pairwise_rmsd = [
        mdtraj.rmsd(calpha[rng.integers(len(calpha), size=100)], calpha, frame_index)
        for frame_index in rng.integers(len(calpha), size=50)
    ]
    metrics += [10 * np.array(pairwise_rmsd), compute_geometry_with_mdtraj(ensemble[:GEOMETRY_FRAME_COUNT])]
    return [values.mean() for values in metrics]


def time_ensemble_metrics(data_directory):
    """Time RMSF, Rg, SSF, FNC, GDT-TS, RMSD and 5,000 pairwise RMSDs of 2,500 frames, and the geometry of 200."""
    ensemble = kinemol.sample(data_directory / PROTEIN_137_RESIDUES_PATH, 2500, progress=False)
    kinemol_job = partial(compute_metrics_with_kinemol, ensemble)
    mdtraj_job = partial(compute_metrics_with_mdtraj, ensemble)
    np.testing.assert_allclose(kinemol_job(), mdtraj_job(), rtol=0.03, atol=1e-3)
    kinemol_seconds, mdtraj_seconds = time_interleaved(kinemol_job, mdtraj_job, repeats=3).T
    print(
        f"Ensemble metrics: {format_median_and_range(kinemol_seconds, ' s')}; "
        f"mdtraj {format_median_and_range(mdtraj_seconds, ' s')}; "
        f"ratio {format_median_and_range(mdtraj_seconds / kinemol_seconds)}"
    )


if __name__ == "__main__":
    run_selected_benchmarks(time_dynamics, time_all_atom_dynamics, time_encoder, time_smacof, time_ensemble_metrics)
