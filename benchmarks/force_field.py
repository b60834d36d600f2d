"""Evaluate force fields on chignolin, and on a synthetic surface with a known distribution.

python benchmarks/force_field.py ../shared/data/chignolin_md [evaluate_bundled_model] [sweep_energy_weight] \
    [compare_energy_targets] [compare_objectives] [compare_objectives_on_double_well]
"""

from dataclasses import replace

import numpy as np
import torch
from chignolin import FOLDED_RMSD_ANGSTROM, TEMPERATURE_KELVIN, ChignolinProtocol
from double_well import DoubleWellSurface
from matplotlib.figure import Figure
from scipy import stats
from scipy.spatial.distance import jensenshannon
from timing import run_selected_benchmarks

import kinemol
from kinemol.configs.recipe import read_cgschnet_recipe
from kinemol.data.calpha_dataset import CalphaDataset, load_calpha_datasets
from kinemol.data.calpha_replicas import ArrayUnits
from kinemol.data.discovery import discover_datasets
from kinemol.inference.dynamics.langevin import LangevinIntegrator, build_extended_chain
from kinemol.metrics.observables import compute_rmsd
from kinemol.modeling.chain_geometry import compute_internal_coordinates
from kinemol.training.cgschnet.train import train_cgschnet
from kinemol.utils.units import BOLTZMANN_KCAL_PER_MOL_KELVIN

SEEDS = (1, 2, 3)
ENERGY_WEIGHTS = (0, 0.01, 0.05, 0.075, 0.1, 0.5, 0.8, 1)
REPLICA_COUNT = 16
STRIDE = 50


def train_force_field(datasets, seed, step_count, parent=None, **data_settings) -> kinemol.CGSchNet:
    """Train a network of width 32. With `parent`, only the consistent objective's rounds change the weights."""
    recipe = read_cgschnet_recipe("laptop")
    recipe = replace(
        recipe,
        model=recipe.model | {"width": 32},
        data=replace(recipe.data, **data_settings),
        optimiser=replace(recipe.optimiser, steps=step_count, learning_rate=1e-2 if parent is None else 0),
    )
    return train_cgschnet(datasets, recipe, parent=parent, seed=seed).model


