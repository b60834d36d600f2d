"""Cross-validate the `native` recipe by protein, and score the written ensembles.

python benchmarks/quality.py ../shared/data/proteins [--model-directory DIRECTORY]
"""

import argparse
import tempfile
from collections import defaultdict
from dataclasses import dataclass, replace
from pathlib import Path

import gemmi
import mdtraj
import numpy as np
import prody
from scipy.sparse.csgraph import connected_components
from scipy.stats import spearmanr
from torsions import compute_torsion_jsd

import kinemol
from kinemol.configs.recipe import read_marsfm_recipe
from kinemol.data.discovery import discover_datasets
from kinemol.data.heavy_atom_dataset import HeavyAtomDataset, load_heavy_atom_datasets
from kinemol.inference.sampling.elastic_source import ElasticSource
from kinemol.inference.sampling.noise import draw_normal_noise
from kinemol.inference.sampling.proposals import ProposedStates
from kinemol.inference.sampling.residue_features import ResidueFeatureExtractor, compute_rms_translation
from kinemol.inference.sampling.sampler import EnsembleSampler
from kinemol.metrics.stereochemistry import compute_backbone_rmsz, count_clashes
from kinemol.protein import residue_constants
from kinemol.protein.flow_state import get_flow_state_torsions
from kinemol.protein.geometry import radians_to_sin_cos, sin_cos_to_radians
from kinemol.protein.residue_frames import CHI1_INDEX, PHI_INDEX, PSI_INDEX, get_torsion_mask
from kinemol.protein.rmsf import compute_rmsf
from kinemol.training.marsfm.train import select_usable_datasets, train_marsfm

FRAME_COUNT = 500
FOLD_COUNT = 5
TRIMMED_RESIDUE_COUNT = 5  # at each terminus, for Spearman's ρ
MIN_HOMOLOGUE_IDENTITY = 0.35
KNOWN_HOMOLOGUES = [{"2mjb", "6qf8"}, {"2ltm", "2m5o"}, {"2ltm", "2ltl"}, {"6qes", "6qet"}, {"2jr2", "2juw"}]
prody.confProDy(verbosity="none")


@dataclass
class SourceOnlyProposal:
    """The elastic source without the flow. Each χ gets Gaussian noise of `chi_noise_degrees`."""

    source: ElasticSource
    chi_noise_degrees: float = 0.0

    def sample_from_input(self, generators):
        flow_states = self.source.sample_flow_states(generators)
        chi_radians = sin_cos_to_radians(get_flow_state_torsions(flow_states)[:, :, CHI1_INDEX:])
        noise = draw_normal_noise(generators, *chi_radians.shape[1:])
        chi_radians += np.radians(self.chi_noise_degrees) * noise
        flow_states[..., -8:] = radians_to_sin_cos(chi_radians).reshape(*chi_radians.shape[:2], 8)
        return ProposedStates(self.source.structure.frames, flow_states)


def assign_families(datasets: list[HeavyAtomDataset]):
    """Return a family index per data set. Known homologues and sequences of 35% identity share a family."""
    sequences = [
        [residue_constants.THREE_LETTER_CODES[residue_type] for residue_type in dataset.structure.aatype]
        for dataset in datasets
    ]

    def are_homologous(first_index, second_index):
        first, second = sequences[first_index], sequences[second_index]
        alignment = gemmi.align_string_sequences(first, second, [], gemmi.AlignmentScoring("b"))
        identity = alignment.match_count / max(len(first), len(second))
        names = {datasets[first_index].name, datasets[second_index].name}
        return identity >= MIN_HOMOLOGUE_IDENTITY or names in KNOWN_HOMOLOGUES

    adjacency = np.fromfunction(np.vectorize(are_homologous), (len(datasets), len(datasets)), dtype=int)
    return connected_components(adjacency)[1]


def assign_folds(datasets: list[HeavyAtomDataset]):
    """Return a fold index per data set. Families are assigned round-robin, MD first, to spread the MD over folds."""
    family_indices = assign_families(datasets)
    sort_keys_by_family = defaultdict(list)
    for dataset, family_index in zip(datasets, family_indices, strict=True):
        sort_keys_by_family[family_index].append((dataset.temperature_kelvin is None, dataset.frames is None))
    family_order = sorted(sort_keys_by_family, key=lambda family_index: min(sort_keys_by_family[family_index]))
    return np.array([family_order.index(family_index) % FOLD_COUNT for family_index in family_indices])


def compute_anm_rmsf(structure: kinemol.Structure):
    model = prody.ANM()
    model.buildHessian(structure.frames.origin, cutoff=15.0)
    model.calcModes(None)
    return np.sqrt(prody.calcSqFlucts(model))


def compute_baseline_profiles(structure: kinemol.Structure):
    """Return {baseline name: flexibility per residue}."""
    calpha_xyz = structure.frames.origin
    return {
        "elastic network": compute_rms_translation(ResidueFeatureExtractor(structure).pilot_twists),
        "ProDy ANM": compute_anm_rmsf(structure),
        "distance from the centre": np.linalg.norm(calpha_xyz - calpha_xyz.mean(axis=0), axis=1),
    }


