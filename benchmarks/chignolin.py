"""Evaluate samplers of chignolin from the folded structure, by the protocol in the data set's README.

python benchmarks/chignolin.py ../shared/data/chignolin_md --model marsfm-mflood-chignolin
python benchmarks/chignolin.py ../shared/data/chignolin_md --train equilibrium random rg-ssf --steps 1500
"""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import jensenshannon

import kinemol
from kinemol.configs.recipe import read_marsfm_recipe
from kinemol.data.discovery import discover_datasets
from kinemol.data.heavy_atom_dataset import load_heavy_atom_datasets
from kinemol.metrics.observables import compute_rmsd
from kinemol.training.marsfm.train import train_marsfm

TEMPERATURE_KELVIN = 390.0
THERMAL_ENERGY_KCAL_PER_MOL = 0.0019872 * TEMPERATURE_KELVIN
FOLDED_RMSD_ANGSTROM = 2.5
FRAME_COUNT = 2000
SEEDS = (0, 1, 2)


class ChignolinObservables(NamedTuple):
    folded_fraction: float
    free_energy_kcal_per_mol: float
    radius_of_gyration_angstrom: np.ndarray  # (frame_count,)
    tics: np.ndarray  # (2, frame_count)


def compute_histogram_jsd(first_values, second_values, bin_edges):
    """Return the Jensen-Shannon divergence in nats. Values outside `bin_edges` count in the outermost bins."""
    probabilities = [
        np.histogram(values.clip(bin_edges[0], bin_edges[-1]), bin_edges)[0] / len(values) + 1e-5
        for values in (first_values, second_values)
    ]
    return jensenshannon(*probabilities) ** 2


class ChignolinProtocol:
    """The data set's fixed TICA projection, histogram bins and folded structure."""

    def __init__(self, data_directory):
        self.data_directory = data_directory
        self.tica = np.load(data_directory / "protocol.npz")
        self.folded_structure = kinemol.read_structure(data_directory / "folded.pdb")

    def load_md_frames(self, name_pattern):
        """Return the Cα coordinates in Å of the replicas whose names match the glob `name_pattern`."""
        paths = sorted(self.data_directory.glob(f"{name_pattern}_ca.npz"))
        return np.concatenate([np.load(path)["coords"] for path in paths])

    def sample_frames(self, model, seed):
        """Return Cα coordinates in Å that `model` samples from the folded structure."""
        ensemble = kinemol.sample(self.folded_structure, FRAME_COUNT, model=model, seed=seed, progress=False)
        return ensemble.xyz[:, ensemble.topology.select("name CA")] * 10

    def compute_observables(self, calpha_xyz) -> ChignolinObservables:
        first_indices, second_indices = self.tica["pairs"].T
        distances = np.linalg.norm(calpha_xyz[:, first_indices] - calpha_xyz[:, second_indices], axis=-1)
        is_folded = compute_rmsd(calpha_xyz, self.folded_structure.frames.origin) < FOLDED_RMSD_ANGSTROM
        folded_fraction = float(is_folded.mean().clip(1e-4, 1 - 1e-4))
        return ChignolinObservables(
            folded_fraction=folded_fraction,
            free_energy_kcal_per_mol=-THERMAL_ENERGY_KCAL_PER_MOL * np.log(folded_fraction / (1 - folded_fraction)),
            radius_of_gyration_angstrom=np.sqrt(calpha_xyz.var(axis=1).sum(axis=-1)),
            tics=((distances - self.tica["mean"]) @ self.tica["components"]).T,
        )

    def compute_scores(self, calpha_xyz, reference: ChignolinObservables):
        """Return the folded fraction, the error of ΔG, and the JSD of Rg and of each TIC."""
        generated = self.compute_observables(calpha_xyz)
        radii = generated.radius_of_gyration_angstrom, reference.radius_of_gyration_angstrom
        return (
            generated.folded_fraction,
            generated.free_energy_kcal_per_mol - reference.free_energy_kcal_per_mol,
            compute_histogram_jsd(*radii, np.histogram_bin_edges(np.concatenate(radii), 30)),
            *(compute_histogram_jsd(generated.tics[i], reference.tics[i], self.tica["edges"][i]) for i in range(2)),
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--model", help="evaluate this model, with three sampling seeds")
    parser.add_argument("--train", nargs="*", default=[], help="train these recipes, with three seeds each")
    parser.add_argument("--steps", type=int, help="training steps (default: the recipe's)")
    arguments = parser.parse_args()
    data_directory = arguments.data_directory
    protocol = ChignolinProtocol(data_directory)
    references = {
        "all": protocol.compute_observables(protocol.load_md_frames("t*")),
        "test": protocol.compute_observables(protocol.load_md_frames("test_?")),
    }
    print("| Ensemble | Reference | Folded | ΔG error (kcal/mol) | JSD Rg | JSD TIC 1 | JSD TIC 2 |")
    print("|---" * 7 + "|")

    def print_scores(label, ensembles):
        for reference_name, reference in references.items():
            scores = np.array([protocol.compute_scores(calpha_xyz, reference) for calpha_xyz in ensembles])
            cells = (f"{values.mean():.3f} ± {values.std(ddof=1):.3f}" for values in scores.T)
            print(f"| {label} | {reference_name} | {' | '.join(cells)} |", flush=True)

    training_frames = protocol.load_md_frames("train_?")
    subsamples = [np.random.default_rng(seed).permutation(training_frames)[:FRAME_COUNT] for seed in SEEDS]
    print_scores(f"{FRAME_COUNT} training frames", subsamples)
    print_scores("the folded structure alone", [protocol.folded_structure.frames.origin[None]] * 2)
    if arguments.model:
        print_scores(arguments.model, [protocol.sample_frames(arguments.model, seed) for seed in SEEDS])
    training_paths = sorted(data_directory.glob("train_?.xtc"))
    datasets = load_heavy_atom_datasets(
        discover_datasets(training_paths, data_directory / "topology.pdb", TEMPERATURE_KELVIN)
    )
    for recipe_name in arguments.train:
        recipe = read_marsfm_recipe(recipe_name)
        if arguments.steps:
            recipe = replace(recipe, optimiser=replace(recipe.optimiser, steps=arguments.steps))
        ensembles = [protocol.sample_frames(train_marsfm(datasets, recipe, seed=seed).model, seed) for seed in SEEDS]
        print_scores(recipe.name, ensembles)


if __name__ == "__main__":
    main()