def simulate_replicas(model, start_xyz, step_count, seed=0):
    """Return coordinates with shape (replica_count, frame_count, bead_count, 3), without the first 10% of frames."""
    integrator = LangevinIntegrator(model)
    state = integrator.initialize_state(np.broadcast_to(start_xyz, (REPLICA_COUNT, *start_xyz.shape[-2:])), seed)
    frame_count = step_count // STRIDE
    return integrator.run(state, frame_count, STRIDE).xyz_angstrom[:, frame_count // 10 :]


def select_stable_frames(xyz):
    """Drop the NaN frames that follow an instability, and flatten any replica axis."""
    return xyz[np.isfinite(xyz[..., 0, 0])]


def normalize_counts(counts):
    """Return probabilities with a pseudo-probability of 1e-5 per bin."""
    probabilities = counts / counts.sum() + 1e-5
    return probabilities / probabilities.sum()


def compute_mean_jsd(generated, reference):
    """Return the Jensen-Shannon divergence in nats, averaged over columns, with 30 bins each."""
    divergences = []
    for columns in zip(generated.reshape(len(generated), -1).T, reference.reshape(len(reference), -1).T, strict=True):
        bin_edges = np.histogram_bin_edges(np.concatenate(columns), 30)
        probabilities = [normalize_counts(np.histogram(column, bin_edges)[0]) for column in columns]
        divergences.append(jensenshannon(*probabilities) ** 2)
    return np.mean(divergences)


def compute_unfitted_jsds(generated_xyz, reference_xyz):
    """Return the JSD of Rg, of the angles and of the dihedrals. The energy term uses none of them."""

    def compute_observables(xyz):
        _, angle_cosines, dihedrals = compute_internal_coordinates(torch.tensor(xyz))
        return np.sqrt(xyz.var(axis=1).sum(axis=-1)), angle_cosines.numpy(), dihedrals.numpy()

    pairs = zip(compute_observables(generated_xyz), compute_observables(reference_xyz), strict=True)
    return [compute_mean_jsd(generated, reference) for generated, reference in pairs]


def format_confidence_interval(values):
    return f"{np.mean(values):.4f} ± {stats.t.ppf(0.975, len(values) - 1) * stats.sem(values):.4f}"


def print_paired_comparison(column_names, scores_by_objective):
    """Print means and 95% intervals over seeds, and the paired difference of the two objectives."""
    force_matching = np.array(scores_by_objective["force matching"])
    consistent = np.array(scores_by_objective["consistent"])
    print(f"| | {' | '.join(column_names)} |")
    for label, scores in (scores_by_objective | {"difference": consistent - force_matching}).items():
        print(f"| {label} | {' | '.join(map(format_confidence_interval, np.transpose(scores)))} |")
    kl_ratios = consistent[:, 0] / force_matching[:, 0]
    print("Excess KL, consistent over force matching:", format_confidence_interval(kl_ratios))


class ChignolinEvaluator:
    """Chignolin's training and test replicas, and the scores of a simulation against them."""

    def __init__(self, data_directory):
        def load_split(split_name) -> list[CalphaDataset]:
            paths = sorted(data_directory.glob(f"{split_name}_?_ca.npz"))
            specs = discover_datasets(paths, data_directory / "topology.pdb", TEMPERATURE_KELVIN)
            return load_calpha_datasets(specs, ArrayUnits("kcal/mol/A"))

        self.protocol = ChignolinProtocol(data_directory)
        self.native_xyz = self.protocol.folded_structure.frames.origin
        self.training_datasets = load_split("train")
        self.test_dataset = load_split("test")[0]
        self.pooled_xyz = np.concatenate([self.training_datasets[0].xyz, self.test_dataset.xyz])

    def compute_tic_histogram(self, calpha_xyz):
        bin_edges = self.protocol.tica["edges"]
        tics = self.protocol.compute_observables(calpha_xyz).tics
        first_tic, second_tic = (tic.clip(edges[0], edges[-1]) for tic, edges in zip(tics, bin_edges, strict=True))
        return normalize_counts(np.histogram2d(first_tic, second_tic, bin_edges)[0]).ravel()

    def compute_kl(self, reference_xyz, calpha_xyz):
        return stats.entropy(self.compute_tic_histogram(reference_xyz), self.compute_tic_histogram(calpha_xyz))

    def count_transitions(self, calpha_xyz):
        """Count one replica's passages between an RMSD of 1.8 Å and of 4.5 Å from the native structure."""
        if len(calpha_xyz) == 0:
            return 0
        rmsd = compute_rmsd(calpha_xyz, self.native_xyz)
        return np.count_nonzero(np.diff(rmsd[(rmsd < 1.8) | (rmsd > 4.5)] > 3))

    def print_scores(self, label, replicas):
        """Print one row of scores, and return the stable frames of all `replicas`."""
        stable_replicas = [select_stable_frames(replica) for replica in replicas]
        calpha_xyz = np.concatenate(stable_replicas)
        rmsd = compute_rmsd(calpha_xyz, self.native_xyz)
        mirror_rmsd = compute_rmsd(calpha_xyz, self.native_xyz * [1, 1, -1])
        print(
            f"| {label} | folded {np.mean(rmsd < FOLDED_RMSD_ANGSTROM):.3f} "
            f"| KL {self.compute_kl(self.pooled_xyz, calpha_xyz):.3f} "
            f"| KL to test {self.compute_kl(self.test_dataset.xyz, calpha_xyz):.3f} "
            f"| transitions {sum(map(self.count_transitions, stable_replicas))} "
            f"| unstable {sum(np.isnan(replica).any() for replica in replicas)} "
            f"| mirrored {np.mean(mirror_rmsd < np.minimum(1.8, rmsd)):.5f} "
            f"| bond width {np.linalg.norm(np.diff(calpha_xyz, axis=1), axis=-1).std():.3f} |",
            flush=True,
        )
        return calpha_xyz

    def evaluate_model(self, label, model, step_count, seed=0):
        """Simulate `model` from an extended chain, print its scores, and return its stable frames."""
        return self.print_scores(label, simulate_replicas(model, build_extended_chain(10), step_count, seed))


def evaluate_bundled_model(data_directory):
    """Score `cgschnet-chignolin`, its priors alone, and its training data."""
    evaluator = ChignolinEvaluator(data_directory)
    evaluator.print_scores("training MD", [replica.xyz for replica in evaluator.training_datasets[0].replicas])
    model = kinemol.CGSchNet.from_pretrained("cgschnet-chignolin")
    for seed in SEEDS:
        evaluator.evaluate_model(f"seed {seed}", model, 125_000, seed)
    with torch.no_grad():
        model.readout.weight.zero_()
    evaluator.evaluate_model("priors alone", model, 40_000)


def sweep_energy_weight(data_directory):
    """Train with the paper's energy term at each weight, and plot the landscapes to energy-sweep.png."""
    evaluator = ChignolinEvaluator(data_directory)
    frames_by_label = {"MD": evaluator.pooled_xyz}
    for energy_weight in ENERGY_WEIGHTS:
        model = train_force_field(
            evaluator.training_datasets, 1, 4000, energy="paper", target="kde", lambda_energy=energy_weight
        )
        frames_by_label[f"λ = {energy_weight}"] = evaluator.evaluate_model(energy_weight, model, 60_000)
    figure = Figure(figsize=(10, 8), layout="constrained")
    axes_grid = figure.subplots(3, 3, sharex=True, sharey=True)
    tic_ranges = [(edges[0] - 0.3, edges[-1] + 0.3) for edges in evaluator.protocol.tica["edges"]]
    for axes, (label, calpha_xyz) in zip(axes_grid.flat, frames_by_label.items(), strict=True):
        first_tic, second_tic = evaluator.protocol.compute_observables(calpha_xyz).tics
        counts, *bin_edges = np.histogram2d(first_tic, second_tic, 50, tic_ranges)
        free_energy = -BOLTZMANN_KCAL_PER_MOL_KELVIN * TEMPERATURE_KELVIN * np.ma.log(counts / max(1, counts.max()))
        mesh = axes.pcolormesh(*bin_edges, free_energy.T, vmin=0, vmax=5)
        title = label if label == "MD" else f"{label}, KL {evaluator.compute_kl(evaluator.pooled_xyz, calpha_xyz):.2f}"
        axes.set(title=title, xlabel="TIC 1", ylabel="TIC 2")
        axes.label_outer()
    figure.colorbar(mesh, ax=figure.axes, label="Free energy (kcal/mol)", shrink=0.6)
    figure.savefig("energy-sweep.png", dpi=80)


def compare_energy_targets(data_directory):
    """Score the other energy terms and targets, at the network size of the sweep."""
    evaluator = ChignolinEvaluator(data_directory)
    datasets = evaluator.training_datasets
    parent = train_force_field(datasets, 1, 4000, lambda_energy=0)
    for target in ("histogram", "msm"):
        model = train_force_field(datasets, 1, 4000, energy="paper", target=target, lambda_energy=0.05)
        evaluator.evaluate_model(f"paper's term, {target}", model, 60_000)
    for recipe_name in ("laptop", "msm"):
        model = train_force_field(datasets, 1, 1, parent, **vars(read_cgschnet_recipe(recipe_name).data))
        evaluator.evaluate_model(f"consistent, {recipe_name}", model, 60_000)
    datasets_without_forces = [
        replace(dataset, replicas=[replace(replica, forces=None) for replica in dataset.replicas])
        for dataset in datasets
    ]
    evaluator.evaluate_model("consistent, no forces", train_force_field(datasets_without_forces, 1, 4000), 60_000)


def compare_objectives(data_directory):
    """Compare each force-matched model of chignolin with itself after the consistent objective's rounds."""
    evaluator = ChignolinEvaluator(data_directory)
    datasets = evaluator.training_datasets
    test_dataset = evaluator.test_dataset
    test_kl_floor = evaluator.compute_kl(test_dataset.xyz, datasets[0].xyz)
    pooled_kl_floor = evaluator.compute_kl(evaluator.pooled_xyz, datasets[0].xyz)
    print(f"The training MD has a KL of {test_kl_floor:.3f} to the test replicas, and of {pooled_kl_floor:.3f} to all.")
    test_xyz = torch.tensor(test_dataset.xyz[::10])
    assert test_dataset.forces is not None
    test_forces = test_dataset.forces[::10]
    scores_by_objective: dict[str, list] = {"force matching": [], "consistent": []}
    for seed in SEEDS:
        parent = train_force_field(datasets, seed, 8000, lambda_energy=0)
        models = {"force matching": parent, "consistent": train_force_field(datasets, seed, 1, parent)}
        for objective_name, model in models.items():
            calpha_xyz = evaluator.evaluate_model(f"{objective_name}, seed {seed}", model, 150_000)
            scores_by_objective[objective_name].append(
                [
                    evaluator.compute_kl(test_dataset.xyz, calpha_xyz) - test_kl_floor,
                    evaluator.compute_kl(evaluator.pooled_xyz, calpha_xyz) - pooled_kl_floor,
                    *compute_unfitted_jsds(calpha_xyz, test_dataset.xyz),
                    ((model(test_xyz).forces.numpy() - test_forces) ** 2).mean(),
                ]
            )
    column_names = ["Excess KL to test", "to all", "JSD Rg", "JSD angles", "JSD dihedrals", "Force MSE"]
    print_paired_comparison(column_names, scores_by_objective)


def compare_objectives_on_double_well(data_directory):
    """Compare the objectives against an exact distribution. Each is tuned over three settings on separate data."""
    surface = DoubleWellSurface(data_directory / "folded.pdb")
    exact_xyz = surface.sample_exact_frames(100_000, np.random.default_rng(0))
    exact_free_energy = surface.compute_free_energy_difference(exact_xyz)

    def compute_kl(reference_xyz, xyz):
        return stats.entropy(*(normalize_counts(surface.compute_histogram(frames)) for frames in (reference_xyz, xyz)))

    def simulate_model(model, dataset: CalphaDataset):
        start_xyz = dataset.xyz[:: len(dataset.xyz) // REPLICA_COUNT][:REPLICA_COUNT]
        return select_stable_frames(simulate_replicas(model, start_xyz, 100_000))

    def train_force_matching(dataset, seed, noise_angstrom):
        return train_force_field([dataset], seed, 2500, lambda_energy=0, noise_angstrom=noise_angstrom)

    def train_consistent(dataset, seed, parent, noise_angstrom, energy_weight):
        settings = {"bead_steps": 1_500_000, "rounds": 12, "noise_angstrom": noise_angstrom}
        return train_force_field([dataset], seed, 1, parent, lambda_energy=energy_weight, **settings)

    tuning_dataset = surface.build_dataset(0)

    def compute_tuning_kl(model):
        return compute_kl(tuning_dataset.xyz, simulate_model(model, tuning_dataset))

    parents_by_noise = {noise: train_force_matching(tuning_dataset, 0, noise) for noise in (0.05, 0.1, 0.2)}
    kl_by_noise = {noise: compute_tuning_kl(model) for noise, model in parents_by_noise.items()}
    best_noise = min(kl_by_noise, key=kl_by_noise.__getitem__)
    kl_by_weight = {
        weight: compute_tuning_kl(train_consistent(tuning_dataset, 0, parents_by_noise[best_noise], best_noise, weight))
        for weight in (0.6, 0.9, 0.98)
    }
    best_weight = min(kl_by_weight, key=kl_by_weight.__getitem__)
    print(f"Tuning: σ {kl_by_noise}, λ {kl_by_weight}. The exact ΔG is {exact_free_energy:.2f} kcal/mol.", flush=True)

    scores_by_objective: dict[str, list] = {"force matching": [], "consistent": []}
    for seed in SEEDS:
        dataset = surface.build_dataset(seed)
        parent = train_force_matching(dataset, seed, best_noise)
        models = {
            "force matching": parent,
            "consistent": train_consistent(dataset, seed, parent, best_noise, best_weight),
        }
        for objective_name, model in models.items():
            xyz = simulate_model(model, dataset)
            free_energy_error = abs(surface.compute_free_energy_difference(xyz) - exact_free_energy)
            scores = [compute_kl(exact_xyz, xyz), free_energy_error, *compute_unfitted_jsds(xyz, exact_xyz)]
            scores_by_objective[objective_name].append(scores)
            print(objective_name, seed, np.round(scores, 4), flush=True)
    column_names = ["KL", "ΔG error (kcal/mol)", "JSD Rg", "JSD angles", "JSD dihedrals"]
    print_paired_comparison(column_names, scores_by_objective)


if __name__ == "__main__":
    run_selected_benchmarks(
        evaluate_bundled_model,
        sweep_energy_weight,
        compare_energy_targets,
        compare_objectives,
        compare_objectives_on_double_well,
        default_benchmarks=[evaluate_bundled_model],
    )