def compute_written_rmsf(structure: kinemol.Structure, atom_xyz):
    """Return the Cα RMSF as in rmsf.csv: superposed on the input, as the references are on their first frame."""
    calpha_xyz = atom_xyz[:, structure.atom_index[:, residue_constants.CA]]
    return np.sqrt(calpha_xyz.var(axis=0).sum(axis=-1))


def sample_frames(sampler: EnsembleSampler, frame_count=FRAME_COUNT):
    return np.concatenate(list(sampler.iterate_frames(frame_count, seed=0)))


def score_geometry(structure: kinemol.Structure, written_xyz, unprojected_xyz):
    bond_rmsz, angle_rmsz = compute_backbone_rmsz(structure, written_xyz)
    mean_rmsf = compute_written_rmsf(structure, written_xyz).mean()
    subset_mean_rmsf = compute_written_rmsf(structure, written_xyz[: len(unprojected_xyz)]).mean()
    projection_change = abs(subset_mean_rmsf / compute_written_rmsf(structure, unprojected_xyz).mean() - 1)
    return {
        ("geometry", "bond RMSZ"): bond_rmsz,
        ("geometry", "angle RMSZ"): angle_rmsz,
        ("geometry", "% of frames with a clash"): 100 * (count_clashes(structure, written_xyz) > 0).mean(),
        ("geometry", "% change of mean RMSF by the projection"): 100 * projection_change,
        ("geometry", "RMSF of 100 frames / of 500"): subset_mean_rmsf / mean_rmsf,
    }


def score_flexibility(dataset: HeavyAtomDataset, xyz_by_method):
    structure = dataset.structure
    reference_rmsf = dataset.rmsf_angstrom
    if reference_rmsf is None:
        return {}
    profiles = {method: compute_written_rmsf(structure, atom_xyz) for method, atom_xyz in xyz_by_method.items()}
    calpha_xyz = xyz_by_method["kinemol"][:, structure.atom_index[:, residue_constants.CA]]
    profiles["kinemol, superposed on its first frame"] = compute_rmsf(calpha_xyz)
    profiles |= compute_baseline_profiles(structure)
    core = slice(TRIMMED_RESIDUE_COUNT, -TRIMMED_RESIDUE_COUNT)
    scores = {}
    for method, profile in profiles.items():
        scores["RMSF Pearson r", method] = np.corrcoef(profile, reference_rmsf)[0, 1]
        scores["RMSF Spearman, termini trimmed", method] = spearmanr(profile[core], reference_rmsf[core])[0]
    if dataset.temperature_kelvin is not None:
        amplitude_ratio = profiles["kinemol"].mean() / reference_rmsf.mean()
        scores["amplitude", "mean RMSF / MD's"] = amplitude_ratio
        scores["amplitude", "factor from MD's"] = max(amplitude_ratio, 1 / amplitude_ratio)
    return scores


def score_torsions(structure: kinemol.Structure, reference_frames, xyz_by_method):
    torsion_mask = get_torsion_mask(structure.aatype, structure.is_bonded_to_previous)
    reference_torsions = structure.compute_torsions(reference_frames)
    torsions_by_method = {
        method: structure.compute_torsions(structure.to_atom14(atom_xyz)) for method, atom_xyz in xyz_by_method.items()
    }
    scores = {}
    for method, torsions in torsions_by_method.items():
        for metric, torsion_indices in (("χ1 JSD", [CHI1_INDEX]), ("φ/ψ JSD", [PHI_INDEX, PSI_INDEX])):
            scores[metric, method] = compute_torsion_jsd(torsions, reference_torsions, torsion_mask, torsion_indices)
    for method, torsions in (("kinemol", torsions_by_method["kinemol"]), ("reference", reference_torsions)):
        chi1_cosines = (torsions * structure.torsions).sum(axis=-1)[:, torsion_mask[:, CHI1_INDEX], CHI1_INDEX]
        scores["% of χ1 outside the input's well", method] = 100 * (chi1_cosines < 0.5).mean()
    return scores


def score_protein(model, dataset: HeavyAtomDataset):
    """Return {(metric, method): value} for one protein outside the model's training set."""
    structure = dataset.structure
    temperature_kelvin = dataset.temperature_kelvin
    with tempfile.TemporaryDirectory() as directory:
        kinemol.sample(
            structure, FRAME_COUNT, model=model, temperature_kelvin=temperature_kelvin, output=directory, progress=False
        )
        written_xyz = mdtraj.load(f"{directory}/ensemble.xtc", top=f"{directory}/topology.pdb").xyz * 10
    source_sampler = EnsembleSampler(model, structure, temperature_kelvin)
    source_proposal = SourceOnlyProposal(source_sampler.scheme.proposal.source)
    source_sampler.scheme = replace(source_sampler.scheme, proposal=source_proposal)
    xyz_by_method = {"kinemol": written_xyz, "source alone": sample_frames(source_sampler)}
    unprojected_xyz = sample_frames(EnsembleSampler(model, structure, temperature_kelvin, raw=True), 100)
    scores = score_geometry(structure, written_xyz, unprojected_xyz) | score_flexibility(dataset, xyz_by_method)
    if dataset.frames is not None:
        source_proposal.chi_noise_degrees = 15.0
        xyz_by_method["source + 15° χ noise"] = sample_frames(source_sampler)
        scores |= score_torsions(structure, dataset.frames, xyz_by_method)
    return scores


def score_crystal_structures(data_directory):
    """Score the bundled model against the B-factors of every fifth crystal structure. None is in its training set."""
    model = kinemol.MarsFM.from_pretrained("marsfm-native")
    protein_scores = []
    for path in sorted((data_directory / "cath" / "heavy").iterdir())[::5]:
        structure = kinemol.read_structure(path)
        assert structure.file_atom_indices is not None
        atom_b_factors = np.array([site.atom.b_iso for site in gemmi.read_structure(str(path))[0].all()])
        b_factors = atom_b_factors[structure.file_atom_indices[:, residue_constants.CA]]
        if b_factors.min() <= 1 or b_factors.std() <= 0.5:
            continue
        profiles = compute_baseline_profiles(structure)
        profiles["kinemol"] = compute_written_rmsf(structure, sample_frames(EnsembleSampler(model, structure), 100))
        protein_scores.append(
            {
                ("Pearson r with √B", method): np.corrcoef(profile, np.sqrt(b_factors))[0, 1]
                for method, profile in profiles.items()
            }
        )
    return protein_scores


def format_median_interval(values, number_format):
    """Format the median of `values` with its 95% bootstrap interval."""
    resample_indices = np.random.default_rng(0).integers(len(values), size=(10000, len(values)))
    lower, upper = np.percentile(np.median(values[resample_indices], axis=1), [2.5, 97.5])
    return f"{np.median(values):{number_format}} [{lower:{number_format}}, {upper:{number_format}}]"


def print_score_table(title, protein_scores):
    """Print medians over proteins, and the paired difference from kinemol."""
    print(f"\n{title}\n")
    print("| Metric | Method | Proteins | Median [95%] | Range | kinemol minus this [95%] |\n" + "|---" * 6 + "|")
    keys = list(dict.fromkeys(key for scores in protein_scores for key in scores))
    metric_order = [metric for metric, _ in keys]
    for metric, method in sorted(keys, key=lambda key: metric_order.index(key[0])):
        rows = [scores for scores in protein_scores if (metric, method) in scores]
        values = np.array([scores[metric, method] for scores in rows])
        difference_cell = ""
        if method != "kinemol" and (metric, "kinemol") in rows[0]:
            differences = np.array([scores[metric, "kinemol"] for scores in rows]) - values
            difference_cell = format_median_interval(differences, "+.3f")
        print(
            f"| {metric} | {method} | {len(rows)} | {format_median_interval(values, '.3f')} "
            f"| {values.min():.2f} to {values.max():.2f} | {difference_cell} |"
        )


def average_scores(run_scores):
    """Average each score over the runs of one protein that have it."""
    keys = dict.fromkeys(key for scores in run_scores for key in scores)
    return {key: np.mean([scores[key] for scores in run_scores if key in scores]) for key in keys}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("--model-directory", type=Path, help="keeps each fold's model, so that a rerun only samples")
    arguments = parser.parse_args()
    recipe = read_marsfm_recipe("native")
    specs = discover_datasets([arguments.data_directory], temperature_kelvin=300.0)
    datasets = select_usable_datasets(load_heavy_atom_datasets(specs), recipe)
    fold_indices = assign_folds(datasets)
    run_scores_by_source: dict[str, dict[str, list]] = {"NMR": defaultdict(list), "MD": defaultdict(list)}
    for fold_index in range(FOLD_COUNT):
        training_datasets = [datasets[index] for index in np.flatnonzero(fold_indices != fold_index)]
        test_datasets = [datasets[index] for index in np.flatnonzero(fold_indices == fold_index)]
        model_path = arguments.model_directory and arguments.model_directory / f"fold_{fold_index}"
        if model_path and model_path.exists():
            model = kinemol.MarsFM.from_pretrained(model_path)
        else:
            model = train_marsfm(training_datasets, recipe).model
            if model_path:
                model.save_pretrained(model_path)
        for dataset in test_datasets:
            if (dataset.temperature_kelvin or 0) <= 320:
                source = "NMR" if dataset.temperature_kelvin is None else "MD"
                run_scores_by_source[source][dataset.name.split("_")[0]].append(score_protein(model, dataset))
    for source, run_scores_by_protein in run_scores_by_source.items():
        protein_scores = [average_scores(run_scores) for run_scores in run_scores_by_protein.values()]
        print_score_table(f"{source}: {len(protein_scores)} proteins", protein_scores)
    print_score_table("Crystal structures", score_crystal_structures(arguments.data_directory))


if __name__ == "__main__":
    main()
